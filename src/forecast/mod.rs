//! What the measured server would deliver with other flags.
//!
//! The steady state is solved twice, for the present flags and for the new ones, and what was measured
//! is scaled by the ratio of the two. Whatever the model gets equally wrong in both cancels out.

mod flags;
pub mod headroom;
pub mod range;
mod scenario;

use std::collections::BTreeMap;

use self::range::Range;
use self::scenario::Scenario;
use crate::calibrate::calibration::StepModel;
use crate::calibrate::load::Load;
use crate::engine::vllm::flag::Setting;
use crate::engine::vllm::startup::Obstacle;
use crate::engine::vllm::startup::memory::Pool;
use crate::model::belief::Probed;
use crate::model::steady::{Demand, Engine, State};
use crate::model::typical::{Factor, Factors, Pace};
use crate::observe::Observation;
use crate::observe::traffic::{Kind, Traffic};
use crate::serving::{Counter, Latency};
use crate::stats::{Estimate, NOISE_FLOOR};
use crate::targets::{Subject, Target};
use crate::units::{Bytes, Seconds, Tokens, TokensPerSecond};

#[derive(Clone, Debug)]
pub struct Forecast {
    pub throughput: Range,
    pub between_tokens: Range,
    /// `None` where it is unread, or where the queue would grow without end.
    pub first_token: Option<Range>,
    pub dollars_per_million_tokens: Option<Range>,
    pub kv_usage: Option<f64>,
    pub overloaded: bool,
    /// The factor by which throughput rises or a request's life shortens, whichever is more.
    pub gain: f64,
    /// The same for a fall or a longer life.
    pub loss: f64,
    /// Where that is more than it has now.
    pub gpus_needed: Option<u32>,
    /// Those of the given targets that it would miss.
    pub missed: Vec<Target>,
}

/// The like-named parts of a [`Forecast`].
#[derive(Clone, Debug)]
pub struct Outlook {
    pub gain: f64,
    pub missed: Vec<Target>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NoForecast {
    Forbidden(Obstacle),
    Unknowable(String),
}

impl NoForecast {
    pub fn reason(self) -> String {
        match self {
            Self::Forbidden(obstacle) => obstacle.to_string(),
            Self::Unknowable(reason) => reason,
        }
    }
}

pub struct Forecaster<'a> {
    observation: &'a Observation,
    model: &'a StepModel,
    targets: &'a [Target],
    load: Load,
    host_share: f64,
    traffic: Traffic,
    present: Scenario,
    pool: Option<Pool>,
}

impl<'a> Forecaster<'a> {
    pub fn new(
        observation: &'a Observation,
        model: Option<&'a StepModel>,
        targets: &'a [Target],
    ) -> Result<Self, NoForecast> {
        let unknowable = |reason: &str| NoForecast::Unknowable(reason.into());
        let traffic = observation.traffic.filter(|_| observation.doubt().is_none());
        let traffic = traffic.ok_or_else(|| unknowable("the server was not measured under load"))?;
        let (model, load) = (model.zip(Load::of_busiest(observation)))
            .ok_or_else(|| unknowable("the step model does not cover this server"))?;
        if traffic.kind == Kind::Shifted {
            return Err(unknowable("the load changed during the measurement"));
        }
        let present = Scenario::measured(observation, model, &load);
        let pool = present.measured_pool(observation, model, &load);
        let host_share = Load::host_share(observation);
        Ok(Self { observation, model, targets, load, host_share, traffic, present, pool })
    }

    /// Enough to choose among changes by, at a twenty-fifth of a forecast's work.
    pub fn outlook(&self, settings: &[Setting]) -> Result<Outlook, NoForecast> {
        let scenario = self.knowable(settings)?;
        let (before, after) = self.states(&scenario, &self.model.belief.mean, 1.0);
        let missed = self.missed(&before, &after, self.more_gpus(&scenario)).cloned().collect();
        Ok(Outlook { gain: self.gain(&before, &after), missed })
    }

