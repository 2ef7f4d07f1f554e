//! Recognizes the start-up log lines that are read.

use super::python;
use crate::secrets::redact_line;

const LONGEST_LINE: usize = 32 * 1024;
const V0_MEMORY: &str = "model weights take ";

/// The kinds of start-up line, in the order in which vLLM prints them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LineKind {
    Version,
    Arguments,
    SlowKernel,
    StepTokens,
    Engine,
    AcrossNodes,
    Weights,
    KvMemory,
    FittedLength,
    KvBlocks,
    KvTokens,
}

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

/// A line that has one of the markers.
pub struct MarkedLine<'a> {
    pub kind: LineKind,
    marker: &'static str,
    /// What follows the marker.
    pub detail: &'a str,
}

pub fn recognize(line: &str) -> Option<MarkedLine<'_>> {
    let message = after_source_location(line).unwrap_or(line);
    let (position, marker, kind) =
        MARKERS.iter().filter_map(|&(marker, kind)| Some((message.find(marker)?, marker, kind))).min()?;
    let (lead, rest) = message.split_at(position);
    // Ignore a marker after a quote: it may be part of a logged prompt, which can hold any text.
    if lead.contains(['\'', '"']) {
        return None;
    }
    Some(MarkedLine { kind, marker, detail: rest.strip_prefix(marker)?.trim_end() })
}

impl MarkedLine<'_> {
    /// The number that this line reports. `None` if the line is cut off within it.
    pub fn figure(&self) -> Option<f64> {
        let after = |lead| self.detail.split_once(lead).map(|(_, rest)| rest.trim_start());
        let text = match self.kind {
            LineKind::FittedLength => after("to")?,
            LineKind::KvMemory if self.marker == V0_MEMORY => after("reserved for KV Cache is")?,
            _ => self.detail,
        };
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',' || c == '.');
        let digits = text.strip_suffix(rest)?;
        let is_whole = !rest.is_empty() || self.kind == LineKind::StepTokens && digits.ends_with('.');
        let number: f64 = digits.trim_end_matches('.').replace(',', "").parse().ok()?;
        (is_whole && number.is_finite()).then_some(number)
    }

    /// Whether `row`, which has no log prefix, can be a wrapped continuation of this line.
    pub fn may_continue_with(&self, row: &str) -> bool {
        match self.kind {
            LineKind::Version => !row.contains(' '),
            LineKind::Arguments => !python::listing(self.detail).is_closed,
            LineKind::Engine => without_compiler_settings(self.detail) == self.detail,
            LineKind::SlowKernel | LineKind::AcrossNodes => false,
            _ => self.figure().is_none(),
        }
    }

    pub fn to_stored(&self) -> String {
        let (marker, detail) = match self.kind {
            LineKind::Version => ("vLLM server version ", self.detail.split([',', ' ']).next()),
            LineKind::Engine => (self.marker, Some(without_compiler_settings(self.detail))),
            LineKind::AcrossNodes => (self.marker, None),
            _ => (self.marker, Some(self.detail)),
        };
        let printable = detail.unwrap_or_default().chars().filter(|c| !c.is_control());
        format!("{marker}{}\n", redact_line(&printable.take(LONGEST_LINE).collect::<String>()))
    }
}

/// The engine's config up to the compiler's settings, which take kilobytes.
pub fn without_compiler_settings(config: &str) -> &str {
    config.split_once(" compilation_config=").map_or(config, |(before, _)| before)
}

/// vLLM's own prefix ends in `file.py:123] `. Whatever a container runtime adds stands before it.
fn after_source_location(line: &str) -> Option<&str> {
    let (prefix, rest) = line.split_once(".py:")?;
    let message = rest.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("] ")?;
    // A CSV export puts the line in quotes.
    (!prefix.trim_start_matches('"').replace(",\"", "").contains(['\'', '"'])).then_some(message)
}
