//! The readings of one GPU, in bounded memory.

use super::dcgm::DcgmLabels;
use crate::observe::timeline::{Mergeable, Timeline};
use crate::observe::window::{Activity, MOST_WINDOWS};
use crate::sample::GpuReading;
use crate::stats::GaugeStats;
use crate::units::{Celsius, Joules, Megahertz, Seconds, Watts, ratio};

/// The driver and an empty CUDA context take less than this share; a GPU that serves a model, more.
const HOLDS_A_MODEL: f64 = 0.05;
/// The clock is sampled at one instant. Above this busy share, the GPU was more likely working than idle then.
const MOSTLY_BUSY: f64 = 0.5;
/// The clock event reason by which NVML says that the GPU was idle at that instant.
const IDLE_CLOCK: u64 = 0x01;
/// A GPU reading this close to a scrape belongs to the window that the scrape ends.
const SAME_POLL: Seconds = Seconds(0.5);

#[derive(Clone, Debug, Default)]
pub struct GpuTracker {
    pub latest: GpuReading,
    pub labels: DcgmLabels,
    pub all: Gauges,
    pub busy_history: GaugeHistory,
    /// Kept from earlier readings, because an exporter shows the link only while it carries traffic.
    pub fabric: Option<bool>,
    loaded: Gauges,
    /// The first and the latest moment at which the energy counter was seen to move.
    energy: Option<[(Seconds, Joules); 2]>,
}

#[derive(Clone, Debug, Default)]
pub struct Gauges {
    pub readings: usize,
    pub busy: GaugeStats,
    pub sm_activity: GaugeStats,
    pub memory_activity: GaugeStats,
    pub clock: GaugeStats,
    pub throttle_reasons: Option<u64>,
    power: GaugeStats,
    temperature: GaugeStats,
}

/// One GPU's means over the readings in which it was busy. An idle GPU lowers its clock by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UnderLoad {
    pub readings: usize,
    pub busy: f64,
    pub sm_clock: Megahertz,
    pub max_sm_clock: Option<Megahertz>,
    pub power: Option<Watts>,
    pub power_limit: Option<Watts>,
    pub temperature: Option<Celsius>,
    /// The clock event reasons that were seen in these readings, as NVML's bit mask.
    pub throttle_reasons: Option<u64>,
}

impl GpuTracker {
    pub fn push(&mut self, time: Seconds, reading: GpuReading) {
        self.all.push(&reading);
        if let Some(busy) = reading.busy {
            self.busy_history.push((time, GaugeStats::of(Some(busy))));
            if busy >= MOSTLY_BUSY && reading.throttle_reasons.is_none_or(|reasons| reasons & IDLE_CLOCK == 0)
            {
                self.loaded.push(&reading);
            }
        }
        if let (Some(before), Some(energy)) = (self.latest.energy, reading.energy) {
            let first = self.energy.filter(|_| energy >= before).map_or((time, energy), |[first, _]| first);
            self.energy = Some([first, (time, energy)]);
        }
        self.fabric = reading.fabric.or(self.fabric);
        self.latest = reading;
    }

    /// The mean power, preferably from the energy counter, which misses nothing between readings. `None` for a slice:
    /// both the counter and the power gauge measure the whole GPU.
    pub fn power(&self) -> Option<Watts> {
        let counted = self.energy.and_then(|[first, last]| ratio((last.1 - first.1).0, (last.0 - first.0).0));
        let watts = counted.filter(|watts| *watts > 0.0).or(self.all.power.mean())?;
        (!self.latest.sliced).then_some(Watts(watts))
    }

    pub fn under_load(&self) -> Option<UnderLoad> {
        let loaded = &self.loaded;
        Some(UnderLoad {
            readings: loaded.readings,
            busy: loaded.busy.mean()?,
            sm_clock: Megahertz(loaded.clock.mean()?),
            max_sm_clock: self.latest.max_sm_clock,
            power: loaded.power.mean().map(Watts),
            power_limit: self.latest.power_limit,
            temperature: loaded.temperature.mean().map(Celsius),
            throttle_reasons: loaded.throttle_reasons,
        })
    }

    pub fn holds_a_model(&self) -> bool {
        let memory = self.latest.memory_used.zip(self.latest.memory_total);
        memory.is_some_and(|(used, total)| used > total * HOLDS_A_MODEL)
    }

    /// Whether a `CUDA_VISIBLE_DEVICES` list names it, by its exporter's number or by the start of its UUID.
    pub fn is_among(&self, list: &str) -> bool {
        list.split(',').map(str::trim).any(|entry| {
            self.labels.index.as_deref() == Some(entry)
                || entry.starts_with("GPU-") && self.latest.id.starts_with(entry)
        })
    }
}

impl Gauges {
    fn push(&mut self, reading: &GpuReading) {
        let add = |level: &mut GaugeStats, value| *level = level.plus(GaugeStats::of(value));
        self.readings += 1;
        add(&mut self.busy, reading.busy);
        add(&mut self.sm_activity, reading.sm_activity);
        add(&mut self.memory_activity, reading.memory_activity);
        add(&mut self.clock, reading.sm_clock.map(|clock| clock.0));
        add(&mut self.power, reading.power.map(|power| power.0));
        add(&mut self.temperature, reading.temperature.map(|temperature| temperature.0));
        if let Some(reasons) = reading.throttle_reasons {
            *self.throttle_reasons.get_or_insert(0) |= reasons;
        }
    }
}

/// One gauge over time. Each entry holds some readings, with the time of the last.
pub type GaugeHistory = Timeline<(Seconds, GaugeStats)>;

impl Mergeable for (Seconds, GaugeStats) {
    /// Twice the most windows that the metrics are kept in, so that no window is left without an entry.
    const MOST_KEPT: usize = 2 * MOST_WINDOWS;

    fn merge(&mut self, next: &Self) {
        *self = (next.0, self.1.plus(next.1));
    }
}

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