    fn knowable(&self, settings: &[Setting]) -> Result<Scenario, NoForecast> {
        let scenario = self.scenario(settings)?;
        let unknowable = |reason: &str| Err(NoForecast::Unknowable(reason.into()));
        if self.pool.is_some_and(|pool| scenario.pool(&self.present, pool).is_none()) {
            return unknowable("the GPU's memory was not read. Give --gpu");
        }
        if self.present.graphs.are_off()
            && !scenario.graphs.are_off()
            && self.observation.gpu_usage().is_none()
        {
            return unknowable("only the GPU's busy share shows what eager mode costs. Give --gpu-url");
        }

        Ok(scenario)
    }

    fn more_gpus(&self, scenario: &Scenario) -> f64 {
        f64::from(scenario.gpus()) / f64::from(self.present.gpus())
    }

    pub fn forecast(&self, settings: &[Setting]) -> Result<Forecast, NoForecast> {
        let (scenario, measured) = (self.knowable(settings)?, &self.observation.measured);
        let states =
            self.model.belief.probe(|factors| self.states(&scenario, factors, 1.0), range::NINE_IN_TEN);
        let (before, after) = states.centre;
        let range = |measured, figure| range_of(&states, measured, figure);
        let (Some(mut throughput), Some(between_tokens)) = (
            range(measured.throughput, |state| Some(state.throughput.0)),
            range(measured.mean(Latency::BetweenTokens), |state| Some(state.between_tokens.0)),
        ) else {
            return Err(NoForecast::Unknowable("the step model has no answer for these flags".into()));
        };
        if matches!(self.traffic.kind, Kind::Arrivals | Kind::Overload) && after.delay < 1.0 {
            // The count of arrivals is chance, in the window that was measured and in the next.
            throughput = throughput.widened((2.0 / self.traffic.arrivals.unwrap_or(1.0).max(1.0)).sqrt());
        }
        // A wait in a queue and a wait for one's own prefill have nothing in common to cancel.
        let queues = |state: &State| state.delay >= NOISE_FLOOR;
        let like_wait = measured.mean(Latency::FirstToken).filter(|_| queues(&before) == queues(&after));
        let first_token = range(like_wait, |state| state.first_token.map(|time| time.0));

        let more_gpus = self.more_gpus(&scenario);
        let price = self.observation.deployment.price.map(|price| price.value * more_gpus);
        Ok(Forecast {
            throughput,
            between_tokens,
            first_token: first_token.map(|range| range.widened(range::FIRST_TOKEN_ERROR)),
            dollars_per_million_tokens: price
                .map(|price| throughput.inverse_times(price.per_million_tokens_at_one_a_second())),
            kv_usage: self
                .capacity(&scenario, &self.model.belief.mean)
                .map(|capacity| (after.running / capacity).min(1.0)),
            overloaded: after.delay >= 1.0,
            gain: self.gain(&before, &after),
            loss: self.gain(&after, &before),
            gpus_needed: (more_gpus > 1.0).then(|| scenario.gpus()),
            missed: self.missed(&before, &after, more_gpus).cloned().collect(),
        })
    }

    fn gain(&self, before: &State, after: &State) -> f64 {
        let life = |state: &State| Some(state.first_token? + state.between_tokens * self.output()?.0);
        let shorter = life(before)
            .zip(life(after))
            .map(|(before, after)| before / after)
            .filter(|factor| factor.is_finite());
        (after.throughput / before.throughput).max(shorter.unwrap_or(0.0))
    }

