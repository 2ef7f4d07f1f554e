//! What an observation was made from, which decides what it can show.

use crate::engine::log_time::LogTime;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    /// The server's metrics, scraped again and again.
    #[default]
    Metrics,
    /// A benchmark's totals and its client's latencies, with no reading of the queue, the KV cache or the GPUs.
    Benchmark,
    /// The stats lines of a log: throughput and gauges, with no latencies.
    Log(LogStretch),
    /// The metrics at one moment, or at two: totals with no course over time.
    Saved(SavedPeriod),
}

/// The part of a log that is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogStretch {
    /// Its first and last line's time. `None` in a log without timestamps.
    pub times: Option<[LogTime; 2]>,
    /// The same for the whole log, where that is longer.
    pub whole: Option<[LogTime; 2]>,
    pub lines: usize,
    /// An engine died while it had requests.
    pub ends_in_crash: bool,
}

/// The time that saved metrics cover. They hold no clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SavedPeriod {
    /// One reply. Its duration is the time that the engine was busy.
    SinceStart,
    /// Two replies, whose duration is the same.
    WhileBusy,
    /// Two replies, which were so long apart by the user's word.
    Typed,
    /// Two replies, whose files were written so long apart.
    FileTimes,
}

impl Basis {
    pub fn is_log(self) -> bool {
        matches!(self, Self::Log(_))
    }

    /// Whether it is one window of totals.
    pub fn is_totals(self) -> bool {
        matches!(self, Self::Benchmark | Self::Saved(_))
    }

    /// Whether idle time is left out of its duration, and so of its rates.
    pub fn is_of_busy_time(self) -> bool {
        matches!(self, Self::Saved(SavedPeriod::SinceStart | SavedPeriod::WhileBusy))
    }

    /// With fewer readings than this, running requests look flat by chance too often. A log's are further apart than
    /// scrapes, so more requests have come and gone between them.
    pub fn fewest_readings(self) -> f64 {
        if self.is_log() { 3.0 } else { 4.0 }
    }
}
