//! A fix that a rule proposes, before it is checked and forecast.

use serde::Serialize;

use crate::serving::{Change, Obstacle, ServerFacts};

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
    SlowerStart,
    HostCpu,
    LoneStreams,
    KvCache,
    LongPrompts,
    TokenLatency,
    OutputQuality,
}

/// What a fix assumes about a GPU that was not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuAssumption {
    /// The GPU is Ampere or later.
    HasFp8,
    HasOwnMemory,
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

    /// What this candidate assumes about the GPU. Empty where the GPU was read.
    pub fn gpu_assumptions(&self, server: ServerFacts) -> impl Iterator<Item = GpuAssumption> + use<> {
        let has = |test: fn(&Change) -> bool| server.gpu.is_none() && self.changes.iter().any(test);
        let to_fp8 = has(|change| matches!(change, Change::KvType(_) | Change::Quantization(Some(_))));
        let resizes = has(|change| matches!(change, Change::KvSize(_))) && !server.has_unified_memory;
        to_fp8
            .then_some(GpuAssumption::HasFp8)
            .into_iter()
            .chain(resizes.then_some(GpuAssumption::HasOwnMemory))
    }

    /// Marks it as capacity for future traffic: it costs nothing now, and needs no gain.
    pub fn for_later(self) -> Self {
        Self { price: Price::Nothing, benefit: Benefit::Later, ..self }
    }

    pub fn unmodelled(self, because: &'static str) -> Self {
        Self { benefit: Benefit::Unmodelled(because), ..self }
    }
}