    /// The targets that `state` misses. Quantiles take the shape that queues and stalls usually give.
    fn missed(&self, before: &State, state: &State, more_gpus: f64) -> impl Iterator<Item = &'a Target> {
        let measured = &self.observation.measured;
        let faster = state.throughput / before.throughput;
        let slower =
            measured.mean(Latency::BetweenTokens).map_or(1.0, |mean| mean.value / before.between_tokens.0);
        let figure = move |target: &Target| {
            let (stalled, share_stalled) = state.stalled;
            let streaming = self.output().map(|output| state.between_tokens.0 * slower * output.0);
            let mean = |latency| match latency {
                Latency::FirstToken => state.first_token.map(|time| time.0),
                Latency::BetweenTokens => Some(state.between_tokens.0 * slower),
                Latency::EndToEnd => Some(state.first_token?.0 + streaming?),
            };
            match target.subject {
                Subject::Throughput => Some(measured.throughput?.value * faster),
                Subject::Cost => Some(measured.dollars_per_million_tokens?.value * more_gpus / faster),
                Subject::Mean(latency) => mean(latency),
                Subject::Quantile(Latency::BetweenTokens, share) if share_stalled > 1.0 - share => {
                    Some(stalled.0 * slower)
                }
                Subject::Quantile(Latency::BetweenTokens, _) => mean(Latency::BetweenTokens),
                // An exponential tail, which is about the widest that lengths and waits have.
                Subject::Quantile(latency, share) => Some(mean(latency)? * (-(1.0 - share).ln()).max(1.0)),
            }
        };
        let missed: Vec<_> = self
            .targets
            .iter()
            .filter(|target| figure(target).is_some_and(|value| !target.is_met_by(value)))
            .collect();
        missed.into_iter()
    }

    fn output(&self) -> Option<Tokens> {
        // By what flows, not by what has ended, which leans to short answers.
        let total = &self.observation.server.total;
        total.per(Counter::OutputTokens, Counter::FirstTokens).map(Tokens)
    }

    /// The present server as it is, and `scenario` under `growth` times its traffic.
    fn states(&self, scenario: &Scenario, factors: &Factors, growth: f64) -> (State, State) {
        let before = self.settle(&self.present, factors, &self.demands(self.present.engines, 1.0, 1.0));
        // Open demand is put in the model's own scale, so that a rate that is met now is met in it too.
        let scale = match self.traffic.kind {
            Kind::Overload => {
                before.throughput.0 / self.observation.measured.throughput.map_or(1.0, |rate| rate.value)
            }
            _ => 1.0,
        };
        let mut after = self.settle(scenario, factors, &self.demands(scenario.engines, growth, scale));
        if matches!(self.traffic.kind, Kind::Clients | Kind::Bursts) {
            // The pauses stay as long, however fast the bursts go.
            let (busy, faster) = (self.load.occupied, after.throughput / before.throughput / growth);
            after.throughput = before.throughput * growth / (busy / faster + 1.0 - busy);
        }
        (before, after)
    }

    /// Each engine keeps its own demand, unless their number changes. Beside each, how many have it.
    fn demands(&self, engines: usize, growth: f64, scale: f64) -> Vec<(Demand, f64)> {
        let open = matches!(self.traffic.kind, Kind::Arrivals | Kind::Overload);
        let finished = self.observation.server.total.counts[Counter::Finished].filter(|count| *count > 0.0);
        let unmet = self.traffic.arrivals.zip(finished).map_or(1.0, |(arrived, finished)| arrived / finished);
        let mut amounts: Vec<_> = (self.observation.engines.iter().map(|engine| &engine.total))
            .map(|engine| match open {
                true => engine.per_second(Counter::OutputTokens).unwrap_or(0.0) * unmet * scale,
                false => {
                    engine.in_flight.mean().unwrap_or(0.0)
                        / engine.occupied.mean().unwrap_or(1.0).max(f64::EPSILON)
                }
            })
            .collect();
        if engines != amounts.len() {
            amounts = vec![amounts.iter().sum::<f64>() / engines as f64; engines];
        }
        let demand = |amount: f64| {
            if open { Demand::Arrivals(TokensPerSecond(amount)) } else { Demand::Clients(amount) }
        };
        levels(&amounts).map(|(amount, engines)| (demand(amount * growth), engines)).collect()
    }

    /// The busiest engine's state, with the throughput of them all.
    fn settle(&self, scenario: &Scenario, factors: &Factors, demands: &[(Demand, f64)]) -> State {
        let pace = Pace::new(&scenario.machine, factors);
        let (step, host_share) = (self.load.step_time(), self.host_share);
        let (host_floor, host_gap) = match (self.present.graphs.are_off(), scenario.graphs.are_off()) {
            (true, true) if host_share > NOISE_FLOOR => (step, Seconds(0.0)),
            (true, true) => (Seconds(0.0), step * host_share),
            (true, false) => (Seconds(0.0), Seconds(0.0)),
            (false, true) => (pace.eager_launch, step * host_share),
            (false, false) => (Seconds(0.0), step * host_share),
        };
        let engine = Engine {
            machine: &scenario.machine,
            workload: scenario.workload,
            pace,
            output: self.output(),
            seats: scenario.seats,
            capacity: self.capacity(scenario, factors),
            host_floor,
            host_gap,
        };
        // If the measured batch was past its graphs already, the calibration holds what that costs.
        let outgrows = |scenario: &Scenario, batch: f64| {
            scenario.captured_requests.is_some_and(|most| batch.floor() > most)
        };
        let has_graphs_now = !self.present.graphs.are_off() && !outgrows(&self.present, self.load.batch);
        let states = demands.iter().map(|(demand, engines)| {
            let mut one = engine.settle(*demand);
            if has_graphs_now && outgrows(scenario, one.running) && scenario.seats > self.present.seats {
                one = Engine { host_floor: pace.eager_launch, ..engine }.settle(*demand);
            }
            State { throughput: one.throughput * *engines, ..one }
        });
        let together = states.reduce(|one, other| State {
            throughput: one.throughput + other.throughput,
            ..if other.running > one.running { other } else { one }
        });
        together.unwrap_or_else(|| engine.settle(Demand::Clients(1.0)))
    }

    /// The requests that `scenario`'s pool holds.
    fn capacity(&self, scenario: &Scenario, factors: &Factors) -> Option<f64> {
        let (measured, context) = (self.pool?, self.load.workload.context);
        let moved =
            (scenario.pool(&self.present, measured)? - measured.bytes) * factors[Factor::Memory].exp();
        let pool = (measured.bytes + moved).max(Bytes(0.0));
        let held = scenario.layout().cache_held(context);
        let as_now = self.load.capacity?
            * (pool / measured.bytes)
            * (self.present.layout().cache_held(context) / held);
        Some(if scenario.shares_prefixes { as_now } else { as_now.min(pool / held) })
    }
}

