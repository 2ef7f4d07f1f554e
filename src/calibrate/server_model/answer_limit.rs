//! The limit that clients put on their answers, which no metric shows.

use std::iter::successors;

use super::{MAIN_TRIAL, ServerModel};
use crate::model::{Bound, Calibration, Prediction, Reference, predict};
use crate::observe::Observation;

impl ServerModel {
    /// Clients may allow far longer answers than they get, and admission then reserves for those. It shows as a queue beside
    /// free seats and a pool that is part empty, so this takes the limit that explains the pool's usage best.
    pub(super) fn look_for_answer_limit(&mut self, observation: &Observation) {
        let (config, workload) = (&self.config, &self.traffic.likeliest);
        let Some((rule, measured)) = config.scheduling.reservation.zip(usage_behind_a_queue(observation))
        else {
            return;
        };
        // Clients' limits are round numbers, and those who set none count as the longest.
        let limits = successors(Some(rule.longest_answer), |limit| Some(*limit / 2.0));
        for answer_limit in limits.take_while(|limit| *limit > workload.mean_output()) {
            let reference = self.reference.clone().map(|reference| Reference { answer_limit, ..reference });
            let calibration = Calibration { factors: self.factors.mean, reference: reference.as_ref() };
            let state = predict(config, workload, &calibration, MAIN_TRIAL);
            let gap = |state: &Prediction| (state.kv_usage - measured).abs();
            if state.queues_for(Bound::KvCache) && gap(&state) < gap(&self.present) {
                (self.reference, self.present) = (reference, state);
            }
        }
    }
}

/// The mean share of the KV pools in use, if requests mostly waited while seats were free.
fn usage_behind_a_queue(observation: &Observation) -> Option<f64> {
    let total = &observation.busiest_engine()?.total;
    let mostly_waited = total.queue.waiting.count() > total.in_flight.count() / 2.0;
    let lacks_seats = observation.setup.seats.is_some_and(|seats| total.queue_is_at(seats.value, total));
    observation.server.total.kv_usage.mean().filter(|_| mostly_waited && !lacks_seats)
}
