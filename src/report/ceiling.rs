//! The report of `profile ceiling`.

use super::document::{Block, Document, Row, Tone};
use super::figures::{estimate_mark, or_unread};
use crate::catalog::Gpu;
use crate::ceiling::planned::{BatchPoint, Fit, PlannedCeiling, PlannedFit, Shortage};
use crate::model::memory::Ledger;
use crate::units::TokensPerSecond;
use crate::words::{count, counted, duration, figure, gib, rounded};

pub fn document(plan: &PlannedCeiling, engine: &str) -> Document {
    let PlannedCeiling { config, load, .. } = plan;
    let (model, gpu) = (&config.model, &config.gpu);
    let kv = model.kv_bytes_per_token(config.kv_bytes_per_element);
    let size = format!("{}B parameters", figure(model.text_parameters() / 1e9));
    let streamed = format!("{} GB read per step at batch 1", figure(model.streamed_bytes(1.0).0 / 1e9));
    let (room, answer) = match plan.fit {
        Fit::Fits(fit @ PlannedFit { capacity, kv_pool, .. }) => {
            let room = format!("room for {} in {} (est)", counted(capacity, "request"), gib(kv_pool));
            (Some(room), points(plan, fit))
        }
        Fit::TooLarge(shortage) => (None, too_large(gpu, config.data_parallel, shortage, engine)),
    };
    let weights = Ledger::of(config).weights() * f64::from(config.gpus());
    let rows = [
        Row::of("Model", [size, model.kind(), model.weight_formats()]),
        Row::of("Weights", [format!("{} in memory", gib(weights)), streamed]),
        Row::of("GPU", [gib(gpu.memory), format!("{} GB/s", count(gpu.bandwidth.0 / 1e9))]),
        Row::new("Requests", format!("{} tokens in, {} out", count(load.prompt.0), count(load.output.0))),
        Row::of("KV cache", [format!("{} bytes per token", count(kv.0))].into_iter().chain(room)),
    ];
    Document::titled(format!("{} on {} × {}", model.name, config.gpus(), gpu.name)).rows(rows).then(answer)
}

fn too_large(gpu: &Gpu, engines: u32, shortage: Shortage, engine: &str) -> Document {
    let remedy = match shortage.gpus_needed {
        Some(size) => &format!("It fits on {} GPUs: --tensor-parallel-size {size}", size * engines),
        None => "No tensor-parallel size of this GPU holds it",
    };
    let kept = gib(shortage.kept_by_host);
    let host = if gpu.unified_memory { &format!(" The host keeps {kept} of its memory.") } else { "" };
    Document::default().verdict(Tone::Bad, "Does not fit", "").text(format!(
        "Each GPU would hold {} of weights, and needs {} more for {engine} and one request.{host} {remedy}.",
        gib(shortage.weights),
        gib(shortage.besides_weights),
    ))
}

fn points(plan: &PlannedCeiling, fit: PlannedFit) -> Document {
    let speed = |rate: TokensPerSecond| count(rounded(rate.0, 3));
    let row = |point: &BatchPoint| {
        let cost = or_unread(plan.price, |price| figure(point.cost(price.value)));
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
    let fullest = Some(&fit.fullest).filter(|fullest| fullest.batch > fit.asked.batch);
    let table = Block::table(head, [&fit.asked].into_iter().chain(fullest).map(row));
    let (clients, capacity) = (plan.load.concurrency, fit.capacity);
    let waiting = (capacity < clients)
        .then(|| format!("Of {} clients, those beyond {} would wait.", count(clients), count(capacity)));
    let priced = plan
        .price
        .map(|price| format!(" Cost is at ${} an hour{}.", figure(price.value.0), estimate_mark(&price)));
    Document::of(table).with(waiting.map(Block::Text)).text(format!(
        "Only speculation beats the floor and the ceiling. \"Likely\" is what a well-run server reaches.{}",
        priced.unwrap_or_default()
    ))
}
