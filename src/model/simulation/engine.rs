//! What stays the same while one engine is simulated.

use crate::model::batch::AtBatch;
use crate::model::calibration::{Calibration, Footprint, StepClock};
use crate::model::efficiency::StepTimes;
use crate::model::memory::Ledger;
use crate::model::step::TokenCosts;
use crate::serving::{Config, Demand, Scheduling, Workload};
use crate::stats::solve;
use crate::units::{BytesPerSecond, Seconds, Tokens};

/// What a copy from pinned host memory reaches over PCIe 4 with 16 lanes, the slower of the two links in use.
const HOST_LINK: BytesPerSecond = BytesPerSecond(25e9);
/// More requests than this are never simulated at once. No engine runs a tenth as many.
pub const MOST_REQUESTS: f64 = 20_000.0;

/// An engine's limits and speeds.
pub struct Engine {
    pub costs: TokenCosts,
    pub clock: StepClock,
    pub seats: f64,
    pub token_budget: Tokens,
    pub scheduling: Scheduling,
    /// The limit that clients put on an answer that is shorter.
    pub answer_limit: Tokens,
    pub footprint: Footprint,
    pub caches_prefixes: bool,
    /// The tokens that host memory holds, and the time to load one of them.
    pub host_cache: Tokens,
    pub load_per_token: Seconds,
    pub front_end: Seconds,
}

impl Engine {
    pub fn new(config: &Config, workload: &Workload, calibration: &Calibration) -> Self {
        let clock = calibration.clock(config, &StepTimes::typical(config));
        let context = workload.mean_context();
        let per_token = Ledger::of(config).cache_held(context) / context.0;
        let on_each_gpu = config.kv_offload.unwrap_or_default() / f64::from(config.tensor_parallel);
        Self {
            costs: TokenCosts::new(config, &workload.mean_request(config)),
            clock,
            seats: config.seats.unwrap_or(MOST_REQUESTS).min(MOST_REQUESTS),
            token_budget: config.token_budget,
            scheduling: config.scheduling,
            answer_limit: calibration.reference.map_or(Tokens(0.0), |reference| reference.answer_limit),
            footprint: calibration.footprint(config, workload).unwrap_or_default(),
            caches_prefixes: config.caches_prefixes,
            host_cache: Tokens(if config.caches_prefixes { on_each_gpu / per_token } else { 0.0 }),
            load_per_token: per_token / HOST_LINK,
            front_end: clock.times.front_end(workload.mean_prompt()),
        }
    }

    pub fn at(&self, batch: f64) -> AtBatch {
        AtBatch::new(&self.costs, batch, |step| self.clock.time(step))
    }

    /// The most mean requests that its seats, token budget and KV pool let decode.
    pub fn largest_batch(&self) -> f64 {
        let requests = &self.costs.requests;
        let by_budget = match self.scheduling.prefills_first {
            true => f64::MAX,
            false => self.token_budget.0 / (1.0 + requests.drafts + requests.prefill_for(1.0).0),
        };
        self.seats.min(by_budget).min(self.footprint.of(requests.context).recip()).max(1.0)
    }

    /// How many mean conversations the larger of its caches holds.
    pub fn conversations_held(&self) -> f64 {
        let context = self.costs.requests.context;
        self.footprint.of(context).recip().max(self.host_cache / (context - self.footprint.shared))
    }

    /// Estimates how many requests decode in the steady state, and how many are in flight. A simulation that starts
    /// there needs little time to settle.
    pub fn steady_state(&self, workload: &Workload, demand: Demand) -> (f64, f64) {
        let served = |batch| self.at(batch).throughput.0 / workload.mean_output().0;
        let thinking = |batch| served(batch) * workload.think.0;
        let batch = solve(self.largest_batch(), 16, |batch| match demand {
            Demand::Arrivals { per_second, .. } => served(batch) >= per_second,
            Demand::Users(count) => batch + thinking(batch) >= count,
        });
        match demand {
            Demand::Arrivals { .. } => (batch.round(), batch.round()),
            Demand::Users(count) => (batch.round(), (count - thinking(batch)).max(batch).round()),
        }
    }
}
