//! What one GPU did, from its first work to its last.

use std::collections::BTreeMap;

use super::class::Class;
use super::gaps::{Cause, Gap, Idle};
use super::resource::Resource;
use crate::units::{Bytes, Seconds, ratio};

#[derive(Debug)]
pub struct Device {
    /// As the profiler numbers it.
    pub id: i64,
    pub name: Option<String>,
    pub span: Seconds,
    /// At least one kernel ran, other than a collective.
    pub computing: Seconds,
    /// Only collectives and copies between GPUs ran. What a kernel hides costs no time.
    pub with_peers: Seconds,
    /// Only copies between host and GPU ran.
    pub with_host: Seconds,
    pub host_bytes: Option<Bytes>,
    /// Longest first. Kernels may overlap, so their times can add up to more than [`Self::busy`].
    pub kernels: Vec<Kernel>,
    /// The time of the work on the GPU itself, longest first.
    pub demands: Vec<Demand>,
    /// Longest first.
    pub idle: Vec<Idle>,
    pub longest_gaps: Vec<Gap>,
    /// `None` if the trace holds no launches.
    pub launched_graphs: Option<bool>,
}

#[derive(Debug)]
pub struct Kernel {
    pub name: String,
    pub class: Class,
    pub time: Seconds,
    pub calls: u64,
}

/// The time that one class of kernels spent waiting for one resource.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub resource: Resource,
    pub class: Class,
    pub time: Seconds,
    /// The mean size of the steps that it ran in, weighted by time.
    pub step_tokens: Option<f64>,
}

impl Device {
    pub fn busy(&self) -> Seconds {
        self.computing + self.with_peers + self.with_host
    }

    pub fn idle_time(&self) -> Seconds {
        self.idle.iter().map(|idle| idle.time).sum()
    }

    pub fn kernel_time(&self) -> Seconds {
        self.kernels.iter().map(|kernel| kernel.time).sum()
    }

    pub fn time_by_class(&self) -> Vec<(Class, Seconds)> {
        longest_first(self.kernels.iter().map(|kernel| (kernel.class, kernel.time)))
    }

    pub fn time_by_resource(&self) -> Vec<(Resource, Seconds)> {
        longest_first(self.demands.iter().map(|demand| (demand.resource, demand.time)))
    }

    /// Of the work on the GPU itself.
    pub fn share_of(&self, resource: Resource) -> f64 {
        let own = self.demands.iter().filter(|demand| demand.resource == resource);
        let total = self.demands.iter().map(|demand| demand.time.0).sum();
        ratio(own.map(|demand| demand.time.0).sum(), total).unwrap_or(0.0)
    }

    pub fn idle_by_cause(&self) -> Vec<(Cause, Seconds)> {
        longest_first(self.idle.iter().map(|idle| (idle.cause, idle.time)))
    }
}

fn longest_first<Key: Ord>(times: impl Iterator<Item = (Key, Seconds)>) -> Vec<(Key, Seconds)> {
    let mut totals = BTreeMap::<Key, Seconds>::new();
    for (key, time) in times {
        *totals.entry(key).or_default() += time;
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0));
    totals
}
