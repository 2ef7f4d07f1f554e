//! What caps a server that has no fault.

use serde::Serialize;

use super::evidence::Evidence;
use super::levers::SEAT_MARGIN;
use crate::ceiling::budget::{Budget, Part};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Traffic,
    MemoryBandwidth,
    Compute,
    Interconnect,
    KvCapacity,
    Overhead,
}

impl Limit {
    /// Whatever ordinary growth in traffic would run into; the traffic itself if that is nothing.
    pub fn of(evidence: &Evidence, budget: Option<&Budget>) -> Self {
        let share =
            |parts: &[Part]| budget.map_or(0.0, |budget| parts.iter().map(|part| budget.share(*part)).sum());
        let hardware = [
            (Self::Compute, share(&[Part::Prefill, Part::Arithmetic, Part::RejectedDrafts])),
            (Self::Interconnect, share(&[Part::Interconnect])),
            (Self::MemoryBandwidth, share(&[Part::Weights, Part::KvReads])),
        ];
        let (largest, largest_share) =
            hardware.into_iter().fold(hardware[0], |a, b| if b.1 >= a.1 { b } else { a });
        // More traffic is the better part of the answer while twice as much would give half as much again.
        let scales = evidence.gain_from_batch(2.0).is_none_or(|gain| gain >= 1.5);
        if share(&[Part::HostGaps]) > largest_share {
            Self::Overhead
        } else if evidence.kv_room().is_some_and(|room| room < SEAT_MARGIN) {
            Self::KvCapacity
        } else if budget.is_none() || scales || share(&[Part::Idle]) > largest_share {
            Self::Traffic
        } else {
            largest
        }
    }
}