/// Scales `measured` by the model's ratio of after to before, or without it takes the model's own figure.
fn range_of(
    states: &Probed<(State, State)>,
    measured: Option<Estimate>,
    figure: fn(&State) -> Option<f64>,
) -> Option<Range> {
    let finite = |state: &State| figure(state).filter(|value| value.is_finite() && *value > 0.0);
    let (before, after) = &states.centre;
    let anchor = measured.filter(|measured| measured.value > 0.0).zip(finite(before));
    let logarithm = |(before, after): &(State, State)| {
        let base = if anchor.is_some() { finite(before) } else { Some(1.0) };
        finite(after).zip(base).map_or(f64::NAN, |(after, base)| (after / base).ln())
    };
    let modelled = Range::new(finite(after)?, states.spread(logarithm));
    Some(anchor.map_or(modelled, |(measured, before)| modelled.anchored(before, measured)))
}

/// The mean and the number of the amounts at each level, so that a large fleet is solved no more often than
/// a small one. Those at one level differ by less than the noise floor of the highest.
fn levels(amounts: &[f64]) -> impl Iterator<Item = (f64, f64)> {
    let most = amounts.iter().copied().fold(0.0, f64::max);
    let mut levels = BTreeMap::<_, (f64, f64)>::new();
    for amount in amounts.iter().filter(|amount| **amount > 0.0) {
        let (sum, count) = levels.entry(((1.0 - amount / most) / NOISE_FLOOR) as u32).or_default();
        (*sum, *count) = (*sum + amount, *count + 1.0);
    }
    levels.into_values().map(|(sum, count)| (sum / count, count))
}
