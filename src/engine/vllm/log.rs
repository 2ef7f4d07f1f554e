//! What a server says about itself while it starts, and in `stats` while it serves.

mod lines;
pub mod stats;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value};

pub(super) use self::lines::{Lines, without_compiler_settings};
use super::arguments::{Argument, Arguments, spelling};
use super::flag::Flag;
use crate::engine::flags::arguments::as_text;
use crate::engine::startup_log::{LineKind, LogFormat, python};
use crate::secrets::redact_line;
use crate::serving::{Release, Version};
use crate::units::{Bytes, Tokens};

/// V0 reports its cache in blocks, of this many tokens unless a flag says otherwise.
const V0_BLOCK_SIZE: f64 = 16.0;

/// Fields of the engine's config line.
const RESOLVED: &[(&str, Flag)] = &[
    ("model", Flag::Model),
    ("dtype", Flag::Dtype),
    ("max_seq_len", Flag::MaxModelLen),
    ("tensor_parallel_size", Flag::TensorParallelSize),
    ("pipeline_parallel_size", Flag::PipelineParallelSize),
    ("data_parallel_size", Flag::DataParallelSize),
    ("quantization", Flag::Quantization),
    ("enforce_eager", Flag::EnforceEager),
    ("kv_cache_dtype", Flag::KvCacheDtype),
    ("enable_prefix_caching", Flag::EnablePrefixCaching),
    ("enable_chunked_prefill", Flag::EnableChunkedPrefill),
    ("chunked_prefill_enabled", Flag::EnableChunkedPrefill),
    ("speculative_config", Flag::SpeculativeConfig),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StartupLog {
    pub version: Option<Version>,
    /// The complete list of the operator's flags, so that any other flag has its default.
    pub arguments: Option<Arguments>,
    /// The values that the engine resolved, plus what remains of a truncated list of arguments.
    pub resolved: Arguments,
    /// The aliases by which clients name the model. `None` where they were not read.
    pub served_names: Option<Vec<String>>,
    /// `--quantization` ruled out the Marlin kernel, which the checkpoint and the GPU would allow.
    pub forced_slow_kernel: bool,
    /// A tensor-parallel group has GPUs on several hosts.
    pub spans_nodes: bool,
    pub weights_per_gpu: Option<Bytes>,
    pub kv_memory_per_gpu: Option<Bytes>,
    /// The KV pool of one engine.
    pub kv_tokens: Option<Tokens>,
}

/// Reads the text that the log's filter returned.
pub fn parse(essentials: &str) -> StartupLog {
    // Redact again: another tool may have recorded the raw lines.
    let essentials: Vec<_> = essentials.lines().map(redact_line).collect();
    let found: Vec<_> = essentials.iter().filter_map(|line| Lines::recognize(line)).collect();
    let line = |kind| found.iter().find(|line| line.kind == kind).map(|line| line.detail);
    let figure = |kind| lines::figure(found.iter().find(|line| line.kind == kind)?);

    let engine = line(LineKind::Engine).and_then(|detail| detail.split_once("config:"));
    let engine_version = || Version::parse(engine?.0.trim_start_matches('('));
    let version = line(LineKind::Version).and_then(Version::parse).or_else(engine_version);
    let listing = line(LineKind::Arguments).map(python::listing);
    let is_whole = listing.as_ref().is_some_and(|listing| listing.is_closed && listing.is_clean);
    let lists_defaults = line(LineKind::Arguments).is_some_and(|detail| !detail.starts_with('{'));
    let given = listing.map(|listing| listing.fields).unwrap_or_default();
    let config = engine.map(|(_, config)| python::listing(config).fields).unwrap_or_default();
    let served_names = [&given, &config].into_iter().find_map(served_names).or(is_whole.then(Vec::new));

    let given = operator_arguments(given, lists_defaults, version.into());
    let block_size = given.number(Flag::BlockSize).or(is_whole.then_some(V0_BLOCK_SIZE));
    let (arguments, mut resolved) =
        if is_whole { (Some(given), Arguments::default()) } else { (None, given) };
    add_resolved(config, &mut resolved);
    if let Some(tokens) =
        figure(LineKind::StepTokens).filter(|_| resolved.text(Flag::MaxNumBatchedTokens).is_none())
    {
        resolved.set(Flag::MaxNumBatchedTokens, tokens.to_string());
    }
    if let Some(tokens) = figure(LineKind::FittedLength) {
        resolved.set(Flag::MaxModelLen, tokens.to_string());
    }

    let kv_tokens = figure(LineKind::KvTokens).or_else(|| Some(figure(LineKind::KvBlocks)? * block_size?));
    StartupLog {
        version,
        arguments,
        resolved,
        served_names,
        forced_slow_kernel: line(LineKind::SlowKernel).is_some(),
        spans_nodes: line(LineKind::AcrossNodes).is_some(),
        // Releases that print "GB" also divide by 2^30.
        weights_per_gpu: figure(LineKind::Weights).map(|size| Bytes::GIB * size),
        kv_memory_per_gpu: figure(LineKind::KvMemory).map(|size| Bytes::GIB * size),
        kv_tokens: kv_tokens.map(Tokens),
    }
}

impl StartupLog {
    /// Whether the log gave nothing. Served model names alone do not count.
    pub fn is_empty(&self) -> bool {
        *self == Self { served_names: self.served_names.clone(), ..Self::default() }
    }
}

fn served_names(fields: &Map<String, Value>) -> Option<Vec<String>> {
    Some(as_text(fields.get("served_model_name")?)?.split(' ').map(String::from).collect())
}

fn operator_arguments(mut fields: Map<String, Value>, lists_defaults: bool, release: Release) -> Arguments {
    // `model_tag` always overrides `model`, which `vllm serve` leaves at its default in some releases.
    if let Some(tag) = fields.remove("model_tag").filter(Value::is_string) {
        fields.insert("model".to_owned(), tag);
    }
    let arguments: Vec<_> = fields
        .iter()
        .filter(|(name, value)| !lists_defaults || was_set(name, value, release))
        .filter_map(|(name, value)| Some(Argument::new(&format!("--{name}"), vec![as_text(value)?])))
        .collect();
    Arguments::from_arguments(&arguments)
}

/// Before 0.9 the log lists every flag, so only known ones can be told from their defaults.
fn was_set(name: &str, value: &Value, release: Release) -> bool {
    let is_default = match name {
        "enable_prefix_caching" | "enable_chunked_prefill" if release.is_from(Version::new(8, 0)) => false,
        "gpu_memory_utilization" => value == 0.9,
        "block_size" => value == V0_BLOCK_SIZE,
        "cpu_offload_gb" | "long_prefill_token_threshold" => value == 0,
        "max_num_seqs" => false,
        _ => {
            value == false || value == "auto" || value == "" || value == 1 && name.ends_with("parallel_size")
        }
    };
    !is_default && spelling::is_known(&format!("--{}", name.replace('_', "-")))
}

pub(super) fn resolved_arguments(config: &str) -> Arguments {
    let mut resolved = Arguments::default();
    add_resolved(python::listing(config).fields, &mut resolved);
    resolved
}

fn add_resolved(mut fields: Map<String, Value>, resolved: &mut Arguments) {
    if let Some(Value::Object(speculation)) = fields.get_mut("speculative_config")
        && let Some(tokens) = speculation.remove("num_spec_tokens")
    {
        speculation.insert("num_speculative_tokens".to_owned(), tokens);
    }
    for &(field, flag) in RESOLVED {
        resolved.set_reported(flag, fields.get(field));
    }
    if fields.get("pooler_config").is_some_and(Value::is_object) {
        resolved.set(Flag::Runner, "pooling".to_owned());
    }
}
