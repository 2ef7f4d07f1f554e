//! The most that the server could deliver with any number of requests running. Its end is the ceiling.

use super::Ceiling;
use crate::calibrate::load::Load;
use crate::model::step::{Demands, Machine, Workload};
use crate::observe::Observation;
use crate::units::TokensPerSecond;

pub struct Roof {
    machine: Machine,
    workload: Workload,
    engines: f64,
    /// The requests of this traffic that fit all the engines together.
    pub most_running: f64,
}

impl Roof {
    pub fn of(observation: &Observation, ceiling: &Ceiling) -> Option<Self> {
        Some(Self {
            machine: Machine::of(observation).ok()?,
            workload: Load::of_busiest(observation)?.workload,
            engines: observation.mean_engines,
            most_running: ceiling.batch * observation.mean_engines,
        })
    }

    /// With `running` requests on average, spread evenly over the engines.
    pub fn at(&self, running: f64) -> TokensPerSecond {
        // Under one request, an engine is idle for part of the time.
        let batch = (running / self.engines).max(1.0);
        self.machine.throughput(&self.workload, batch, Demands::floor) * (running / batch)
    }
}
