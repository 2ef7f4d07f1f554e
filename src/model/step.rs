//! What one engine step asks of a GPU, and the least time that takes.

use super::experts::{ExpertCosts, ExpertWork};
use crate::catalog::{LinkKind, Precision};
use crate::serving::{Config, Requests};
use crate::units::{Bytes, Flops, Seconds, Tokens};

/// A layer all-reduces twice: after attention and after its MLP.
pub const ALL_REDUCES_PER_LAYER: f64 = 2.0;
/// Engines that share experts gather each other's tokens before a layer's experts, and scatter the results after them.
pub const EXCHANGES_PER_LAYER: f64 = 2.0;
pub(super) const ACTIVATION_BYTES: f64 = 2.0;
/// Matrix products work on tiles of up to this many tokens, of which the last is half empty on average.
const TILE: f64 = 128.0;

/// The time that each part of a step takes on one GPU at its datasheet rates.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepWork {
    /// Like `matmul`, without the routed experts.
    pub weights: Seconds,
    pub cache: Seconds,
    pub matmul: Seconds,
    /// The arithmetic on the empty rows of the last tile. It could be avoided, so it is no part of the floor.
    pub padding: Seconds,
    pub attention: Seconds,
    pub link: Seconds,
    /// The routed experts' part of the floor, and what they are likely to ask of the busiest GPU.
    pub least_experts: ExpertWork,
    pub experts: ExpertWork,
    /// Tokens on their way to other engines' GPUs and back. Some backends hide it, so it is no part of the floor.
    pub exchange: Seconds,
    /// The mean wait for the prompts of engines that step together with this one. No part of the floor either.
    pub waiting: Seconds,
    pub requests: f64,
    /// The mean prompts that its prompt tokens amount to.
    pub prompts: f64,
    pub drafts: f64,
}

/// Per-token costs on one engine, computed once for the thousands of steps that a forecast tries.
pub struct TokenCosts {
    pub requests: Requests,
    token_budget: Tokens,
    prefills_first: bool,
    weights: Seconds,
    experts: Option<ExpertCosts>,
    /// The other engines that share the experts.
    peers: f64,
    cache_per_request: ByContext,
    layers_per_token: Seconds,
    head_per_sample: Seconds,
    attention_per_sample: ByContext,
    attention_per_prompt_token: ByContext,
    link_per_token: Seconds,
    exchange_per_token: Seconds,
}

/// A cost as a straight line over the context, exact at the mean request's. Only sliding windows bend the true one.
#[derive(Clone, Copy)]
struct ByContext {
    at_zero: Seconds,
    per_token: Seconds,
}

/// The tokens of one kind in a step, and the mean context that they attend to.
#[derive(Clone, Copy, Default)]
pub struct Attending {
    pub count: f64,
    pub context: Tokens,
}

impl ByContext {
    fn around(mean: Tokens, cost: impl Fn(Tokens) -> Seconds) -> Self {
        let (at_mean, half) = (cost(mean), (mean / 2.0).max(Tokens(1.0)));
        let per_token = (cost(mean + half) - at_mean) / half.0;
        Self { at_zero: at_mean - per_token * mean.0, per_token }
    }

    fn of(self, tokens: Attending) -> Seconds {
        (self.at_zero + self.per_token * tokens.context.0) * tokens.count
    }
}

/// The decoding steps of an engine. Most only decode. The others carry a chunk of a prompt as well, or wait for prompts that
/// are computed apart.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    pub plain: StepWork,
    /// A pass through the model that computes a chunk of prompts.
    pub with_prefill: StepWork,
    pub share_with_prefill: f64,
    /// The number of such passes until a prompt is done.
    pub pieces: f64,
    /// Those passes decode nothing, and all run before the next step that does.
    is_apart: bool,
}

impl StepWork {
    /// The step's least time: memory reads and arithmetic overlap fully, and the all-reduce overlaps with neither.
    pub fn floor(&self) -> Seconds {
        let reading = self.weights + self.least_experts.weights + self.cache;
        reading.max(self.matmul + self.least_experts.matmul + self.attention) + self.link
    }
}

