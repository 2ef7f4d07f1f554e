//! How to capture a trace, for a diagnosis that cannot see further.

use crate::diagnose::Diagnosis;
use crate::engine::vllm::profiler::{Capture, FOLDER, START_PATH, STOP_PATH};
use crate::observe::Observation;
use crate::report::document::Document;

pub fn of(observation: &Observation, diagnosis: &Diagnosis) -> Option<Capture> {
    diagnosis.needs_trace().then(|| Capture::new(observation.setup.release.version(), &observation.target))
}

/// Empty where the metrics tell enough.
pub fn section(observation: &Observation, diagnosis: &Diagnosis) -> Document {
    let Some(Capture { start_with, command }) = of(observation, diagnosis) else {
        return Document::default();
    };
    let action = match command {
        Some(_) => "run this".to_owned(),
        None => format!("POST {START_PATH} and a second later {STOP_PATH} to it"),
    };
    let mut document = Document::remark(format!(
        "To see inside the steps, start vLLM with `{start_with}` and {action} under load; requests stall \
         while it writes. Then give `profile trace` a file from {FOLDER}."
    ));
    document.command(command);
    document
}
