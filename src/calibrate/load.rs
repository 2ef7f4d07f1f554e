//! The workload that an engine was seen to carry.

use super::config::config_with_stand_ins;
use crate::model::memory::Ledger;
use crate::model::step::{Steps, TokenCosts};
use crate::observe::window::Activity;
use crate::observe::{Basis, Observation};
use crate::serving::{Config, Counter, Latency, Requests};
use crate::stats::{GPU_SHARE_ERROR, GaugeStats};
use crate::units::{Seconds, Tokens, ratio};

/// The requests, the batch and the steps of one engine over some time.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub requests: Requests,
    /// The share of the time in which a request was running.
    pub occupied: f64,
    /// The mean number of requests running, and of requests decoding, while the engine was not idle.
    pub running: f64,
    pub batch: f64,
    pub steps_per_second: f64,
    /// How many such requests fit in the KV pool.
    pub capacity: Option<f64>,
    /// The tokens of the pool that a running request holds. What requests share is stored once, which lowers it.
    pub held: Option<Tokens>,
    /// Tokens recomputed after preemption, per output token. No metric counts them, so each preemption is charged one
    /// prompt: the victim is the newest request, which holds little more than its prompt.
    pub recomputed_per_token: f64,
}

impl Load {
    /// `None` for an engine that decoded nothing, or where the length of its requests does not show.
    pub fn of(engine: &Activity, observation: &Observation) -> Option<Self> {
        let output = engine.counts[Counter::OutputTokens].filter(|tokens| *tokens > 0.0)?;
        let occupied = occupied(engine, observation.basis)?.min(1.0);
        let running = ratio(engine.running.mean()?, occupied)?.max(1.0);
        // A preempted request counts as decoding while it waits, so with preemptions the running gauge caps the batch.
        // Otherwise the counters are more reliable, as a scrape may fall between two waves of requests.
        let preempts = observation.server.total.counts[Counter::Preemptions] != Some(0.0);
        let most = if preempts && matches!(observation.basis, Basis::Metrics | Basis::Benchmark) {
            running
        } else {
            f64::INFINITY
        };
        let batch = engine.decoding().map_or(running, |decoding| (decoding / occupied).clamp(1.0, most));

        let computed = engine.computed_prompt_tokens().unwrap_or_default();
        let computed_share = 1.0 - engine.prefix_hits().unwrap_or(0.0);
        let context = context(engine, observation)?;
        let prompt = engine.prompt_length().unwrap_or(context * (computed.0 / (computed.0 + output)));
        let tokens_per_step = engine.tokens_per_gap();
        let requests = Requests {
            context,
            prefill_per_token: computed.0 / output,
            computed_prompt: prompt * computed_share,
            prefill_context: prompt * (1.0 - computed_share / 2.0),
            drafts: engine.per(Counter::DraftTokens, Counter::TokenGaps).unwrap_or(0.0),
            tokens_per_step,
        };
        let decoded = engine.later_tokens().filter(|tokens| *tokens > 0.0).unwrap_or(output);
        Some(Self {
            requests,
            occupied,
            running: running.max(batch),
            batch,
            steps_per_second: decoded / tokens_per_step / batch / engine.duration.0,
            capacity: engine.kv_capacity(),
            held: held(engine, observation),
            recomputed_per_token: engine.counts[Counter::Preemptions].unwrap_or(0.0)
                * requests.computed_prompt.0
                / output,
        })
    }

    pub fn of_busiest(observation: &Observation) -> Option<Self> {
        Self::of(&observation.busiest_engine()?.total, observation)
    }

    /// The share of a step in which the GPUs wait for the host. 0 where that was not read.
    pub fn host_share(observation: &Observation) -> f64 {
        Self::measured_host_share(observation).unwrap_or(0.0)
    }

    pub fn measured_host_share(observation: &Observation) -> Option<f64> {
        /// With fewer GPU readings, their mean depends on whether they happened to fall in work or in a pause.
        const ENOUGH_READINGS: usize = 10;
        const UNBROKEN: f64 = 0.9;
        let usage = observation.gpu_usage()?;
        // Scrapes see only a few instants, and steps may be counted twice, so take the lower of the two estimates.
        let stepping = |engine: &Activity| {
            GaugeStats::of(
                engine.occupied.mean().map(|occupied| occupied.min(engine.stepping_share().unwrap_or(1.0))),
            )
        };
        let stepping =
            observation.engines.iter().map(|engine| stepping(&engine.total)).sum::<GaugeStats>().mean()?;
        // An exporter's first reading may be from before the load.
        let busy = if usage.readings >= ENOUGH_READINGS {
            usage.busy
        } else {
            usage.busy_while_running.mean().or(usage.busy).filter(|_| stepping >= UNBROKEN)
        };
        // A GPU that is idle while tokens are generated is not this server's GPU, so it is ignored.
        ratio(busy?, stepping)
            .filter(|working| *working > GPU_SHARE_ERROR)
            .map(|working| 1.0 - working.min(1.0))
    }

    /// The KV pool's size, by the requests that it would hold.
    pub fn pool(&self) -> Option<Tokens> {
        Some(self.requests.context * self.capacity?)
    }

    /// Output tokens per second, excluding first tokens.
    pub fn decoded(&self) -> f64 {
        self.steps_per_second * self.batch * self.requests.tokens_per_step
    }

