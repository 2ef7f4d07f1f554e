//! The one thing that bounds a GPU, from the account of its time.

use super::class::Class;
use super::device::{Demand, Device, Kernel};
use super::gaps::Idle;
use super::resource::Resource;

/// Idle or transfer time is the verdict from here on. Without it the GPU would deliver a third more,
/// which is about as much as any flag gains inside the kernels.
const COSTLY_SHARE: f64 = 0.25;

#[derive(Clone, Copy, Debug)]
pub enum Verdict<'a> {
    /// The GPU is idle. With the largest part of the largest cause.
    Host(&'a Idle),
    Peers,
    HostCopies,
    /// The GPU computes. With the largest class of those that wait for the deciding resource.
    Kernels(&'a Demand),
}

impl Device {
    pub fn verdict(&self) -> Option<Verdict<'_>> {
        let (idle, transfers) = (self.idle_time(), self.with_peers + self.with_host);
        if idle.max(transfers) / self.span < COSTLY_SHARE {
            self.within_kernels()
        } else if idle >= transfers {
            let (cause, _) = *self.idle_by_cause().first()?;
            self.idle.iter().find(|idle| idle.cause == cause).map(Verdict::Host)
        } else if self.with_peers >= self.with_host {
            Some(Verdict::Peers)
        } else {
            Some(Verdict::HostCopies)
        }
    }

    /// A resource is named only if it has most of the time, however the undecided part falls.
    fn within_kernels(&self) -> Option<Verdict<'_>> {
        let largest_for = |resource| self.demands.iter().find(|demand| demand.resource == resource);
        let majority = [Resource::Compute, Resource::Memory].into_iter().find(|it| self.share_of(*it) > 0.5);
        largest_for(majority.unwrap_or(Resource::Undecided)).or(self.demands.first()).map(Verdict::Kernels)
    }

    /// The kernel whose inner workings would tell most about the verdict.
    pub fn kernel_to_inspect(&self) -> Option<&Kernel> {
        let Verdict::Kernels(largest) = self.verdict()? else { return None };
        let is_function = !matches!(largest.class, Class::Copies | Class::Graphs);
        self.kernels.iter().find(|kernel| kernel.class == largest.class).filter(|_| is_function)
    }
}
