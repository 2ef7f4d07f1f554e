//! The steady state of one engine under a given demand.

use serde::Serialize;

use super::step::{StepWork, TokenCosts};
use crate::serving::{Config, Requests};
use crate::units::{Seconds, Tokens, TokensPerSecond};

/// A new request waits for the rest of the running step and the one that is scheduled already.
const STEPS_BEFORE_ADMISSION: f64 = 1.5;
/// Caps the token budget's utilisation in the prefill wait. Above it a standing queue forms, which is counted apart.
const BUSIEST_PREFILL: f64 = 0.9;

/// One engine, with what bounds its batch and how long its steps take.
#[derive(Clone, Copy)]
pub struct Scheduler<'a> {
    pub config: &'a Config,
    pub requests: Requests,
    pub step_time: &'a dyn Fn(&StepWork) -> Seconds,
    /// How many requests fit in the KV pool.
    pub capacity: Option<f64>,
    /// The host needs this long for a step, whatever the GPU does meanwhile.
    pub host_floor: Seconds,
    /// The GPU waits this long for the host in each step.
    pub host_gap: Seconds,
}

/// The demand on one engine.
#[derive(Clone, Copy, Debug)]
pub enum EngineDemand {
    Clients(f64),
    Arrivals(TokensPerSecond),
}

/// The limit that caps the batch first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    Seats,
    KvCache,
    TokenBudget,
}

/// What a server delivers in its steady state. Every figure but the throughput is for its busiest engine.
#[derive(Clone, Copy, Debug)]
pub struct Prediction {
    pub throughput: TokensPerSecond,
    /// The time to first token. Infinite while the queue grows, and `None` where the output length is unread.
    pub first_token: Option<Seconds>,
    pub between_tokens: Seconds,
    /// The time between tokens in steps that only decode, and in steps that also carry a prompt.
    pub between_tokens_plain: Seconds,
    pub between_tokens_stalled: Seconds,
    /// The share of a request's steps that carry another request's prompt.
    pub share_stalled: f64,
    pub running: f64,
    /// The share of a request's latency that is spent in the queue.
    pub delay: f64,
    pub bound: Bound,
}

impl Scheduler<'_> {
    pub fn settle(&self, demand: EngineDemand) -> Prediction {
        let first = self.without_preemption(demand);
        if first.bound != Bound::KvCache || first.delay == 0.0 {
            return first;
        }
        // In a full KV pool each new token evicts a token of another request, which must be recomputed. With few
        // requests waiting the pool is full only part of the time.
        let displaced = (first.delay / (1.0 - first.delay) * first.running.sqrt()).min(1.0);
        let prefill_per_token = self.requests.prefill_per_token + displaced;
        Self { requests: Requests { prefill_per_token, ..self.requests }, ..*self }.without_preemption(demand)
    }

    fn without_preemption(&self, demand: EngineDemand) -> Prediction {
        let requests = &self.requests;
        // On average, half a request's worth of the pool stays unused, because the next request does not fit in it.
        let fit = self.capacity.map_or(f64::MAX, |capacity| (capacity - 0.5).max(1.0));
        let seats = self.config.seats.unwrap_or(f64::MAX);
        let (places, mut bound) = if fit < seats { (fit, Bound::KvCache) } else { (seats, Bound::Seats) };
        let by_budget = self.config.token_budget.0 / (1.0 + requests.drafts + requests.prefill_for(1.0).0);
        let costs = TokenCosts::new(self.config, requests);
        let at = |batch| self.decoding(&costs, batch);
        let batch_for = |running: f64| solve(running.min(by_budget), |batch| at(batch).running >= running);
        let most = batch_for(places);
        if most >= by_budget {
            bound = Bound::TokenBudget;
        }

        let (state, waiting) = match demand {
            EngineDemand::Clients(clients) => {
                let state = at(if clients < places { batch_for(clients) } else { most });
                let waiting = clients - state.running;
                (state, if waiting > clients * LEAST_SHARE_WAITING { waiting } else { 0.0 })
            }
            EngineDemand::Arrivals(rate) => {
                let state = at(solve(most, |batch| at(batch).throughput >= rate));
                (state, erlang_queue(rate / at(most).throughput, at(most).running))
            }
        };
        let queueing = requests.output.map(|output| output * waiting / state.throughput);
        Prediction {
            first_token: state.first_token.zip(queueing).map(|(service, queueing)| service + queueing),
            delay: if waiting.is_finite() { waiting / (waiting + state.running) } else { 1.0 },
            bound,
            ..state
        }
    }

    /// Predicts the engine's state with `batch` requests decoding on average, and none queued.
    pub fn decoding(&self, costs: &TokenCosts, batch: f64) -> Prediction {
        let requests = &self.requests;
        let time = |step: &StepWork| (self.step_time)(step).max(self.host_floor) + self.host_gap;
        // A mean batch below 1 means that the engine is idle for part of the time.
        let together = batch.max(1.0);
        let steps = costs.steps(together, requests.prefill_for(together));
        let seen = costs.steps(together, requests.prefill_seen_in(together));
        let [plain, with_prefill, stalled] =
            [&steps.plain, &steps.with_prefill, &seen.with_prefill].map(time);
        let throughput = Tokens(batch * requests.tokens_per_step) / steps.blend(plain, with_prefill);
        let seen_step = seen.blend(plain, stalled);

        // Prompts queue for the token budget, modelled as an M/D/1 queue: one server with a fixed service time.
        let service = with_prefill * steps.pieces;
        let used = (requests.prefill_seen_in(together) / self.config.token_budget).min(BUSIEST_PREFILL);
        let behind_others = service * (used / (2.0 * (1.0 - used)));
        let admission = seen_step * STEPS_BEFORE_ADMISSION * (together - 1.0).min(1.0);
        let first_token = service + behind_others + admission;
        // A lone request's own prefill is in the step time already.
        let apart = first_token - service / together;
        let in_prefill = requests.output.map_or(0.0, |output| throughput * apart / output);
        Prediction {
            throughput,
            first_token: requests.output.map(|_| first_token),
            between_tokens: seen_step / requests.tokens_per_step,
            between_tokens_plain: plain / requests.tokens_per_step,
            between_tokens_stalled: stalled / requests.tokens_per_step,
            share_stalled: seen.share_with_prefill,
            running: batch + in_prefill,
            delay: 0.0,
            bound: Bound::Seats,
        }
    }
}

/// The mean queue length for Poisson arrivals at `places` servers, by Sakasegawa's approximation.
fn erlang_queue(utilisation: f64, places: f64) -> f64 {
    if utilisation >= 1.0 {
        f64::INFINITY
    } else {
        utilisation.powf((2.0 * (places + 1.0)).sqrt()) / (1.0 - utilisation)
    }
}

/// This many bisection steps give a precision of one millionth.
const HALVINGS: u32 = 20;
/// A smaller share of clients waiting counts as none. It is far above [`solve`]'s error, and too small to matter.
const LEAST_SHARE_WAITING: f64 = 1e-3;

/// Bisects for the least value up to `most` at which `reached` holds. Returns `most` if it never does.
pub fn solve(most: f64, reached: impl Fn(f64) -> bool) -> f64 {
    let (mut low, mut high) = (0.0, most);
    for _ in 0..HALVINGS {
        let middle = f64::midpoint(low, high);
        *if reached(middle) { &mut high } else { &mut low } = middle;
    }
    high
}
