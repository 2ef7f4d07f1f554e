//! The steady state of one engine under a given demand.

use serde::Serialize;

use crate::model::step::{Costs, Demands, Machine, Workload};
use crate::model::typical::Pace;
use crate::units::{Seconds, Tokens, TokensPerSecond};

/// A new request sits out the rest of the running step and the one that is scheduled already.
const STEPS_BEFORE_ADMISSION: f64 = 1.5;
/// Beyond this use of the token budget the wait is that of a standing queue, which is counted apart.
const BUSIEST_PREFILL: f64 = 0.9;

pub struct Engine<'a> {
    pub machine: &'a Machine,
    pub workload: Workload,
    pub pace: Pace,
    /// The mean answer. Unread, requests are taken to be long beside their prompts' time.
    pub output: Option<Tokens>,
    pub seats: Option<f64>,
    /// The requests that the KV pool holds.
    pub capacity: Option<f64>,
    /// The host needs this long for a step, whatever the GPU does meanwhile.
    pub host_floor: Seconds,
    /// The GPU waits this long for the host in each step.
    pub host_gap: Seconds,
}

#[derive(Clone, Copy, Debug)]
pub enum Demand {
    Clients(f64),
    /// The output tokens that arrive as requests.
    Arrivals(TokensPerSecond),
}

/// What runs out first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    Seats,
    KvCache,
    TokenBudget,
}

#[derive(Clone, Copy, Debug)]
pub struct State {
    pub throughput: TokensPerSecond,
    /// Infinite while the queue grows, and `None` where the answers' length is unread.
    pub first_token: Option<Seconds>,
    pub between_tokens: Seconds,
    /// Per token, in the steps that carry a prompt, and the share of steps that do.
    pub stalled: (Seconds, f64),
    pub running: f64,
    /// The share of a request's life in the queue.
    pub delay: f64,
    pub bound: Bound,
}

impl Engine<'_> {
    pub fn settle(&self, demand: Demand) -> State {
        let open = self.settle_with(self.workload, demand);
        if open.bound != Bound::KvCache || open.delay == 0.0 {
            return open;
        }
        // In a full pool each new token displaces one of another request's, which is computed again.
        // With few requests waiting the pool is full only part of the time.
        let displaced = (open.delay / (1.0 - open.delay) * open.running.sqrt()).min(1.0);
        let prefill_per_token = self.workload.prefill_per_token + displaced;
        self.settle_with(Workload { prefill_per_token, ..self.workload }, demand)
    }

    fn settle_with(&self, workload: Workload, demand: Demand) -> State {
        // On average, half a request's worth of the pool is too little for the next one.
        let fit = self.capacity.map_or(f64::MAX, |capacity| (capacity - 0.5).max(1.0));
        let seats = self.seats.unwrap_or(f64::MAX);
        let (places, mut bound) = if fit < seats { (fit, Bound::KvCache) } else { (seats, Bound::Seats) };
        let by_budget = workload.token_budget.0 / (1.0 + workload.drafts + workload.prefill_for(1.0).0);
        let costs = self.machine.costs(&workload);
        let at = |batch| self.decoding(&workload, &costs, batch);
        let batch_for = |running: f64| solve(running.min(by_budget), |batch| at(batch).running >= running);
        let most = batch_for(places);
        if most >= by_budget {
            bound = Bound::TokenBudget;
        }

        let (state, waiting) = match demand {
            Demand::Clients(clients) => {
                let state = at(if clients < places { batch_for(clients) } else { most });
                (
                    state,
                    Some(clients - state.running)
                        .filter(|waiting| *waiting > clients * LEAST_SHARE_WAITING)
                        .unwrap_or(0.0),
                )
            }
            Demand::Arrivals(rate) => {
                let state = at(solve(most, |batch| at(batch).throughput >= rate));
                (state, erlang_queue(rate / at(most).throughput, at(most).running))
            }
        };
        let queueing = self.output.map(|output| output * waiting / state.throughput);
        State {
            first_token: state.first_token.zip(queueing).map(|(service, queueing)| service + queueing),
            delay: if waiting.is_finite() { waiting / (waiting + state.running) } else { 1.0 },
            bound,
            ..state
        }
    }

    /// The engine with `batch` requests decoding on average, and none waiting for a place.
    fn decoding(&self, workload: &Workload, costs: &Costs, batch: f64) -> State {
        let time = |step: &Demands| self.pace.time(step).max(self.host_floor) + self.host_gap;
        // Under one request, the engine is idle for part of the time.
        let together = batch.max(1.0);
        let steps = costs.steps(together, workload.prefill_for(together));
        let seen = costs.steps(together, workload.prefill_seen_in(together));
        let [plain, with_prefill, stalled] =
            [&steps.plain, &steps.with_prefill, &seen.with_prefill].map(time);
        let throughput = Tokens(batch * workload.tokens_per_step) / steps.blend(plain, with_prefill);
        let seen_step = seen.blend(plain, stalled);

        // Prompts take turns in the token budget, as in a queue with one server and even service.
        let service = with_prefill * steps.pieces;
        let used = (workload.prefill_seen_in(together) / workload.token_budget).min(BUSIEST_PREFILL);
        let behind_others = service * (used / (2.0 * (1.0 - used)));
        let admission = seen_step * STEPS_BEFORE_ADMISSION * (together - 1.0).min(1.0);
        let first_token = service + behind_others + admission;
        // A lone request's own prefill is in the step time already.
        let apart = first_token - service / together;
        let in_prefill = self.output.map_or(0.0, |output| throughput * apart / output);
        State {
            throughput,
            first_token: self.output.map(|_| first_token),
            between_tokens: seen_step / workload.tokens_per_step,
            stalled: (stalled / workload.tokens_per_step, seen.share_with_prefill),
            running: batch + in_prefill,
            delay: 0.0,
            bound: Bound::Seats,
        }
    }
}

