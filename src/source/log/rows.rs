//! Finds the stats lines in a log's rows, behind any collector's prefix and however they were pasted.

use aho_corasick::AhoCorasick;
use memchr::{memchr2, memrchr2};

use super::blocks::searcher;
use crate::engine::KINDS;
use crate::engine::log_fields::squeezed;
use crate::engine::log_rows::message;
use crate::engine::log_time::LogTime;
use crate::sample::POD;

/// A stats line with all its fields and a collector's takes under half of this.
const LONGEST_LINE: usize = 2048;
/// The most that stands before a line's phrase, where word wrapping put the two on rows of their own.
const LONGEST_PREFIX: usize = 160;

/// A line that has the phrase of a stats line, still as it was logged.
pub struct RawLine {
    pub stamp: Option<LogTime>,
    pub text: Box<[u8]>,
}

/// Searches for the phrases of every kind of engine.
pub struct StatsFinder {
    phrases: AhoCorasick,
    /// The phrases without their spaces, since wrapping may add or drop one anywhere.
    squeezed: AhoCorasick,
    /// The rows of the line that is being put together.
    pending: String,
}

impl StatsFinder {
    pub fn new() -> anyhow::Result<Self> {
        let phrases = || KINDS.iter().flat_map(|kind| kind.stats_markers()).copied();
        let without_spaces: Vec<_> = phrases().map(squeezed).collect();
        Ok(Self {
            phrases: searcher(phrases())?,
            squeezed: searcher(without_spaces.iter().map(String::as_str))?,
            pending: String::new(),
        })
    }

    /// The rows of `block` that have a phrase. This is the fast way, for rows that were not wrapped.
    pub fn search<'a>(&'a self, mut block: &'a [u8]) -> impl Iterator<Item = RawLine> + 'a {
        std::iter::from_fn(move || {
            let (before, rest) = block.split_at(self.phrases.find(block)?.start());
            let start = memrchr2(b'\n', b'\r', before).map_or(0, |end| end + 1);
            let end = before.len() + memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
            let row = RawLine::new(&block[start..end]);
            block = &block[end..];
            Some(row)
        })
    }

    /// Takes any row, and returns the stats lines that it completes.
    pub fn push(&mut self, row: &str) -> Vec<RawLine> {
        let shown = message(row);
        // The decoded line takes the place of a list of bytes.
        let row = if self.has_phrase(&shown) && !self.has_phrase(row) { &shown } else { row };
        let follows_its_prefix = self.pending.len() < LONGEST_PREFIX
            && !self.pending.contains(['\'', '"'])
            && !self.has_phrase(&self.pending);
        let is_new = LogTime::of(row).is_some() || self.has_phrase(row) && !follows_its_prefix;
        let complete = if is_new { self.finish() } else { Vec::new() };
        if self.pending.len() < LONGEST_LINE {
            self.pending.push_str(row);
            self.pending.push('\n');
        }
        complete
    }

    /// The stats lines in the rows so far. There are several where a paste lost its line ends.
    pub fn finish(&mut self) -> Vec<RawLine> {
        let text = std::mem::take(&mut self.pending);
        if !self.has_phrase(&text) || self.is_quoted(&message(&text)) {
            return Vec::new();
        }
        let phrases: Vec<_> = self.phrases.find_iter(&text).map(|found| found.start()).collect();
        let starts = phrases.windows(2).map(|pair| {
            let between = &text.as_bytes()[pair[0]..pair[1]];
            LogTime::all(between).last().map_or(pair[1], |(at, _)| pair[0] + at)
        });
        let edges: Vec<_> = [0].into_iter().chain(starts).chain([text.len()]).collect();
        edges.windows(2).map(|edges| RawLine::new(&text.as_bytes()[edges[0]..edges[1]])).collect()
    }

    /// The engine's own text of `line`, on one row. `None` if its phrase is only quoted.
    pub fn message(&self, line: &RawLine) -> Option<String> {
        let text = String::from_utf8_lossy(&line.text);
        let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
        Some(format!("{} {}", message(first), message(rest))).filter(|message| !self.is_quoted(message))
    }

    fn has_phrase(&self, text: &str) -> bool {
        self.squeezed.is_match(&squeezed(text))
    }

    /// Whether a quote stands between the engine's prefix and the phrase, as in a logged prompt, which can hold any text.
    fn is_quoted(&self, message: &str) -> bool {
        let text = squeezed(message);
        let lead = &text[..self.squeezed.find(&text).map_or(0, |found| found.start())];
        let after_prefix = lead.split_once(".py:").or_else(|| lead.split_once(']'));
        after_prefix.map_or(lead.contains('\''), |(_, rest)| rest.contains(['\'', '"']))
    }
}

impl RawLine {
    fn new(text: &[u8]) -> Self {
        let text = &text[..text.len().min(LONGEST_LINE)];
        Self { stamp: LogTime::all(text).next().map(|(_, stamp)| stamp), text: text.into() }
    }
}

/// The server that `kubectl logs --prefix` or Docker Compose names at the start of a row. Empty for any other row.
pub fn server_of(row: &str) -> String {
    let is_name = |name: &&str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let pod = || Some(format!("{POD}{}", row.strip_prefix("[pod/")?.split('/').next().filter(is_name)?));
    let service = || Some(row.split_once(" | ")?.0.trim_end()).filter(is_name).map(String::from);
    pod().or_else(service).unwrap_or_default()
}
