//! One gauge over time, in bounded memory, to be matched with the windows of the metrics.

use crate::observe::timeline::{Mergeable, Timeline};
use crate::observe::window::{Activity, MOST_WINDOWS};
use crate::stats::GaugeStats;
use crate::units::Seconds;

/// A GPU is read along with the scrape that ends a window: a moment before it, or after.
const SAME_POLL: Seconds = Seconds(0.5);

/// Readings of the gauge, with the time of the last.
impl Mergeable for (Seconds, GaugeStats) {
    /// Twice the most windows that the metrics are kept in, so that no window is left without an entry.
    const MOST_KEPT: usize = 2 * MOST_WINDOWS;

    fn merge(&mut self, next: &Self) {
        *self = (next.0, self.1.plus(next.1));
    }
}

pub type GaugeHistory = Timeline<(Seconds, GaugeStats)>;

impl GaugeHistory {
    /// The readings in each of `windows`, of which the last ends at `end`.
    pub fn over(&self, windows: &[Activity], end: Seconds) -> Vec<GaugeStats> {
        let mut from = end + SAME_POLL - windows.iter().map(|window| window.duration).sum();
        let within = |window: &Activity| {
            let to = from + window.duration;
            let from = std::mem::replace(&mut from, to);
            self.entries.iter().filter(|(time, _)| from < *time && *time <= to).map(|entry| entry.1).sum()
        };
        windows.iter().map(within).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn windows(count: usize, duration: f64) -> Vec<Activity> {
        vec![Activity { duration: Seconds(duration), ..Activity::default() }; count]
    }

    #[test]
    fn a_reading_belongs_to_the_window_that_its_poll_ends() {
        let mut history = GaugeHistory::default();
        for (time, value) in [(100.01, 0.1), (100.98, 0.2), (103.02, 0.4)] {
            history.push((Seconds(time), GaugeStats::of(Some(value))));
        }
        let means: Vec<_> =
            history.over(&windows(3, 1.0), Seconds(103.0)).into_iter().map(GaugeStats::mean).collect();
        assert_eq!(means, [Some(0.2), None, Some(0.4)]);
    }

    #[test]
    fn a_day_stays_bounded_and_keeps_its_shape() {
        let mut history = GaugeHistory::default();
        (1..=86_400).for_each(|second| {
            history.push((Seconds(second.into()), GaugeStats::of(Some(f64::from(second > 43_200)))))
        });
        assert!(history.entries.len() <= 2 * MOST_WINDOWS);
        let halves = history.over(&windows(2, 43_200.0), Seconds(86_400.0));
        assert_eq!(halves[0].count() + halves[1].count(), 86_400.0);
        assert!(halves[0].mean() == Some(0.0) && halves[1].mean() > Some(0.98), "{halves:?}");
    }
}
