//! The lengths of an observed server's requests, and what their prompts share.

use super::load::Load;
use crate::observe::{Basis, Observation};
use crate::serving::{Counter, Length};
use crate::stats::{Estimate, Quantiles};
use crate::units::{Seconds, Tokens, ratio};

/// The variation of lengths that are known only by their mean: between a benchmark's, which is none, and chat's, about 0.7.
const USUAL_VARIATION: f64 = 0.3;
/// If answers seem this many times as long as the KV pool shows, then not all that ended were counted.
const MISCOUNTED: f64 = 3.0;
/// What two scrapes that caught a request half counted add to the sum of squares, in requests.
const TORN_SCRAPES: f64 = 4.0;
/// The share of turns that are the first of their conversation, and so have no history to compute. Conversations that
/// outgrow a pool have from a few turns to a few dozen.
const FIRST_TURNS: f64 = 0.1;

/// The parts of a prompt, and the answer, as they were measured.
#[derive(Clone, Debug)]
pub struct Lengths {
    /// The tokens of a prompt that were found in a cache, split by whether the running requests held them in common.
    pub shared_prefix: Tokens,
    pub history: Tokens,
    pub computed: Quantiles,
    pub output: Quantiles,
    /// The number of requests that these are from.
    pub count: f64,
    /// Whether the metrics showed how the lengths vary.
    pub knows_shapes: bool,
    /// The relative error of all lengths together, where no request was counted and they follow from the KV cache.
    pub scale_error: Option<f64>,
}

impl Lengths {
    pub fn of(observation: &Observation, load: &Load) -> Option<Self> {
        let (total, measured) = (&observation.server.total, &observation.measured);
        let tokens = total.counts[Counter::OutputTokens]?;
        let prompt_per_token = total.counts[Counter::PromptTokens].unwrap_or(0.0) / tokens;
        // The requests in flight at either end of the measurement made a part of their tokens in it.
        let ended = total.counts[Counter::Completions].or(total.counts[Counter::Finished]);
        let began = total.counts[Counter::FirstTokens].or(ended);
        let count = began.zip(ended).map_or(0.0, |(began, ended)| f64::midpoint(began, ended));
        let by_context = load.requests.context.0 / (prompt_per_token + 0.5);
        let is_plausible =
            |output: &f64| total.prompt_length().is_some() || *output < MISCOUNTED * by_context;
        let by_count = ratio(tokens, count).filter(is_plausible);
        let output = by_count.unwrap_or(by_context).max(1.0);
        let prompt = total.prompt_length().map_or(output * prompt_per_token, |prompt| prompt.0).max(1.0);
        let cached = Tokens(prompt * total.prefix_hits().unwrap_or(0.0)).min(Tokens(prompt - 1.0));

        let histogram = |length, mean| Quantiles::of_histogram(measured.lengths(length), mean);
        // Without two filled buckets, the spread of the windows' means still tells how the lengths vary.
        let variation = |mean: Option<Estimate>| {
            let mean = mean.filter(|_| observation.basis == Basis::Metrics)?;
            // A scrape can catch a request in the sum and not yet in the count, which moves it between two windows.
            let squared = (mean.error / mean.value).powi(2) * count;
            squared.is_finite().then(|| (squared - TORN_SCRAPES / count).max(0.0).sqrt())
        };
        let gamma = |mean, variation: Option<f64>| {
            Quantiles::gamma(mean, variation.unwrap_or(USUAL_VARIATION).min(1.0))
        };
        let output = histogram(Length::Output, output).unwrap_or_else(|| {
            let shape = gamma(output, variation(measured.output_tokens));
            measured
                .output_tokens
                .filter(|_| shape.is_constant())
                .map_or(shape, |mean| gamma(mean.value, Some(0.0)))
        });
        let computed_mean = prompt - cached.0;
        let computed = (histogram(Length::ComputedPrompt, computed_mean))
            .or_else(|| Some(histogram(Length::Prompt, prompt)?.with_mean(computed_mean)))
            .unwrap_or_else(|| gamma(computed_mean, variation(measured.prompt_tokens)));

        let context = Tokens(prompt + output.mean() * (1.0 + output.variation().powi(2)) / 2.0);
        let unread = if observation.sessions.is_some() { Tokens(0.0) } else { cached };
        let shared_prefix = held_in_common(load, context).unwrap_or(unread).min(cached);
        Some(Self {
            shared_prefix,
            history: cached - shared_prefix,
            computed,
            output,
            count: by_count.map_or(tokens / by_context, |_| count),
            knows_shapes: variation(measured.output_tokens).is_some()
                || !measured.lengths(Length::Output).is_empty(),
            scale_error: (observation.basis.is_log() && by_count.is_none())
                .then(|| scale_error(observation, load)),
        })
    }

    /// The fresh tokens of a turn, if all the rest that was computed is history that had been evicted. The turns that found
    /// their history are the shortest, and their share follows from the means.
    pub fn fresh_if_evicted(&self) -> Quantiles {
        /// Each pass takes the estimate most of the way, from the shortest turns upwards.
        const PASSES: usize = 4;
        let computed = self.computed.mean();
        (0..PASSES).fold(self.computed.lowest(FIRST_TURNS), |fresh, _| {
            let found = self.history.0 / (self.history.0 + computed - fresh.mean()).max(1.0);
            self.computed.lowest(found.max(FIRST_TURNS))
        })
    }

    /// How long a finished request's blocks stay in the pool, at the rate at which new blocks are taken.
    pub fn cache_lifetime(&self, observation: &Observation) -> Option<Seconds> {
        let total = &observation.server.total;
        let free =
            observation.setup.kv_pool?.value * observation.mean_engines * (1.0 - total.kv_usage.mean()?);
        let taken = self.count * (self.computed.mean() + self.output.mean());
        Some(total.duration * ratio(free.0, taken)?)
    }
}

/// A running request's context gives the mean lengths only if their spread is known, and if the pool's size is.
fn scale_error(observation: &Observation, load: &Load) -> f64 {
    /// Answers that vary as chat's do, and not at all, differ by this much in the context that they give.
    const OF_SPREAD: f64 = 0.25;
    /// Contexts range from some hundred tokens to tens of thousands.
    const OF_GUESS: f64 = 1.0;
    let deployment = &observation.deployment;
    let is_sized =
        deployment.gpu.is_ok() && deployment.model().is_some_and(|model| model.keeps_whole_context());
    if load.held.is_some() || is_sized && load.capacity.is_some() { OF_SPREAD } else { OF_GUESS }
}

/// The tokens of a mean `context` that all running requests hold in the same blocks, from how much of the pool they use.
fn held_in_common(load: &Load, context: Tokens) -> Option<Tokens> {
    /// With fewer running, one copy of a prefix is hard to tell from a copy each.
    const FEWEST_RUNNING: f64 = 2.0;
    let held = load.held.filter(|_| load.running >= FEWEST_RUNNING)?;
    Some(((context - held) / (1.0 - load.running.recip())).max(Tokens(0.0)))
}
