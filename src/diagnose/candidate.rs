//! A fix that a rule proposes, before it is checked and forecast.

use serde::Serialize;

use crate::serving::{Change, Obstacle, ServerFacts};
use crate::units::Bytes;

/// Changes that go together, with what they cost and how their benefit is known.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub changes: Vec<Change>,
    pub price: Price,
    pub benefit: Benefit,
}

/// Why a candidate is worth a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Benefit {
    /// The candidate is offered only if its forecast shows a gain.
    Forecast,
    /// The candidate makes room for future traffic, so it need not gain anything today.
    Later,
    /// The step model cannot forecast the candidate's benefit, for this reason.
    Unmodelled(&'static str),
}

/// What a fix costs, the cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum Price {
    Nothing,
    /// Free, unless another process needs that memory.
    GpuMemory,
    /// Free, unless another process needs that memory.
    HostMemory,
    SlowerStart,
    HostCpu,
    LoneStreams,
    KvCache,
    LongPrompts,
    TokenLatency,
    Preemptions,
    Precision,
    OutputQuality,
}

/// What a fix relies on that was not read, or that the operator must first bring about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precondition {
    /// The GPU is Ampere or later.
    GpuHasFp8,
    GpuHasOwnMemory,
    /// No other process needs the GPU's free memory.
    GpuIsNotShared,
    HostHasFree(Bytes),
    SharedMemoryHolds(Bytes),
    /// A conversation's turns all go to one engine.
    StickyRouting,
}

impl Price {
    /// The place of this price when fixes are compared. Memory that is unused counts as no price.
    pub fn rank(self) -> Self {
        if matches!(self, Self::GpuMemory | Self::HostMemory) { Self::Nothing } else { self }
    }
}

impl Candidate {
    pub fn new(change: Change, price: Price) -> Self {
        Self { changes: vec![change], price, benefit: Benefit::Forecast }
    }

    pub fn and(mut self, change: Change) -> Self {
        self.changes.push(change);
        self
    }

    pub fn obstacle(&self, server: ServerFacts) -> Option<Obstacle> {
        server.obstacle(&server.edits(&self.changes))
    }

    pub fn starts(&self, server: ServerFacts) -> bool {
        self.obstacle(server).is_none()
    }

    pub fn preconditions(&self, server: ServerFacts) -> Vec<Precondition> {
        use Precondition::*;
        let (setup, is_unread) = (server.setup, server.gpu.is_none());
        let of_change = |change: &Change| match *change {
            Change::KvType(_) | Change::Quantization(Some(_)) => vec![is_unread.then_some(GpuHasFp8)],
            Change::KvSize(_) => vec![
                (is_unread && !server.has_unified_memory).then_some(GpuHasOwnMemory),
                (self.price != Price::GpuMemory).then_some(GpuIsNotShared),
            ],
            Change::KvOffload(Some(each)) => {
                let [all, present] = [each, setup.kv_offload.unwrap_or_default()]
                    .map(|size| size * setup.data_parallel() as f64);
                let process = setup.process.as_ref();
                let shared = process.and_then(|process| process.spare_shared_memory);
                vec![
                    process
                        .and_then(|process| process.spare_memory)
                        .is_none()
                        .then_some(HostHasFree(all - present)),
                    (setup.offloads_to_shared_memory && shared.is_none_or(|free| free < all - present))
                        .then_some(SharedMemoryHolds(all)),
                    (setup.engines > 1).then_some(StickyRouting),
                ]
            }
            _ => Vec::new(),
        };
        self.changes.iter().flat_map(of_change).flatten().collect()
    }

    /// Marks it as capacity for future traffic: it costs nothing now, and needs no gain.
    pub fn for_later(self) -> Self {
        Self { price: Price::Nothing, benefit: Benefit::Later, ..self }
    }

    pub fn unmodelled(self, because: &'static str) -> Self {
        Self { benefit: Benefit::Unmodelled(because), ..self }
    }
}
