//! How much a server holds within its targets, and the cheapest ways to serve some traffic: searches over forecasts.

mod levers;
mod options;
mod shortlist;

use self::options::Search;
pub use self::options::{NoOption, PlanOption, Wishes};
use crate::calibrate::{StepModel, TrafficModel};
use crate::forecast::capacity::Capacity;
use crate::forecast::range::Range;
use crate::forecast::{Forecaster, NoForecast, OtherTraffic, Question};
use crate::observe::Observation;
use crate::observe::figure::Figure;
use crate::serving::{Latency, Workload};
use crate::targets::Target;
use crate::units::Seconds;

/// The latency that is shown where no target names one.
const USUAL_FIGURE: Figure = Figure::Mean(Latency::EndToEnd);
/// Where no target limits the speed of answers, another GPU may take this many times as long for them as today's.
pub const MOST_SLOWDOWN: f64 = 1.5;

/// The answer of `profile plan`.
pub struct Plan {
    /// The traffic as it was measured, or else as it was typed.
    pub traffic: TrafficModel,
    /// The server whose capacity this is: the measured one, or else the cheapest option. `None` if there is neither.
    pub capacity: Option<Capacity>,
    pub targets: Vec<Target>,
    /// The latency that decides the capacity.
    pub figure: Figure,
    /// That latency at rising multiples of the traffic, as far as it is finite. Empty unless it was wanted.
    pub curve: Vec<(f64, Range)>,
    pub asked: Option<OtherTraffic>,
    /// The traffic that the options serve.
    pub served: Workload,
    /// The cheapest first.
    pub options: Vec<PlanOption>,
    pub no_option: Option<NoOption>,
    /// Whether other GPUs were held to [`MOST_SLOWDOWN`].
    pub limits_slowdown: bool,
}

impl Plan {
    /// The plan for an observed server, or the reason that there is none.
    pub fn of(
        observation: &Observation,
        steps: Option<&StepModel>,
        targets: &[Target],
        wishes: &Wishes,
    ) -> Result<Self, String> {
        Self::new(&Forecaster::new(observation, steps, targets).map_err(NoForecast::reason)?, wishes)
    }

    pub fn new(forecaster: &Forecaster, wishes: &Wishes) -> Result<Self, String> {
        // The traffic sets the throughput, and not the server.
        let all_targets = forecaster.targets;
        let targets: Vec<_> =
            all_targets.iter().filter(|it| it.subject != Figure::Throughput).cloned().collect();
        let slowdown = most_slowdown(forecaster, &targets);
        let elsewhere: Vec<_> = targets.iter().cloned().chain(slowdown.clone()).collect();
        let (forecaster, elsewhere) =
            (&forecaster.with_targets(&targets), &forecaster.with_targets(&elsewhere));
        let search = Search { forecaster, elsewhere, wishes };
        let options = search.cheapest();
        let server = match forecaster.is_measured() {
            true => Some(Question::default()),
            false => options.first().map(|option| option.question.clone()),
        };
        let capacity = server
            .as_ref()
            .map(|server| forecaster.capacity(server))
            .transpose()
            .map_err(NoForecast::reason)?;
        let (traffic, targets) = (forecaster.traffic(), all_targets);
        let binding = capacity.as_ref().and_then(|capacity| capacity.limited_by.target());
        let mut latencies = binding.into_iter().chain(targets).map(|target| target.subject);
        let figure = latencies.find(|figure| figure.latency().is_some()).unwrap_or(USUAL_FIGURE);
        let held = capacity.as_ref().and_then(|capacity| capacity.held.ok());
        let curve = server
            .filter(|_| wishes.wants_curve)
            .map(|server| curve(forecaster, &server, figure, held.map(|held| held.factor)));
        Ok(Self {
            traffic: traffic.clone(),
            capacity,
            targets: targets.to_vec(),
            figure,
            curve: curve.unwrap_or_default(),
            asked: wishes.traffic,
            served: OtherTraffic::applied(wishes.traffic, &traffic.likeliest),
            no_option: options.is_empty().then(|| search.why_none(figure)),
            limits_slowdown: slowdown.is_some()
                && options.iter().any(|option| option.forecast.is_on_other_gpu),
            options,
        })
    }
}

/// A target that keeps a cheap GPU from "serving" waiting clients by making them wait ten times as long.
fn most_slowdown(forecaster: &Forecaster, targets: &[Target]) -> Option<Target> {
    let limits_speed = |target: &Target| target.subject.latency().is_some_and(|it| it != Latency::FirstToken);
    let today = forecaster
        .observation
        .measured
        .mean(Latency::EndToEnd)
        .filter(|_| !targets.iter().any(limits_speed))?;
    Some(Target::of_mean(Latency::EndToEnd, Seconds(MOST_SLOWDOWN * today.value)))
}

/// `figure` from a light load to a little past both the `capacity` and today's traffic.
fn curve(
    forecaster: &Forecaster,
    server: &Question,
    figure: Figure,
    capacity: Option<Range>,
) -> Vec<(f64, Range)> {
    const POINTS: u32 = 12;
    const PAST: f64 = 1.15;
    let end = capacity.map_or(1.0, Range::high).max(1.0) * PAST;
    let point = |index| {
        let factor = end * f64::from(index) / f64::from(POINTS);
        let question = Question { traffic: Some(OtherTraffic::Times(factor)), ..server.clone() };
        Some((factor, forecaster.answer(&question).ok()?.get(figure)?))
    };
    (1..=POINTS).map_while(point).collect()
}
