//! Finds the newest start in a log of any length, oldest line first or newest first.

use std::collections::BTreeMap;

use super::records::{Rows, StartupLine};
use super::{LineKind, LogFormat};
use crate::engine::log_time::LogTime;
use crate::serving::LogFilter;

/// Rotated files joined by name come newest first, so time steps back between them. Timestamps have no year, so a step
/// back longer than this is read as a step forward of most of a year.
const LONGEST_STEP_BACK: i64 = 60 * 24 * 60 * 60;

/// Finds the newest start for both line orders at once, since the log's order is known only at its end.
#[derive(Default)]
pub struct Essentials<Format> {
    rows: Rows<Format>,
    oldest_first: OldestFirst,
    newest_first: NewestFirst,
    previous: Option<(LineKind, Option<LogTime>)>,
    /// A vote on the order: lines later than the line above them, minus lines earlier than it.
    lead_of_oldest_first: i64,
}

impl<Format: LogFormat> LogFilter for Essentials<Format> {
    fn markers(&self) -> Vec<&'static str> {
        Format::MARKERS.iter().map(|(marker, _)| *marker).collect()
    }

    fn push(&mut self, line: &str) {
        if let Some(record) = self.rows.push(line) {
            self.add(record);
        }
    }

    fn has_start(&self) -> bool {
        self.previous.is_some()
    }

    fn finish(&mut self) -> String {
        if let Some(record) = self.rows.finish() {
            self.add(record);
        }
        let Self { oldest_first, newest_first, lead_of_oldest_first, .. } = std::mem::take(self);
        let start = if lead_of_oldest_first < 0 { newest_first.start } else { oldest_first.finish() };
        start.into_values().map(|record| record.text).collect()
    }
}

impl<Format: LogFormat> Essentials<Format> {
    fn add(&mut self, record: StartupLine) {
        // Two log handlers write each line twice.
        let is_repeat = |seen: &StartupLine| seen.stamp == record.stamp && seen.text == record.text;
        if record.stamp.is_some() && self.oldest_first.current.get(&record.kind).is_some_and(is_repeat) {
            return;
        }
        if let Some((kind, stamp)) = self.previous.replace((record.kind, record.stamp)) {
            let by_time =
                record.stamp.zip(stamp).map_or(0, |(this, above)| this.seconds_after(above).signum());
            self.lead_of_oldest_first += if by_time == 0 { record.kind.cmp(&kind) as i64 } else { by_time };
        }
        // Workers and draft models repeat the token budget with a default that is not the server's.
        let first_counts = record.kind == LineKind::StepTokens
            || Format::DRAFTS_FOLLOW && matches!(record.kind, LineKind::Weights | LineKind::KvMemory);
        self.newest_first.add(&record, first_counts);
        self.oldest_first.add(record, first_counts);
    }
}

type Start = BTreeMap<LineKind, StartupLine>;

#[derive(Default)]
struct OldestFirst {
    newest: Start,
    current: Start,
}

impl OldestFirst {
    fn add(&mut self, record: StartupLine, first_counts: bool) {
        let begins_start = match record.kind {
            LineKind::Version => true,
            LineKind::Arguments => {
                self.current.keys().any(|kind| [LineKind::Arguments, LineKind::Engine].contains(kind))
            }
            _ => is_of_another_engine(&record, &self.current),
        };
        if begins_start {
            self.newest = std::mem::take(self).finish();
        }
        match record.kind {
            LineKind::Arguments => self.current.retain(|&kind, _| kind == LineKind::Version),
            kind if first_counts && self.current.contains_key(&kind) => return,
            LineKind::Engine => self.current.retain(|&kind, _| kind < LineKind::Engine),
            _ => {}
        }
        self.current.insert(record.kind, record);
    }

    fn finish(self) -> Start {
        let stamp = |start: &Start| start.values().find_map(|record| record.stamp);
        let steps_back = (stamp(&self.newest).zip(stamp(&self.current)))
            .is_some_and(|(above, below)| (1..LONGEST_STEP_BACK).contains(&above.seconds_after(below)));
        if steps_back { self.newest } else { self.current }
    }
}

#[derive(Default)]
struct NewestFirst {
    start: Start,
    is_over: bool,
}

impl NewestFirst {
    fn add(&mut self, record: &StartupLine, first_counts: bool) {
        let has = |kind| self.start.contains_key(&kind);
        self.is_over |= has(LineKind::Version)
            || has(LineKind::Arguments) && record.kind != LineKind::Version
            || has(LineKind::Engine) && record.kind >= LineKind::KvBlocks;
        if !self.is_over && (first_counts || !has(record.kind)) {
            self.start.insert(record.kind, record.clone());
        }
    }
}

/// Whether this config line belongs to another start, whose first lines are missing. The engines of one start log the
/// same config, so a different one after a finished start must be new.
fn is_of_another_engine(record: &StartupLine, start: &Start) -> bool {
    record.kind == LineKind::Engine
        && start.keys().any(|kind| *kind >= LineKind::KvBlocks)
        && start.get(&LineKind::Engine).is_none_or(|engine| engine.text != record.text)
}
