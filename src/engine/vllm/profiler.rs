//! vLLM's side of a profiler's trace: how to have it write one, and what it writes into it.

use serde::Serialize;

use super::command::quote_value;
use crate::sample::POD;
use crate::serving::{StepTokens, Version};

/// The API server writes a trace of its own beside those of the workers.
pub const WHICH_FILE: &str = "Of vLLM's traces, name one that has no `async_llm` in its name";

/// Starts a server that is profiled from `/start_profile` on, and not during its warm-up.
/// The shell refuses it until `MODEL` is set, so a stray paste starts nothing.
pub const SERVE_FOR_CUDA_PROFILER: &str = r#"vllm serve "${MODEL:?}" --profiler-config.profiler cuda"#;
/// A run that ends by itself, for a profiler that repeats it.
pub const SHORT_RUN: &str = r#"vllm bench latency --model "${MODEL:?}""#;
pub const START_PATH: &str = "/start_profile";
pub const STOP_PATH: &str = "/stop_profile";

/// The flag took the place of an environment variable.
const FLAG_SINCE: Version = Version::new(13, 0);
pub const FOLDER: &str = "/tmp/vllm-trace";

/// How to have a server write a PyTorch profiler trace into [`FOLDER`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Capture {
    /// Arguments, or before 0.13 a variable, that the server must be started with.
    pub start_with: String,
    /// Traces the running server. `None` if its address is not known or cannot be printed.
    pub command: Option<String>,
}

impl Capture {
    /// An unread version is taken to be recent.
    pub fn new(version: Option<Version>, address: &str) -> Self {
        let start_with = if version.is_some_and(|version| version < FLAG_SINCE) {
            format!("VLLM_TORCH_PROFILER_DIR={FOLDER}")
        } else {
            format!("--profiler-config.profiler=torch --profiler-config.torch_profiler_dir={FOLDER}")
        };
        let post = |path| {
            let url = quote_value(&format!("{address}{path}")).filter(|_| !address.starts_with(POD))?;
            Some(format!("curl -fX POST {url}"))
        };
        // A second holds tens of steps, and every further one lengthens the stall while the file is written.
        let command = post(START_PATH)
            .zip(post(STOP_PATH))
            .map(|(start, stop)| format!("{start} && sleep 1 && {stop}"));
        Self { start_with, command }
    }
}

/// Reads the range around a step: `execute_context_2(900)_generation_30(30)`, with requests before
/// the brackets and tokens in them, or in detail `execute_930_context_2(sq900sk…)_generation_30(sq30sk…)`.
pub fn annotated_step(range: &str) -> Option<StepTokens> {
    let phases = range.strip_prefix("execute_")?;
    let tokens = |phase: &str| {
        let (_, figures) = phases.split_once(phase)?.1.split_once('(')?;
        figures.trim_start_matches("sq").split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    Some(StepTokens { prompt: tokens("context_")?, output: tokens("generation_")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_annotation_give_the_tokens() {
        let step = Some(StepTokens { prompt: 900, output: 60 });
        assert_eq!(annotated_step("execute_context_2(900)_generation_30(60)"), step);
        assert_eq!(annotated_step("execute_960_context_2(sq900sk950sqsq1)_generation_30(sq60sk7)"), step);
        assert_eq!(annotated_step("execute_new_2_cached_30"), None);
    }

    #[test]
    fn the_variable_became_a_flag() {
        let start_with = |version| Capture::new(version, "localhost:8000").start_with;
        assert!(start_with(Some(Version::new(12, 9))).starts_with("VLLM_TORCH_PROFILER_DIR="));
        assert!(start_with(Some(Version::new(13, 0))).starts_with("--profiler-config"));
        assert!(start_with(None).starts_with("--profiler-config"));
    }

    #[test]
    fn an_address_stays_one_word() {
        let command = Capture::new(None, "a;b $(c)").command.unwrap();
        assert_eq!(shlex::split(&command).unwrap()[3], "a;b $(c)/start_profile");
        for address in ["-o/etc/x", "pod/vllm-0"] {
            assert_eq!(Capture::new(None, address).command, None);
        }
    }
}
