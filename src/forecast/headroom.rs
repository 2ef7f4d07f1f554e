//! How much more of this traffic a server can take.

use super::forecaster::Forecaster;
use crate::model::{Bound, solve};
use crate::observe::figure::Figure;
use crate::serving::Edit;
use crate::targets::Target;

/// The largest growth factor that is searched. The model is not trusted further from the measurement.
const FURTHEST: f64 = 100.0;
/// Random arrivals always queue a little, so queueing counts only from this share of a request's latency.
const QUEUEING: f64 = 0.01;

/// How much the traffic can grow, and what ends that.
#[derive(Clone, Debug)]
pub struct Headroom {
    /// The possible growth, as a multiple of the present clients or arrival rate.
    pub factor: f64,
    pub until: HeadroomEnd,
    /// If false, the seat cap was not read and may be reached sooner.
    pub knows_seats: bool,
}

/// The first thing to go wrong as the traffic grows.
#[derive(Clone, Debug)]
pub enum HeadroomEnd {
    Queue(Bound),
    Missed(Target),
    /// Nothing goes wrong within the range in which the model is trusted.
    Unseen,
}

impl Forecaster<'_> {
    /// The headroom after `edits`. `None` where requests would already queue or miss a target.
    pub fn headroom(&self, edits: &[Edit]) -> Option<Headroom> {
        let scenario = self.scenario(edits).ok()?;
        self.load.capacity?;
        let limit = |growth: f64| {
            let (before, state) = self.states(&scenario, &self.model.factors.mean, growth);
            // Only latency targets are checked: more traffic can only improve throughput and cost.
            let is_latency = |target: &Target| !matches!(target.subject, Figure::Throughput | Figure::Cost);
            let missed =
                self.missed(&before, &state, 1.0).into_iter().find(is_latency).map(HeadroomEnd::Missed);
            missed.or((state.delay >= QUEUEING).then_some(HeadroomEnd::Queue(state.bound)))
        };
        if limit(1.0).is_some() {
            return None;
        }
        let factor = solve(FURTHEST, |growth| growth > 1.0 && limit(growth).is_some());
        Some(Headroom {
            factor,
            until: limit(factor).unwrap_or(HeadroomEnd::Unseen),
            knows_seats: scenario.config.seats.is_some(),
        })
    }
}
