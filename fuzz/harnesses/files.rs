//! The files that people name.

use super::{as_file, print, sections};
use crate::catalog::{self, Model};
use crate::ceiling::planned::{PlannedCeiling, PlannedLoad};
use crate::engine::vllm;
use crate::engine::vllm::statements::Statements;
use crate::serving::Config;
use crate::source::log::start;
use crate::units::Tokens;
use crate::{report, trace};

/// With its encodings, prefixes and Python literals.
pub fn log(input: &[u8]) {
    if let Ok(read) = as_file(input, start::read) {
        let (log, model_label) = (vllm::log::parse(&read.essentials), Some("model".to_owned()));
        let said = Statements { log, model_label, ..Default::default() };
        let setup = vllm::setup::resolve(said, 1);
        setup.comparable_flags(&setup);
    }
}

/// A config.json and perhaps its side file, through to the ceiling.
pub fn model(input: &[u8]) {
    let files = sections(input);
    let file = |at: usize| files.get(at).map(|(_, body)| body.as_str());
    let Ok(model) = Model::from_config("model", file(0).unwrap_or_default(), file(1)) else { return };
    let gpu = catalog::gpu_named("B200").expect("it is listed");
    let tensor_parallel = if model.attention_heads.is_multiple_of(2) { 2 } else { 1 };
    let load = PlannedLoad { concurrency: 64.0, prompt: Tokens(5000.0), output: Tokens(200.0) };
    let plan = PlannedCeiling::new(Config { tensor_parallel, ..Config::new(gpu, model) }, load, None);
    print(report::ceiling::document(&plan, "vLLM"), &report::json::ceiling(&plan));
}

pub fn trace(input: &[u8]) {
    let Ok(trace) = as_file(input, trace::read) else { return };
    let judged = trace.slowest_gpu().expect("a trace has a device");
    print(report::trace::document(&trace, judged), &report::json::trace(&trace, judged));
}
