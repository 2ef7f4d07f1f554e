//! How much more of this traffic a server can take.

use super::forecaster::Forecaster;
use crate::model::{Bound, solve};
use crate::observe::figure::Figure;
use crate::serving::Edit;
use crate::targets::Target;

/// Further than this from what was measured, the model is not trusted.
const FURTHEST: f64 = 100.0;
/// Chance arrivals always queue a little. It counts from this share of a request's latency.
const QUEUEING: f64 = 0.01;

/// How much the traffic can grow, and what ends that.
#[derive(Clone, Debug)]
pub struct Headroom {
    /// Times the present clients or arrival rate.
    pub factor: f64,
    pub until: HeadroomEnd,
    /// Unread, the seat cap may bind sooner.
    pub knows_seats: bool,
}

/// The first thing to go wrong as the traffic grows.
#[derive(Clone, Debug)]
pub enum HeadroomEnd {
    Queue(Bound),
    Missed(Target),
    /// Nothing, as far as the model is trusted.
    Unseen,
}

impl Forecaster<'_> {
    /// With `edits` made. `None` where requests would wait or miss a target already.
    pub fn headroom(&self, edits: &[Edit]) -> Option<Headroom> {
        let scenario = self.scenario(edits).ok()?;
        self.load.capacity?;
        let limit = |growth: f64| {
            let (before, state) = self.states(&scenario, &self.model.factors.mean, growth);
            // More traffic only helps throughput and cost.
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
