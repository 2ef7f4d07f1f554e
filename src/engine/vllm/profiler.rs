//! vLLM's side of a profiler's trace: how to have it write one, and what it writes into it.

use crate::engine::tracing;
use crate::serving::{Profiling, Release, StepTokens, TraceCapture, Version};

/// The shell refuses these commands until `MODEL` is set, so an accidental paste starts nothing.
pub const PROFILING: Profiling = Profiling {
    start_path: "/start_profile",
    stop_path: "/stop_profile",
    folder: "/tmp/vllm-trace",
    serve_command: r#"vllm serve "${MODEL:?}" --profiler-config.profiler cuda"#,
    short_run_command: r#"vllm bench latency --model "${MODEL:?}""#,
    // The API server writes a trace of its own beside those of the workers.
    which_file: "Of vLLM's traces, name one that has no `async_llm` in its name",
};

/// From this release `--profiler-config` replaces the variable `VLLM_TORCH_PROFILER_DIR`.
const FLAG_SINCE: Version = Version::new(13, 0);

/// How to trace the server at `address`. An unread version is assumed to be recent.
pub fn capture(release: Release, address: &str) -> TraceCapture {
    let folder = PROFILING.folder;
    let start_with = if release.is_before(FLAG_SINCE) {
        format!("VLLM_TORCH_PROFILER_DIR={folder}")
    } else {
        format!("--profiler-config.profiler=torch --profiler-config.torch_profiler_dir={folder}")
    };
    tracing::capture(PROFILING, start_with, address)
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
        let start_with = |version: Option<Version>| capture(version.into(), "localhost:8000").start_with;
        assert!(start_with(Some(Version::new(12, 9))).starts_with("VLLM_TORCH_PROFILER_DIR="));
        assert!(start_with(Some(Version::new(13, 0))).starts_with("--profiler-config"));
        assert!(start_with(None).starts_with("--profiler-config"));
    }

    #[test]
    fn an_address_stays_one_word() {
        let command = capture(Release::Unread, "a;b $(c)").command.unwrap().to_string();
        assert_eq!(shlex::split(&command).unwrap()[3], "a;b $(c)/start_profile");
        for address in ["-o/etc/x", "pod/vllm-0"] {
            assert_eq!(capture(Release::Unread, address).command, None);
        }
    }
}
