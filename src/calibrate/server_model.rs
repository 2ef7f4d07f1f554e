//! An observed server as the simulation has it: its step model, refined by how long first tokens took.

mod answer_limit;
mod rivals;

use super::distribution::{Distribution, Measurement};
use super::load::Load;
use super::step_model::StepModel;
use super::traffic_model::TrafficModel;
use crate::model::efficiency::{Factors, StepTimes};
use crate::model::step::TokenCosts;
use crate::model::{AtBatch, Bound, Calibration, Prediction, Reference, Trial, predict};
use crate::observe::Observation;
use crate::serving::{Config, Counter, Latency, Workload};
use crate::stats::Estimate;
use crate::units::Seconds;

/// The trial behind each best estimate. It draws every quantile of the lengths and gaps four times.
pub const MAIN_TRIAL: Trial = Trial { seed: 0, requests: 1024 };
/// The error of a simulated wait for a first token, where nothing queues: what share of a step it waits is not exact.
const FIRST_TOKEN_ERROR: f64 = 0.03;

/// Waves about double the wait, and the nearer of two guesses is off by up to half of that.
const WAVES_ERROR: f64 = 0.35;

/// All that `predict` needs to know of an observed server.
#[derive(Clone, Debug)]
pub struct ServerModel {
    pub config: Config,
    /// `None` for a server that was never measured.
    pub reference: Option<Reference>,
    pub factors: Distribution,
    pub traffic: TrafficModel,
    /// The simulation of the server as it was measured.
    pub present: Prediction,
    /// Other explanations of the same measurement. A range reaches what each of them foretells.
    pub rivals: Vec<Self>,
}

/// How far a mean first token is taken to tell the time of a prompt's steps.
#[derive(Clone, Copy, PartialEq)]
enum FirstTokens {
    /// A queue or waves may be part of it.
    InDoubt,
    AtFaceValue,
}

impl ServerModel {
    pub fn of(observation: &Observation, steps: &StepModel) -> Option<Self> {
        let (load, traffic) = (Load::of_busiest(observation)?, TrafficModel::of(observation)?);
        let (reference, factors) = (Some(steps.reference(observation, &load)), steps.factors.clone());
        let mut model = Self {
            config: steps.config.clone(),
            reference,
            factors,
            traffic,
            present: Prediction::default(),
            rivals: Vec::new(),
        };
        model.present = model.simulate_present();
        model.look_for_answer_limit(observation);
        model.rivals = model.find_rivals(observation, &load);
        model.look_for_waves(observation);
        Some(model.refined(observation, &load, FirstTokens::InDoubt))
    }

    /// A well-run server that was never measured.
    pub fn typical(steps: &StepModel, traffic: TrafficModel) -> Self {
        Self {
            config: steps.config.clone(),
            reference: None,
            factors: steps.factors.clone(),
            traffic,
            present: Prediction::default(),
            rivals: Vec::new(),
        }
    }

    /// Whether the measured server's KV pool is known.
    pub fn has_pool(&self) -> bool {
        self.reference.as_ref().is_some_and(|reference| reference.pool.is_some())
    }

