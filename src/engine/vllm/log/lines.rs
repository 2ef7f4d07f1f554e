//! Recognizes the start-up log lines that are read.

use crate::engine::startup_log::{LineKind, LogFormat, MarkedLine, python, stored};

const LEVELS: [&str; 4] = ["DEBUG", "INFO", "WARNING", "ERROR"];
const V0_MEMORY: &str = "model weights take ";

const MARKERS: &[(&str, LineKind)] = &[
    ("vLLM API server version ", LineKind::Version),
    ("vLLM server version ", LineKind::Version),
    ("█  version ", LineKind::Version),
    ("non-default args: ", LineKind::Arguments),
    ("args: Namespace(", LineKind::Arguments),
    ("run with awq_marlin, however you specified quantization=", LineKind::SlowKernel),
    ("run with gptq_marlin, however you specified quantization=", LineKind::SlowKernel),
    ("Chunked prefill is enabled with max_num_batched_tokens=", LineKind::StepTokens),
    ("Initializing a V1 LLM engine ", LineKind::Engine),
    ("Initializing a V0 LLM engine ", LineKind::Engine),
    ("Initializing an LLM engine ", LineKind::Engine),
    ("is bigger than a reserved number of", LineKind::AcrossNodes),
    ("because this process group spans across nodes", LineKind::AcrossNodes),
    ("disabled because this multi-node group", LineKind::AcrossNodes),
    ("Model loading took ", LineKind::Weights),
    ("Loading model weights took ", LineKind::Weights),
    ("Available KV cache memory: ", LineKind::KvMemory),
    (V0_MEMORY, LineKind::KvMemory),
    ("Auto-fit max_model_len: reduced from ", LineKind::FittedLength),
    ("# GPU blocks: ", LineKind::KvBlocks),
    ("# cuda blocks: ", LineKind::KvBlocks),
    ("# rocm blocks: ", LineKind::KvBlocks),
    ("KV cache size: ", LineKind::KvTokens),
];

/// vLLM's start-up lines.
#[derive(Default)]
pub struct Lines;

impl LogFormat for Lines {
    const MARKERS: &'static [(&'static str, LineKind)] = MARKERS;

    /// vLLM's own prefix ends in `file.py:123] `. Whatever a container runtime adds stands before it.
    fn after_prefix(line: &str) -> Option<&str> {
        let (prefix, rest) = line.split_once(".py:")?;
        let message = rest.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("] ")?;
        // A CSV export puts the line in quotes.
        (!prefix.trim_start_matches('"').replace(",\"", "").contains(['\'', '"'])).then_some(message)
    }

    fn has_prefix(row: &str) -> bool {
        LEVELS.iter().any(|level| row.contains(level)) || row.contains(".py:")
    }

    fn may_continue(line: &MarkedLine, row: &str) -> bool {
        match line.kind {
            LineKind::Version => !row.contains(' '),
            LineKind::Arguments => !python::listing(line.detail).is_closed,
            LineKind::Engine => without_compiler_settings(line.detail) == line.detail,
            LineKind::SlowKernel | LineKind::AcrossNodes => false,
            _ => figure(line).is_none(),
        }
    }

    fn to_stored(line: &MarkedLine) -> String {
        let (marker, detail) = match line.kind {
            LineKind::Version => ("vLLM server version ", line.detail.split([',', ' ']).next()),
            LineKind::Engine => (line.marker, Some(without_compiler_settings(line.detail))),
            LineKind::AcrossNodes => (line.marker, None),
            _ => (line.marker, Some(line.detail)),
        };
        stored(marker, detail.unwrap_or_default())
    }
}

/// The number that `line` reports. `None` if the line is cut off within it.
pub fn figure(line: &MarkedLine) -> Option<f64> {
    let after = |lead| line.detail.split_once(lead).map(|(_, rest)| rest.trim_start());
    let text = match line.kind {
        LineKind::FittedLength => after("to")?,
        LineKind::KvMemory if line.marker == V0_MEMORY => after("reserved for KV Cache is")?,
        _ => line.detail,
    };
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',' || c == '.');
    let digits = text.strip_suffix(rest)?;
    let is_whole = !rest.is_empty() || line.kind == LineKind::StepTokens && digits.ends_with('.');
    let number: f64 = digits.trim_end_matches('.').replace(',', "").parse().ok()?;
    (is_whole && number.is_finite()).then_some(number)
}

/// The engine's config up to the compiler's settings, which take kilobytes.
pub fn without_compiler_settings(config: &str) -> &str {
    config.split_once(" compilation_config=").map_or(config, |(before, _)| before)
}
