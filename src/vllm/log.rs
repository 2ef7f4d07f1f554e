//! What a server says about itself while it starts.

mod lines;
mod python;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value};

use self::lines::Kind;
pub use self::lines::essentials;
pub(super) use self::lines::without_compiler_settings;
use super::arguments::syntax::Argument;
use super::arguments::{Arguments, OFF, spelling};
use super::flag::Flag;
use super::secrets::redact_line;
use super::version::Version;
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

#[derive(Clone, Debug, Default)]
pub struct StartupLog {
    pub version: Option<Version>,
    /// What the operator set.
    pub arguments: Option<Arguments>,
    /// What the engine settled on.
    pub resolved: Arguments,
    /// `--quantization` ruled out the Marlin kernel, which the checkpoint and the GPU would allow.
    pub forced_slow_kernel: bool,
    pub weights_per_gpu: Option<Bytes>,
    pub kv_memory_per_gpu: Option<Bytes>,
    /// Per engine.
    pub kv_tokens: Option<Tokens>,
}

/// Reads the text that [`essentials`] returned.
pub fn parse(essentials: &str) -> StartupLog {
    // Another tool may have recorded the lines as they were.
    let essentials = redact_line(essentials);
    let found: Vec<_> = essentials.lines().filter_map(lines::recognize).collect();
    let line = |kind| found.iter().find(|line| line.kind == kind).map(|line| line.detail);
    let number = |kind| leading_number(line(kind)?);
    let after = |kind, marker| leading_number(line(kind)?.split_once(marker)?.1);

    let engine = line(Kind::Engine).and_then(|detail| detail.split_once("with config:"));
    let engine_version = || Version::parse(engine?.0.trim_start_matches('('));
    let version = line(Kind::Version).and_then(Version::parse).or_else(engine_version);
    let arguments = line(Kind::Arguments).map(|detail| operator_arguments(detail, version));

    let mut resolved = engine.map(|(_, config)| resolved_arguments(config)).unwrap_or_default();
    if let Some(tokens) = number(Kind::StepTokens) {
        resolved.set(Flag::MaxNumBatchedTokens, tokens.to_string());
    }
    if let Some(tokens) = after(Kind::FittedLength, " to ") {
        resolved.set(Flag::MaxModelLen, tokens.to_string());
    }

    let block_size = arguments.as_ref().and_then(|set| set.number(Flag::BlockSize)).unwrap_or(V0_BLOCK_SIZE);
    let kv_tokens = number(Kind::KvTokens).or_else(|| Some(number(Kind::KvBlocks)? * block_size));
    let kv_memory = after(Kind::KvMemory, "reserved for KV Cache is ").or_else(|| number(Kind::KvMemory));
    StartupLog {
        version,
        arguments,
        resolved,
        forced_slow_kernel: line(Kind::SlowKernel).is_some(),
        // Releases that print "GB" also divide by 2^30.
        weights_per_gpu: number(Kind::Weights).map(|size| Bytes::GIB * size),
        kv_memory_per_gpu: kv_memory.map(|size| Bytes::GIB * size),
        kv_tokens: kv_tokens.map(Tokens),
    }
}

impl StartupLog {
    pub fn is_empty(&self) -> bool {
        self.version.is_none()
            && self.arguments.is_none()
            && self.resolved == Arguments::default()
            && !self.forced_slow_kernel
            && self.weights_per_gpu.is_none()
            && self.kv_memory_per_gpu.is_none()
            && self.kv_tokens.is_none()
    }
}

fn operator_arguments(literal: &str, version: Option<Version>) -> Arguments {
    let lists_defaults = !literal.starts_with('{');
    let mut fields = python::fields(literal.trim_start_matches('{'));
    // `vllm serve` leaves `model` at its default in some releases, and the tag always wins.
    if let Some(tag) = fields.remove("model_tag").filter(Value::is_string) {
        fields.insert("model".to_owned(), tag);
    }
    let arguments: Vec<_> = fields
        .iter()
        .filter(|(name, value)| !lists_defaults || was_set(name, value, version))
        .filter_map(|(name, value)| Some(Argument::new(&format!("--{name}"), vec![as_text(value)?])))
        .collect();
    Arguments::from_arguments(&arguments)
}

/// Before 0.9 the log lists every flag, so only known ones can be told from their defaults.
fn was_set(name: &str, value: &Value, version: Option<Version>) -> bool {
    let is_default = match name {
        "enable_prefix_caching" | "enable_chunked_prefill" if version >= Some(Version::new(8, 0)) => false,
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
    let mut fields = python::fields(config);
    if let Some(Value::Object(speculation)) = fields.get_mut("speculative_config") {
        rename(speculation, "num_spec_tokens", "num_speculative_tokens");
    }
    let mut resolved = Arguments::default();
    for &(field, flag) in RESOLVED {
        if let Some(text) = fields.get(field).and_then(as_text) {
            resolved.set(flag, text.trim_start_matches("torch.").to_owned());
        }
    }
    if fields.get("pooler_config").is_some_and(Value::is_object) {
        resolved.set(Flag::Runner, "pooling".to_owned());
    }
    resolved
}

fn rename(fields: &mut Map<String, Value>, from: &str, to: &str) {
    if let Some(value) = fields.remove(from) {
        fields.insert(to.to_owned(), value);
    }
}

/// The value as a command line would give it.
pub(super) fn as_text(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(true) => String::new(),
        Value::Bool(false) => OFF.to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().filter_map(as_text).collect::<Vec<_>>().join(" "),
        Value::Number(_) | Value::Object(_) => value.to_string(),
    })
}

/// Reads `1,234 tokens` or `14.29 GiB`.
fn leading_number(text: &str) -> Option<f64> {
    let digits = text.split(|c: char| !c.is_ascii_digit() && c != ',' && c != '.').next()?;
    digits.trim_end_matches('.').replace(',', "").parse().ok().filter(|number: &f64| number.is_finite())
}