    pub fn calibration(&self, factors: Factors) -> Calibration<'_> {
        Calibration { factors, reference: self.reference.as_ref() }
    }

    pub fn predict(
        &self,
        config: &Config,
        workload: &Workload,
        factors: Factors,
        trial: Trial,
    ) -> Prediction {
        predict(config, workload, &self.calibration(factors), trial)
    }

    fn simulate_present(&self) -> Prediction {
        self.predict(&self.config, &self.traffic.likeliest, self.factors.mean, MAIN_TRIAL)
    }

    /// Takes the lengths to be equal, if that explains the first token better.
    fn look_for_waves(&mut self, observation: &Observation) {
        // Where prompts go first, a wave multiplies the wait by half its clients, so waves fit many a slow server by
        // chance. They also need a length that someone would have typed.
        let is_round = |length: Estimate| [10.0, 16.0].iter().any(|unit| length.value % unit == 0.0);
        if self.config.scheduling.prefills_first && !observation.measured.output_tokens.is_some_and(is_round)
        {
            return;
        }
        let Some((waves, measured)) =
            self.traffic.in_waves().zip(observation.measured.mean(Latency::FirstToken))
        else {
            return;
        };
        let state = self.predict(&self.config, &waves, self.factors.mean, MAIN_TRIAL);
        let gap = |state: &Prediction| Some((state.mean(Latency::FirstToken)?.0 / measured.value).ln().abs());
        if gap(&state) < gap(&self.present) {
            (self.traffic.likeliest, self.present) = (waves, state);
        }
    }

    fn refined(mut self, observation: &Observation, load: &Load, trust: FirstTokens) -> Self {
        if let Some(factors) = self.factors_by_first_tokens(observation, load, trust) {
            self.factors = factors;
            self.present = self.simulate_present();
        }
        self
    }

    fn factors_by_first_tokens(
        &self,
        observation: &Observation,
        load: &Load,
        trust: FirstTokens,
    ) -> Option<Distribution> {
        /// The fit knows the mean step about this well.
        const STEP_ERROR: f64 = 0.01;
        let mut measurements =
            Some(self.first_token_measurements(observation, load, trust)).filter(|all| !all.is_empty())?;
        // The covariance keeps the mean step only for small moves of the factors, so it is given again.
        let (steps, typical) = (load.steps(&self.config), StepTimes::typical(&self.config));
        let step = move |factors: &Factors| steps.mean(|step| typical.scaled(factors).time(step)).0.ln();
        measurements.push(Measurement {
            value: step(&self.factors.mean),
            deviation: STEP_ERROR,
            model: Box::new(step),
        });
        Some(self.factors.given(&measurements))
    }

    /// The time per token tells the cost of reading memory. These tell that of arithmetic, and of the API server.
    fn first_token_measurements<'a>(
        &'a self,
        observation: &Observation,
        load: &Load,
        trust: FirstTokens,
    ) -> Vec<Measurement<'a>> {
        let (config, present, total) = (&self.config, &self.present, &observation.server.total);
        let (typical, prompt) = (StepTimes::typical(config), self.traffic.likeliest.mean_prompt());
        let front_end = move |factors: &Factors| typical.scaled(factors).front_end(prompt);
        // A fit needs many evaluations, so it scales the one simulated time by the closed form. A request waits for
        // `steps` steps of others, and then for its own.
        let scaled = |simulated: Seconds, steps: f64| {
            let costs = TokenCosts::new(config, &load.requests);
            let closed = move |factors: &Factors, batch: f64| {
                let clock = self.calibration(*factors).clock(config, &typical);
                let state = AtBatch::new(&costs, batch, |step| clock.time(step));
                state.prefill + state.step * steps * batch.min(1.0)
            };
            let (factor, batch) = (
                simulated / closed(&self.factors.mean, present.batch_per_engine()),
                load.batch * load.occupied,
            );
            move |factors: &Factors| closed(factors, batch) * factor
        };
        // The simulation has the lengths of these same requests, so chance is left only in which of them met.
        // That moves one request's wait by about half.
        let sampling = 0.5 / self.traffic.requests.max(1.0).sqrt();
        let measurement =
            |value: Seconds, error: f64, model: Box<dyn Fn(&Factors) -> Seconds + 'a>| Measurement {
                value: value.0.ln(),
                deviation: FIRST_TOKEN_ERROR.hypot(error),
                model: Box::new(move |factors| model(factors).0.ln()),
            };
        let prefill = total.per(Counter::PrefillSeconds, Counter::Completions).map(Seconds);
        let first_token = observation.measured.mean(Latency::FirstToken);
        let mut measurements = Vec::new();
        if let Some((prefill, outside)) = prefill.zip(total.time_outside_engine()) {
            let wait = present.wait_for_step();
            measurements.push(measurement(prefill, sampling, Box::new(scaled(present.prefill_time(), 1.0))));
            // The simulation does not follow which step a request met, if it then had to queue.
            if !self.queues() {
                measurements.push(measurement(
                    outside,
                    sampling,
                    Box::new(move |factors| front_end(factors) + wait),
                ));
            }
        } else if let Some((measured, simulated)) = first_token.zip(present.mean(Latency::FirstToken))
            && self.is_unqueued(Seconds(measured.value), simulated, trust)
        {
            let in_engine = scaled(simulated - front_end(&self.factors.mean), 1.5);
            let model = Box::new(move |factors: &Factors| in_engine(factors) + front_end(factors));
            // How far clients stay in waves depends on how their lengths vary, which means alone do not show.
            let of_waves = if trust == FirstTokens::InDoubt && self.traffic.in_waves().is_some() {
                WAVES_ERROR
            } else {
                0.0
            };
            measurements.push(measurement(Seconds(measured.value), sampling.hypot(of_waves), model));
        }
        measurements.retain(|measurement| measurement.value.is_finite());
        measurements
    }

    /// Whether neither first token waited in a queue, whose length would say nothing of a step.
    fn is_unqueued(&self, measured: Seconds, simulated: Seconds, trust: FirstTokens) -> bool {
        /// A wrong step model does not explain a wait of this many times the simulated one.
        const QUEUED: f64 = 3.0;
        match trust {
            FirstTokens::InDoubt => !self.queues() && measured < simulated * QUEUED,
            // A wait for other prompts grows with their steps, as the request's own do.
            FirstTokens::AtFaceValue => {
                !self.present.queues_for(Bound::Seats) && !self.present.queues_for(Bound::KvCache)
            }
        }
    }

    fn queues(&self) -> bool {
        Bound::ALL.into_iter().any(|bound| self.present.queues_for(bound))
    }
}