impl Steps {
    /// The mean time from one decoding step to the next.
    pub fn mean(&self, time: impl Fn(&StepWork) -> Seconds) -> Seconds {
        self.blend(time(&self.plain), time(&self.with_prefill))
    }

    pub fn blend(&self, plain: Seconds, with_prefill: Seconds) -> Seconds {
        plain * (1.0 - self.share_with_prefill) + self.stalled(plain, with_prefill) * self.share_with_prefill
    }

    /// The time of a decoding step that prompts delay.
    pub fn stalled(&self, plain: Seconds, with_prefill: Seconds) -> Seconds {
        if self.is_apart { plain + with_prefill * self.pieces } else { with_prefill }
    }

    /// The passes through the model for each decoding step.
    pub fn passes(&self) -> f64 {
        if self.is_apart { 1.0 + self.share_with_prefill * self.pieces } else { 1.0 }
    }
}

impl TokenCosts {
    pub fn new(config: &Config, requests: &Requests) -> Self {
        let Config { gpu, model, tensor_parallel, kv_bytes_per_element, .. } = config;
        let gpus = f64::from(*tensor_parallel);
        let matmul = |(unit, flops): (_, Flops)| flops / gpus / gpu.peak(unit);
        // With an fp8 cache, attention may run in fp8 too.
        let unit = if *kv_bytes_per_element < 2.0 { Precision::Fp8 } else { Precision::Bits16 };
        let attention = |context| matmul((unit, model.attention_flops(context)));
        let cache =
            |context| model.cache_read(context, *kv_bytes_per_element, *tensor_parallel) / gpu.bandwidth;
        let shard = model.shard(config.parallelism());
        Self {
            requests: *requests,
            token_budget: config.token_budget,
            prefills_first: config.scheduling.prefills_first,
            weights: shard.streamed / gpu.bandwidth,
            experts: shard.experts.as_ref().map(|experts| ExpertCosts::new(config, experts)),
            peers: f64::from(config.data_parallel) - 1.0,
            cache_per_request: ByContext::around(requests.context, cache),
            layers_per_token: shard.flops.iter().map(|&(unit, flops)| flops / gpu.peak(unit)).sum(),
            head_per_sample: matmul(model.head_flops()),
            attention_per_sample: ByContext::around(requests.context, attention),
            attention_per_prompt_token: ByContext::around(requests.prefill_context, attention),
            link_per_token: all_reduce(config),
            exchange_per_token: exchange(config),
        }
    }

    /// These costs if prompts shared their steps with the decoding requests, which saves reading the weights for them.
    pub fn with_shared_steps(self) -> Self {
        Self { prefills_first: false, ..self }
    }

    /// The steps that decode `batch` requests and compute `prefill` prompt tokens on average.
    pub fn steps(&self, batch: f64, prefill: Tokens) -> Steps {
        if self.prefills_first {
            return self.steps_apart(batch, prefill);
        }
        let (pieces, chunk) = self.chunks(batch, prefill);
        Steps {
            plain: self.step(batch, Tokens(0.0)),
            with_prefill: self.step(batch, chunk),
            share_with_prefill: prefill / chunk,
            pieces,
            is_apart: false,
        }
    }

    /// Prompts come independently of each other, and all that came during a step are computed together after it.
    fn steps_apart(&self, batch: f64, prefill: Tokens) -> Steps {
        let prompt = self.requests.computed_prompt.max(Tokens(1.0));
        let share_with_prefill = -(-(prefill / prompt)).exp_m1();
        let together = if share_with_prefill > 0.0 { prefill / share_with_prefill } else { prompt };
        // Several prompts fill all their passes but the last, which is half full on average.
        let spill = (together - prompt) / self.token_budget;
        let pieces = (prompt / self.token_budget).ceil().max(together / self.token_budget + spill.min(0.5));
        Steps {
            plain: self.step(batch, Tokens(0.0)),
            with_prefill: self.step(0.0, together / pieces),
            share_with_prefill,
            pieces,
            is_apart: true,
        }
    }

