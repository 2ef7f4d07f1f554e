//! How SGLang reads its command line.

use super::environment::VARIABLES;
use super::flag::Flag;
use crate::engine::flags::syntax::{self, file_name};
use crate::engine::flags::{Dialect, arguments};
use crate::secrets::environment::EngineVariables;
use crate::words::lists;

pub type Arguments = arguments::Arguments<Flag>;

const ALIASES: &[(&str, Flag)] = &[
    ("--model", Flag::Model),
    ("--tensor-parallel-size", Flag::TpSize),
    ("--pipeline-parallel-size", Flag::PpSize),
    ("--data-parallel-size", Flag::DpSize),
    ("--attention-data-parallel-size", Flag::AttnDpSize),
    ("--expert-parallel-size", Flag::EpSize),
    ("--ep", Flag::EpSize),
    ("--decode-context-parallel-size", Flag::DcpSize),
    ("--enable-hicache", Flag::EnableHierarchicalCache),
    ("--speculative-draft-model", Flag::SpeculativeDraftModelPath),
];
/// Further names that an abbreviation is expanded to. They come first, so that a secret wins a tie.
const SECRET_FLAGS: &str = "--api-key --admin-api-key --ssl-keyfile --ssl-keyfile-password --watermark-key \
    --hicache-storage-backend-extra-config --model-loader-extra-config";
/// Flags that take no value, in addition to those that start with `--enable-` or `--disable-`.
const SWITCHES: &str = "--is-embedding --trust-remote-code --skip-server-warmup --skip-tokenizer-init --log-requests \
    --sleep-on-idle --allow-auto-truncate --collect-tokens-histogram";
const LISTS: &str = "--cuda-graph-bs --cuda-graph-bs-decode --lora-paths --lora-target-modules";

impl Dialect for Flag {
    const MODEL: Self = Self::Model;
    const CONFIG: Self = Self::Config;
    const CONFIG_NEEDS_SPACE: &'static str = "SGLang reads it only if a space follows --config";
    const VARIABLES: EngineVariables = VARIABLES;
    const KEY_VARIABLE: &'static str = "SGLANG_API_KEY";
    const DEFAULTS: &'static [(&'static str, &'static str)] = &[
        ("--tp-size", "1"),
        ("--pp-size", "1"),
        ("--dp-size", "1"),
        ("--attn-dp-size", "1"),
        ("--ep-size", "1"),
        ("--dcp-size", "1"),
        ("--nnodes", "1"),
        ("--dtype", "auto"),
        ("--kv-cache-dtype", "auto"),
        ("--load-format", "auto"),
        ("--schedule-policy", "fcfs"),
        ("--schedule-conservativeness", "1"),
        ("--prefill-decode-interval", "0"),
        ("--cpu-offload-gb", "0"),
        ("--hicache-size", "0"),
        ("--tokenizer-worker-num", "1"),
    ];
    /// 0.5 takes no model without its flag.
    const WANTS_MODEL_FIRST: bool = false;

    fn arguments_start(words: &[String]) -> Option<usize> {
        let index = syntax::program_at(words)?;
        let program = words.get(index)?;
        let module = format!(".{}", program.trim_end_matches(".py").replace('/', "."));
        if index > 0 && module.ends_with(".sglang.launch_server") {
            return Some(index + 1);
        }
        let is_cli = file_name(program) == "sglang" || index > 0 && module.ends_with(".sglang.cli.main");
        (is_cli && words.get(index + 1)? == "serve").then_some(index + 2)
    }

    /// SGLang refuses an ambiguous abbreviation, so on a running server the first match is right.
    fn long_name(flag: &str) -> (&str, Option<&'static str>) {
        let names = || {
            let own = Self::ALL.iter().map(|flag| flag.name());
            let own = SECRET_FLAGS.split(' ').chain(own).map(|name| (name, name));
            own.chain(ALIASES.iter().map(|(alias, flag)| (*alias, flag.name())))
        };
        let abbreviated = || names().find(|(name, _)| flag.len() > "--".len() && name.starts_with(flag));
        (names().find(|(name, _)| *name == flag).or_else(abbreviated).map_or(flag, |(_, long)| long), None)
    }

    fn is_switch(name: &str) -> bool {
        name.starts_with("--enable-") || name.starts_with("--disable-") || lists(SWITCHES, name)
    }

    fn is_list(name: &str) -> bool {
        lists(LISTS, name)
    }

    /// `8k` is 8000 and `8Ki` is 8192.
    fn parse_number(text: &str) -> Option<f64> {
        let text = text.trim();
        let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let power = |letters: &str, suffix: &str| Some(letters.find(suffix)? as i32 + 1);
        let scale = match text.strip_prefix(digits)? {
            "" => 1.0,
            suffix @ ("k" | "M" | "G" | "T") => 1000_f64.powi(power("kMGT", suffix)?),
            suffix @ ("Ki" | "Mi" | "Gi" | "Ti") => 1024_f64.powi(power("KMGT", &suffix[..1])?),
            _ => return None,
        };
        Some(digits.parse::<f64>().ok()? * scale).filter(|number| number.is_finite() && *number >= 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::flags::secrets::redact_command;

    fn words(line: &str) -> Vec<String> {
        shlex::split(line).unwrap()
    }

    #[test]
    fn each_way_to_start_a_server_is_read() {
        for start in [
            "sglang serve M",
            "/v/bin/python3 -m sglang.launch_server --model M",
            "python /v/bin/sglang serve --model-path=M",
        ] {
            let read = Arguments::from_command(&words(&format!(
                "{start} --tp 2 --enable-metrics --context-length 8Ki"
            )))
            .unwrap();
            let numbers = [Flag::TpSize, Flag::ContextLength].map(|flag| read.number(flag));
            assert_eq!((read.model(), numbers), (Some("M"), [Some(2.0), Some(8192.0)]), "{start}");
        }
        for other in
            ["python -m sglang_router.launch_router", "python -m sglang.bench_serving", "sglang version"]
        {
            assert!(Arguments::from_command(&words(other)).is_none(), "{other}");
        }
    }

    #[test]
    fn a_key_is_hidden_under_any_abbreviation() {
        for flag in ["--api-key ", "--api-k ", "--admin-api-key=", "--admin ", "--ssl-keyfile-pass "] {
            let redacted = redact_command::<Flag>(words(&format!("sglang serve M {flag}hidden"))).join(" ");
            assert!(!redacted.contains("hidden"), "{redacted}");
        }
    }
}
