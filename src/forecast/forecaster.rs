//! Simulates the measured server with changes, and gives each figure a range.

use super::anchor::{Anchor, uncorrected};
use super::ensemble::members;
use super::error::{experts_error, model_error};
use super::outcome::Forecast;
use super::range::Range;
use super::scenario::{NoForecast, Question, Scenario, require};
use crate::calibrate::{Load, MAIN_TRIAL, ServerModel, StepModel, TrafficModel};
use crate::ceiling::Roof;
use crate::model::efficiency::Factors;
use crate::model::memory::Ledger;
use crate::model::{Bound, Prediction, Trial};
use crate::observe::figure::Figure;
use crate::observe::traffic::TrafficPattern;
use crate::observe::{Basis, Observation, SavedPeriod};
use crate::serving::{Counter, Demand, Edit, Latency, Workload};
use crate::stats::NOISE_FLOOR;
use crate::targets::Target;
use crate::units::TokensPerSecond;

/// The latencies that every forecast has, where they are finite.
const LATENCIES: [Figure; 10] = {
    use {Figure::*, Latency::*};
    [
        Mean(FirstToken),
        Quantile(FirstToken, 0.5),
        Quantile(FirstToken, 0.95),
        Quantile(FirstToken, 0.99),
        Mean(BetweenTokens),
        Quantile(BetweenTokens, 0.95),
        Quantile(BetweenTokens, 0.99),
        Mean(EndToEnd),
        Quantile(EndToEnd, 0.95),
        Quantile(EndToEnd, 0.99),
    ]
};

/// The parts of a [`Forecast`] by which fixes are ranked.
#[derive(Clone, Debug)]
pub struct Preview {
    pub gain: f64,
    pub missed: Vec<Target>,
}

/// Forecasts for one observed server.
pub struct Forecaster<'a> {
    pub observation: &'a Observation,
    steps: &'a StepModel,
    pub targets: &'a [Target],
    pub(super) model: ServerModel,
}

impl<'a> Forecaster<'a> {
    pub fn new(
        observation: &'a Observation,
        steps: Option<&'a StepModel>,
        targets: &'a [Target],
    ) -> Result<Self, NoForecast> {
        let unknowable = |reason: &str| NoForecast::Unknowable(reason.into());
        let traffic = observation.traffic.filter(|_| observation.data_problem().is_none());
        let traffic = traffic.ok_or_else(|| unknowable("the server was not measured under load"))?;
        require(
            observation.basis != Basis::Saved(SavedPeriod::SinceStart),
            "averages since the start are of no one load. Give a second file of /metrics, or the log",
        )?;
        let has_prompts = observation.server.total.counts[Counter::PromptTokens] > Some(0.0);
        require(
            has_prompts || !observation.basis.is_log(),
            "no request began in these lines, so their lengths are not known",
        )?;
        let uncovered = || unknowable("the step model does not cover this server");
        let steps = steps.ok_or_else(uncovered)?;
        require(traffic.kind != TrafficPattern::Shifted, "the load changed during the measurement")?;
        let model = ServerModel::of(observation, steps).ok_or_else(uncovered)?;
        let hides_limit = traffic.kind == TrafficPattern::Overload && model.present.queue().is_none();
        require(
            !hides_limit,
            match observation.setup.knows_flags {
                true => "the simulation does not show its overload",
                false => "it was overloaded by a limit that was not read. Give its flags with --command",
            },
        )?;
        let forecaster = Self { observation, steps, targets, model };
        require(
            forecaster.anchor().reproduces_measurement(),
            "the simulation does not reproduce what was measured, as after a stall",
        )?;
        Ok(forecaster)
    }

    /// For a server that does not exist yet. Each question must name a GPU.
    pub fn unmeasured(
        observation: &'a Observation,
        steps: &'a StepModel,
        traffic: TrafficModel,
        targets: &'a [Target],
    ) -> Self {
        Self { observation, steps, targets, model: ServerModel::typical(steps, traffic) }
    }

