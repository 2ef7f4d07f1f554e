//! The time on a line of a log.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};

/// vLLM writes `01-02 03:04:05` and collectors write `2026-01-02T03:04:05`.
const LENGTH: usize = "01-02 03:04:05".len();
/// Where its first colon is.
const COLON: usize = "01-02 03".len();
pub const DAY: i64 = 24 * 60 * 60;
/// The calendar is a leap year's, which has every date. In other years a day seems to pass after February.
const NEW_YEAR: DateTime = datetime(1972, 1, 1, 0, 0, 0, 0);
const DAYS_BEFORE_MONTH: [i64; 12] = [0, 31, 60, 91, 121, 152, 182, 213, 244, 274, 305, 335];
const YEAR: i64 = 366 * DAY;

/// Seconds into a year that is not given, in a time zone that is not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogTime(i64);

impl LogTime {
    /// Finds the first timestamp near the start of a line.
    pub fn of(line: &str) -> Option<Self> {
        /// A pod's name and a collector's fields may come first.
        const LONGEST_PREFIX: usize = 256;
        let line = line.as_bytes();
        Self::all(&line[..line.len().min(LONGEST_PREFIX + LENGTH)]).next().map(|(_, time)| time)
    }

    /// Each timestamp in `text`, with its place.
    pub fn all(text: &[u8]) -> impl Iterator<Item = (usize, Self)> {
        memchr::memchr_iter(b':', text).filter_map(|colon| {
            let start = colon.checked_sub(COLON)?;
            Some((start, Self::parse(text.get(start..start + LENGTH)?)?))
        })
    }

    pub fn on_the_clock(time: DateTime) -> Self {
        let day = DAYS_BEFORE_MONTH[time.month() as usize - 1] + i64::from(time.day()) - 1;
        Self(day * DAY + time.time().duration_since(NEW_YEAR.time()).as_secs())
    }

    /// Negative if `other` is later. The two times are assumed to be within half a year of each other.
    pub fn seconds_after(self, other: Self) -> i64 {
        (self.0 - other.0 + YEAR / 2).rem_euclid(YEAR) - YEAR / 2
    }

    pub fn plus(self, seconds: i64) -> Self {
        Self((self.0 + seconds).rem_euclid(YEAR))
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let [_, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _] = text else { return None };
        let digit = |at: usize| text[at].is_ascii_digit().then(|| i64::from(text[at] - b'0'));
        let number = |at: usize| Some(digit(at)? * 10 + digit(at + 1)?);
        let month = usize::try_from(number(0)? - 1).ok()?;
        let day = DAYS_BEFORE_MONTH.get(month)? + number(3)? - 1;
        Some(Self(day * DAY + (number(6)? * 60 + number(9)?) * 60 + number(12)?))
    }
}

impl fmt::Display for LogTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = NEW_YEAR.saturating_add(SignedDuration::from_secs(self.0));
        write!(formatter, "{}", time.strftime("%m-%d %H:%M:%S"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_shown_as_it_was_logged() {
        for logged in ["01-01 00:00:00", "02-29 12:30:01", "03-01 09:00:00", "12-31 23:59:59"] {
            assert_eq!(
                LogTime::of(&format!("10.0.0.1:80 INFO {logged} [a.py:1]")).unwrap().to_string(),
                logged
            );
        }
        let typed = LogTime::on_the_clock(datetime(2026, 12, 31, 23, 59, 59, 0));
        assert_eq!(LogTime::of("2027-01-01T00:00:09Z").unwrap().seconds_after(typed), 10);
    }
}
