//! The most traffic that a server holds within its targets.

use super::boundary::{Boundary, Strides};
use super::ensemble::{Member, members};
use super::error::{capacity_error, model_error};
use super::forecaster::Forecaster;
use super::range::Range;
use super::scenario::{NoForecast, Question, Scenario};
use crate::calibrate::MAIN_TRIAL;
use crate::model::{Prediction, Trial, at_batch};
use crate::observe::figure::Figure;
use crate::serving::{Config, Demand, Latency, Workload};
use crate::targets::Target;
use crate::units::Seconds;

/// The search ends at this many times the measured traffic.
const MOST_GROWTH: f64 = 1e5;
/// The precision is well under the model's error. Strides stop growing, as a run far past saturation is slow.
const STRIDES: Strides = Strides { first: 1.2, longest: 4.0, precision: 1.02 };
/// With this many requests in flight on an engine, they hardly ever meet.
const LONE: f64 = 0.05;
/// Conversations have outgrown the cache when it has lost this share of the hits that they could have.
const LOST_HITS: f64 = 0.1;

/// How much a server holds, and what ends that.
#[derive(Clone, Debug)]
pub struct Capacity {
    /// The error says why no load meets the targets.
    pub held: Result<Held, Unreachable>,
    pub limited_by: CapacityLimit,
    /// The traffic, as a multiple of the measured one, at which conversations outgrow the cache.
    pub cliff: Option<Range>,
}

/// The most traffic within all targets, over all replicas.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    /// As a multiple of the measured arrival rate, or users.
    pub factor: Range,
    pub requests_per_second: Range,
    /// The mean requests that run or wait at the low end.
    pub in_flight: f64,
}

/// What a server gives a request that is alone on it, for the target that even that misses.
#[derive(Clone, Copy, Debug)]
pub struct Unreachable {
    pub alone: Option<Seconds>,
    /// The least that the datasheet allows the mean request. `None` if the GPU or the model was not read.
    pub floor: Option<Seconds>,
}

/// What goes wrong first.
#[derive(Clone, Debug, PartialEq)]
pub enum CapacityLimit {
    Target(Target),
    /// More traffic would only wait.
    Saturation,
}

impl CapacityLimit {
    pub fn target(&self) -> Option<&Target> {
        if let Self::Target(target) = self { Some(target) } else { None }
    }
}

/// One server and traffic whose growth is searched.
struct Search<'a> {
    forecaster: &'a Forecaster<'a>,
    scenario: &'a Scenario,
    member: Member<'a>,
    workload: Workload,
}

impl Forecaster<'_> {
    /// The capacity of the server in `question`, as a multiple of its traffic.
    pub fn capacity(&self, question: &Question) -> Result<Capacity, NoForecast> {
        let scenario = self.scenario(question)?;
        let likeliest = self.likeliest_search(&scenario, MAIN_TRIAL);
        let (growth, limit) = likeliest.most(1.0, Search::limit);
        let limited_by = limit.unwrap_or(CapacityLimit::Saturation);
        let held = match growth {
            0.0 => Err(likeliest.unreachable(&limited_by)),
            _ => Ok(likeliest.held(likeliest.range(growth, |search, state| search.limit(state)))),
        };
        let cliff = (likeliest.workload.has_conversations().then(|| likeliest.most(1.0, Search::eviction)))
            .filter(|(growth, evicts)| *growth > 0.0 && evicts.is_some())
            .map(|(growth, _)| likeliest.range(growth, |search, state| search.eviction(state)));
        Ok(Capacity { held, limited_by, cliff })
    }

    /// The best estimate alone of that multiple, searched from `start`. It takes a tenth of the work.
    pub fn likely_share(&self, question: &Question, start: f64) -> Result<f64, NoForecast> {
        let trial = Trial { requests: MAIN_TRIAL.requests / 2, ..MAIN_TRIAL };
        Ok(self.likeliest_search(&self.scenario(question)?, trial).most(start, Search::limit).0)
    }

    /// The low end of that multiple, given its `likely` value.
    pub fn safe_share(&self, question: &Question, likely: f64) -> Result<f64, NoForecast> {
        let scenario = self.scenario(question)?;
        let likeliest = self.likeliest_search(&scenario, MAIN_TRIAL);
        Ok(likeliest.in_whole_users(likeliest.range(likely, |search, state| search.limit(state)).low()))
    }

    /// The least that the datasheet allows `figure` for a mean request that is alone on the server in `question`.
    pub fn floor(&self, question: &Question, figure: Figure) -> Result<Option<Seconds>, NoForecast> {
        Ok(self.floor_in(&self.scenario(question)?, figure))
    }

    fn floor_in(&self, Scenario { config, .. }: &Scenario, figure: Figure) -> Option<Seconds> {
        let workload = &self.model.traffic.likeliest;
        let best = at_batch(config, &workload.mean_request(config), 1.0, None);
        Some(match figure.latency().filter(|_| self.knows_hardware())? {
            Latency::FirstToken => best.prefill,
            Latency::BetweenTokens | Latency::PerOutputToken => best.between_tokens_plain,
            Latency::EndToEnd => best.between_tokens_plain * workload.mean_output().0,
        })
    }

    fn likeliest_search<'a>(&'a self, scenario: &'a Scenario, trial: Trial) -> Search<'a> {
        Search::new(self, scenario, Member::likeliest(&self.model, trial))
    }
}