    /// The steps that a prompt is cut into, as few as the budget allows, and the prompt tokens in such a step.
    fn chunks(&self, batch: f64, prefill: Tokens) -> (f64, Tokens) {
        let requests = &self.requests;
        let room = self.token_budget - Tokens(batch * (1.0 + requests.drafts));
        let pieces = (requests.computed_prompt / room.max(Tokens(1.0))).ceil().max(1.0);
        (pieces, (requests.computed_prompt / pieces).max(prefill).max(Tokens(1.0)))
    }

    /// A step of mean requests.
    pub fn step(&self, batch: f64, prefill: Tokens) -> StepWork {
        self.step_of(
            Attending { count: batch, context: self.requests.context },
            Attending { count: prefill.0, context: self.requests.prefill_context },
        )
    }

    /// A step with these decoding requests and these prompt tokens.
    pub fn step_of(&self, batch: Attending, prefill: Attending) -> StepWork {
        let sampled = Attending { count: batch.count * (1.0 + self.requests.drafts), ..batch };
        let tokens = sampled.count + prefill.count;
        let step = StepWork {
            weights: self.weights,
            cache: self.cache_per_request.of(batch),
            matmul: self.layers_per_token * tokens + self.head_per_sample * sampled.count,
            padding: self.layers_per_token * (tokens.min(TILE) / 2.0),
            attention: self.attention_per_sample.of(sampled) + self.attention_per_prompt_token.of(prefill),
            link: self.link_per_token * tokens,
            requests: batch.count,
            prompts: prefill.count / self.requests.computed_prompt.0.max(1.0),
            drafts: self.requests.drafts,
            ..StepWork::default()
        };
        let Some(experts) = &self.experts else { return step };
        // The other engines are taken to decode as many requests as this one.
        let pooled = tokens + self.peers * sampled.count;
        let step = StepWork { least_experts: experts.least(pooled), experts: experts.likely(pooled), ..step };
        if self.peers > 0.0 { self.beside_peers(step, experts, pooled, prefill) } else { step }
    }

    /// Adds to `step` the exchange with the other engines, and the mean cost of their prompts.
    fn beside_peers(&self, step: StepWork, experts: &ExpertCosts, pooled: f64, own: Attending) -> StepWork {
        let each = self.requests.prefill_for(step.requests).min(self.token_budget);
        let (_, chunk) = self.chunks(step.requests, each);
        let (theirs, share_with_any) = (each.0 * self.peers, 1.0 - (1.0 - each / chunk).powf(self.peers));
        let with_theirs = experts.likely(pooled + theirs / share_with_any.max(f64::EPSILON));
        let until_experts = |prompt: Attending| {
            self.layers_per_token * prompt.count + self.attention_per_prompt_token.of(prompt)
        };
        let slowest = until_experts(Attending { count: chunk.0, context: self.requests.prefill_context });
        StepWork {
            experts: step.experts.blend(with_theirs, share_with_any),
            exchange: self.exchange_per_token * (pooled + theirs),
            waiting: (slowest - until_experts(own)).max(Seconds(0.0)) * share_with_any,
            ..step
        }
    }
}

/// The all-reduce time per token. In a ring each GPU sends its part twice: to be summed, then to be shared.
fn all_reduce(config: &Config) -> Seconds {
    let Config { gpu, model, .. } = config;
    let gpus = f64::from(config.tensor_parallel);
    if config.tensor_parallel == 1 || matches!(gpu.link.kind, LinkKind::None) {
        return Seconds(0.0);
    }
    let message = Bytes(f64::from(model.hidden) * ACTIVATION_BYTES);
    let sent = message * (2.0 * (gpus - 1.0) / gpus) * ALL_REDUCES_PER_LAYER * f64::from(model.layers);
    sent / gpu.link.bandwidth
}

/// The exchange time per token of any engine. By vLLM's default, a GPU receives all tokens but its own engine's.
fn exchange(config: &Config) -> Seconds {
    let Config { gpu, model, .. } = config;
    if matches!(gpu.link.kind, LinkKind::None) {
        return Seconds(0.0);
    }
    let foreign = 1.0 - f64::from(config.data_parallel).recip();
    let message = Bytes(f64::from(model.hidden) * ACTIVATION_BYTES);
    message * foreign * EXCHANGES_PER_LAYER * model.expert_layers() / gpu.link.bandwidth
}
