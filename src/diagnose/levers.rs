//! The changes that a rule can propose. Each is offered only where it is not yet in force, and
//! with whatever else has to move with it. `choice` drops those that would not start.

use serde::Serialize;

use super::evidence::Evidence;
use crate::catalog::Precision;
use crate::engine::vllm::flag::{Change, Flag};
use crate::engine::vllm::setup::FP8;
use crate::engine::vllm::startup::Obstacle;
use crate::engine::vllm::startup::memory::UNIFIED_SHARE;
use crate::engine::vllm::{defaults, graphs};
use crate::stats::NOISE_FLOOR;
use crate::units::{Bytes, Tokens};

/// Demand seen in half a minute is not its peak, and a second restart costs more than spare seats.
pub const SEAT_MARGIN: f64 = 1.25;
pub const NO_MORE_KV: &str =
    "The KV cache is as large as flags can make it here. Add a replica, or a GPU with more memory.";

/// What the driver, NCCL and fragmentation need outside vLLM's own accounting is the rest.
const SAFE_MEMORY_SHARE: f64 = 0.95;
/// A step this large keeps any GPU busy with arithmetic, even when it is shared among experts.
const AMPLE_TOKEN_BUDGET: Tokens = Tokens(8192.0);
/// A batch must grow by about twice the gain that it is to bring, as its steps get longer.
const LEAST_SEAT_GROWTH: f64 = 1.0 + 2.0 * NOISE_FLOOR;
const SEATS_ALONE: Candidate =
    Candidate { changes: Vec::new(), price: Price::TokenLatency, benefit: Benefit::Forecast };

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub changes: Vec<Change>,
    pub price: Price,
    pub benefit: Benefit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Benefit {
    /// It is offered only if its forecast shows a gain.
    Forecast,
    /// It makes room for traffic to come, so it need not gain anything today.
    Later,
    /// The step model cannot see what it mends, for this reason.
    Unmodelled(&'static str),
}

/// From the cheapest to the dearest.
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

impl Candidate {
    pub fn new(change: Change, price: Price) -> Self {
        Self { changes: vec![change], price, benefit: Benefit::Forecast }
    }

    pub fn and(mut self, change: Change) -> Self {
        self.changes.push(change);
        self
    }

    /// Itself if it starts, and else with the first of `companions` that makes it start.
    pub fn or_with(self, evidence: &Evidence, companions: impl IntoIterator<Item = Change>) -> Self {
        let mut companions = companions.into_iter().peekable();
        if companions.peek().is_none() || self.starts(evidence) {
            return self;
        }
        let mut accompanied = companions.map(|companion| self.clone().and(companion));
        accompanied.find(|candidate| candidate.starts(evidence)).unwrap_or(self)
    }

    pub fn starts(&self, evidence: &Evidence) -> bool {
        self.obstacle(evidence.observation).is_none()
    }

    /// Seats that today's traffic will not take slow nothing down.
    pub fn for_later(self) -> Self {
        Self { price: Price::Nothing, benefit: Benefit::Later, ..self }
    }

    pub fn unmodelled(self, because: &'static str) -> Self {
        Self { benefit: Benefit::Unmodelled(because), ..self }
    }
}

/// The sum of `n` requests' sizes wanders by about the root of `n` of them, times their relative
/// spread, for which a half is usual. Staying that far under the pool avoids most preemptions.
pub fn seats_that_fit(capacity: f64) -> f64 {
    (capacity - capacity.sqrt() / 2.0).floor()
}

/// The largest whole number up to `most` that `holds`, where it holds for `least` and all between.
fn largest(mut least: f64, most: f64, holds: impl Fn(f64) -> bool) -> f64 {
    if most <= least || holds(most) {
        return most;
    }
    let mut too_large = most;
    while too_large - least > 1.0 {
        let middle = f64::midpoint(least, too_large).floor().max(least + 1.0);
        if holds(middle) { least = middle } else { too_large = middle }
    }
    least
}

/// `base` with `seats`, and with the graphs and the upper cap that they need.
fn seated(evidence: &Evidence, base: &Candidate, seats: f64) -> Candidate {
    let (setup, flag) = (evidence.setup, evidence.setup.seat_flag());
    let drafts = evidence.load.map_or(0.0, |load| load.workload.drafts);
    let graphs = graphs::capturing(setup, evidence.observation.deployment.gpu(), seats, drafts);
    let upper_cap = (flag != Flag::MaxNumSeqs).then(|| setup.change(Flag::MaxNumSeqs, Some(&seats)));
    let candidate =
        graphs.into_iter().fold(base.clone().and(setup.change(flag, Some(&seats))), Candidate::and);
    candidate.or_with(evidence, upper_cap)
}

/// `wanted` seats, or as many as fit, and then fewer and fewer for a latency target to choose from.
pub fn more_seats(evidence: &Evidence, wanted: f64) -> Vec<Candidate> {
    let Some(present) = evidence.setup.seats else { return Vec::new() };
    let is_more = |seats: &f64| *seats > present.value * LEAST_SEAT_GROWTH;
    let most = |base: &Candidate, pool_growth: f64| {
        let fit =
            evidence.total.kv_capacity().map_or(f64::MAX, |capacity| seats_that_fit(capacity * pool_growth));
        let starts = |seats| seated(evidence, base, seats).starts(evidence);
        Some(largest(present.value, ((wanted / 8.0).ceil() * 8.0).min(fit), starts)).filter(is_more)
    };
    // A step must have a token for each seat, so the budget may bind together with the cap.
    let budgets = larger_budgets(evidence, Flag::MaxNumBatchedTokens);
    let mut bases =
        std::iter::once(SEATS_ALONE).chain(budgets.into_iter().map(|budget| SEATS_ALONE.and(budget)));
    if let Some((most, base)) = bases.find_map(|base| Some((most(&base, 1.0)?, base))) {
        let ladder = std::iter::successors(Some(most), |seats| Some((seats / SEAT_MARGIN).floor()));
        return ladder.take_while(is_more).map(|seats| seated(evidence, &base, seats)).collect();
    }
    // The pool binds together with the cap, so neither change would help alone.
    let with_seats = |pool: Candidate| most(&pool, 2.0).map(|seats| seated(evidence, &pool, seats));
    more_kv(evidence).into_iter().filter_map(with_seats).collect()
}

/// What keeps vLLM from starting with the fewest added seats that would be worth a restart.
pub fn seat_obstacle(evidence: &Evidence) -> Option<Obstacle> {
    let seats = (evidence.setup.seats?.value * LEAST_SEAT_GROWTH).floor() + 1.0;
    seated(evidence, &SEATS_ALONE, seats).obstacle(evidence.observation)
}

pub fn more_kv(evidence: &Evidence) -> Vec<Candidate> {
    [more_memory(evidence), fp8_cache(evidence), fp8_weights(evidence)].into_iter().flatten().collect()
}

/// Gives the pool the memory that a flag keeps from it.
pub fn more_memory(evidence: &Evidence) -> Option<Candidate> {
    let setup = evidence.setup;
    let deployment = &evidence.observation.deployment;
    let used =
        evidence.observation.gpu_usage().and_then(|own| Some(own.memory_used? / deployment.gpu_memory?));
    let fixed = (setup.cache.fixed_bytes.map(|_| Flag::KvCacheMemoryBytes))
        .or(setup.cache.fixed_blocks.map(|_| Flag::NumGpuBlocksOverride));
    let taken = if fixed.is_some() { used } else { setup.memory_share.map(|share| share.value) };
    // vLLM does not start if less is free than it is told to take. Its own use runs over its share by
    // about the margin, so only what is beyond that is another process's.
    let others = used.zip(taken).map_or(0.0, |(used, taken)| (used - taken).max(0.0));
    let within =
        |safe: f64| ((safe - (others - (1.0 - SAFE_MEMORY_SHARE)).max(0.0)) * 100.0 + 1e-9).floor() / 100.0;
    let remove = |flag| Candidate::new(setup.change(flag, None), Price::GpuMemory);
    let share_of = |share: f64| setup.change(Flag::GpuMemoryUtilization, Some(&share));
    let is_unified = evidence.observation.startup().has_unified_memory;
    let (candidate, reachable) = match (fixed, setup.memory_share.map(|share| share.value)) {
        (Some(flag), share) if is_unified && share.is_none_or(|share| share > UNIFIED_SHARE) => {
            (remove(flag).and(share_of(UNIFIED_SHARE)), UNIFIED_SHARE)
        }
        (Some(flag), share) => (remove(flag), share.unwrap_or(SAFE_MEMORY_SHARE)),
        (None, None) => return None,
        // It takes only what is free, so another process's memory is safe.
        (None, _) if setup.can_extend_cache() && !is_unified => {
            (remove(Flag::GpuMemoryUtilization), 1.0 - others)
        }
        (None, _) => {
            let share = within(if is_unified { UNIFIED_SHARE } else { SAFE_MEMORY_SHARE });
            (Candidate::new(share_of(share), Price::GpuMemory), share)
        }
    };
    taken.is_none_or(|taken| reachable > taken).then_some(candidate)
}

pub fn fp8_cache(evidence: &Evidence) -> Option<Candidate> {
    let setup = evidence.setup;
    // With recurrent layers a block then holds twice the tokens, and a step may have to hold a block.
    let budgets = larger_budgets(evidence, Flag::MaxNumBatchedTokens);
    (evidence.observation.deployment.kv_bytes_per_element >= Some(2.0)).then(|| {
        Candidate::new(setup.change(Flag::KvCacheDtype, Some(&FP8)), Price::OutputQuality)
            .or_with(evidence, budgets)
    })
}

/// Needs to know the checkpoint: vLLM refuses to quantize one that is quantized already.
pub fn fp8_weights(evidence: &Evidence) -> Option<Candidate> {
    (!evidence.observation.deployment.model()?.is_quantized())
        .then(|| Candidate::new(evidence.setup.change(Flag::Quantization, Some(&FP8)), Price::OutputQuality))
}

/// Smaller weights speed up arithmetic only on a GPU with units for them.
pub fn faster_arithmetic(evidence: &Evidence) -> Option<Candidate> {
    let gpu = evidence.observation.deployment.gpu()?;
    fp8_weights(evidence).filter(|_| gpu.peak(Precision::Fp8) > gpu.peak(Precision::Bits16))
}

pub fn no_offload(evidence: &Evidence) -> Option<Candidate> {
    let removal = evidence.setup.change(Flag::CpuOffloadGb, None);
    let quantized = fp8_weights(evidence).map(|candidate| candidate.and(removal.clone()));
    let mut ways = [Candidate::new(removal, Price::GpuMemory)].into_iter().chain(quantized);
    ways.find(|candidate| candidate.starts(evidence))
}

pub fn prefix_caching(evidence: &Evidence) -> Option<Candidate> {
    let change = evidence.setup.change(Flag::EnablePrefixCaching, Some(&""));
    Some(Candidate::new(change, Price::Nothing)).filter(|candidate| candidate.starts(evidence))
}

/// Token budgets above the present one, the smallest first: a smaller step stalls the streams less.
pub fn larger_steps(evidence: &Evidence) -> Vec<Candidate> {
    let budgets = larger_budgets(evidence, evidence.setup.budget_flag());
    budgets.into_iter().map(|change| Candidate::new(change, Price::TokenLatency)).collect()
}

fn larger_budgets(evidence: &Evidence, flag: Flag) -> Vec<Change> {
    let setup = evidence.setup;
    let Some(present) = setup.token_budget.map(|budget| budget.value).or(evidence.total.tokens_per_step())
    else {
        return Vec::new();
    };
    let change = |budget: f64| setup.change(flag, Some(&budget));
    let most = match flag {
        Flag::MaxNumBatchedTokens => AMPLE_TOKEN_BUDGET.0,
        _ => largest(present.0.floor(), AMPLE_TOKEN_BUDGET.0, |budget| {
            Candidate::new(change(budget), Price::TokenLatency).starts(evidence)
        }),
    };
    std::iter::successors(Some(defaults::SMALLEST_TOKEN_BUDGET.0.min(most.max(1.0))), |budget| {
        Some(budget * 2.0)
    })
    .take_while(|budget| *budget <= most)
    .filter(|budget| *budget > present.0)
    .map(change)
    .collect()
}

/// The log's figure where there is one, else the model's.
pub fn weights_per_gpu(evidence: &Evidence) -> Option<Bytes> {
    let by_shape = || {
        Some(
            evidence.observation.deployment.model()?.weight_bytes()
                / f64::from(evidence.setup.tensor_parallel?.value),
        )
    };
    evidence.setup.log.weights_per_gpu.or_else(by_shape)
}
