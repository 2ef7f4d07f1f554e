//! Decides what limits a traced GPU: the host, transfers or its kernels.

use super::class::KernelClass;
use super::resource::Resource;
use super::summary::{IdleCause, IdleGap, IdleTime, Kernel, ResourceTime, TracedGpu};

/// From this share on, idle or transfer time is the limit. Without it the GPU would deliver a third more,
/// which is about as much as any flag gains inside the kernels.
const COSTLY_SHARE: f64 = 0.25;

/// What limits a traced GPU.
#[derive(Clone, Copy, Debug)]
pub enum TraceBound<'a> {
    /// The GPU is idle. Holds the call or range with the most time within the largest idle cause.
    Host(&'a IdleTime),
    Peers,
    HostCopies,
    /// The GPU computes. Holds the largest kernel class among those bound by the limiting resource.
    Kernels(&'a ResourceTime),
}

impl TraceBound<'_> {
    /// A trace has no hardware counters, so what limits a kernel is reasoned from its class.
    pub fn is_estimate(self) -> bool {
        matches!(self, Self::Kernels(_))
    }
}

impl IdleCause {
    /// Whether the host runs its own code in this idle time, so that the profiler's overhead inflates it.
    pub fn grows_with_tracing(self) -> bool {
        matches!(self, Self::Range | Self::Launch | Self::Unmarked)
    }
}

impl TracedGpu {
    pub fn verdict(&self) -> Option<TraceBound<'_>> {
        let (idle, transfers) = (self.idle_time(), self.with_peers + self.with_host);
        if idle.max(transfers) / self.span < COSTLY_SHARE {
            self.within_kernels()
        } else if idle >= transfers {
            let (cause, _) = *self.idle_by_cause().first()?;
            self.idle.iter().find(|idle| idle.cause == cause).map(TraceBound::Host)
        } else if self.with_peers >= self.with_host {
            Some(TraceBound::Peers)
        } else {
            Some(TraceBound::HostCopies)
        }
    }

    /// A resource is named only if it has over half of all kernel time, so the undecided part cannot change that.
    fn within_kernels(&self) -> Option<TraceBound<'_>> {
        let largest_for = |resource| self.resource_times.iter().find(|demand| demand.resource == resource);
        let majority = [Resource::Compute, Resource::Memory].into_iter().find(|it| self.share_of(*it) > 0.5);
        largest_for(majority.unwrap_or(Resource::Undecided))
            .or(self.resource_times.first())
            .map(TraceBound::Kernels)
    }

    /// The gap that is most of the idle time, if one is.
    pub fn dominant_gap(&self) -> Option<&IdleGap> {
        self.longest_gaps.first().filter(|gap| gap.length / self.idle_time() > 0.5)
    }

    /// The kernel that is most worth examining with a kernel profiler.
    pub fn kernel_to_inspect(&self) -> Option<&Kernel> {
        let TraceBound::Kernels(largest) = self.verdict()? else { return None };
        let is_function = !matches!(largest.class, KernelClass::Copies | KernelClass::Graphs);
        self.kernels.iter().find(|kernel| kernel.class == largest.class).filter(|_| is_function)
    }
}
