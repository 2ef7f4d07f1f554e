//! A server's traffic, as the input of `predict`.

use crate::units::{Tokens, TokensPerSecond};

/// What the requests are like, and how many of them there are.
#[derive(Clone, Debug)]
pub struct Workload {
    pub requests: Requests,
    pub demand: Demand,
}

/// The mean request.
#[derive(Clone, Copy, Debug)]
pub struct Requests {
    /// The mean number of tokens that a decoding request attends to.
    pub context: Tokens,
    /// The length of the whole answer. Without it, the time to first token cannot be predicted.
    pub output: Option<Tokens>,
    /// Prompt tokens computed for each token generated.
    pub prefill_per_token: f64,
    /// The part of a prompt that is computed, and not found in the prefix cache.
    pub computed_prompt: Tokens,
    /// The mean number of tokens that a computed prompt token attends to.
    pub prefill_context: Tokens,
    /// Requests with a common prefix may share its KV blocks.
    pub share_prefixes: bool,
    /// Draft tokens verified for each request in a step.
    pub drafts: f64,
    /// Tokens that a step gives a request: 1, plus the accepted drafts.
    pub tokens_per_step: f64,
}

/// How much traffic there is.
#[derive(Clone, Debug)]
pub enum Demand {
    /// Closed loop: each engine's number of clients, which send a request as soon as their last one ends.
    Clients(Vec<f64>),
    /// Open loop: the output tokens per second that each engine is asked for, however slow the server is.
    Arrivals(Vec<TokensPerSecond>),
    /// One engine decodes this many requests at once, whatever its limits, and never waits for its host.
    Batch(f64),
}

impl Requests {
    /// Requests of these lengths, with no common prefix and no speculation.
    pub fn of_lengths(prompt: Tokens, output: Tokens) -> Self {
        Self {
            context: prompt + output / 2.0,
            output: Some(output),
            prefill_per_token: prompt / output,
            computed_prompt: prompt,
            prefill_context: prompt / 2.0,
            share_prefixes: false,
            drafts: 0.0,
            tokens_per_step: 1.0,
        }
    }

    pub fn in_batch(self, batch: f64) -> Workload {
        Workload { requests: self, demand: Demand::Batch(batch) }
    }

    pub fn without_speculation(self) -> Self {
        Self { drafts: 0.0, tokens_per_step: 1.0, ..self }
    }

    /// The same requests with no prefix cache, so that the whole `prompt` is computed.
    pub fn without_prefix_cache(self, prompt: Tokens) -> Self {
        Self {
            prefill_per_token: self.prefill_per_token * (prompt / self.computed_prompt.max(Tokens(1.0))),
            computed_prompt: prompt,
            prefill_context: prompt / 2.0,
            share_prefixes: false,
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
    /// token, which also reads its whole context.
    pub fn most_stall(&self, batch: f64) -> f64 {
        let prefill = self.prefill_seen_in(batch).0;
        prefill / (prefill + batch)
    }
}
