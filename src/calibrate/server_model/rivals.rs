//! Other servers that would have given the same means.
//!
//! A long first token may come from slow prompts, from clients that send in waves, or from time outside the steps. Where
//! prompts go first, each foretells something else for another load, and means alone do not tell them apart.

use std::iter::once;
use std::ops::RangeInclusive;

use super::{FirstTokens, ServerModel};
use crate::calibrate::load::Load;
use crate::observe::{Basis, Observation};
use crate::serving::Latency;

/// How many times the simulated first token a measured one can be, if slow prompts are to explain it. A well-run server
/// reaches over half of the datasheet, and a poor kernel is up to ten times as slow.
const EXPLICABLE: RangeInclusive<f64> = 0.5..=10.0;

impl ServerModel {
    /// This server if its steps took all of the first token's time, with lengths that vary and with equal ones. Over
    /// time, a server's own metrics show what prompts cost, so they leave no rival.
    pub(super) fn find_rivals(&self, observation: &Observation, load: &Load) -> Vec<Self> {
        let has_rivals = self.config.scheduling.prefills_first && observation.basis != Basis::Metrics;
        let Some(measured) = observation.measured.mean(Latency::FirstToken).filter(|_| has_rivals) else {
            return Vec::new();
        };
        let rival = |workload| {
            let mut rival = self.clone();
            rival.traffic.likeliest = workload;
            rival.present = rival.simulate_present();
            let slowness = measured.value / rival.present.mean(Latency::FirstToken)?.0;
            EXPLICABLE.contains(&slowness).then(|| rival.refined(observation, load, FirstTokens::AtFaceValue))
        };
        once(self.traffic.likeliest.clone()).chain(self.traffic.in_waves()).filter_map(rival).collect()
    }
}
