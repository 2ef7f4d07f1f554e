//! Where an engine's wall time went.

use serde::Serialize;

use crate::calibrate::{Load, StepModel, measured_stall};
use crate::model::efficiency::StepTimes;
use crate::model::experts::ExpertWork;
use crate::model::step::{StepWork, TokenCosts};
use crate::observe::Observation;
use crate::observe::window::Activity;
use crate::serving::Requests;
use crate::units::{Seconds, Tokens};

/// One kind of work, or the lack of any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "snake_case")]
pub enum TimeUse {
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
    /// All-reduce between tensor-parallel GPUs, and tokens on their way to other engines' experts.
    Interconnect,
    /// The GPU is idle although requests run.
    HostGaps,
    /// Kernel launches, scheduling, sampling, and what the model leaves out.
    Remainder,
    /// No request runs.
    Idle,
}

const PARTS: [TimeUse; 10] = {
    use TimeUse::*;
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
pub struct TimeShares([f64; PARTS.len()]);

impl TimeShares {
    /// Adds the kinds of work to a step one by one, and charges each with the time that it adds.
    pub fn of(
        model: &StepModel,
        load: &Load,
        windows: &[Activity],
        total: &Activity,
        observation: &Observation,
    ) -> Self {
        let (config, times) = (&model.config, StepTimes::typical(&model.config).scaled(&model.factors.mean));
        let Load { requests, batch, .. } = *load;
        let kernels = |step: &StepWork| times.kernels(step);
        let useful = Requests { drafts: requests.tokens_per_step - 1.0, ..requests };
        let plain = TokenCosts::new(config, &useful).step(batch, Tokens(0.0));
        let experts = ExpertWork { weights: plain.experts.weights, ..ExpertWork::default() };
        let reading = StepWork { weights: plain.weights, cache: plain.cache, experts, ..StepWork::default() };
        let steps = load.steps(config);
        let first_time = TokenCosts::new(config, &requests).steps(batch, requests.prefill_for(batch));
        let stages = [
            (TimeUse::Weights, kernels(&StepWork { cache: Seconds(0.0), ..reading })),
            (TimeUse::KvReads, kernels(&reading)),
            (TimeUse::Arithmetic, kernels(&plain)),
            (TimeUse::RejectedDrafts, kernels(&steps.plain)),
            (TimeUse::Prefill, first_time.mean(kernels)),
            (TimeUse::Recomputation, steps.mean(kernels)),
            (TimeUse::Interconnect, steps.mean(|step| kernels(step) + times.all_reduce(step))),
        ];

        let mut shares = Self::default();
        let mut left = load.occupied;
        let mut charge = |part: TimeUse, share: f64| {
            shares.0[part as usize] = share.max(0.0).min(left);
            left -= shares.0[part as usize];
        };
        let mut so_far = Seconds(0.0);
        for (part, time) in stages {
            charge(part, (time - so_far).0 * load.steps_per_second);
            so_far = so_far.max(time);
        }
        charge(TimeUse::HostGaps, load.occupied * Load::host_share(observation));
        charge(TimeUse::Remainder, 1.0);
        shares.0[TimeUse::Idle as usize] = 1.0 - load.occupied;
        let stall = measured_stall(observation, windows, total, batch)
            .unwrap_or(0.0)
            .min(requests.most_stall(batch, config.scheduling));
        shares.with_stall(stall * load.occupied)
    }

    /// If the measured prefill stall is larger than the modelled one, moves the difference from `Remainder` to
    /// `Prefill`, as far as `Remainder` has time to give.
    fn with_stall(mut self, stall: f64) -> Self {
        /// A smaller stall may be noise: even with no prefill, the fastest of many windows is up to 20% under the mean.
        const BEYOND_SCATTER: f64 = 0.3;
        if stall < BEYOND_SCATTER {
            return self;
        }
        let modelled =
            [TimeUse::Prefill, TimeUse::Recomputation, TimeUse::Interconnect].map(|part| self.share(part));
        let moved = (stall - modelled.iter().sum::<f64>()).max(0.0).min(self.share(TimeUse::Remainder));
        self.0[TimeUse::Prefill as usize] += moved;
        self.0[TimeUse::Remainder as usize] -= moved;
        self
    }

    pub fn idle() -> Self {
        Self(PARTS.map(|part| if part == TimeUse::Idle { 1.0 } else { 0.0 }))
    }

    pub fn mean(all: &[Self]) -> Self {
        Self(PARTS.map(|part| all.iter().map(|shares| shares.share(part)).sum::<f64>() / all.len() as f64))
    }

    pub fn share(&self, part: TimeUse) -> f64 {
        self.0[part as usize]
    }

    pub fn parts(&self) -> impl Iterator<Item = (TimeUse, f64)> {
        PARTS.into_iter().zip(self.0)
    }
}
