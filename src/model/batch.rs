//! One engine at a given batch of mean requests, in closed form. Ceilings and the fit of step times use it, and a
//! simulation starts from it.

use super::efficiency::{Factors, StepTimes};
use super::step::{StepWork, TokenCosts};
use crate::serving::{Config, Requests};
use crate::units::{Seconds, Tokens, TokensPerSecond};

/// What one engine delivers while a batch decodes and no request queues.
#[derive(Clone, Copy, Debug)]
pub struct AtBatch {
    pub throughput: TokensPerSecond,
    pub between_tokens: Seconds,
    /// The time between tokens in steps that only decode.
    pub between_tokens_plain: Seconds,
    /// A step that a prompt delays, and the share of the steps that are.
    pub stalled: Seconds,
    pub share_stalled: f64,
    /// The mean step of a decoding request.
    pub step: Seconds,
    /// The steps that compute one prompt.
    pub prefill: Seconds,
}

/// Ignores the engine's limits and its host. With no `factors` it runs at datasheet rates and with the better way to
/// schedule prompts, so it is a bound that no server reaches.
pub fn at_batch(config: &Config, requests: &Requests, batch: f64, factors: Option<&Factors>) -> AtBatch {
    let costs = TokenCosts::new(config, requests);
    match factors.map(|factors| StepTimes::typical(config).scaled(factors)) {
        Some(times) => AtBatch::new(&costs, batch, |step| times.time(step)),
        None => AtBatch::new(&costs.with_shared_steps(), batch, StepWork::floor),
    }
}

impl AtBatch {
    pub fn new(costs: &TokenCosts, batch: f64, time: impl Fn(&StepWork) -> Seconds) -> Self {
        let requests = &costs.requests;
        // A mean batch below 1 means that the engine is idle for part of the time.
        let together = batch.max(1.0);
        let steps = costs.steps(together, requests.prefill_for(together));
        let seen = costs.steps(together, requests.prefill_seen_in(together));
        let [plain, with_prefill, with_seen] =
            [&steps.plain, &steps.with_prefill, &seen.with_prefill].map(time);
        let step = seen.blend(plain, with_seen);
        Self {
            throughput: Tokens(batch * requests.tokens_per_step) / steps.blend(plain, with_prefill),
            between_tokens: step / requests.tokens_per_step,
            between_tokens_plain: plain / requests.tokens_per_step,
            stalled: seen.stalled(plain, with_seen),
            share_stalled: seen.share_with_prefill,
            step,
            prefill: with_prefill * steps.pieces,
        }
    }
}