    /// The same forecasts, judged by other `targets`.
    pub fn with_targets<'b>(&self, targets: &'b [Target]) -> Forecaster<'b>
    where
        'a: 'b,
    {
        Forecaster { observation: self.observation, steps: self.steps, targets, model: self.model.clone() }
    }

    /// The forecasts under each other explanation of the measurement.
    pub(super) fn rivals(&self) -> impl Iterator<Item = Self> {
        self.model.rivals.iter().map(|model| Self { model: model.clone(), ..*self })
    }

    pub fn is_measured(&self) -> bool {
        self.model.reference.is_some()
    }

    pub fn traffic(&self) -> &TrafficModel {
        &self.model.traffic
    }

    pub(super) fn knows_hardware(&self) -> bool {
        self.steps.knows_gpu && self.steps.knows_model
    }

    /// A forecast without ranges, for ranking candidates. It takes a quarter of the work.
    pub fn preview(&self, edits: &[Edit]) -> Result<Preview, NoForecast> {
        self.preview_of(&Question::of_edits(edits))
    }

    pub fn preview_of(&self, question: &Question) -> Result<Preview, NoForecast> {
        let scenario = self.scenario(question)?;
        let state = self.likeliest(&scenario);
        Ok(Preview { gain: Self::gain(&self.model.present, &state), missed: self.missed(&scenario, &state) })
    }

    pub fn forecast(&self, edits: &[Edit]) -> Result<Forecast, NoForecast> {
        self.answer(&Question::of_edits(edits))
    }

    pub fn answer(&self, question: &Question) -> Result<Forecast, NoForecast> {
        let (scenario, anchor, present) = (self.scenario(question)?, self.anchor(), &self.model.present);
        let state = self.likeliest(&scenario);
        let others = members(&self.model).map(|member| {
            let factors = scenario.factors(member.factors, member.of_another_gpu);
            self.simulate(&scenario, &member.workload(), factors, member.trial)
        });
        let others: Vec<_> = others.collect();
        let rivals: Vec<_> = self.rivals().map(|rival| (rival.likeliest(&scenario), rival)).collect();
        let range = |figure| {
            let mid = anchor.read(figure, &state).filter(|_| !is_unbounded(figure, &state))?;
            let others = others.iter().filter_map(|other| anchor.read(figure, other));
            let chance = if figure == Figure::Throughput { self.chance_in_throughput(&state) } else { 0.0 };
            let error = self.error_of(figure, &scenario, &state).hypot(chance);
            let of_rivals = rivals.iter().filter_map(|(state, rival)| rival.anchor().read(figure, state));
            let range = of_rivals.fold(Range::spanning(mid, others), Range::reaching);
            // What the simulation cannot explain of the present server may not last.
            Some(range.widened(error).reaching(uncorrected(figure, &state)?))
        };
        // A first token's range grows faster with a queue than that of the whole request, which it cannot exceed.
        let range = |figure: Figure| {
            let whole = match figure {
                Figure::Mean(Latency::FirstToken) => range(Figure::Mean(Latency::EndToEnd)),
                Figure::Quantile(Latency::FirstToken, share) => {
                    range(Figure::Quantile(Latency::EndToEnd, share))
                }
                _ => None,
            };
            Some(range(figure)?.within(0.0, whole.map_or(f64::MAX, Range::high)))
        };
        let ceiling = self.ceiling(&scenario);
        let throughput =
            range(Figure::Throughput).map(|range| range.within(0.0, ceiling.map_or(f64::MAX, |most| most.0)));
        let throughput = throughput
            .ok_or_else(|| NoForecast::Unknowable("the step model has no answer for these flags".into()))?;
        let of_targets = self.targets.iter().map(|target| target.subject).filter(|it| it.latency().is_some());
        let figures = LATENCIES.into_iter().chain(of_targets.filter(|figure| !LATENCIES.contains(figure)));
        let (config, traffic, gain) = (&scenario.config, &self.model.traffic, Self::gain(present, &state));
        let (workload, hits) =
            (scenario.workload(&traffic.likeliest), others.iter().map(Prediction::prefix_hits));
        let forecast = Forecast {
            throughput,
            latencies: figures.filter_map(|figure| Some((figure, range(figure)?))).collect(),
            dollars_per_million_tokens: (scenario.price)
                .map(|price| throughput.inverse_times(price.per_million_tokens_at_one_a_second())),
            kv_usage: Some(state.kv_usage.min(1.0)).filter(|usage| *usage > 0.0),
            prefix_hits: Some(state.prefix_hits())
                .filter(|hits| *hits > 0.0)
                .map(|mid| Range::spanning(mid, hits).within(0.0, 1.0)),
            running: state.running,
            ceiling,
            overloaded: state.is_overloaded,
            may_saturate: others.iter().chain([&state]).any(|state| self.is_saturated(&workload, state)),
            queues: Bound::ALL.into_iter().any(|bound| state.queues_for(bound)),
            is_on_other_gpu: scenario.has_other_gpu,
            is_rebalanced: config.engines != self.steps.config.engines && workload.is_uneven(),
            gain,
            may_gain: gain <= 1.0 + NOISE_FLOOR && self.gains_under_another_reading(&scenario),
            loss: Self::gain(&state, present),
            gpus_needed: Some(config.gpus()).filter(|gpus| *gpus > self.steps.config.gpus()),
            missed: self.missed(&scenario, &state),
            doubtful: Vec::new(),
            traffic: traffic.clone(),
        };
        let is_doubtful = |target: &&Target| {
            let may_miss = |range: Range| !target.is_met_by(range.low()) || !target.is_met_by(range.high());
            !forecast.missed.contains(target) && forecast.get(target.subject).is_some_and(may_miss)
        };
        Ok(Forecast { doubtful: self.targets.iter().filter(is_doubtful).cloned().collect(), ..forecast })
    }

    fn gains_under_another_reading(&self, scenario: &Scenario) -> bool {
        let (model, factors) = (&self.model, self.likeliest_factors(scenario));
        model.traffic.alternatives.iter().filter(|_| scenario.settings > 0).any(|reading| {
            let before = model.predict(&self.steps.config, reading, model.factors.mean, MAIN_TRIAL);
            Self::gain(&before, &self.simulate(scenario, reading, factors, MAIN_TRIAL)) > 1.0 + NOISE_FLOOR
        })
    }

    /// Whether more traffic would only wait. A queue of users who wait is bounded, so a target on it may allow it.
    pub(super) fn is_saturated(&self, workload: &Workload, state: &Prediction) -> bool {
        let limits_queue = |target: &Target| target.subject.latency().is_some_and(Latency::includes_queue);
        let are_users = matches!(workload.demand, Demand::Users(_));
        state.is_overloaded || are_users && state.queue().is_some() && !self.targets.iter().any(limits_queue)
    }

    pub(super) fn scenario(&self, question: &Question) -> Result<Scenario, NoForecast> {
        Scenario::new(question, self.observation, self.steps, &self.model)
    }

    pub(super) fn anchor(&self) -> Anchor<'_> {
        let errors = self.model.traffic.errors;
        Anchor {
            measured: &self.observation.measured,
            present: &self.model.present,
            sampling_error: errors.fresh.hypot(errors.output),
        }
    }

    pub(super) fn simulate(
        &self,
        scenario: &Scenario,
        reading: &Workload,
        factors: Factors,
        trial: Trial,
    ) -> Prediction {
        self.model.predict(&scenario.config, &scenario.workload(reading), factors, trial)
    }

    pub(super) fn likeliest_factors(&self, scenario: &Scenario) -> Factors {
        scenario.factors(self.model.factors.mean, Factors::default().0)
    }

    fn likeliest(&self, scenario: &Scenario) -> Prediction {
        if scenario.is_present {
            return self.model.present.clone();
        }
        self.simulate(scenario, &self.model.traffic.likeliest, self.likeliest_factors(scenario), MAIN_TRIAL)
    }

    /// The relative error of `figure` that no member of the ensemble carries, where `scenario` leads to `state`.
    pub(super) fn error_of(&self, figure: Figure, scenario: &Scenario, state: &Prediction) -> f64 {
        let (present, read) = (&self.model.present, |state| self.anchor().read(figure, state));
        let change = read(state).zip(read(present)).map_or(1.0, |(then, now)| then / now);
        let batch = |state: &Prediction| state.batch_per_engine().max(1.0);
        let depends_on_steps = figure.latency().is_some() || !state.serves_all_arrivals;
        let config = &scenario.config;
        let shares_experts = config.model.has_experts() && config.parallelism().expert_gpus() > 1.0;
        let of_experts = match shares_experts && depends_on_steps {
            true => experts_error(batch(state) / batch(present)),
            false => 0.0,
        };
        let grows_with_lengths = figure.latency().is_some_and(Latency::includes_queue);
        let of_lengths = if grows_with_lengths { self.model.traffic.errors.scale } else { 0.0 };
        model_error(figure, change, scenario.settings).hypot(of_lengths).hypot(of_experts)
    }

    /// How much the tokens of the next measurement vary by chance, where they are whatever arrives.
    fn chance_in_throughput(&self, state: &Prediction) -> f64 {
        let errors = self.model.traffic.errors;
        if state.serves_all_arrivals { errors.rate.hypot(errors.output) } else { 0.0 }
    }

    /// The factor by which `edits` multiply the requests that the KV pool holds.
    pub fn pool_growth(&self, edits: &[Edit]) -> Option<f64> {
        let scenario = self.scenario(&Question::of_edits(edits)).ok()?;
        let held = |config| Ledger::of(config).cache_held(self.model.traffic.likeliest.mean_context());
        Some(self.pool_ratio(&scenario)? * (held(&self.steps.config) / held(&scenario.config)))
    }

    /// The bytes of the scenario's KV pool, over those of the present one.
    fn pool_ratio(&self, scenario: &Scenario) -> Option<f64> {
        let calibration = self.model.calibration(self.model.factors.mean);
        Some(calibration.pool(&scenario.config)? / calibration.pool(&self.steps.config)?)
    }

    fn ceiling(&self, scenario: &Scenario) -> Option<TokensPerSecond> {
        let growth = self.pool_ratio(scenario).unwrap_or(1.0);
        let load = Load::of_busiest(self.observation).filter(|_| self.knows_hardware())?;
        Some(
            Roof::new(self.observation, &load, Some(&self.model.traffic), scenario.config.clone(), growth)
                .top(),
        )
    }

    fn gain(before: &Prediction, after: &Prediction) -> f64 {
        (after.throughput / before.throughput).max(before.time_per_token() / after.time_per_token())
    }

    /// `figure` in `state`. Infinite for a latency that a growing queue delays.
    pub(super) fn read(&self, figure: Figure, scenario: &Scenario, state: &Prediction) -> Option<f64> {
        match figure {
            _ if is_unbounded(figure, state) => Some(f64::INFINITY),
            Figure::Cost => Some(
                scenario.price?.per_million_tokens_at_one_a_second()
                    / self.anchor().read(Figure::Throughput, state)?,
            ),
            _ => self.anchor().read(figure, state),
        }
    }

    fn missed(&self, scenario: &Scenario, state: &Prediction) -> Vec<Target> {
        let is_missed = |target: &&Target| {
            self.read(target.subject, scenario, state).is_some_and(|value| !target.is_met_by(value))
        };
        self.targets.iter().filter(is_missed).cloned().collect()
    }
}

fn is_unbounded(figure: Figure, state: &Prediction) -> bool {
    state.is_overloaded && figure.latency().is_some_and(Latency::includes_queue)
}
