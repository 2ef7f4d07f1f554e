//! The changes of flags that a plan tries on each kind of replica.

use crate::catalog::WeightFormat;
use crate::diagnose::candidate::{Benefit, Candidate, Price};
use crate::observe::figure::Figure;
use crate::serving::{
    Change, KvSize, KvType, Latency, SMALLEST_TOKEN_BUDGET, Scheduling, ServerFacts, Workload,
};
use crate::targets::Target;
use crate::units::{Bytes, Known, Origin, Tokens};

/// The smaller of the engine's own defaults. Few servers gain from more within a latency target.
const AMPLE_SEATS: f64 = 256.0;
/// Every release has taken at least this share of a GPU by default.
const USUAL_MEMORY_SHARE: f64 = 0.9;
/// Hosts have about twice their GPUs' memory. This many times the GPUs' leaves the rest to the system.
const HOST_CACHE: f64 = 1.0;
/// A step this small stalls the streams for about as long as two or three steps without a prompt.
const SMALL_TOKEN_BUDGET: Tokens = Tokens(512.0);

/// Changes that lift a limit which the operator's flags set, or add a cache. They risk no quality.
pub fn free(server: ServerFacts, gpus: u32, workload: &Workload) -> Vec<Candidate> {
    let setup = server.setup;
    let is_set_under = |limit: Option<Known<f64>>, ample| {
        limit.is_some_and(|limit| limit.origin != Origin::Default && limit.value < ample)
    };
    let seats = Candidate::new(Change::Seats(Some(AMPLE_SEATS)), Price::TokenLatency)
        .and(Change::LargestGraph(Some(AMPLE_SEATS)));
    let budget = setup.token_budget.map(|budget| Known { value: budget.value.0, origin: budget.origin });
    let larger_pool = match setup.kv_size {
        KvSize::Share(share) if share < USUAL_MEMORY_SHARE => Some(KvSize::Share(USUAL_MEMORY_SHARE)),
        _ => setup.launch.largest_static_pool(server),
    };
    let host_cache =
        (server.gpu_memory.filter(|_| workload.has_conversations() && !server.has_unified_memory))
            .map(|memory| Bytes::GIB * (memory * f64::from(gpus) * HOST_CACHE / Bytes::GIB).round())
            .filter(|size| setup.kv_offload.is_none_or(|present| present < *size));
    let levers = [
        is_set_under(budget, SMALLEST_TOKEN_BUDGET.0)
            .then(|| Candidate::new(Change::TokenBudget(SMALLEST_TOKEN_BUDGET), Price::TokenLatency)),
        is_set_under(setup.seats, AMPLE_SEATS).then_some(seats),
        (larger_pool.filter(|_| !server.has_unified_memory))
            .map(|size| Candidate::new(Change::KvSize(size), Price::GpuMemory)),
        (!setup.has_cuda_graphs).then(|| Candidate::new(Change::CudaGraphs(true), Price::SlowerStart)),
        host_cache.map(|size| Candidate::new(Change::KvOffload(Some(size)), Price::HostMemory)),
    ];
    levers.into_iter().flatten().collect()
}

/// Changes that can lower the quality of answers.
pub fn lossy(server: ServerFacts) -> Vec<Candidate> {
    let weights = server.model.is_some_and(|model| !model.is_quantized());
    let cache = server.kv_bytes_per_element().is_some_and(|bytes| bytes >= 2.0);
    let changes = [
        weights.then_some(Change::Quantization(Some(WeightFormat::Fp8))),
        cache.then_some(Change::KvType(KvType::Bits8)),
    ];
    changes.into_iter().flatten().map(|change| Candidate::new(change, Price::OutputQuality)).collect()
}

/// A smaller step, if a target limits the worst gaps between tokens. It costs throughput, so it is tried apart.
pub fn smaller_step(server: ServerFacts, targets: &[Target]) -> Option<Candidate> {
    let limits_gaps = |target: &Target| matches!(target.subject, Figure::Quantile(Latency::BetweenTokens, _));
    let is_larger = server.setup.token_budget.is_none_or(|budget| budget.value > SMALL_TOKEN_BUDGET);
    // A step needs a token for each seat.
    let seats = server.setup.seats.filter(|seats| seats.origin != Origin::Default);
    let seats = seats
        .is_none_or(|seats| seats.value > SMALL_TOKEN_BUDGET.0)
        .then_some(Change::Seats(Some(AMPLE_SEATS)));
    // Where prompts go first, streams wait for all of their steps, however small those are.
    let scheduling = server.setup.scheduling;
    let sharing = Change::Scheduling(Scheduling { prefills_first: false, ..scheduling });
    let first = is_larger.then_some(Change::TokenBudget(SMALL_TOKEN_BUDGET));
    let changes: Vec<_> = first.into_iter().chain(scheduling.prefills_first.then_some(sharing)).collect();
    (!changes.is_empty() && targets.iter().any(limits_gaps)).then(|| Candidate {
        changes: changes.into_iter().chain(seats).collect(),
        price: Price::LongPrompts,
        benefit: Benefit::Forecast,
    })
}
