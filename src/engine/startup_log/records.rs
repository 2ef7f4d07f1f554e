//! Puts back together the lines that a terminal wrapped.

use std::borrow::Cow;
use std::marker::PhantomData;

use super::{LineKind, LogFormat, python};
use crate::engine::log_rows::{unwrap_json, without_colours};
use crate::engine::log_time::LogTime;

const NO_BREAK: char = '\u{a0}';
/// The longest line that matters is under 20 KB, which takes this many rows of 40 columns.
const MOST_ROWS: usize = 512;
/// From the start of an engine's prefix, the longest marker ends within this many rows.
const ROWS_TO_MARKER: usize = 5;

/// A start-up line.
#[derive(Clone)]
pub struct StartupLine {
    pub kind: LineKind,
    pub stamp: Option<LogTime>,
    /// The line in the form in which it is recorded.
    pub text: String,
}

/// The rows of the line that is being read.
#[derive(Default)]
pub struct Rows<Format> {
    rows: Vec<String>,
    stamp: Option<LogTime>,
    format: PhantomData<Format>,
}

impl<Format: LogFormat> Rows<Format> {
    /// Adds one row. If it ends the start-up line before it, returns that line.
    pub fn push(&mut self, raw: &str) -> Option<StartupLine> {
        // A log that was copied from a web page has non-breaking spaces.
        let spaced = if raw.contains(NO_BREAK) { Cow::from(raw.replace(NO_BREAK, " ")) } else { raw.into() };
        let message = unwrap_json(&spaced);
        let row = without_colours(message.as_deref().unwrap_or(&spaced));
        let begins_line = message.is_some() || Format::has_prefix(&row) || Format::recognize(&row).is_some();
        if !begins_line && self.may_continue_with(&row) {
            self.rows.push(row.into_owned());
            return None;
        }
        let ended = self.finish();
        if begins_line {
            self.stamp = LogTime::of(&row).or_else(|| LogTime::of(raw));
            self.rows.push(row.into_owned());
        }
        ended
    }

    pub fn finish(&mut self) -> Option<StartupLine> {
        let line = self.joined();
        let was_wrapped = self.rows.len() > 1;
        self.rows.clear();
        let mut line = Format::recognize(&line)?;
        let mended =
            (was_wrapped && line.kind == LineKind::Arguments).then(|| python::without_damage(line.detail));
        line.detail = mended.as_deref().unwrap_or(line.detail);
        Some(StartupLine { kind: line.kind, stamp: self.stamp, text: Format::to_stored(&line) })
    }

    fn may_continue_with(&self, row: &str) -> bool {
        // Word wrapping gives rows of uneven length, but a row under half the width is the last of its line.
        let is_full = |(first, last): (&String, &String)| 2 * last.len() >= first.len();
        self.rows.first().zip(self.rows.last()).is_some_and(is_full)
            && self.rows.len() < MOST_ROWS
            && Format::recognize(&self.joined())
                .map_or(self.rows.len() < ROWS_TO_MARKER, |line| Format::may_continue(&line, row))
    }

    /// Joins the rows, with a space after each that is not full width. If no marker is found, after every row.
    fn joined(&self) -> String {
        let width = |row: &String| row.chars().count();
        let Some((last, wrapped)) = self.rows.split_last() else { return String::new() };
        let join = |full_width| -> String {
            let gap = |row| if Some(width(row)) == full_width || row.ends_with(' ') { "" } else { " " };
            wrapped.iter().flat_map(|row| [row.as_str(), gap(row)]).chain([last.as_str()]).collect()
        };
        let line = join(wrapped.iter().map(width).max());
        if wrapped.is_empty() || Format::recognize(&line).is_some() { line } else { join(None) }
    }
}
