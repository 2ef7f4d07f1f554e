//! GPU readings, from a driver or dcgm-exporter, collected per GPU and summarized for the server's GPUs.

pub mod dcgm;
#[cfg(test)]
mod tests;
mod tracker;

use std::collections::BTreeMap;

use self::tracker::GpuTracker;
pub use self::tracker::UnderLoad;
use super::window::Activity;
use crate::sample::GpuReading;
use crate::stats::GaugeStats;
use crate::units::{Bytes, Megahertz, Seconds, Watts};

/// The server's GPUs over the measurement.
#[derive(Clone, Debug, Default)]
pub struct Telemetry {
    /// Their name, unless they are of different kinds.
    pub name: Option<String>,
    pub pci_id: Option<String>,
    /// The memory of one GPU.
    pub memory: Option<Bytes>,
    pub sliced: bool,
    /// The usage of the server's own GPUs. `None` where they could not be told from the host's other GPUs.
    pub own: Option<GpuUsage>,
}

/// How the server's own GPUs were used. Shares run from 0 to 1, and are means over GPUs and time.
#[derive(Clone, Debug, Default)]
pub struct GpuUsage {
    pub count: usize,
    /// The number of readings of the GPU that has the fewest. A reading that an exporter repeats counts once.
    pub readings: usize,
    /// The share of the time in which a kernel ran. Waiting in an all-reduce counts.
    pub busy: Option<f64>,
    /// The busy share in each of the server's windows. `None` for a window with no fresh reading.
    pub busy_by_window: Vec<Option<f64>>,
    /// The busy share in the windows through which requests ran without a break.
    pub busy_while_running: GaugeStats,
    /// The share of the SMs that had work.
    pub sm_activity: Option<f64>,
    /// Share of GPU memory bandwidth in use. A GPU without that counter gives the share of time its memory was busy.
    pub memory_activity: Option<f64>,
    pub sm_clock: Option<Megahertz>,
    /// Every clock event reason that was seen, as NVML's bit mask.
    pub throttle_reasons: Option<u64>,
    /// The memory in use on the fullest GPU.
    pub memory_used: Option<Bytes>,
    /// The power of all the GPUs together.
    pub power: Option<Watts>,
    /// The GPU with the lowest clock, for which a whole tensor-parallel group waits.
    pub slowest: Option<UnderLoad>,
    /// Whether NVLink or Infinity Fabric joins them all. `None` for one GPU too.
    pub fabric: Option<bool>,
}

/// What slows a GPU under load. Running at the power cap is normal, and not one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slowdown {
    Heat,
    PowerSupply,
    Hardware,
}

impl Slowdown {
    /// The most specific slowdown in NVML's bit mask of clock event reasons.
    pub fn among(reasons: u64) -> Option<Self> {
        let known = [(0x60, Self::Heat), (0x80, Self::PowerSupply), (0x08, Self::Hardware)];
        known.into_iter().find_map(|(bits, slowdown)| (reasons & bits != 0).then_some(slowdown))
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Heat => "slowed by heat",
            Self::PowerSupply => "slowed by its power supply",
            Self::Hardware => "slowed by hardware",
        }
    }
}

/// What the server's settings say of its GPUs.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExpectedGpus<'a> {
    pub count: Option<usize>,
    /// The server's `CUDA_VISIBLE_DEVICES`, if its entries identify the host's GPUs.
    pub visible: Option<&'a str>,
}

/// Every GPU that was read, by exporter and id.
#[derive(Clone, Debug, Default)]
pub struct GpuTrackers(BTreeMap<(String, String), GpuTracker>);

impl GpuTrackers {
    pub fn push_driver(&mut self, time: Seconds, body: &str) {
        for reading in serde_json::from_str::<Vec<GpuReading>>(body).unwrap_or_default() {
            self.0.entry((String::new(), reading.id.clone())).or_default().push(time, reading);
        }
    }

