//! The many ways to spell one flag.

use crate::engine::vllm::flag::Flag;
use crate::words::lists;

const ALIASES: &[(&str, &str)] = &[
    ("--device-memory-utilization", "--gpu-memory-utilization"),
    ("-q", "--quantization"),
    ("-tp", "--tensor-parallel-size"),
    ("-pp", "--pipeline-parallel-size"),
    ("-dp", "--data-parallel-size"),
    ("-ep", "--enable-expert-parallel"),
    ("-dcp", "--decode-context-parallel-size"),
    ("-pcp", "--prefill-context-parallel-size"),
    ("-dpa", "--data-parallel-address"),
    ("-dpb", "--data-parallel-backend"),
    ("-dpe", "--data-parallel-external-lb"),
    ("-dph", "--data-parallel-hybrid-lb"),
    ("-dpl", "--data-parallel-size-local"),
    ("-dpm", "--data-parallel-multi-port-external-lb"),
    ("-dpn", "--data-parallel-rank"),
    ("-dpp", "--data-parallel-rpc-port"),
    ("-dpr", "--data-parallel-start-rank"),
    ("-n", "--nnodes"),
    ("-r", "--node-rank"),
    ("-asc", "--api-server-count"),
    ("-ac", "--attention-config"),
    ("-cc", "--compilation-config"),
    ("-dc", "--diffusion-config"),
    ("-sc", "--speculative-config"),
];

/// Flags that stand for one key of `--speculative-config`, or did before it existed.
const SPECULATION_KEYS: &[(&str, &str)] = &[
    ("--spec-method", "method"),
    ("--spec-model", "model"),
    ("--spec-tokens", "num_speculative_tokens"),
    ("--speculative-model", "model"),
    ("--num-speculative-tokens", "num_speculative_tokens"),
    ("--ngram-prompt-lookup-max", "prompt_lookup_max"),
    ("--ngram-prompt-lookup-min", "prompt_lookup_min"),
];

/// Further names that an abbreviation is expanded to. Secrets come first, so that they win a tie.
const OTHER_NAMES: &[&str] = &[
    "--api-key",
    "--hf-token",
    "--host",
    "--device",
    "--served-model-name",
    "--trust-remote-code",
    "--async-scheduling",
    "--scheduling-policy",
    "--num-scheduler-steps",
    "--disable-custom-all-reduce",
];

const LISTS: &str =
    "--api-key --served-model-name --lora-modules --cudagraph-capture-sizes --cuda-graph-sizes";
/// Flags that take no value, in addition to those that start with `--enable-` or `--disable-`.
const SWITCHES: &str = "--enforce-eager --trust-remote-code --async-scheduling --language-model-only";

/// Resolves a flag to its long name, plus the JSON key that it implies, as `--spec-model` implies `model`.
pub fn long_name(flag: &str) -> (&str, Option<&'static str>) {
    let name = expand(flag).unwrap_or(flag);
    match look_up(SPECULATION_KEYS, name) {
        Some(key) => (Flag::SpeculativeConfig.name(), Some(key)),
        None => (look_up(ALIASES, name).unwrap_or(name), None),
    }
}

pub fn is_known(name: &str) -> bool {
    known_names().any(|known| known == name)
}

pub fn is_switch(name: &str) -> bool {
    let takes_list = name.ends_with("-for-endpoints");
    (name.starts_with("--enable-") || name.starts_with("--disable-")) && !takes_list || lists(SWITCHES, name)
}

pub fn is_list(name: &str) -> bool {
    lists(LISTS, name)
}

/// Expands an abbreviated flag. vLLM refuses an ambiguous one, so on a running server the first match is right.
fn expand(flag: &str) -> Option<&'static str> {
    let may_be_abbreviated = flag.starts_with("--") && flag != "--" && !is_known(flag);
    known_names().find(|name| may_be_abbreviated && name.starts_with(flag))
}

fn known_names() -> impl Iterator<Item = &'static str> {
    let flags = Flag::ALL.iter().map(|flag| flag.name());
    let aliases = ALIASES.iter().flat_map(|&(alias, name)| [alias, name]);
    let speculation = SPECULATION_KEYS.iter().map(|&(name, _)| name);
    OTHER_NAMES.iter().copied().chain(flags).chain(aliases).chain(speculation)
}

fn look_up(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    table.iter().find(|(known, _)| *known == name).map(|&(_, meaning)| meaning)
}