impl<'a> Search<'a> {
    fn new(forecaster: &'a Forecaster, scenario: &'a Scenario, member: Member<'a>) -> Self {
        Self { forecaster, scenario, workload: scenario.workload(&member.workload()), member }
    }

    fn under(&self, growth: f64) -> Prediction {
        let Self { forecaster, scenario, member, workload } = self;
        let factors = scenario.factors(member.factors, member.of_another_gpu);
        forecaster.model.predict(&scenario.config, &workload.times(growth), factors, member.trial)
    }

    /// The model's relative error of a capacity of `growth`.
    fn error(&self, growth: f64) -> f64 {
        let model = &self.forecaster.model;
        let each = |state: &Prediction, config: &Config| state.throughput.0 / config.engines as f64;
        let change = each(&self.under(growth), &self.scenario.config) / each(&model.present, &model.config);
        capacity_error(&self.workload, if change.is_normal() { change } else { 1.0 })
    }

    /// The growth at which each request is alone on its engine.
    fn least(&self) -> f64 {
        let engines = self.scenario.config.engines as f64;
        match self.workload.demand {
            Demand::Users(count) => engines / count,
            Demand::Arrivals { per_second, .. } => {
                LONE * engines / self.scenario.lone_lifetime(&self.workload).0 / per_second
            }
        }
    }

    /// The most growth with no `fault`, or 0, and the fault just above it. The search widens from `start`.
    fn most<Fault>(
        &self,
        start: f64,
        fault: fn(&Self, &Prediction) -> Option<Fault>,
    ) -> (f64, Option<Fault>) {
        let Boundary { fine, faulty } =
            STRIDES.search(start, [self.least(), MOST_GROWTH], |growth| fault(self, &self.under(growth)));
        (fine.map_or(0.0, |growth| self.in_whole_users(growth)), faulty.map(|(_, found)| found))
    }

    /// Rounds down, but not past a number that is within the search's precision.
    fn in_whole_users(&self, growth: f64) -> f64 {
        match self.workload.demand {
            Demand::Users(count) => (growth * count * STRIDES.precision.sqrt()).floor() / count,
            Demand::Arrivals { .. } => growth,
        }
    }

    /// The range around `mid` of the most growth with no `fault`, over all that the measurement allows.
    fn range<Fault>(&self, mid: f64, fault: fn(&Search, &Prediction) -> Option<Fault>) -> Range {
        let others = members(&self.forecaster.model).map(|member| {
            let other = Self::new(self.forecaster, self.scenario, member);
            other.most(mid, fault).0.max(other.least())
        });
        let of_rivals = self.forecaster.rivals().map(|rival| {
            let other = rival.likeliest_search(self.scenario, self.member.trial);
            other.most(mid, fault).0.max(other.least())
        });
        let range = of_rivals.fold(Range::spanning(mid, others), Range::reaching);
        range.widened(self.error(mid)).within(self.least(), MOST_GROWTH)
    }

    fn limit(&self, state: &Prediction) -> Option<CapacityLimit> {
        let forecaster = self.forecaster;
        // More traffic can only improve throughput and cost.
        let is_missed = |target: &&Target| {
            target.subject.latency().and(forecaster.anchor().read(target.subject, state)).is_some_and(
                |value| {
                    let error = forecaster.error_of(target.subject, self.scenario, state);
                    !target.is_met_by(value * (error * self.member.of_the_model).exp())
                },
            )
        };
        // An overloaded server has no steady latency to miss a target by.
        let missed = if state.is_overloaded { None } else { forecaster.targets.iter().find(is_missed) };
        let is_saturated = forecaster.is_saturated(&self.workload, state);
        missed.cloned().map(CapacityLimit::Target).or(is_saturated.then_some(CapacityLimit::Saturation))
    }

    fn eviction(&self, state: &Prediction) -> Option<()> {
        let most_hits = 1.0 - self.workload.fresh.mean() / self.workload.mean_prompt().0;
        (state.prefix_hits() < (1.0 - LOST_HITS) * most_hits).then_some(())
    }

    fn held(&self, factor: Range) -> Held {
        let ends = [factor.low(), factor.mid, factor.high()];
        let states = ends.map(|growth| self.under(growth));
        let requests_per_second = match self.workload.demand {
            Demand::Arrivals { per_second, .. } => factor.times(per_second),
            Demand::Users(_) => {
                let [low, mid, high] = states.each_ref().map(|state| {
                    let tokens = self.forecaster.anchor().read(Figure::Throughput, state);
                    tokens.unwrap_or(state.throughput.0) / self.workload.mean_output().0
                });
                let error = model_error(Figure::Throughput, factor.mid, self.scenario.settings);
                Range::spanning(mid, [low, high].into_iter()).widened(error)
            }
        };
        let requests_per_second = requests_per_second.widened(self.forecaster.model.traffic.errors.scale);
        Held { factor, requests_per_second, in_flight: states[0].in_flight() }
    }

    fn unreachable(&self, limit: &CapacityLimit) -> Unreachable {
        let CapacityLimit::Target(Target { subject, .. }) = limit else {
            return Unreachable { alone: None, floor: None };
        };
        Unreachable {
            alone: self.forecaster.anchor().read(*subject, &self.under(self.least())).map(Seconds),
            floor: self.forecaster.floor_in(self.scenario, *subject),
        }
    }
}