    pub fn push_dcgm(&mut self, time: Seconds, target: &str, body: &str) {
        for (reading, labels) in dcgm::parse(body) {
            let device = self.0.entry((target.to_owned(), reading.id.clone())).or_default();
            device.labels = labels;
            // dcgm-exporter repeats a reading until its next refresh, which may be 30 s away.
            if reading != device.latest {
                device.push(time, reading);
            }
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// Picks out the server's GPUs and summarizes them. The last of `windows` ends at `end`.
    pub fn summarize(&self, expected: ExpectedGpus, windows: &[Activity], end: Seconds) -> Option<Telemetry> {
        let mut devices: Vec<_> = self.0.values().collect();
        narrow(&mut devices, |device| expected.visible.is_some_and(|list| device.is_among(list)));
        narrow(&mut devices, |device| device.labels.pod.is_some());
        narrow(&mut devices, |device| device.labels.mention_an_engine);
        narrow(&mut devices, GpuTracker::holds_a_model);
        let first = *devices.first()?;
        let alike = devices.iter().all(|device| device.latest.name == first.latest.name);
        let one_pod = devices.iter().all(|device| device.labels.pod == first.labels.pod);
        let are_own = expected.count.map_or(one_pod, |count| devices.len() <= count);
        Some(Telemetry {
            name: first.latest.name.clone().filter(|_| alike),
            pci_id: first.latest.pci_id.clone().filter(|_| alike),
            memory: first.latest.memory_total.filter(|_| alike),
            sliced: devices.iter().any(|device| device.latest.sliced),
            own: (are_own && alike).then(|| GpuUsage::of(&devices, windows, end)),
        })
    }
}

/// Keeps the devices that pass, unless none does.
fn narrow(devices: &mut Vec<&GpuTracker>, passes: impl Fn(&GpuTracker) -> bool) {
    if devices.iter().any(|device| passes(device)) {
        devices.retain(|device| passes(device));
    }
}

impl GpuUsage {
    fn of(devices: &[&GpuTracker], windows: &[Activity], end: Seconds) -> Self {
        let each = || devices.iter();
        let mean = |gauge: fn(&GpuTracker) -> GaugeStats| {
            each().map(|device| gauge(device)).sum::<GaugeStats>().mean()
        };
        let histories: Vec<_> = each().map(|device| device.busy_history.over(windows, end)).collect();
        let busy_by_window: Vec<_> = (0..windows.len())
            .map(|index| histories.iter().map(|history| history[index]).sum::<GaugeStats>().mean())
            .collect();
        Self {
            count: devices.len(),
            readings: each().map(|device| device.all.readings).min().unwrap_or(0),
            busy: mean(|device| device.all.busy),
            busy_while_running: while_running(&busy_by_window, windows),
            busy_by_window,
            sm_activity: mean(|device| device.all.sm_activity),
            memory_activity: mean(|device| device.all.memory_activity),
            sm_clock: mean(|device| device.all.clock).map(Megahertz),
            throttle_reasons: each()
                .filter_map(|device| device.all.throttle_reasons)
                .reduce(|all, one| all | one),
            memory_used: each().filter_map(|device| device.latest.memory_used).reduce(Bytes::max),
            power: each().map(|device| device.power()).sum(),
            slowest: each()
                .filter_map(|device| device.under_load())
                .min_by(|one, other| one.sm_clock.0.total_cmp(&other.sm_clock.0)),
            fabric: each()
                .map(|device| device.fabric)
                .try_fold(true, |all, one| Some(all & one?))
                .filter(|_| devices.len() > 1),
        }
    }
}

/// The busy share while requests ran. A window has only its closing scrape, so the one before must be busy too.
fn while_running(busy_by_window: &[Option<f64>], windows: &[Activity]) -> GaugeStats {
    let pairs = windows.windows(2).zip(busy_by_window.iter().skip(1));
    let unbroken = pairs.filter(|(pair, _)| pair.iter().all(|window| window.occupied.mean() == Some(1.0)));
    unbroken.map(|(_, busy)| GaugeStats::of(*busy)).sum()
}
