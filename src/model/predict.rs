//! Predicts what a server delivers under a workload, for ceilings, forecasts, headroom and the choice of a fix.

use std::collections::BTreeMap;

use super::efficiency::{Factor, Factors, StepTimes};
use super::memory::{Ledger, Pool};
use super::steady::{EngineDemand, Prediction, Scheduler};
use super::step::{StepWork, TokenCosts};
use crate::serving::{Config, Demand, Requests, Workload};
use crate::stats::GPU_SHARE_ERROR;
use crate::units::{Bytes, Seconds, TokensPerSecond};

/// Engines whose demand is within this share of the busiest one's are solved as one.
const LIKE_DEMAND: f64 = 0.05;

/// How a server differs from its GPU's datasheet.
#[derive(Clone, Copy)]
pub enum Calibration<'a> {
    /// The server runs at datasheet rates, which gives a bound that no real server reaches.
    Datasheet,
    /// Step times are scaled by these factors. The default factors are a well-run server's.
    Steps(Factors),
    /// As `Steps`, with the KV pool and the host overhead taken from a measured server.
    Measured(Factors, &'a Reference),
}

/// A server's measurements under one config, from which its KV pool and host time under another are derived.
#[derive(Clone, Debug)]
pub struct Reference {
    pub config: Config,
    pub batch: f64,
    pub step_time: Seconds,
    /// The share of a step in which the GPUs waited for the host.
    pub host_share: f64,
    pub pool: Option<Pool>,
    /// How many requests fit in the pool.
    pub capacity: Option<f64>,
}

pub fn predict(config: &Config, workload: &Workload, calibration: &Calibration) -> Prediction {
    let (times, reference) = match calibration {
        Calibration::Datasheet => (None, None),
        Calibration::Steps(factors) => (Some(StepTimes::new(config, factors)), None),
        Calibration::Measured(factors, reference) => {
            (Some(StepTimes::new(config, factors)), Some(*reference))
        }
    };
    let (requests, none) = (workload.requests, Seconds(0.0));
    let step_time = |step: &StepWork| times.map_or(step.floor(), |times| times.time(step));
    let unlimited = Scheduler {
        config,
        requests,
        step_time: &step_time,
        capacity: None,
        host_floor: none,
        host_gap: none,
    };
    let (amounts, demand): (Vec<_>, fn(f64) -> _) = match &workload.demand {
        Demand::Batch(batch) => {
            return unlimited.decoding(&TokenCosts::new(config, &requests), *batch);
        }
        Demand::Clients(clients) => (clients.clone(), EngineDemand::Clients),
        Demand::Arrivals(rates) => {
            (rates.iter().map(|rate| rate.0).collect(), |rate| EngineDemand::Arrivals(TokensPerSecond(rate)))
        }
    };

    let eager_launch = times.map_or(none, |times| times.eager_launch);
    let (host_floor, host_gap) = host_time(config, reference, eager_launch);
    let capacity = calibration.capacity(config, &requests);
    let scheduler = Scheduler { capacity, host_floor, host_gap, ..unlimited };
    let levels = levels(amounts, config.engines).map(|(amount, engines)| {
        let mut one = scheduler.settle(demand(amount));
        if outgrows_graphs(config, one.running)
            && reference.is_none_or(|reference| reference.lacks_eager_steps(config))
        {
            one = Scheduler { host_floor: eager_launch, ..scheduler }.settle(demand(amount));
        }
        Prediction { throughput: one.throughput * engines, ..one }
    });
    let together = levels.reduce(|one, other| Prediction {
        throughput: one.throughput + other.throughput,
        ..if other.running > one.running { other } else { one }
    });
    together.unwrap_or_else(|| scheduler.settle(EngineDemand::Clients(1.0)))
}

impl Calibration<'_> {
    /// How many requests fit in one engine's KV pool. `None` where the measured server's pool is unknown.
    pub fn capacity(&self, config: &Config, requests: &Requests) -> Option<f64> {
        let (ledger, context) = (Ledger::of(config), requests.context);
        let Self::Measured(factors, reference) = self else {
            return Some(ledger.requests_in(ledger.estimated_pool(&config.gpu), context));
        };
        let (before, measured) = (Ledger::of(&reference.config), reference.pool?);
        let moved = (ledger.pool(&before, measured)? - measured.bytes) * factors[Factor::Memory].exp();
        let pool = (measured.bytes + moved).max(Bytes(0.0));
        let held = ledger.cache_held(context);
        let scaled = reference.capacity? * (pool / measured.bytes) * (before.cache_held(context) / held);
        Some(if requests.share_prefixes { scaled } else { scaled.min(pool / held) })
    }
}

