//! Puts a log's lines on one time axis, although their timestamps have no year and may be missing.

use crate::engine::log_time::{DAY, LogTime};
use crate::serving::{Engines, Stats, StatsLine};
use crate::units::Seconds;

/// The time of the last stats line, in seconds from `origin`.
#[derive(Default)]
pub struct Clock {
    pub origin: Option<LogTime>,
    pub now: Seconds,
    /// A vote on the log's order: steps forward, less steps back.
    steps_forward: i64,
    /// The engine of the last report that had no timestamp.
    last_rank: Option<u32>,
}

impl Clock {
    /// The time of `stamp`, which is within half a year of the last.
    pub fn peek(&mut self, stamp: LogTime) -> Seconds {
        /// A first line that was pasted without its timestamp is one default interval before the second.
        const USUAL_INTERVAL: i64 = 10;
        let now = self.now.0 as i64;
        let origin = *self.origin.get_or_insert_with(|| stamp.plus(-now - USUAL_INTERVAL));
        Seconds((now + stamp.seconds_after(origin.plus(now))) as f64)
    }

    pub fn set(&mut self, stamp: LogTime) -> Seconds {
        let time = self.peek(stamp);
        self.steps_forward += i64::from(time > self.now) - i64::from(time < self.now);
        self.now = time;
        time
    }

    /// Moves on by the default period of a line with no timestamp, unless it is the next engine's of the same round.
    pub fn advance(&mut self, line: Option<&StatsLine>) -> Seconds {
        if let Some(StatsLine { engines, content: Stats::Report(report) }) = line {
            let rank = if let Engines::Rank(rank) = engines { *rank } else { 0 };
            if self.last_rank.replace(rank).is_none_or(|last| rank <= last) {
                self.now += report.usual_period().min(Seconds(DAY as f64));
            }
        }
        self.now
    }

    pub fn runs_backwards(&self) -> bool {
        self.origin.is_some() && self.steps_forward <= 0
    }
}
