//! Limits that hold for a recording of any length. A day of a large fleet unpacks to a terabyte, so the total
//! size is not limited.

use std::collections::BTreeMap;

use anyhow::ensure;

use crate::sample::{ReadError, Sample, Source};
use crate::units::Seconds;

/// Twice the largest body that is ever read, for JSON's escapes.
pub const LONGEST_LINE: usize = 128 << 20;
/// The limit on servers and exporters in a recording. Each takes up to 400 KB of memory to judge.
const MOST_TARGETS: usize = 10_000;
/// The limit on lines that share one `t`: ten for each target.
const MOST_LINES_AT_ONE_TIME: usize = 10 * MOST_TARGETS;
const MOST_BYTES_AT_ONE_TIME: usize = 2 * LONGEST_LINE;
/// The limit on samples held until their target's first scrape. In real use they are a config.json and a log.
const MOST_WAITING_BYTES: usize = LONGEST_LINE;

#[derive(Default)]
pub struct ReadLimits {
    /// The targets seen so far, each with whether it has been scraped.
    targets: BTreeMap<String, bool>,
    waiting_bytes: usize,
    time: Seconds,
    lines_at_that_time: usize,
    bytes_at_that_time: usize,
}

impl ReadLimits {
    /// Call for every line, even a blank or damaged one.
    pub fn count_line(&mut self, length: usize) -> anyhow::Result<()> {
        self.lines_at_that_time += 1;
        self.bytes_at_that_time += length;
        ensure!(length < LONGEST_LINE, "it has a line of over {} MB", LONGEST_LINE >> 20);
        ensure!(
            self.lines_at_that_time <= MOST_LINES_AT_ONE_TIME
                && self.bytes_at_that_time <= MOST_BYTES_AT_ONE_TIME,
            "its time stands still for over {MOST_LINES_AT_ONE_TIME} lines or {} MB",
            MOST_BYTES_AT_ONE_TIME >> 20
        );
        Ok(())
    }

    pub fn count_sample(&mut self, sample: &Sample) -> anyhow::Result<()> {
        if sample.time != self.time {
            (self.time, self.lines_at_that_time, self.bytes_at_that_time) = (sample.time, 0, 0);
        }
        let is_scraped = self.targets.entry(sample.target.clone()).or_default();
        *is_scraped |= sample.source == Source::Metrics;
        if !*is_scraped && !matches!(sample.source, Source::Dcgm | Source::Unknown) {
            let (Ok(text) | Err(ReadError(text))) = &sample.reply;
            self.waiting_bytes += size_of::<Sample>() + sample.target.len() + text.len();
        }
        ensure!(self.targets.len() <= MOST_TARGETS, "it has over {MOST_TARGETS} targets");
        ensure!(
            self.waiting_bytes <= MOST_WAITING_BYTES,
            "it has over {} MB about targets that it has no scrape of",
            MOST_WAITING_BYTES >> 20
        );
        Ok(())
    }
}
