//! A seeded simulation of one engine's scheduler: admission by seats, token budget and KV pool, chunked prefill
//! beside or before decoding, preemption, and a prefix cache on the GPU and the host. It jumps over runs of like steps, so
//! its cost grows with the requests and not with their tokens.

mod cache;
mod engine;
mod reserve;
mod scheduler;
mod stall;
mod users;

pub use self::engine::Engine;
use self::engine::MOST_REQUESTS;
use self::scheduler::Scheduler;
use super::prediction::Prediction;
use crate::serving::{Demand, Workload};
use crate::units::TokensPerSecond;

/// A measurement spans at least this many lifetimes of a request, so that it holds several waves.
const LIFETIMES: f64 = 3.0;
/// The fewest requests that end before the measurement begins.
const LEAST_WARM_UP: f64 = 32.0;

/// One run of the simulation. The same trial gives the same bytes, and sends the same requests under any config, so
/// that little of the difference between two configs is chance.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub seed: u64,
    /// The fewest requests that are measured.
    pub requests: u32,
}

/// What `engine` delivers when `demand` is its part of `workload`.
pub fn simulate(engine: &Engine, workload: &Workload, demand: Demand, trial: Trial) -> Prediction {
    let (batch, in_flight) = engine.steady_state(workload, demand);
    let (demand, thinking) = match demand {
        // So many users who nearly all think are independent arrivals.
        Demand::Users(count) if count > MOST_REQUESTS && in_flight < MOST_REQUESTS / 10.0 => {
            (Demand::Arrivals { per_second: (count - in_flight) / workload.think.0, variation: 1.0 }, count)
        }
        Demand::Users(count) => (demand, count - in_flight),
        Demand::Arrivals { per_second, .. } => (demand, per_second * workload.think.0),
    };
    let (in_flight, users) = (in_flight.min(MOST_REQUESTS), (in_flight + thinking).min(MOST_REQUESTS));
    // Clients with answers of one length are a benchmark's. They start together, and stay in waves.
    let in_waves =
        matches!(demand, Demand::Users(_)) && workload.output.is_constant() && !workload.has_thinking_users();
    let mut scheduler = Scheduler::new(engine, workload, demand, trial.seed);
    scheduler.populate(if in_waves { 0.0 } else { batch }, in_flight, users);

    scheduler.measure(in_flight.max(LEAST_WARM_UP));
    let requests = f64::from(trial.requests).max(LIFETIMES * batch);
    let mut prediction = scheduler.measure(requests);
    match demand {
        Demand::Users(count) => prediction.is_overloaded = count > MOST_REQUESTS,
        Demand::Arrivals { .. } if prediction.is_overloaded => {}
        // All that arrives is served. The count differs from that only by what was in flight at the two ends.
        Demand::Arrivals { per_second, .. } => {
            let share = per_second / prediction.requests_per_second;
            prediction.prefilling *= share;
            prediction.before_step *= share;
            prediction.serves_all_arrivals = true;
            prediction.requests_per_second = per_second;
            prediction.throughput = TokensPerSecond(per_second * workload.mean_output().0);
        }
    }
    prediction
}
