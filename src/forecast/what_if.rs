//! The forecast for what the user typed.

use super::forecaster::Forecaster;
use super::outcome::Forecast;
use super::scenario::{NoForecast, Question};
use crate::calibrate::StepModel;
use crate::engine;
use crate::observe::Observation;
use crate::serving::{Edit, Obstacle, Severity};
use crate::targets::Target;

/// The answer of `profile forecast`.
pub struct WhatIf {
    /// Its edits are the typed flags, without those that are already in force.
    pub question: Question,
    /// The forecast, or the reason that there is none.
    pub forecast: Result<Forecast, String>,
    /// An obstacle that is only a warning, and does not forbid the flags.
    pub obstacle: Option<Obstacle>,
}

impl WhatIf {
    /// Answers `question` with the flags in `words`. Fails if an obstacle forbids them.
    pub fn new(
        mut question: Question,
        words: Vec<String>,
        observation: &Observation,
        model: Option<&StepModel>,
        targets: &[Target],
    ) -> Result<Self, Obstacle> {
        let setup = &observation.setup;
        question.edits = setup.launch.parse_edits(setup, words);
        question.edits.retain(|edit| edit.from != edit.to || setup.given_flags.is_none());
        let foreign = question.edits.iter().find_map(|Edit { flag, .. }| {
            let own = engine::own_name_of(flag, setup.launch.spelling())?;
            Some(Severity::Refused.because(format!("{flag} is another engine's flag. Give {own}")))
        });
        let obstacle = foreign.or_else(|| question.server(observation).obstacle(&question.edits));
        let forecast = match &obstacle {
            Some(obstacle) if obstacle.forbids() => Err(NoForecast::Forbidden(obstacle.clone())),
            Some(Obstacle { severity: Severity::Futile, reason, .. }) => {
                Err(NoForecast::Unknowable(reason.clone()))
            }
            _ => Forecaster::new(observation, model, targets)
                .and_then(|forecaster| forecaster.answer(&question)),
        };
        match forecast {
            Err(NoForecast::Forbidden(obstacle)) => Err(obstacle),
            forecast => Ok(Self { question, forecast: forecast.map_err(NoForecast::reason), obstacle }),
        }
    }
}
