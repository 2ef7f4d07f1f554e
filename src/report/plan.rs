//! The report of `profile ceiling`.

use super::document::{Block, Document, Row, Tone};
use super::figures::{estimate_mark, or_unread};
use crate::ceiling::planned::{Fit, Outlook, Plan, Point};
use crate::units::{DollarsPerHour, Known, TokensPerSecond};
use crate::words::{count, counted, duration, figure, gib, rounded};

pub fn document(plan: &Plan, price: Option<Known<DollarsPerHour>>) -> Document {
    let Plan { config, load, .. } = plan;
    let (model, gpu) = (&config.model, &config.gpu);
    let kv = model.kv_bytes_per_token(config.kv_bytes_per_element);
    let mut document = Document::default();
    document.push(Block::Title(format!("{} on {} × {}", model.name, config.tensor_parallel, gpu.name)));
    let mut rows = vec![
        Row::of(
            "Model",
            [
                format!("{}B parameters", figure(model.text_parameters() / 1e9)),
                model.kind(),
                model.weight_formats(),
            ],
        ),
        Row::of(
            "Weights",
            [
                format!("{} in memory", gib(model.weight_bytes())),
                format!("{} GB read per step at batch 1", figure(model.streamed_bytes(1.0).0 / 1e9)),
            ],
        ),
        Row::of("GPU", [gib(gpu.memory), format!("{} GB/s", count(gpu.bandwidth.0 / 1e9))]),
        Row::new("Requests", format!("{} tokens in, {} out", count(load.prompt.0), count(load.output.0))),
    ];
    let per_token = format!("{} bytes per token", count(kv.0));
    match plan.fit {
        Fit::Fits(outlook) => {
            let room = format!(
                "room for {} in {} (est)",
                counted(outlook.capacity, "request"),
                gib(outlook.kv_pool)
            );
            rows.push(Row::of("KV cache", [per_token, room]));
            document.push(Block::Rows(rows));
            document.then(points(plan, outlook, price))
        }
        Fit::TooLarge(shortage) => {
            rows.push(Row::new("KV cache", per_token));
            document.push(Block::Rows(rows));
            document.verdict(Tone::Bad, "Does not fit", "");
            let remedy = shortage
                .gpus_needed
                .map_or("No tensor-parallel size of this GPU holds it".to_owned(), |size| {
                    format!("It fits on {size} GPUs: --tensor-parallel-size {size}")
                });
            let host = (gpu.unified_memory)
                .then(|| format!(" The host keeps {} of its memory.", gib(shortage.kept_by_host)));
            let host = host.unwrap_or_default();
            document.text(format!(
                "Each GPU would hold {} of weights, and needs {} more for vLLM and one request.{host} {remedy}.",
                gib(shortage.weights),
                gib(shortage.besides_weights),
            ));
            document
        }
    }
}

fn points(plan: &Plan, outlook: Outlook, price: Option<Known<DollarsPerHour>>) -> Document {
    let speed = |rate: TokensPerSecond| count(rounded(rate.0, 3));
    let row = |point: &Point| {
        let cost = or_unread(price, |price| figure(cost(point, price.value)));
        let (floor, expected) = (duration(point.tpot_floor), duration(point.tpot_expected));
        [
            count(point.batch),
            format!("~{floor}"),
            expected,
            format!("~{}", speed(point.ceiling)),
            speed(point.expected),
            cost,
        ]
    };
    let head = ["At once", "Floor/token", "Likely (est)", "Ceiling tok/s", "Likely (est)", "$/1M (est)"];
    let fullest = Some(&outlook.fullest).filter(|fullest| fullest.batch > outlook.asked.batch);
    let mut document = Document::default();
    document.push(Block::table(head, [&outlook.asked].into_iter().chain(fullest).map(row)));
    if outlook.asked.batch < plan.load.concurrency {
        document.text(format!(
            "Of {} clients, those beyond {} would wait.",
            count(plan.load.concurrency),
            count(outlook.capacity)
        ));
    }
    let priced = price
        .map(|price| format!(" Cost is at ${} an hour{}.", figure(price.value.0), estimate_mark(&price)));
    document.text(format!(
        "Only speculation beats the floor and the ceiling. \"Likely\" is what a well-run server reaches.{}",
        priced.unwrap_or_default()
    ));
    document
}

pub(super) fn cost(point: &Point, price: DollarsPerHour) -> f64 {
    price.per_million_tokens_at_one_a_second() / point.expected.0
}
