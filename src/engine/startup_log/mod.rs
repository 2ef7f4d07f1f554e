//! Finds the lines of a server's newest start in its log, whatever collected or wrapped them. An engine says which
//! lines those are by implementing [`LogFormat`].

pub mod python;
mod records;
mod starts;

pub use self::starts::Essentials;
use crate::secrets::redact_line;

const LONGEST_LINE: usize = 32 * 1024;

/// The kinds of start-up line, in the order in which they are printed. An engine need not have all.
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

/// A line that has one of an engine's markers.
pub struct MarkedLine<'a> {
    pub kind: LineKind,
    pub marker: &'static str,
    /// What follows the marker.
    pub detail: &'a str,
}

/// One engine's start-up lines.
pub trait LogFormat: Default {
    /// The words with which each kind of line begins.
    const MARKERS: &'static [(&'static str, LineKind)];

    /// A draft model logs the same kinds of line after the model that is served, so the first of each counts.
    const DRAFTS_FOLLOW: bool = false;

    /// The message after the engine's own prefix, if the line has that.
    fn after_prefix(line: &str) -> Option<&str>;

    /// Whether `row` has any part of that prefix, and so is the first row of its line.
    fn has_prefix(row: &str) -> bool;

    /// Whether `row`, which has no prefix, can be a wrapped continuation of `line`.
    fn may_continue(line: &MarkedLine, row: &str) -> bool;

    /// The line as it is recorded. See [`stored`].
    fn to_stored(line: &MarkedLine) -> String;

    fn recognize(line: &str) -> Option<MarkedLine<'_>> {
        let message = Self::after_prefix(line).unwrap_or(line);
        let found =
            Self::MARKERS.iter().filter_map(|&(marker, kind)| Some((message.find(marker)?, marker, kind)));
        let (position, marker, kind) = found.min()?;
        let (lead, rest) = message.split_at(position);
        // Ignore a marker after a quote: it may be part of a logged prompt, which can hold any text.
        if lead.contains(['\'', '"']) {
            return None;
        }
        Some(MarkedLine { kind, marker, detail: rest.strip_prefix(marker)?.trim_end() })
    }
}

/// A line for a recording: of a bounded length, and without secrets or control characters.
pub fn stored(marker: &str, detail: &str) -> String {
    let printable = detail.chars().filter(|c| !c.is_control());
    format!("{marker}{}\n", redact_line(&printable.take(LONGEST_LINE).collect::<String>()))
}
