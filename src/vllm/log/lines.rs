//! Picks the start-up lines out of a log of any length.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::vllm::secrets::redact_line;

const LONGEST_LINE: usize = 32 * 1024;
const NO_BREAK: char = '\u{a0}';

/// In the order in which a start prints them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Version,
    Arguments,
    SlowKernel,
    StepTokens,
    Engine,
    Weights,
    KvMemory,
    FittedLength,
    KvBlocks,
    KvTokens,
}

const MARKERS: &[(&str, Kind)] = &[
    ("vLLM API server version ", Kind::Version),
    ("vLLM server version ", Kind::Version),
    ("█  version ", Kind::Version),
    ("non-default args: ", Kind::Arguments),
    ("args: Namespace(", Kind::Arguments),
    ("run with awq_marlin, however you specified quantization=", Kind::SlowKernel),
    ("run with gptq_marlin, however you specified quantization=", Kind::SlowKernel),
    ("Chunked prefill is enabled with max_num_batched_tokens=", Kind::StepTokens),
    ("Initializing a V1 LLM engine ", Kind::Engine),
    ("Initializing a V0 LLM engine ", Kind::Engine),
    ("Initializing an LLM engine ", Kind::Engine),
    ("Model loading took ", Kind::Weights),
    ("Loading model weights took ", Kind::Weights),
    ("Available KV cache memory: ", Kind::KvMemory),
    ("model weights take ", Kind::KvMemory),
    ("Auto-fit max_model_len: reduced from ", Kind::FittedLength),
    ("# GPU blocks: ", Kind::KvBlocks),
    ("# cuda blocks: ", Kind::KvBlocks),
    ("# rocm blocks: ", Kind::KvBlocks),
    ("KV cache size: ", Kind::KvTokens),
];

pub struct Line<'a> {
    pub kind: Kind,
    marker: &'static str,
    /// What follows the marker.
    pub detail: &'a str,
}

/// The lines that matter from the last start in a log, without secrets, colours or prefixes.
pub fn essentials(lines: impl Iterator<Item = String>) -> String {
    let mut kept = BTreeMap::new();
    for line in lines {
        // A log that was copied from a web page has spaces that do not break.
        let line = unwrap_json(if line.contains(NO_BREAK) { line.replace(NO_BREAK, " ") } else { line });
        let line = without_colours(&line);
        let Some(line) = recognize(&line) else { continue };
        match line.kind {
            Kind::Version => kept.clear(),
            Kind::Arguments if kept.contains_key(&Kind::Arguments) || kept.contains_key(&Kind::Engine) => {
                kept.clear();
            }
            Kind::Arguments => kept.retain(|&kind, _| kind == Kind::Version),
            // Workers and draft models repeat this line with a default that is not the server's.
            Kind::StepTokens if kept.contains_key(&Kind::StepTokens) => continue,
            Kind::Engine => kept.retain(|&kind, _| kind < Kind::Engine),
            _ => {}
        }
        kept.insert(line.kind, line.to_stored());
    }
    kept.into_values().collect()
}

pub fn recognize(line: &str) -> Option<Line<'_>> {
    let message = after_source_location(line).unwrap_or(line);
    let (position, marker, kind) =
        MARKERS.iter().filter_map(|&(marker, kind)| Some((message.find(marker)?, marker, kind))).min()?;
    let (lead, rest) = message.split_at(position);
    // A logged prompt can hold any text, but only in quotes.
    if lead.contains(['\'', '"']) {
        return None;
    }
    Some(Line { kind, marker, detail: rest.strip_prefix(marker)?.trim_end() })
}

impl Line<'_> {
    fn to_stored(&self) -> String {
        let (marker, detail) = match self.kind {
            Kind::Version => ("vLLM server version ", self.detail.split([',', ' ']).next()),
            Kind::Engine => (self.marker, Some(without_compiler_settings(self.detail))),
            _ => (self.marker, Some(self.detail)),
        };
        let printable = detail.unwrap_or_default().chars().filter(|c| !c.is_control());
        format!("{marker}{}\n", redact_line(&printable.take(LONGEST_LINE).collect::<String>()))
    }
}

/// The engine's config up to where kilobytes of them begin.
pub fn without_compiler_settings(config: &str) -> &str {
    config.split_once(", compilation_config=").map_or(config, |(before, _)| before)
}

/// vLLM's own prefix ends in `file.py:123] `. Whatever a container runtime adds stands before it.
fn after_source_location(line: &str) -> Option<&str> {
    let (prefix, rest) = line.split_once(".py:")?;
    let message = rest.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("] ")?;
    (!prefix.contains(['\'', '"'])).then_some(message)
}

/// Docker's log files, `journalctl -o json` and vLLM's JSON formatter each wrap a line in an object, and
/// `kubectl` may put a time before that.
fn unwrap_json(line: String) -> String {
    let message = || {
        let (prefix, object) = line.split_at(line.find('{')?);
        let is_wrapped = !prefix.contains(['\'', '"']) && !prefix.contains(".py:");
        let object: Value = serde_json::from_str(is_wrapped.then_some(object)?).ok()?;
        match ["log", "message", "msg", "MESSAGE"].into_iter().find_map(|key| object.get(key))? {
            Value::String(text) => Some(text.clone()),
            // journald lists the bytes of a line that has colours.
            bytes => String::from_utf8(Vec::deserialize(bytes).ok()?).ok(),
        }
    };
    message().map_or(line, unwrap_json)
}

fn without_colours(line: &str) -> Cow<'_, str> {
    let Some((plain, rest)) = line.split_once("\x1b[") else { return line.into() };
    let texts =
        rest.split("\x1b[").filter_map(|part| Some(part.split_once(|c: char| c.is_ascii_alphabetic())?.1));
    [plain].into_iter().chain(texts).collect::<String>().into()
}
