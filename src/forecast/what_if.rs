//! The forecast for flags that the user typed.

use super::forecaster::{Forecast, Forecaster};
use super::scenario::NoForecast;
use crate::calibrate::StepModel;
use crate::observe::Observation;
use crate::serving::{Edit, Obstacle, Severity};
use crate::targets::Target;

/// The answer of `profile forecast`.
pub struct WhatIf {
    /// The typed flags as edits, without those that are already in force.
    pub edits: Vec<Edit>,
    /// The forecast, or the reason that there is none.
    pub forecast: Result<Forecast, String>,
    /// An obstacle that is only a warning, and does not forbid the flags.
    pub obstacle: Option<Obstacle>,
}

impl WhatIf {
    /// Fails if an obstacle forbids the flags in `words`.
    pub fn new(
        words: Vec<String>,
        observation: &Observation,
        model: Option<&StepModel>,
        targets: &[Target],
    ) -> Result<Self, Obstacle> {
        let setup = &observation.setup;
        let mut edits = setup.launch.parse_edits(setup, words);
        edits.retain(|edit| edit.from != edit.to || setup.given_flags.is_none());
        let obstacle = observation.facts().obstacle(&edits);
        let forecast = match &obstacle {
            Some(obstacle) if obstacle.forbids() => return Err(obstacle.clone()),
            Some(Obstacle { severity: Severity::Futile, reason }) => Err(reason.clone()),
            _ => Forecaster::new(observation, model, targets)
                .and_then(|forecaster| forecaster.forecast(&edits))
                .map_err(NoForecast::reason),
        };
        Ok(Self { edits, forecast, obstacle })
    }
}