    pub fn step_time(&self) -> Seconds {
        Seconds(self.occupied / self.steps_per_second)
    }

    /// The steps that this load takes under `config`, including recomputed tokens.
    pub fn steps(&self, config: &Config) -> Steps {
        let recomputed = self.batch * self.requests.tokens_per_step * self.recomputed_per_token;
        TokenCosts::new(config, &self.requests)
            .steps(self.batch, self.requests.prefill_for(self.batch) + Tokens(recomputed))
    }
}

/// The share of the time in which a request ran. `None` where the time that steps took does not show.
fn occupied(engine: &Activity, basis: Basis) -> Option<f64> {
    let by_gauge = engine.occupied.mean()?;
    match basis {
        // The gauges miss short requests that come and go between scrapes, and a long first step.
        Basis::Metrics => {
            let served =
                engine.decoding().unwrap_or(0.0) + engine.per_second(Counter::PrefillSeconds).unwrap_or(0.0);
            Some(by_gauge.max(served / engine.running.peak()?.max(1.0)))
        }
        Basis::Benchmark => Some(by_gauge),
        // A line may find a request in an interval that was mostly idle.
        Basis::Log(_) => Some(by_gauge.min(engine.decoding()?)),
        Basis::Saved(_) => match engine.busy_time() {
            Some(busy) => ratio(busy.0, engine.duration.0),
            // With no count of steps, only a batch that was seen, and was about as large throughout, tells.
            None => {
                let was_seen = engine.kv_usage.mean().is_some();
                (was_seen && engine.decoding()? >= engine.running.mean()? / 2.0).then_some(by_gauge)
            }
        },
    }
}

/// The share of inter-token time that went to other requests' prefill, from the measured step times. Steps without
/// prefill are the fastest. Both the histogram's lowest filled bucket and the fastest of an engine's `windows` at a
/// similar batch size give an upper bound on their time.
pub fn measured_stall(
    observation: &Observation,
    windows: &[Activity],
    total: &Activity,
    batch: f64,
) -> Option<f64> {
    /// The quantile taken as the fastest steps. Steps below it may be fast only because their batch was small.
    const FASTEST: f64 = 0.05;
    const LIKE_BATCH: f64 = 0.8;
    // A hang also raises the mean but is not caused by prefill, so there is no estimate after one.
    // A log's step times vary with the moments at which it counts the requests, so its fastest is no bound.
    let mean = total.step_time().filter(|_| total.stalled == Seconds(0.0) && !observation.basis.is_log())?;
    let bucket = (observation.measured.quantile(Latency::BetweenTokens, FASTEST))
        .filter(|_| observation.engines.len() == 1)
        .map(|fastest| fastest.bucket.high * total.tokens_per_gap());
    let plain = (windows.iter())
        .filter(|window| window.decoding().is_some_and(|decoding| decoding >= LIKE_BATCH * batch))
        .filter_map(Activity::step_time)
        .chain(bucket)
        .fold(mean, |fastest, time| fastest.min(time));
    ratio((mean - plain).0, mean.0)
}

/// The mean context length. KV usage gives it exactly, except that a shared prefix is stored once and read by each
/// request. The length metrics cover only requests that began or ended in the window.
fn context(engine: &Activity, observation: &Observation) -> Option<Tokens> {
    let (prompt, held) = (engine.prompt_length(), held(engine, observation));
    let by_lengths = prompt.map(|prompt| prompt + engine.output_length().unwrap_or_default() / 2.0);
    let shared = prompt.unwrap_or_default() * engine.prefix_hits().unwrap_or(0.0);
    match (held, by_lengths) {
        (Some(held), Some(by_lengths)) => Some((held + shared).min(by_lengths).max(held)),
        _ => held
            .or(by_lengths)
            .or_else(|| observation.basis.is_log().then(|| estimated_context(engine, observation))),
    }
}

/// A log has no lengths, and often lacks the pool's size. The GPU and the model then tell about how large that is.
fn estimated_context(engine: &Activity, observation: &Observation) -> Tokens {
    /// A chat's context. It is used where the cache is all but empty, or is not counted in tokens, and so is a small
    /// part of a step.
    const USUAL: Tokens = Tokens(1000.0);
    let held = || {
        let config =
            config_with_stand_ins(observation).filter(|config| config.model.keeps_whole_context())?;
        let ledger = Ledger::of(&config);
        let requests = ledger.requests_in(ledger.estimated_pool(&config.gpu), USUAL);
        Some(USUAL * (requests / engine.kv_capacity()?)).filter(|held| held.0 >= 1.0)
    };
    let longest = observation.setup.max_context.map_or(Tokens(f64::MAX), |length| length.value);
    held().unwrap_or(USUAL).min(longest)
}

fn held(engine: &Activity, observation: &Observation) -> Option<Tokens> {
    let setup = &observation.setup;
    let pool_counts_tokens = observation.deployment.model().is_none_or(|model| model.keeps_whole_context());
    let pool = setup.kv_pool.filter(|_| pool_counts_tokens)?;
    let last_block_unused = setup.kv_block.unwrap_or_default() / 2.0;
    Some((pool.value / engine.kv_capacity()? - last_block_unused).max(Tokens(1.0)))
}
