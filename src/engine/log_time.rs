//! The time on a line of a log.

/// vLLM writes `01-02 03:04:05` and collectors write `2026-01-02T03:04:05`.
const LENGTH: usize = "01-02 03:04:05".len();
const DAY: i64 = 24 * 60 * 60;
const DAYS_BEFORE_MONTH: [i64; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];
const YEAR: i64 = 365 * DAY;

/// Seconds into a year that is not given, in a time zone that is not given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogTime(i64);

impl LogTime {
    /// Finds the first timestamp near the start of a line.
    pub fn of(line: &str) -> Option<Self> {
        /// A pod's name and a collector's fields may come first.
        const LONGEST_PREFIX: usize = 256;
        line.as_bytes().windows(LENGTH).take(LONGEST_PREFIX).find_map(Self::parse)
    }

    /// Negative if `other` is later. The two times are assumed to be within half a year of each other.
    pub fn seconds_after(self, other: Self) -> i64 {
        (self.0 - other.0 + YEAR / 2).rem_euclid(YEAR) - YEAR / 2
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let [_, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _] = text else { return None };
        let number = |at: usize| str::from_utf8(&text[at..at + 2]).ok()?.parse::<u8>().ok().map(i64::from);
        let month = usize::try_from(number(0)? - 1).ok()?;
        let day = DAYS_BEFORE_MONTH.get(month)? + number(3)? - 1;
        Some(Self(day * DAY + (number(6)? * 60 + number(9)?) * 60 + number(12)?))
    }
}
