//! How much more of this traffic a server can take.

use super::boundary::{Boundary, Strides};
use super::error::model_error;
use super::forecaster::Forecaster;
use super::range::Range;
use super::scenario::{Question, Scenario};
use crate::calibrate::Unknown;
use crate::model::{Bound, Prediction, Trial};
use crate::observe::figure::Figure;
use crate::serving::{Demand, Edit, Latency, Workload};
use crate::targets::Target;

/// The model is not trusted further from the measurement.
const MOST_GROWTH: f64 = 64.0;
/// The precision is less than the model's error.
const STRIDES: Strides = Strides { first: 2.0, longest: 2.0, precision: 1.05 };
/// Many runs are needed, and each only has to tell on which side of a limit it is.
const TRIAL: Trial = Trial { seed: 0, requests: 512 };

/// How much the traffic can grow, and what ends that.
#[derive(Clone, Debug)]
pub struct Headroom {
    /// The possible growth, as a multiple of the present users or arrival rate.
    pub factor: Range,
    pub until: HeadroomEnd,
    /// If false, the seat cap was not read and may be reached sooner.
    pub knows_seats: bool,
    /// It rests on a number of users that was not given.
    pub guesses_users: bool,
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
        let (scenario, traffic) = (self.scenario(&Question::of_edits(edits)).ok()?, &self.model.traffic);
        self.model.has_pool().then_some(())?;
        let (factor, until, error) = self.search(&scenario, &traffic.likeliest)?;
        let others = traffic
            .alternatives
            .iter()
            .map(|reading| self.search(&scenario, reading).map_or(1.0, |end| end.0));
        Some(Headroom {
            factor: Range::spanning(factor, others).widened(error).within(1.0, f64::MAX),
            until,
            guesses_users: traffic
                .unknowns
                .iter()
                .any(|it| matches!(it, Unknown::Users | Unknown::Conversations)),
            knows_seats: scenario.config.seats.is_some(),
        })
    }

    /// The growth of `reading` at which something first goes wrong, what that is, and the growth's relative error.
    fn search(&self, scenario: &Scenario, reading: &Workload) -> Option<(f64, HeadroomEnd, f64)> {
        let factors = self.likeliest_factors(scenario);
        let under = |growth: f64| self.simulate(scenario, &reading.times(growth), factors, TRIAL);
        let Boundary { fine, faulty } =
            STRIDES.search(1.0, [1.0, MOST_GROWTH], |growth| self.fault(scenario, &under(growth)));
        let (low, Some((high, end))) = (fine?, faulty) else {
            return Some((fine?, HeadroomEnd::Unseen, 0.0));
        };
        let growth = (low * high).sqrt();
        let error = self.error(scenario, reading, growth, &end, under);
        Some((growth, end, error))
    }

    fn fault(&self, scenario: &Scenario, state: &Prediction) -> Option<HeadroomEnd> {
        // More traffic can only improve throughput and cost.
        let is_missed = |target: &&Target| {
            target.subject.latency().is_some()
                && self.read(target.subject, scenario, state).is_some_and(|value| !target.is_met_by(value))
        };
        let missed = self.targets.iter().find(is_missed).cloned();
        missed.map(HeadroomEnd::Missed).or(state.queue().map(HeadroomEnd::Queue))
    }

    /// The relative error of `growth`. `under` simulates any growth.
    fn error(
        &self,
        scenario: &Scenario,
        reading: &Workload,
        growth: f64,
        end: &HeadroomEnd,
        under: impl Fn(f64) -> Prediction,
    ) -> f64 {
        let errors = self.model.traffic.errors;
        let of_lengths = errors.fresh.hypot(errors.output);
        // The speed matters as far as requests keep coming while others run: waiting clients fill seats by their number.
        let open = match reading.demand {
            Demand::Arrivals { .. } => 1.0,
            Demand::Users(count) => 1.0 - (self.model.present.in_flight() / count).min(1.0),
        };
        let of_speed = model_error(Figure::Mean(Latency::EndToEnd), growth, scenario.settings)
            .hypot(errors.rate)
            .hypot(of_lengths);
        let of_limit = match end {
            HeadroomEnd::Queue(Bound::Seats) | HeadroomEnd::Unseen => 0.0,
            HeadroomEnd::Queue(Bound::KvCache | Bound::TokenBudget) => of_lengths,
            // A latency that hardly rises with the traffic says little of where it meets its target.
            HeadroomEnd::Missed(Target { subject, .. }) => {
                let around = [0.0, 1.0].map(|more| under((growth.log2().floor() + more).exp2()));
                let [before, after] =
                    around.map(|state| self.anchor().read(*subject, &state).unwrap_or(f64::NAN));
                (model_error(*subject, growth, scenario.settings) / (after / before).log2())
                    .abs()
                    .min(std::f64::consts::LN_2)
            }
        };
        (open * of_speed).hypot(of_limit)
    }
}
