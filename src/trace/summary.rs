//! What each GPU in a trace did with its time.

use serde::{Deserialize, Serialize};

use super::class::KernelClass;
use super::resource::Resource;
use crate::serving::EngineKind;
use crate::stats::totals_by_key;
use crate::units::{Bytes, Seconds, ratio};

/// The summary of one profiler file.
pub struct Trace {
    pub profiler: Profiler,
    pub vendor: Vendor,
    /// The kind of engine whose flags the advice names.
    pub engine: &'static dyn EngineKind,
    /// The GPUs, sorted by id. Never empty.
    pub devices: Vec<TracedGpu>,
}

/// The tool that wrote a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum Profiler {
    Pytorch,
    NsightSystems,
}

/// The maker of the traced GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
}

impl Trace {
    /// The GPU that the others wait for. A collective lasts until the last GPU joins it, so that is
    /// the one that spends least time in collectives.
    pub fn slowest_gpu(&self) -> Option<&TracedGpu> {
        let most_busy = self.devices.iter().map(|device| device.busy().0).fold(0.0, f64::max);
        // GPUs that share a model do about equal work. One with under a tenth of it does not serve the model.
        let working = self.devices.iter().filter(|device| device.busy().0 >= most_busy / 10.0);
        working.min_by(|a, b| {
            a.with_peers.0.total_cmp(&b.with_peers.0).then(b.computing.0.total_cmp(&a.computing.0))
        })
    }
}

/// What one GPU did, from its first work to its last.
#[derive(Debug)]
pub struct TracedGpu {
    /// The profiler's number for this GPU.
    pub id: i64,
    pub name: Option<String>,
    pub span: Seconds,
    /// The time in which at least one kernel ran, other than a collective.
    pub computing: Seconds,
    /// The time in which only collectives and GPU-to-GPU copies ran. Overlap with a kernel counts as `computing`.
    pub with_peers: Seconds,
    /// The time in which only copies between host and GPU ran.
    pub with_host: Seconds,
    pub host_bytes: Option<Bytes>,
    /// The kernels, longest first. They may overlap, so their times can add up to more than [`Self::busy`].
    pub kernels: Vec<Kernel>,
    /// The time of the GPU's own work by resource and class, longest first.
    pub resource_times: Vec<ResourceTime>,
    /// The idle time by cause and by call or range, longest first.
    pub idle: Vec<IdleTime>,
    pub longest_gaps: Vec<IdleGap>,
    /// Whether the process launched CUDA graphs. `None` if the trace holds no launches.
    pub launched_graphs: Option<bool>,
}

/// All calls of one kernel, or of one kind of copy.
#[derive(Debug)]
pub struct Kernel {
    pub name: String,
    pub class: KernelClass,
    pub time: Seconds,
    pub calls: u64,
}

/// The time that one class of kernels spent waiting for one resource.
#[derive(Clone, Copy, Debug)]
pub struct ResourceTime {
    pub resource: Resource,
    pub class: KernelClass,
    pub time: Seconds,
    /// The mean size of the steps that it ran in, weighted by time.
    pub step_tokens: Option<f64>,
}

/// What the host was doing during a gap. Where several are true, the later one here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum IdleCause {
    /// In no call and no range.
    Unmarked,
    /// In an NVTX range or user annotation.
    Range,
    /// In a call that launches work.
    Launch,
    /// In a call that waits for the GPU.
    Synchronisation,
    /// In a call that takes or frees memory.
    Allocation,
    /// The next kernel was launched before the gap began, so the host had no part in it.
    Queued,
}

/// The idle time with one cause and one call or range.
#[derive(Clone, Debug)]
pub struct IdleTime {
    pub cause: IdleCause,
    /// The name of the call or range.
    pub name: Option<String>,
    pub time: Seconds,
    /// How many gaps it had a part in.
    pub gaps: u64,
}

/// One unbroken stretch of idle time.
#[derive(Clone, Debug)]
pub struct IdleGap {
    /// The gap's start, counted from the GPU's first work.
    pub start: Seconds,
    pub length: Seconds,
    /// The cause of the gap's largest part.
    pub cause: IdleCause,
    pub name: Option<String>,
}

impl TracedGpu {
    pub fn busy(&self) -> Seconds {
        self.computing + self.with_peers + self.with_host
    }

    pub fn idle_time(&self) -> Seconds {
        self.idle.iter().map(|idle| idle.time).sum()
    }

    pub fn kernel_time(&self) -> Seconds {
        self.kernels.iter().map(|kernel| kernel.time).sum()
    }

    pub fn time_by_class(&self) -> Vec<(KernelClass, Seconds)> {
        totals_by_key(self.kernels.iter().map(|kernel| (kernel.class, kernel.time)))
    }

    pub fn time_by_resource(&self) -> Vec<(Resource, Seconds)> {
        totals_by_key(self.resource_times.iter().map(|demand| (demand.resource, demand.time)))
    }

    /// The share of the GPU's own work that `resource` limits.
    pub fn share_of(&self, resource: Resource) -> f64 {
        let own = self.resource_times.iter().filter(|demand| demand.resource == resource);
        let total = self.resource_times.iter().map(|demand| demand.time.0).sum();
        ratio(own.map(|demand| demand.time.0).sum(), total).unwrap_or(0.0)
    }

    pub fn idle_by_cause(&self) -> Vec<(IdleCause, Seconds)> {
        totals_by_key(self.idle.iter().map(|idle| (idle.cause, idle.time)))
    }
}
