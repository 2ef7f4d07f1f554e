//! The changes that a rule can propose. Each is offered only where it is valid and not yet in force.

use serde::Serialize;

use super::evidence::Evidence;
use crate::catalog::{Precision, WeightFormat};
use crate::forecast::bounds;
use crate::observe::stats::NOISE_FLOOR;
use crate::units::{Bytes, Tokens};
use crate::vllm::defaults;
use crate::vllm::flag::{Change, Flag};
use crate::vllm::setup::FP8;

/// Demand seen in half a minute is not its peak, and a second restart costs more than spare seats.
pub const SEAT_MARGIN: f64 = 1.25;
pub const NO_MORE_KV: &str =
    "The KV cache is as large as flags can make it here. Add a replica, or a GPU with more memory.";

/// What the driver, NCCL and fragmentation need outside vLLM's own accounting is the rest.
const SAFE_MEMORY_SHARE: f64 = 0.95;
/// A step this large keeps any GPU busy with arithmetic, even when it is shared among experts.
const AMPLE_TOKEN_BUDGET: Tokens = Tokens(8192.0);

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

/// `wanted` seats, or as many as fit, and then fewer and fewer for a latency target to choose from.
pub fn more_seats(evidence: &Evidence, wanted: f64) -> Vec<Candidate> {
    let (setup, flag) = (evidence.setup, evidence.setup.seat_flag());
    let Some(present) = setup.seats else { return Vec::new() };
    let allowed = bounds::most(evidence.observation, flag).unwrap_or(f64::MAX);
    let most = |pool_growth: f64| {
        let fit =
            evidence.total.kv_capacity().map_or(f64::MAX, |capacity| seats_that_fit(capacity * pool_growth));
        ((wanted / 8.0).ceil() * 8.0).min(fit).min(allowed)
    };
    // A batch must grow by about twice the gain that it is to bring, as its steps get longer.
    let is_more = |seats: &f64| *seats > present.value * (1.0 + 2.0 * NOISE_FLOOR);
    let change = |seats: f64| setup.change(flag, Some(&seats));
    if is_more(&most(1.0)) {
        let ladder = std::iter::successors(Some(most(1.0)), |seats| Some((seats / SEAT_MARGIN).floor()));
        return ladder
            .take_while(is_more)
            .map(|seats| Candidate::new(change(seats), Price::TokenLatency))
            .collect();
    }
    // The pool binds together with the cap, so neither change would help alone.
    let with_seats = |pool: Candidate| pool.and(change(most(2.0)));
    more_kv(evidence).into_iter().filter(|_| is_more(&most(2.0))).map(with_seats).collect()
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
    let (change, reachable) = match fixed {
        Some(flag) => {
            (setup.change(flag, None), setup.memory_share.map_or(SAFE_MEMORY_SHARE, |share| share.value))
        }
        None if setup.can_extend_cache() => {
            // It takes only what is free, so another process's memory is safe.
            let others = (used.unwrap_or(0.0) - taken?).max(0.0);
            (setup.change(Flag::GpuMemoryUtilization, None), 1.0 - others)
        }
        None => {
            // vLLM does not start if less is free than it is told to take. Its own use runs over its
            // share by about the margin, so only what is beyond that is another process's.
            let others = (used.unwrap_or(0.0) - taken? - (1.0 - SAFE_MEMORY_SHARE)).max(0.0);
            let share = ((SAFE_MEMORY_SHARE - others) * 100.0 + 1e-9).floor() / 100.0;
            (setup.change(Flag::GpuMemoryUtilization, Some(&share)), share)
        }
    };
    taken.is_none_or(|taken| reachable > taken).then(|| Candidate::new(change, Price::GpuMemory))
}

pub fn fp8_cache(evidence: &Evidence) -> Option<Candidate> {
    let deployment = &evidence.observation.deployment;
    let possible = deployment.kv_bytes_per_element == Some(2.0)
        && defaults::has_fp8_cache(deployment.gpu(), evidence.setup.version);
    possible
        .then(|| Candidate::new(evidence.setup.change(Flag::KvCacheDtype, Some(&FP8)), Price::OutputQuality))
}

/// Needs to know the checkpoint: vLLM refuses to quantize one that is quantized already.
pub fn fp8_weights(evidence: &Evidence) -> Option<Candidate> {
    let deployment = &evidence.observation.deployment;
    // It is advised only where every version runs it.
    let possible = !deployment.model()?.is_quantized() && defaults::has_fp8_weights(deployment.gpu(), None);
    possible
        .then(|| Candidate::new(evidence.setup.change(Flag::Quantization, Some(&FP8)), Price::OutputQuality))
}

/// Smaller weights speed up arithmetic only on a GPU with units for them.
pub fn faster_arithmetic(evidence: &Evidence) -> Option<Candidate> {
    let gpu = evidence.observation.deployment.gpu()?;
    fp8_weights(evidence).filter(|_| gpu.peak(Precision::Fp8) > gpu.peak(Precision::Bits16))
}

pub fn no_offload(evidence: &Evidence) -> Option<Candidate> {
    let (setup, deployment) = (evidence.setup, &evidence.observation.deployment);
    let (model, size) = (deployment.model()?, setup.tensor_parallel?.value);
    let length = setup.max_model_len?.value;
    let longest = model.cache_held(length, deployment.kv_bytes_per_element?, size);
    // A pool of a fixed size does not give way to the weights.
    let blocks = setup.cache.fixed_blocks.and(setup.kv_pool).map(|pool| longest * (pool.value / length));
    let pool = blocks.or(setup.cache.fixed_bytes).unwrap_or(longest);
    let usable = deployment.gpu_memory? * setup.memory_share.map_or(SAFE_MEMORY_SHARE, |share| share.value);
    let fits =
        |weights: Bytes| weights / f64::from(size) + pool + crate::roofline::plan::WORKING_MEMORY <= usable;
    let removal = setup.change(Flag::CpuOffloadGb, None);
    if fits(model.weight_bytes()) {
        return Some(Candidate::new(removal, Price::GpuMemory));
    }
    let quantized = model.quantized(WeightFormat::named(FP8)?).weight_bytes();
    fp8_weights(evidence).filter(|_| fits(quantized)).map(|candidate| candidate.and(removal))
}

pub fn prefix_caching(evidence: &Evidence) -> Option<Candidate> {
    let recurrent = evidence.observation.deployment.model().is_some_and(|model| model.has_recurrent_state());
    let change = evidence.setup.change(Flag::EnablePrefixCaching, Some(&""));
    (!recurrent || defaults::caches_recurrent_state(evidence.setup.version))
        .then(|| Candidate::new(change, Price::Nothing))
}

/// Token budgets above the present one, the smallest first: a smaller step stalls the streams less.
pub fn larger_steps(evidence: &Evidence) -> Vec<Candidate> {
    let (setup, flag) = (evidence.setup, evidence.setup.budget_flag());
    let Some(present) = setup.token_budget.map(|budget| budget.value).or(evidence.total.tokens_per_step())
    else {
        return Vec::new();
    };
    let least = bounds::least_token_budget(evidence.observation).unwrap_or_default();
    let most = bounds::most(evidence.observation, flag).map_or(AMPLE_TOKEN_BUDGET, Tokens);
    std::iter::successors(Some(defaults::SMALLEST_TOKEN_BUDGET.min(most)), |budget| Some(*budget * 2.0))
        .take_while(|budget| *budget <= most)
        .filter(|budget| *budget > present.max(least))
        .map(|budget| Candidate::new(setup.change(flag, Some(&budget.0)), Price::TokenLatency))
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
