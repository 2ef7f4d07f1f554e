//! One gauge over time, in bounded memory, to be laid over the windows of the metrics.

use crate::observe::window::Activity;
use crate::stats::Level;
use crate::units::Seconds;

/// Twice the most windows that the metrics are kept in, so that no window is left without an entry.
const MOST_ENTRIES: usize = 256;
/// A GPU is read along with the scrape that ends a window: a moment before it, or after.
const SAME_POLL: Seconds = Seconds(0.5);

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Each with the time of its last reading.
    entries: Vec<(Seconds, Level)>,
    /// How often the entries were merged in pairs.
    halvings: i32,
}

impl History {
    pub fn push(&mut self, time: Seconds, value: f64) {
        let reading = Level::of(Some(value));
        if let Some(last) = self.entries.last_mut().filter(|last| last.1.count() < 2_f64.powi(self.halvings))
        {
            *last = (time, last.1.plus(reading));
            return;
        }
        if self.entries.len() == MOST_ENTRIES {
            let pairs = self.entries.as_chunks().0.iter();
            self.entries = pairs.map(|[first, second]| (second.0, first.1.plus(second.1))).collect();
            self.halvings += 1;
        }
        self.entries.push((time, reading));
    }

    /// The readings in each of `windows`, of which the last ends at `end`.
    pub fn over(&self, windows: &[Activity], end: Seconds) -> Vec<Level> {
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
        let mut history = History::default();
        for (time, value) in [(100.01, 0.1), (100.98, 0.2), (103.02, 0.4)] {
            history.push(Seconds(time), value);
        }
        let means: Vec<_> =
            history.over(&windows(3, 1.0), Seconds(103.0)).into_iter().map(Level::mean).collect();
        assert_eq!(means, [Some(0.2), None, Some(0.4)]);
    }

    #[test]
    fn a_day_stays_bounded_and_keeps_its_shape() {
        let mut history = History::default();
        (1..=86_400).for_each(|second| history.push(Seconds(second.into()), f64::from(second > 43_200)));
        assert!(history.entries.len() <= MOST_ENTRIES);
        let halves = history.over(&windows(2, 43_200.0), Seconds(86_400.0));
        assert_eq!(halves[0].count() + halves[1].count(), 86_400.0);
        assert!(halves[0].mean() == Some(0.0) && halves[1].mean() > Some(0.98), "{halves:?}");
    }
}