/// The mean queue of independent arrivals at `places` servers, by Sakasegawa's approximation.
fn erlang_queue(utilisation: f64, places: f64) -> f64 {
    if utilisation >= 1.0 {
        f64::INFINITY
    } else {
        utilisation.powf((2.0 * (places + 1.0)).sqrt()) / (1.0 - utilisation)
    }
}

/// To a millionth.
const HALVINGS: u32 = 20;
/// Far above the error of [`solve`], and far under a queue that matters.
const LEAST_SHARE_WAITING: f64 = 1e-3;

/// The least value up to `most` from which `reached` holds, or `most` if it never does.
pub fn solve(most: f64, reached: impl Fn(f64) -> bool) -> f64 {
    let (mut low, mut high) = (0.0, most);
    for _ in 0..HALVINGS {
        let middle = f64::midpoint(low, high);
        *if reached(middle) { &mut high } else { &mut low } = middle;
    }
    high
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog;

    fn settle(seats: f64, capacity: f64, demand: Demand) -> State {
        let (gpu, model) = (catalog::gpu_named("h100").unwrap(), catalog::model_named("Qwen3-8B").unwrap());
        let machine = Machine { gpu, model, tensor_parallel: 1, kv_bytes_per_element: 2.0 };
        let workload = Workload {
            context: Tokens(650.0),
            prefill_per_token: 500.0 / 300.0,
            computed_prompt: Tokens(500.0),
            prefill_context: Tokens(250.0),
            token_budget: Tokens(8192.0),
            drafts: 0.0,
            tokens_per_step: 1.0,
        };
        let (pace, none) = (Pace::typical(&machine), Seconds(0.0));
        let (output, seats, capacity) = (Some(Tokens(300.0)), Some(seats), Some(capacity));
        Engine {
            machine: &machine,
            workload,
            pace,
            output,
            seats,
            capacity,
            host_floor: none,
            host_gap: none,
        }
        .settle(demand)
    }

    #[test]
    fn clients_obey_littles_law_with_and_without_a_queue() {
        for seats in [16.0, 256.0] {
            let state = settle(seats, 500.0, Demand::Clients(96.0));
            let life = state.first_token.unwrap() + state.between_tokens * 300.0;
            assert!((state.throughput.0 / 300.0 * life.0 / 96.0 - 1.0).abs() < 0.01, "{state:?}");
        }
    }

    #[test]
    fn seats_beyond_the_pool_add_nothing() {
        let (some, many) =
            (settle(64.0, 50.0, Demand::Clients(96.0)), settle(256.0, 50.0, Demand::Clients(96.0)));
        assert_eq!((some.throughput, some.bound), (many.throughput, Bound::KvCache));
    }

    #[test]
    fn arrivals_get_what_they_ask_for_until_the_queue_grows_without_end() {
        let demand = Demand::Arrivals(TokensPerSecond(2000.0));
        let (roomy, tight) = (settle(256.0, 500.0, demand), settle(8.0, 500.0, demand));
        assert!((roomy.throughput.0 - 2000.0).abs() < 1.0 && roomy.first_token < Some(Seconds(0.1)));
        assert!(tight.throughput.0 < 1100.0 && tight.first_token == Some(Seconds(f64::INFINITY)));
    }
}
