//! Tells a followed log's backlog of old lines from lines that are being written now.

use std::time::Duration;

use crate::engine::log_time::LogTime;

/// Stamps are in whole seconds, and a line takes a moment to arrive.
const SLACK_SECONDS: u64 = 3;
/// More than this is a backlog. An idle server logs only some hundred unstamped bytes a second, for probes and scrapes.
const MOST_LIVE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Backlog {
    /// A reference timestamp from the log, and when its line arrived.
    mark: Option<(LogTime, Duration)>,
    /// The timestamps since `mark` have advanced at the speed of real time.
    is_live: bool,
    bytes: usize,
}

/// Why a line is taken for an old one.
#[derive(Debug, PartialEq)]
pub enum Sign {
    /// The log's timestamps advance faster than real time.
    FastClock,
    /// More bytes have arrived than a live server writes.
    Volume,
}

impl Backlog {
    /// Takes the rows that have arrived together.
    pub fn sign(&mut self, rows: &[u8], now: Duration) -> Option<Sign> {
        /// A row's own timestamp is at its start, and one of the first few rows has one.
        const SEARCHED: usize = 2048;
        if let Some((_, stamp)) = LogTime::all(&rows[..rows.len().min(SEARCHED)]).next() {
            let (marked, since) = *self.mark.get_or_insert((stamp, now));
            let (logged, waited) = (stamp.seconds_after(marked).unsigned_abs(), (now - since).as_secs());
            if logged > waited + SLACK_SECONDS {
                *self = Self { mark: Some((stamp, now)), ..Self::default() };
                return Some(Sign::FastClock);
            }
            self.is_live |= logged > SLACK_SECONDS;
        }
        self.bytes += rows.len();
        (!self.is_live && self.bytes > MOST_LIVE_BYTES).then(|| {
            self.bytes = 0;
            Sign::Volume
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACCESS: &str = r#"INFO:     10.0.0.1:5 - "GET /health HTTP/1.1" 200 OK"#;

    /// The last second at which there is a sign, in a minute with these lines in each.
    fn last_sign(lines: impl Fn(u64) -> Vec<String>) -> Option<u64> {
        let mut backlog = Backlog::default();
        let mut has_sign = |second| {
            lines(second)
                .iter()
                .filter_map(|line| backlog.sign(line.as_bytes(), Duration::from_secs(second)))
                .count()
                > 0
        };
        (0..60).filter(|second| has_sign(*second)).max()
    }

    fn stats(second: u64) -> String {
        format!("INFO 12-31 03:{:02}:{:02} [a.py:1] Running: 1 reqs", second / 60, second % 60)
    }

    #[test]
    fn old_lines_show_however_slowly_they_come() {
        assert_eq!(last_sign(|second| vec![stats(second * 10)]), Some(59));
        assert_eq!(last_sign(|second| vec![stats(600 - second * 10)]), Some(59));
        assert_eq!(last_sign(|_| vec![ACCESS.into(); 2000]), Some(59));
    }

    #[test]
    fn live_lines_do_not_however_many_they_are() {
        assert_eq!(last_sign(|_| vec![ACCESS.into(); 3]), None);
        assert_eq!(
            last_sign(|second| [vec![stats(second / 10 * 10)], vec![ACCESS.into(); 2000]].concat()),
            Some(9)
        );
    }
}
