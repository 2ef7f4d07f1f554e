//! Where an engine's wall time went.

use serde::Serialize;

use crate::calibrate::{Load, StepModel, measured_stall};
use crate::model::efficiency::Pace;
use crate::model::step::{Costs, Demands};
use crate::observe::Observation;
use crate::observe::window::Activity;
use crate::serving::Requests;
use crate::units::{Seconds, Tokens};

/// One kind of work, or the lack of any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Reading the weights.
    Weights,
    /// Reading the KV cache.
    KvReads,
    /// Decode arithmetic that outlasts the reading.
    Arithmetic,
    /// Computing prompts.
    Prefill,
    /// Computing prompts again after a preemption.
    Recomputation,
    /// Verifying speculative tokens that were not accepted.
    RejectedDrafts,
    /// All-reduce between tensor-parallel GPUs.
    Interconnect,
    /// The GPU is idle although requests run.
    HostGaps,
    /// Kernel launches, scheduling, sampling, and what the model leaves out.
    Remainder,
    /// No request runs.
    Idle,
}

const PARTS: [Part; 10] = {
    use Part::*;
    [
        Weights,
        KvReads,
        Arithmetic,
        Prefill,
        Recomputation,
        RejectedDrafts,
        Interconnect,
        HostGaps,
        Remainder,
        Idle,
    ]
};

/// Shares of the wall time, which add up to 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget([f64; PARTS.len()]);

impl Budget {
    /// Adds the kinds of work to a step one by one, and charges each with the time that it adds.
    pub fn of(
        model: &StepModel,
        load: &Load,
        windows: &[Activity],
        total: &Activity,
        observation: &Observation,
    ) -> Self {
        let (config, pace) = (&model.config, Pace::new(&model.config, &model.belief.mean));
        let Load { requests, batch, .. } = *load;
        let kernels = |step: &Demands| pace.kernels(step);
        let useful = Requests { drafts: requests.tokens_per_step - 1.0, ..requests };
        let plain = Costs::new(config, &useful).step(batch, Tokens(0.0));
        let reading = Demands { weights: plain.weights, cache: plain.cache, ..Demands::default() };
        let steps = load.steps(config);
        let stages = [
            (Part::Weights, kernels(&Demands { cache: Seconds(0.0), ..reading })),
            (Part::KvReads, kernels(&reading)),
            (Part::Arithmetic, kernels(&plain)),
            (Part::RejectedDrafts, kernels(&steps.plain)),
            (
                Part::Prefill,
                Costs::new(config, &requests).steps(batch, requests.prefill_for(batch)).mean(kernels),
            ),
            (Part::Recomputation, steps.mean(kernels)),
            (Part::Interconnect, steps.mean(|step| kernels(step) + pace.all_reduce(step))),
        ];

        let mut budget = Self::default();
        let mut left = load.occupied;
        let mut charge = |part: Part, share: f64| {
            budget.0[part as usize] = share.max(0.0).min(left);
            left -= budget.0[part as usize];
        };
        let mut so_far = Seconds(0.0);
        for (part, time) in stages {
            charge(part, (time - so_far).0 * load.steps_per_second);
            so_far = so_far.max(time);
        }
        charge(Part::HostGaps, load.occupied * Load::host_share(observation));
        charge(Part::Remainder, 1.0);
        budget.0[Part::Idle as usize] = 1.0 - load.occupied;
        let stall =
            measured_stall(observation, windows, total, batch).unwrap_or(0.0).min(requests.most_stall(batch));
        budget.with_stall(stall * load.occupied)
    }

    /// Where steps were seen to stall for longer than the model gives their prompts, the measurement holds,
    /// as far as there is unexplained time.
    fn with_stall(mut self, stall: f64) -> Self {
        /// The fastest of many windows is up to a fifth under their mean with no prompt at all.
        const BEYOND_SCATTER: f64 = 0.3;
        if stall < BEYOND_SCATTER {
            return self;
        }
        let modelled = [Part::Prefill, Part::Recomputation, Part::Interconnect].map(|part| self.share(part));
        let moved = (stall - modelled.iter().sum::<f64>()).max(0.0).min(self.share(Part::Remainder));
        self.0[Part::Prefill as usize] += moved;
        self.0[Part::Remainder as usize] -= moved;
        self
    }

    pub fn idle() -> Self {
        Self(PARTS.map(|part| if part == Part::Idle { 1.0 } else { 0.0 }))
    }

    pub fn mean(budgets: &[Self]) -> Self {
        Self(
            PARTS.map(|part| {
                budgets.iter().map(|budget| budget.share(part)).sum::<f64>() / budgets.len() as f64
            }),
        )
    }

    pub fn share(&self, part: Part) -> f64 {
        self.0[part as usize]
    }

    pub fn parts(&self) -> impl Iterator<Item = (Part, f64)> {
        PARTS.into_iter().zip(self.0)
    }
}
