//! How vLLM reads its command line.

#[cfg(test)]
mod command_tests;
#[cfg(test)]
mod config_file_tests;
#[cfg(test)]
mod secrets_tests;
pub(super) mod spelling;
#[cfg(test)]
mod tests;

use super::environment::VARIABLES;
use super::flag::Flag;
use crate::engine::flags::syntax::{self, file_name};
use crate::engine::flags::{Dialect, arguments};
use crate::secrets::environment::EngineVariables;
use crate::secrets::is_secret;
use crate::serving::{OFF, Release, Version};

pub type Argument = syntax::Argument<Flag>;
pub type Arguments = arguments::Arguments<Flag>;

/// From this release the `api_server` module turns `false` into `--no-KEY`. `vllm serve` has the same code, but looks
/// for that flag among those of `vllm` itself, and so still drops the line.
const READS_FALSE_SINCE: Version = Version::new(28, 0);
/// From this release the command line can negate the file's `enforce-eager`.
const NEGATES_EAGER_SINCE: Version = Version::new(9, 0);

/// Defaults that hold in every release. The log leaves these out, so `settings` does too.
const DEFAULTS: &[(&str, &str)] = &[
    ("--tensor-parallel-size", "1"),
    ("--pipeline-parallel-size", "1"),
    ("--data-parallel-size", "1"),
    ("--enable-expert-parallel", OFF),
    ("--dtype", "auto"),
    ("--kv-cache-dtype", "auto"),
    ("--runner", "auto"),
    ("--convert", "auto"),
    ("--task", "auto"),
    ("--cpu-offload-gb", "0"),
    ("--enforce-eager", OFF),
    ("--optimization-level", "2"),
    ("--performance-mode", "balanced"),
    ("--scheduling-policy", "fcfs"),
    ("--long-prefill-token-threshold", "0"),
    ("--max-loras", "1"),
    ("--num-scheduler-steps", "1"),
];

impl Dialect for Flag {
    const MODEL: Self = Self::Model;
    const CONFIG: Self = Self::Config;
    const CONFIG_NEEDS_SPACE: &'static str = "vLLM reads it only if a space follows --config";
    const VARIABLES: EngineVariables = VARIABLES;
    const KEY_VARIABLE: &'static str = "VLLM_API_KEY";
    const DEFAULTS: &'static [(&'static str, &'static str)] = DEFAULTS;
    const WANTS_MODEL_FIRST: bool = true;

    fn arguments_start(words: &[String]) -> Option<usize> {
        let index = syntax::program_at(words)?;
        let program = words.get(index)?;
        let module = program.replace('/', ".");
        let is_entry_point = index > 0 && format!(".{module}").contains(".vllm.entrypoints.");
        if is_entry_point && module.contains(".api_server") {
            return Some(index + 1);
        }
        let is_cli = is_entry_point || file_name(program) == "vllm";
        (is_cli && words.get(index + 1)? == "serve").then_some(index + 2)
    }

    fn long_name(flag: &str) -> (&str, Option<&'static str>) {
        spelling::long_name(flag)
    }

    fn is_switch(name: &str) -> bool {
        spelling::is_switch(name)
    }

    fn is_list(name: &str) -> bool {
        spelling::is_list(name)
    }

    /// A lower-case suffix is decimal and an upper-case one binary: `8k` is 8000 and `8K` is 8192.
    fn parse_number(text: &str) -> Option<f64> {
        let text = text.trim();
        let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let scale = match text.strip_prefix(digits)? {
            "" => 1.0,
            suffix @ ("k" | "m" | "g" | "t") => 1000_f64.powi("kmgt".find(suffix)? as i32 + 1),
            suffix @ ("K" | "M" | "G" | "T") => 1024_f64.powi("KMGT".find(suffix)? as i32 + 1),
            _ => return None,
        };
        let number = digits.parse::<f64>().ok()? * scale;
        (number.is_finite() && number >= 0.0).then_some(if scale > 1.0 { number.trunc() } else { number })
    }

    fn read_flag(word: &str, next: Option<&String>) -> Argument {
        let (written, value) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
        let values = |value: Option<&str>| value.into_iter().map(str::to_owned).collect();
        // `-O` takes a level, attached or not. Up to 0.11 it also took the whole compilation config.
        match written.strip_prefix("-O") {
            None => Argument::new(written, values(value)),
            Some(key) if key.starts_with('.') => Argument::new(&format!("-cc{key}"), values(value)),
            Some(attached) => {
                let value = if attached.is_empty() { value } else { word.strip_prefix("-O") };
                let is_json = value.or(next.map(String::as_str)).is_some_and(|value| value.starts_with('{'));
                let flag = if is_json { Flag::CompilationConfig } else { Flag::OptimizationLevel };
                Argument::new(flag.name(), values(value))
            }
        }
    }

    fn usual_spelling(name: &str, value: &str) -> Option<&'static str> {
        (name == Self::MaxModelLen.name() && value == "-1").then_some("auto")
    }

    /// The operator may give a compiler pass any name that ends in `_pass`.
    fn secret_keys_of(name: &str) -> fn(&str) -> bool {
        match name.starts_with(Self::CompilationConfig.name()) {
            true => |key| is_secret(key) && !key.ends_with("_pass"),
            false => is_secret,
        }
    }

    fn reads_false(entry_point: &str, release: Release) -> bool {
        entry_point != "serve" && release.is_from(READS_FALSE_SINCE)
    }

    fn can_be_negated(self, release: Release) -> bool {
        self == Self::EnforceEager && release.is_from(NEGATES_EAGER_SINCE)
    }
}

impl Arguments {
    /// Whether the server embeds, classifies or scores, and so generates no tokens.
    pub fn is_pooling(&self) -> bool {
        [Flag::Runner, Flag::Convert, Flag::Task]
            .into_iter()
            .filter_map(|flag| self.text(flag))
            .any(|value| matches!(value, "pooling" | "embed" | "embedding" | "classify" | "score" | "reward"))
    }
}