impl Reference {
    /// Whether `config` allows larger batches while all measured steps ran in CUDA graphs. If some did not, the
    /// calibration already includes the cost of launching kernels.
    fn lacks_eager_steps(&self, config: &Config) -> bool {
        let had_graphs = self.config.has_cuda_graphs && !outgrows_graphs(&self.config, self.batch);
        had_graphs && config.seats > self.config.seats
    }
}

fn outgrows_graphs(config: &Config, batch: f64) -> bool {
    config.largest_graph.is_some_and(|largest| batch.floor() > largest)
}

/// The host's minimum time for a step, and the time that the GPU waits for the host in each step.
fn host_time(config: &Config, reference: Option<&Reference>, eager_launch: Seconds) -> (Seconds, Seconds) {
    let none = Seconds(0.0);
    let gap = reference.map_or(none, |reference| reference.step_time * reference.host_share);
    match (reference.filter(|reference| !reference.config.has_cuda_graphs), config.has_cuda_graphs) {
        (Some(eager), false) if eager.host_share > GPU_SHARE_ERROR => (eager.step_time, none),
        (Some(_), true) => (none, none),
        (None, false) => (eager_launch, gap),
        (Some(_), false) | (None, true) => (none, gap),
    }
}

/// Groups engines with similar demand, so that a large fleet needs no more solving than a small one. Gives each group's
/// mean demand and size. If the number of engines changes, the demand is spread evenly over them.
fn levels(mut amounts: Vec<f64>, engines: usize) -> impl Iterator<Item = (f64, f64)> {
    if engines != amounts.len() {
        amounts = vec![amounts.iter().sum::<f64>() / engines as f64; engines];
    }
    let most = amounts.iter().copied().fold(0.0, f64::max);
    let mut levels = BTreeMap::<_, (f64, f64)>::new();
    for amount in amounts.iter().filter(|amount| **amount > 0.0) {
        let (sum, count) = levels.entry(((1.0 - amount / most) / LIKE_DEMAND) as u32).or_default();
        (*sum, *count) = (*sum + amount, *count + 1.0);
    }
    levels.into_values().map(|(sum, count)| (sum / count, count))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog;
    use crate::model::Bound;
    use crate::serving::KvSize;
    use crate::units::Tokens;

    fn config(seats: f64, capacity: f64) -> Config {
        let config =
            Config::new(catalog::gpu_named("h100").unwrap(), catalog::model_named("Qwen3-8B").unwrap());
        let kv_size = KvSize::Bytes(Ledger::of(&config).cache_held(Tokens(650.0)) * capacity);
        Config { seats: Some(seats), token_budget: Tokens(8192.0), kv_size, ..config }
    }

    fn typical(config: &Config, demand: &Demand) -> Prediction {
        let requests = Requests::of_lengths(Tokens(500.0), Tokens(300.0));
        predict(
            config,
            &Workload { requests, demand: demand.clone() },
            &Calibration::Steps(Factors::default()),
        )
    }

    #[test]
    fn clients_obey_littles_law_with_and_without_a_queue() {
        for seats in [16.0, 256.0] {
            let state = typical(&config(seats, 500.0), &Demand::Clients(vec![96.0]));
            let life = state.first_token.unwrap() + state.between_tokens * 300.0;
            assert!((state.throughput.0 / 300.0 * life.0 / 96.0 - 1.0).abs() < 0.01, "{state:?}");
        }
    }

    #[test]
    fn seats_beyond_the_pool_add_nothing() {
        let [some, many] =
            [64.0, 256.0].map(|seats| typical(&config(seats, 50.0), &Demand::Clients(vec![96.0])));
        assert_eq!((some.throughput, some.bound), (many.throughput, Bound::KvCache));
    }

    #[test]
    fn arrivals_get_what_they_ask_for_until_the_queue_grows_without_end() {
        let demand = Demand::Arrivals(vec![TokensPerSecond(2000.0)]);
        let [roomy, tight] = [256.0, 8.0].map(|seats| typical(&config(seats, 500.0), &demand));
        assert!((roomy.throughput.0 - 2000.0).abs() < 1.0 && roomy.first_token < Some(Seconds(0.1)));
        assert!(tight.throughput.0 < 1100.0 && tight.first_token == Some(Seconds(f64::INFINITY)));
    }

    #[test]
    fn a_server_that_was_never_measured_is_predicted_on_any_gpu_and_number_of_engines() {
        let (one, clients) = (config(256.0, 500.0), Demand::Clients(vec![96.0]));
        let throughput = |config: Config| typical(&config, &clients).throughput;
        let slower = Config { gpu: catalog::gpu_named("l40s").unwrap(), ..one.clone() };
        assert!(throughput(slower) < throughput(one.clone()) / 2.0);
        assert!(throughput(Config { has_cuda_graphs: false, ..one.clone() }) < throughput(one.clone()));
        let half = typical(&one, &Demand::Clients(vec![48.0])).throughput;
        assert_eq!(throughput(Config { engines: 2, ..one }), half * 2.0);
    }
}
