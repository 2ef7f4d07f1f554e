//! The mean request, for the arithmetic of one step.

use super::scheduling::Scheduling;
use crate::units::Tokens;

/// The mean request.
#[derive(Clone, Copy, Debug)]
pub struct Requests {
    /// The mean number of tokens that a decoding request attends to.
    pub context: Tokens,
    /// Prompt tokens computed for each token generated.
    pub prefill_per_token: f64,
    /// The part of a prompt that is computed, and not found in the prefix cache.
    pub computed_prompt: Tokens,
    /// The mean number of tokens that a computed prompt token attends to.
    pub prefill_context: Tokens,
    /// Draft tokens verified for each request in a step.
    pub drafts: f64,
    /// Tokens that a step gives a request: 1, plus the accepted drafts.
    pub tokens_per_step: f64,
}

impl Requests {
    /// Requests of these lengths, with no common prefix and no speculation.
    pub fn of_lengths(prompt: Tokens, output: Tokens) -> Self {
        Self {
            context: prompt + output / 2.0,
            prefill_per_token: prompt / output,
            computed_prompt: prompt,
            prefill_context: prompt / 2.0,
            drafts: 0.0,
            tokens_per_step: 1.0,
        }
    }

    pub fn without_speculation(self) -> Self {
        Self { drafts: 0.0, tokens_per_step: 1.0, ..self }
    }

    /// These requests if a cache had `share` of the prompt tokens that are now computed.
    pub fn with_fewer_computed(self, share: f64) -> Self {
        Self {
            prefill_per_token: self.prefill_per_token * (1.0 - share),
            computed_prompt: self.computed_prompt * (1.0 - share),
            prefill_context: self.prefill_context + self.computed_prompt * share / 2.0,
            ..self
        }
    }

    /// The prompt tokens per step that keep `batch` requests decoding.
    pub fn prefill_for(&self, batch: f64) -> Tokens {
        Tokens(batch * self.tokens_per_step * self.prefill_per_token)
    }

    /// The prompt tokens per step that delay one decoding request: those of the other requests in the batch.
    pub fn prefill_seen_in(&self, batch: f64) -> Tokens {
        self.prefill_for((batch - 1.0).max(0.0))
    }

    /// An upper bound on the share of inter-token time spent on prefill. A prompt token costs no more than a decoded
    /// token, which also reads its whole context. A step of its own costs no more than the batch's, besides its tokens.
    pub fn most_stall(&self, batch: f64, scheduling: Scheduling) -> f64 {
        let seen = self.prefill_seen_in(batch);
        let own_steps = (seen / self.computed_prompt.max(Tokens(1.0))).min(1.0);
        let prefill = seen.0 + if scheduling.prefills_first { own_steps * batch } else { 0.0 };
        prefill / (prefill + batch)
    }
}
