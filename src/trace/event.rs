//! What is kept of each entry in a trace.

use std::num::NonZeroU64;
use std::ops::{AddAssign, Sub};

use serde::{Deserialize, Serialize};

use super::names::NameId;
use super::summary::IdleCause;
use crate::serving::StepTokens;
use crate::units::Seconds;

/// A moment or a length of time. Whole numbers, as a float cannot hold a Unix time to the nanosecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Nanos(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Interval {
    pub start: Nanos,
    pub end: Nanos,
}

/// An id that ties a call on the host to the GPU work that it launched. It counts up within a process.
pub type Correlation = Option<NonZeroU64>;

/// A position in the index's list of processes, threads or GPUs.
pub type Slot = u16;

/// One entry of a trace. Events sort by their start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TraceEvent {
    pub interval: Interval,
    pub process: Slot,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    /// The engine begins a step.
    Step(StepTokens),
    /// A thread is in a call or a range.
    Host {
        cause: IdleCause,
        thread: Slot,
        name: NameId,
        correlation: Correlation,
    },
    Work {
        gpu: Slot,
        name: NameId,
        correlation: Correlation,
    },
}

impl Nanos {
    /// `None` beyond 146 years, so that the difference of any two moments fits.
    pub fn checked(nanos: i64) -> Option<Self> {
        (nanos.unsigned_abs() < 1 << 62).then_some(Self(nanos))
    }

    pub fn from_micros(micros: f64) -> Option<Self> {
        let whole = (micros.is_finite().then_some(micros.trunc())? as i64).checked_mul(1000)?;
        Self::checked(whole.checked_add((micros.fract() * 1e3).round() as i64)?)
    }

    pub fn seconds(self) -> Seconds {
        Seconds(self.0 as f64 / 1e9)
    }
}

impl Sub for Nanos {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Nanos {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }
}

impl Interval {
    /// `None` for an entry that never ended, which profilers write with an end before its start.
    pub fn new(start: i64, end: i64) -> Option<Self> {
        (start <= end).then_some(Self { start: Nanos::checked(start)?, end: Nanos::checked(end)? })
    }

    pub fn length(self) -> Nanos {
        self.end - self.start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unix_time_in_microseconds_keeps_its_last_digit() {
        assert_eq!(Nanos::from_micros(1_751_410_836_000_001.0), Some(Nanos(1_751_410_836_000_001_000)));
        assert_eq!(Nanos::from_micros(1_428_625_731_896.179), Some(Nanos(1_428_625_731_896_179)));
        assert_eq!([1e300, f64::NAN].map(Nanos::from_micros), [None, None]);
    }
}
