//! The one judgement of a round. The text, the JSON `status`, the watch and the exit code all follow it.

use super::Round;
use crate::diagnose::Verdict;
use crate::observe::{Doubt, OUTAGE};
use crate::targets::{Judged, Outcome};
use crate::units::Seconds;

/// How a round is judged, in rising need of attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Idle,
    Healthy,
    Tuning,
    Inconclusive,
    Bottleneck,
}

/// Why a round cannot be called healthy, although its own figures may show no fault.
#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    ServerGone,
    ReplicasDown(Vec<String>),
    /// A replica, and for how long it gave no answer before it went on.
    Silence(String, Seconds),
    /// A replica, and how often it restarted. A rollout restarts it once.
    Restarts(String, usize),
    /// Another group of the fleet, by its model.
    GroupUndecided(String),
    TargetUndecided,
    NotComparable,
    NotInBaseline,
    OnlyInBaseline(String),
}

impl Gap {
    /// Whether it is about the fleet, and not about the group whose round carries it.
    pub(super) fn is_of_fleet(&self) -> bool {
        matches!(self, Self::ReplicasDown(_) | Self::GroupUndecided(_) | Self::OnlyInBaseline(_))
    }
}

/// The result of `profile check`.
#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    Passed(Pass),
    Undecided(Undecided),
    Failed(Failure),
}

/// Why a check passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    NoBottleneck,
    TargetsMet,
    NoRegression,
    NoRegressionDespiteBottleneck,
}

/// Why a check neither passed nor failed.
#[derive(Clone, Debug, PartialEq)]
pub enum Undecided {
    Gap(Gap),
    Interrupted,
    NotUnderLoad,
    WaitAtEnd,
    NoCause,
}

/// Why a check failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Outage,
    Bottleneck,
    Missed,
    Regressed,
}

impl Round {
    pub fn status(&self) -> Status {
        match &self.diagnosis.verdict {
            _ if self.diagnosis.has_bottleneck() => Status::Bottleneck,
            Verdict::Doubtful(Doubt::Idle) => Status::Idle,
            Verdict::NoFault if self.gap.is_none() => Status::Healthy,
            Verdict::Found(_) if self.gap.is_none() => Status::Tuning,
            _ => Status::Inconclusive,
        }
    }

    /// With targets or a baseline, those decide. The only cause that then fails a check is an outage, as
    /// unanswered requests are in no latency histogram. A certain failure outranks a doubt.
    pub fn check(&self) -> Check {
        let cause = self.diagnosis.primary();
        let is_judged_by_cause = self.targets.is_empty() && self.delta.is_none();
        // Requests that still wait at the end are not yet in the latency histograms.
        let ends_badly =
            matches!(self.diagnosis.verdict, Verdict::LateQueue(_) | Verdict::Doubtful(Doubt::NoProgress))
                || cause.and_then(|found| found.during).is_some_and(|spell| spell.is_ongoing());
        match (&self.gap, self.status()) {
            (Some(gap @ (Gap::ServerGone | Gap::NotInBaseline)), _) => {
                Check::Undecided(Undecided::Gap(gap.clone()))
            }
            (_, Status::Bottleneck) if is_judged_by_cause => Check::Failed(Failure::Bottleneck),
            _ if cause.is_some_and(|found| found.cause.is_outage()) => Check::Failed(Failure::Outage),
            _ if self.observation.doubt().is_some() => Check::Undecided(Undecided::NotUnderLoad),
            _ if self.missed().next().is_some() => Check::Failed(Failure::Missed),
            _ if self.has_regressed() => Check::Failed(Failure::Regressed),
            (Some(gap), _) => Check::Undecided(Undecided::Gap(gap.clone())),
            _ if ends_badly => Check::Undecided(Undecided::WaitAtEnd),
            (_, Status::Bottleneck) if self.delta.is_some() => {
                Check::Passed(Pass::NoRegressionDespiteBottleneck)
            }
            _ if self.delta.is_some() => Check::Passed(Pass::NoRegression),
            _ if !is_judged_by_cause => Check::Passed(Pass::TargetsMet),
            (_, Status::Healthy | Status::Tuning) => Check::Passed(Pass::NoBottleneck),
            _ => Check::Undecided(Undecided::NoCause),
        }
    }

    pub fn missed(&self) -> impl Iterator<Item = &Judged> {
        self.targets.iter().filter(|judged| judged.outcome == Outcome::Missed)
    }

    pub fn has_regressed(&self) -> bool {
        self.delta.as_ref().is_some_and(|delta| delta.verdict.is_regression())
    }

    /// `is_against_baseline` where the user named the earlier run, and so asked for the comparison.
    pub(super) fn own_gap(&self, is_against_baseline: bool) -> Option<Gap> {
        let replicas = || self.observation.present_replicas();
        if self.observation.reception.server_is_gone() {
            Some(Gap::ServerGone)
        } else if is_against_baseline && self.delta.is_none() {
            Some(Gap::NotInBaseline)
        } else if let Some(replica) = replicas().find(|replica| replica.restarts > 1) {
            Some(Gap::Restarts(replica.name.clone(), replica.restarts))
        } else if let Some(replica) = replicas().find(|replica| replica.longest_silence >= OUTAGE) {
            Some(Gap::Silence(replica.name.clone(), replica.longest_silence))
        } else if is_against_baseline && self.delta.iter().any(|delta| delta.obstacle.is_some()) {
            Some(Gap::NotComparable)
        } else {
            self.targets
                .iter()
                .any(|judged| judged.outcome == Outcome::Inconclusive)
                .then_some(Gap::TargetUndecided)
        }
    }

    /// Keeps the first gap that it is given. A gap also withholds tuning advice, which implies a healthy server.
    pub(super) fn settle(&mut self, gap: Option<Gap>) {
        self.gap = self.gap.take().or(gap);
        if self.gap.is_some() {
            self.diagnosis.hold_tuning();
        }
    }
}
