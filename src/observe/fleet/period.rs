//! The time that a fleet was watched, and the sum of replicas that were scraped at different moments in it.

use crate::observe::replica::Presence;
use crate::observe::server::ServerRecord;
use crate::observe::window::{Activity, MOST_WINDOWS, Window};
use crate::sample::Source;
use crate::serving::Counter;
use crate::units::{Seconds, ratio};

/// If a restarted process shows over this many times the best throughput of any replica, it did not restart:
/// the address is a load balancer's, and another server answered.
const PLAUSIBLE_SPEEDUP: f64 = 2.0;

/// An interval between two scrapes is seldom longer than this many times the usual one.
const JITTER: f64 = 1.5;
/// A loaded server answers late, and is then scraped less often. Beyond this many intervals it was absent.
const SLOWEST_ANSWERS: f64 = 5.0;
/// We and Prometheus give up on a hanging scrape after this long, so a failure cannot show sooner.
const LONGEST_SCRAPE: Seconds = Seconds(10.0);

pub struct FleetPeriod {
    start: Seconds,
    end: Seconds,
    /// The typical time between two scrapes of a replica.
    interval: Seconds,
}

impl FleetPeriod {
    pub fn new((start, end): (Seconds, Seconds), records: &[ServerRecord]) -> Self {
        let mut intervals: Vec<_> = records.iter().filter_map(interval).collect();
        intervals.sort_by(f64::total_cmp);
        let median = intervals.get(intervals.len().saturating_sub(1) / 2);
        Self { start, end, interval: median.map_or(end - start, |median| Seconds(*median)) }
    }

    /// How much time a replica that was present may miss at either end: Prometheus spreads its scrapes over one
    /// interval, and in a longer run a few scrapes in a row may fail.
    fn slack(&self, record: &ServerRecord) -> Seconds {
        let own = interval(record).map_or(self.interval, Seconds).min(self.interval * SLOWEST_ANSWERS);
        (self.interval.max(own) * JITTER).max((self.end - self.start) / 10.0)
    }

    pub fn presence(&self, record: &ServerRecord) -> Presence {
        // A pod that is shutting down fails a scrape or two, and then is scraped no more.
        let still_fails = |time: Seconds| self.end - time <= self.slack(record).max(LONGEST_SCRAPE);
        let failing =
            record.read_status.last_failure.is_some_and(|time| time > record.last_seen && still_fails(time));
        let failing = record.read_status.errors.get(&Source::Metrics).filter(|_| failing);
        if self.end - record.last_seen > self.slack(record) {
            failing.cloned().map_or(Presence::Left, Presence::Silent)
        } else if record.read_status.restarted {
            Presence::Restarted
        } else if record.first_seen - self.start > self.slack(record) {
            Presence::Joined
        } else {
            Presence::Throughout
        }
    }

    /// The period in which each of these replicas was either measured or known to be absent.
    pub fn common_to(&self, records: &[&ServerRecord]) -> (Seconds, Seconds) {
        let earliest = records.iter().map(|record| record.first_seen).fold(self.end, Seconds::min);
        let latest = records.iter().map(|record| record.last_seen).fold(self.start, Seconds::max);
        let (mut start, mut end) = (earliest, latest);
        for record in records {
            if record.first_seen - earliest <= self.slack(record) {
                start = start.max(record.first_seen);
            }
            if latest - record.last_seen <= self.slack(record) {
                end = end.min(record.last_seen);
            }
        }
        (start, end.max(start))
    }

    /// The replicas' summed activity from `start` to `end`, in equal windows. An absent replica adds nothing.
    pub fn sum(&self, records: &[&ServerRecord], (start, end): (Seconds, Seconds)) -> Vec<Activity> {
        let throughput = |window: &Window| window.server.per_second(Counter::OutputTokens).unwrap_or(0.0);
        let best = records.iter().flat_map(|record| &record.windows).map(throughput).fold(0.0, f64::max);
        let count =
            (ratio((end - start).0, self.interval.0).unwrap_or(0.0).round() as usize).min(MOST_WINDOWS);
        let length = (end - start) / count as f64;
        let mut slots = vec![Vec::new(); count];
        // The new process did not answer the previous scrape, so it worked for about one interval at most.
        let restart_windows: Vec<_> = (records.iter().flat_map(|record| &record.restart_windows))
            .filter(|window| throughput(window) <= PLAUSIBLE_SPEEDUP * best)
            .map(|window| window.within_last(self.interval))
            .collect();
        for window in records.iter().flat_map(|record| &record.windows).chain(&restart_windows) {
            let (first, last) = ((window.start - start) / length, ((window.end - start) / length).ceil());
            slots.iter_mut().take(last as usize).skip(first as usize).for_each(|slot| slot.push(window));
        }
        let total = |(index, windows): (usize, Vec<&Window>)| {
            let from = start + length * index as f64;
            Activity::together(length, windows.iter().map(|window| window.part(from, from + length)))
        };
        slots.into_iter().enumerate().map(total).collect()
    }
}

/// The mean number of seconds between its good scrapes.
fn interval(record: &ServerRecord) -> Option<f64> {
    ratio((record.last_seen - record.first_seen).0, record.read_status.scrapes as f64 - 1.0)
}
