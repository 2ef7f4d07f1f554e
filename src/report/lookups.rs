//! What is built in: the GPUs, the models and the rules.

use super::document::{Block, Document, Row};
use super::figures::or_unread;
use crate::catalog::{Gpu, Model, Precision};
use crate::diagnose::cause::Cause;
use crate::diagnose::rules::Rule;
use crate::serving::EngineKind;
use crate::units::Bytes;
use crate::words::{count, figure};

pub(super) const BYTES_OF_16_BITS: f64 = 2.0;

pub fn catalog(gpus: &[Gpu], models: &[Model]) -> Document {
    let gpu = |gpu: &Gpu| {
        [
            gpu.name.clone(),
            count(gpu.memory / Bytes::GIB) + if gpu.unified_memory { " shared" } else { "" },
            count(gpu.bandwidth.0 / 1e9),
            count(gpu.peak(Precision::Bits16).0 / 1e12),
            or_unread(gpu.price.as_ref(), |price| format!("{} ({})", figure(price.per_hour.0), price.date)),
        ]
    };
    let model = |model: &Model| {
        let kv = model.kv_bytes_per_token(BYTES_OF_16_BITS).0 / 1024.0;
        [
            model.name.clone(),
            count(model.text_parameters() / 1e9) + "B",
            count(model.weight_bytes() / Bytes::GIB),
            count(kv),
        ]
    };
    let remark = "Shared memory is the host's too. Any other model works from its config.json. `--format json` \
                  adds the sources.";
    Document::of(Block::table(["GPU", "GiB", "GB/s", "16-bit TFLOPS", "$/hour"], gpus.iter().map(gpu)))
        .with(Block::table(["Model", "Size", "GiB", "KV KiB/token"], models.iter().map(model)))
        .then(Document::remark(remark))
}

pub fn explanation(cause: Cause, engine: &dyn EngineKind) -> Document {
    let entry = cause.entry();
    let kind = if cause.is_bottleneck() { "a bottleneck" } else { "tuning advice" };
    let Rule { meaning, fires, remedy, .. } = *entry.rule;
    let [meaning, fires, remedy] = [meaning, fires, remedy].map(|text| engine.spelling().fill(text));
    let mut rows = vec![Row::new("Fires", fires), Row::new("Fix", remedy)];
    let unseen = engine.unseen().iter().filter(|unseen| unseen.cause == cause.id());
    rows.extend(unseen.map(|unseen| Row::new("Not shown", format!("{}. {}", unseen.what, unseen.why))));
    if !entry.silences.is_empty() {
        rows.push(Row::of("Silences", entry.silences.iter().map(|cause| format!("`{}`", cause.id()))));
    }
    Document::titled(format!("`{}`: {} ({kind})", cause.id(), cause.title())).text(meaning).rows(rows)
}

pub fn causes() -> Document {
    Document::default().rows(Cause::all().map(|cause| Row::new(&cause.id(), cause.title())))
}
