//! SGLang's side of a profiler's trace: how to have it write one, and what it writes into it.

use crate::serving::{Profiling, StepTokens};

/// The shell refuses these commands until `MODEL` is set, so an accidental paste starts nothing.
pub const PROFILING: Profiling = Profiling {
    start_path: "/start_profile",
    stop_path: "/stop_profile",
    folder: "/tmp/sglang-trace",
    serve_command: r#"sglang serve --model-path "${MODEL:?}""#,
    short_run_command: r#"python -m sglang.benchmark.one_batch --model-path "${MODEL:?}""#,
    which_file: "Of SGLang's traces, name one that has `TP-0` in its name",
};

pub const FOLDER_VARIABLE: &str = "SGLANG_TORCH_PROFILER_DIR";

/// Reads the range around a step: `step[DECODE bs=30]` or `step[EXTEND bs=2 toks=900]`.
pub fn annotated_step(range: &str) -> Option<StepTokens> {
    let mut words = range.strip_prefix("step[")?.strip_suffix(']')?.split(' ');
    let mode = words.next()?;
    let mut figure = |name| words.find_map(|word| word.strip_prefix(name)?.parse().ok());
    match mode {
        "DECODE" => Some(StepTokens { prompt: 0, output: figure("bs=")? }),
        "EXTEND" => Some(StepTokens { prompt: figure("toks=")?, output: 0 }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_of_prompts_or_of_decoding() {
        assert_eq!(annotated_step("step[DECODE bs=30]"), Some(StepTokens { prompt: 0, output: 30 }));
        assert_eq!(annotated_step("step[EXTEND bs=2 toks=900]"), Some(StepTokens { prompt: 900, output: 0 }));
        assert_eq!(annotated_step("step[IDLE bs=0]"), None);
    }
}
