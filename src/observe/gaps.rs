//! When the GPUs were idle, and why.

use serde::Serialize;

use super::gpu::GpuUsage;
use super::series::ActivitySeries;
use super::window::Activity;
use crate::stats::GaugeStats;
use crate::units::{Seconds, ratio};

/// A gap must outlast one scrape interval: a single scrape may fall between two requests of a client.
const SHORTEST_GAP: Seconds = Seconds(1.5);
/// The idle share that counts as a host gap. Without async scheduling, a healthy short step idles up to a quarter.
pub const HOST_GAP: f64 = 1.0 / 3.0;

/// Why the GPUs were idle in a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum GapReason {
    /// The clients think, or wait on their tools.
    NoRequest,
    /// Requests wait for KV cache or for its transfer, and little or nothing runs.
    Kv,
    /// Requests run, and the GPU waits for the host.
    Host,
}

/// Consecutive windows with idle time for one reason.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gap {
    /// The gap's start, counted from the start of the measurement.
    pub start: Seconds,
    pub length: Seconds,
    /// Less than `length` where the GPU still worked for part of it, or a window holds several scrapes.
    pub idle: Seconds,
    pub reason: GapReason,
    /// There was work both before and after the gap, so it is not the load's start or end.
    pub is_enclosed: bool,
}

/// How busy the GPUs were in one window.
#[derive(Clone, Copy, Debug)]
pub struct WindowLoad {
    pub duration: Seconds,
    /// The GPUs' busy share if it was read, else the share of the time in which a request ran.
    pub busy: f64,
    /// Set only if the window lies in a gap.
    pub reason: Option<GapReason>,
}

/// A measurement's gaps, and the load in each of its windows.
#[derive(Clone, Debug, Default)]
pub struct Gaps {
    pub list: Vec<Gap>,
    pub moments: Vec<WindowLoad>,
}

impl Gaps {
    pub(super) fn of(server: &ActivitySeries, engines: &[ActivitySeries], usage: Option<&GpuUsage>) -> Self {
        let (windows, total) = (&server.windows, &server.total);
        let readings = usage.map_or(&[][..], |usage| &usage.busy_by_window);
        let reading = |index: usize| readings.get(index).copied().flatten();
        // The GPU reading is a mean over all engines, idle ones included, so it is divided by the share at work.
        let engines = engines.iter().map(|engine| engine.total.occupied).sum::<GaugeStats>().mean();
        let at_work =
            engines.zip(total.occupied.mean()).and_then(|(each, any)| ratio(each, any)).unwrap_or(1.0);
        let idleness: Vec<_> = (windows.iter().enumerate())
            .map(|(index, window)| {
                let began_busy = index > 0 && windows[index - 1].occupied.mean() == Some(1.0);
                idleness(window, reading(index).filter(|_| began_busy).and_then(|busy| ratio(busy, at_work)))
            })
            .collect();

        // A scrape ends its window but represents the time around it, so gaps start half an interval later.
        let lag = ratio(total.duration.0, total.occupied.count())
            .map_or(Seconds(0.0), |interval| Seconds(interval / 2.0));
        let (mut gaps, mut first, mut start) = (Self::default(), 0, lag);
        for run in idleness.chunk_by(|one, next| one.map(|idle| idle.0) == next.map(|idle| idle.0)) {
            let (range, part) = (first..first + run.len(), &windows[first..first + run.len()]);
            let length: Seconds = part.iter().map(|window| window.duration).sum();
            let reason = run[0].map(|idle| idle.0).filter(|_| length >= SHORTEST_GAP);
            let has_work =
                |windows: &[Activity]| windows.iter().any(|window| window.running.peak() > Some(0.0));
            let idle = part.iter().zip(run.iter().flatten()).map(|(window, idle)| window.duration * idle.1);
            gaps.list.extend(reason.map(|reason| Gap {
                start,
                length: length.min(total.duration - start),
                idle: idle.sum(),
                reason,
                is_enclosed: has_work(&windows[..=first]) && has_work(&windows[range.end - 1..]),
            }));
            gaps.moments.extend(range.clone().zip(part).map(|(index, window)| WindowLoad {
                duration: window.duration,
                busy: reading(index).or(window.occupied.mean()).unwrap_or(0.0),
                reason,
            }));
            (first, start) = (range.end, start + length);
        }
        gaps
    }

    pub fn for_reason(&self, reason: GapReason) -> impl Iterator<Item = &Gap> {
        self.list.iter().filter(move |gap| gap.reason == reason)
    }

    pub fn duration(&self) -> Seconds {
        self.moments.iter().map(|moment| moment.duration).sum()
    }

    pub fn busy_share(&self) -> Option<f64> {
        ratio(self.moments.iter().map(|moment| moment.duration.0 * moment.busy).sum(), self.duration().0)
    }

    pub fn idle_share(&self, reason: GapReason) -> f64 {
        ratio(self.for_reason(reason).map(|gap| gap.idle.0).sum(), self.duration().0).unwrap_or(0.0)
    }

    /// The gaps between bursts of requests.
    pub fn pauses(&self) -> Vec<&Gap> {
        self.for_reason(GapReason::NoRequest).filter(|gap| gap.is_enclosed).collect()
    }

    /// The pauses, if each spans more than one window. Otherwise the windows are too long to tell them apart.
    fn resolved_pauses(&self) -> Option<Vec<&Gap>> {
        let (pauses, window) = (self.pauses(), self.duration() / self.moments.len() as f64);
        let is_resolved = |gap: &&Gap| gap.idle >= window * 1.5 && gap.idle >= gap.length / 2.0;
        (!pauses.is_empty() && pauses.iter().all(is_resolved)).then_some(pauses)
    }

    pub fn mean_pause(&self) -> Option<Seconds> {
        let pauses = self.resolved_pauses()?;
        Some(pauses.iter().map(|gap| gap.idle).sum::<Seconds>() / pauses.len() as f64)
    }

    /// The mean time from the start of one pause to the start of the next.
    pub fn period(&self) -> Option<Seconds> {
        let pauses = self.resolved_pauses()?;
        ratio((pauses.last()?.start - pauses.first()?.start).0, pauses.len() as f64 - 1.0).map(Seconds)
    }
}

/// The window's idle share and its reason. `busy` is the GPU reading, given only if requests ran throughout.
fn idleness(window: &Activity, busy: Option<f64>) -> Option<(GapReason, f64)> {
    let empty = 1.0 - window.occupied.mean()?;
    // Short requests come and go between scrapes, so the step count tells how long the engine had work.
    let stepping = window.stepping_share().unwrap_or(1.0);
    let gpu_idle = busy.and_then(|busy| ratio(busy, stepping.min(1.0))).map_or(0.0, |working| 1.0 - working);
    let has_queue = window.waiting.mean() >= Some(1.0);
    let is_deferred = has_queue && window.queue.waiting.count() == 0.0;
    let lacks_kv = window.queue_lacks_kv(None);
    if empty > 0.0 && !(empty == 1.0 && has_queue) {
        Some((GapReason::NoRequest, empty))
    } else if empty > 0.0 {
        Some((if lacks_kv || is_deferred { GapReason::Kv } else { GapReason::Host }, empty))
    } else {
        let reason = if lacks_kv && !window.has_tokens() { GapReason::Kv } else { GapReason::Host };
        (gpu_idle >= HOST_GAP).then_some((reason, gpu_idle))
    }
}
