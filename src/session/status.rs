//! The judgements that a round can get.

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
pub enum EvidenceGap {
    ServerGone,
    ReplicasDown(Vec<String>),
    /// A replica, and for how long it gave no answer before it recovered.
    Silence(String, Seconds),
    /// A replica, and how often it restarted. A rollout restarts it once.
    Restarts(String, usize),
    /// Another group of the fleet, named by its model, is undecided.
    GroupUndecided(String),
    TargetUndecided,
    NotComparable,
    NotInBaseline,
    OnlyInBaseline(String),
}

impl EvidenceGap {
    /// Whether it is about the fleet, and not about the group whose round carries it.
    pub(super) fn is_of_fleet(&self) -> bool {
        matches!(self, Self::ReplicasDown(_) | Self::GroupUndecided(_) | Self::OnlyInBaseline(_))
    }
}

/// The result of `profile check`.
#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    Passed(PassReason),
    Undecided(UndecidedReason),
    Failed(FailReason),
}

/// Why a check passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassReason {
    NoBottleneck,
    TargetsMet,
    NoRegression,
    NoRegressionDespiteBottleneck,
}

/// Why a check neither passed nor failed.
#[derive(Clone, Debug, PartialEq)]
pub enum UndecidedReason {
    Gap(EvidenceGap),
    Interrupted,
    NotUnderLoad,
    WaitAtEnd,
    NoCause,
}

/// Why a check failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailReason {
    Outage,
    Bottleneck,
    Missed,
    Regressed,
}
