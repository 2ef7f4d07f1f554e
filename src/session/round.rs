//! One round, and its judgement. The text, the JSON `status`, the watch and the exit code all follow that.

use super::status::{Check, EvidenceGap, FailReason, PassReason, Status, UndecidedReason};
use crate::delta::{self, Delta, DeltaVerdict, Difference};
use crate::diagnose::choice::Fix;
use crate::diagnose::{self, Diagnosis, History, Verdict};
use crate::forecast::{Forecast, Forecaster};
use crate::observe::{DataProblem, OUTAGE, Observation};
use crate::serving::{ShellCommand, TraceCapture};
use crate::targets::{Target, TargetOutcome, TargetResult};

/// One measurement of a group of replicas that are alike, with its diagnosis and comparison.
#[derive(Clone, Debug)]
pub struct Round {
    pub observation: Observation,
    pub diagnosis: Diagnosis,
    pub targets: Vec<TargetResult>,
    /// The comparison with the previous round.
    pub delta: Option<Delta>,
    /// What the previous round forecast for the changes that were then made.
    pub forecast: Option<Forecast>,
    pub gap: Option<EvidenceGap>,
}

/// What the operator is asked for after a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextStep {
    Restart,
    GoBack,
    SendLoad,
    NothingToFix,
    /// There is a bottleneck, and no flag fixes it.
    NoFlagLeft,
    /// No cause could be named, and the report says why.
    NoCause,
}

impl Round {
    /// `earlier` are the group's rounds so far. `is_against_baseline` if the user named the last of
    /// them, and so asked for the comparison.
    pub(super) fn new(
        observation: Observation,
        targets: &[Target],
        earlier: &[&Self],
        is_against_baseline: bool,
    ) -> Self {
        let delta = earlier.last().map(|last| delta::compare(&last.observation, &observation, targets));
        let mut round = Self {
            diagnosis: diagnose::diagnose(&observation, &history(earlier, delta.as_ref()), targets),
            forecast: earlier.last().zip(delta.as_ref()).and_then(|(last, delta)| last.forecast_for(delta)),
            targets: targets.iter().map(|target| target.judge(&observation)).collect(),
            observation,
            delta,
            gap: None,
        };
        round.add_gap(round.own_gap(is_against_baseline));
        round
    }

    pub fn status(&self) -> Status {
        match &self.diagnosis.verdict {
            _ if self.diagnosis.has_bottleneck() => Status::Bottleneck,
            Verdict::BadData(DataProblem::Idle) => Status::Idle,
            Verdict::NoFault if self.gap.is_none() => Status::Healthy,
            Verdict::Found(_) if self.gap.is_none() => Status::Tuning,
            _ => Status::Inconclusive,
        }
    }

    /// Targets or a baseline decide the check if given. The only cause that then fails it is an outage, as unanswered
    /// requests are in no latency histogram. A certain failure outranks missing evidence.
    pub fn check(&self) -> Check {
        let cause = self.diagnosis.primary();
        let is_judged_by_cause = self.targets.is_empty() && self.delta.is_none();
        // Requests that still wait at the end are not yet in the latency histograms.
        let ends_badly = matches!(
            self.diagnosis.verdict,
            Verdict::LateQueue(_) | Verdict::BadData(DataProblem::NoProgress)
        ) || cause.and_then(|found| found.during).is_some_and(|period| period.is_ongoing());
        match (&self.gap, self.status()) {
            (Some(gap @ (EvidenceGap::ServerGone | EvidenceGap::NotInBaseline)), _) => {
                Check::Undecided(UndecidedReason::Gap(gap.clone()))
            }
            (_, Status::Bottleneck) if is_judged_by_cause => Check::Failed(FailReason::Bottleneck),
            _ if cause.is_some_and(|found| found.cause.is_outage()) => Check::Failed(FailReason::Outage),
            _ if self.observation.data_problem().is_some() => Check::Undecided(UndecidedReason::NotUnderLoad),
            _ if self.missed().next().is_some() => Check::Failed(FailReason::Missed),
            _ if self.has_regressed() => Check::Failed(FailReason::Regressed),
            (Some(gap), _) => Check::Undecided(UndecidedReason::Gap(gap.clone())),
            _ if ends_badly => Check::Undecided(UndecidedReason::WaitAtEnd),
            (_, Status::Bottleneck) if self.delta.is_some() => {
                Check::Passed(PassReason::NoRegressionDespiteBottleneck)
            }
            _ if self.delta.is_some() => Check::Passed(PassReason::NoRegression),
            _ if !is_judged_by_cause => Check::Passed(PassReason::TargetsMet),
            (_, Status::Healthy | Status::Tuning) => Check::Passed(PassReason::NoBottleneck),
            _ => Check::Undecided(UndecidedReason::NoCause),
        }
    }

    pub fn missed(&self) -> impl Iterator<Item = &TargetResult> {
        self.targets.iter().filter(|judged| judged.outcome == TargetOutcome::Missed)
    }

    pub fn has_regressed(&self) -> bool {
        self.delta.as_ref().is_some_and(|delta| delta.verdict.is_regression())
    }

    fn own_gap(&self, is_against_baseline: bool) -> Option<EvidenceGap> {
        let replicas = || self.observation.present_replicas();
        if self.observation.read_status.server_is_gone() {
            Some(EvidenceGap::ServerGone)
        } else if is_against_baseline && self.delta.is_none() {
            Some(EvidenceGap::NotInBaseline)
        } else if let Some(replica) = replicas().find(|replica| replica.restarts > 1) {
            Some(EvidenceGap::Restarts(replica.name.clone(), replica.restarts))
        } else if let Some(replica) = replicas().find(|replica| replica.longest_silence >= OUTAGE) {
            Some(EvidenceGap::Silence(replica.name.clone(), replica.longest_silence))
        } else if is_against_baseline && self.delta.iter().any(|delta| delta.confounder.is_some()) {
            Some(EvidenceGap::NotComparable)
        } else {
            let is_undecided = |judged: &TargetResult| judged.outcome == TargetOutcome::Inconclusive;
            self.targets.iter().any(is_undecided).then_some(EvidenceGap::TargetUndecided)
        }
    }

    /// Keeps the first gap that it is given. A gap also withholds tuning advice, which implies a healthy server.
    pub(super) fn add_gap(&mut self, gap: Option<EvidenceGap>) {
        self.gap = self.gap.take().or(gap);
        if self.gap.is_some() {
            self.diagnosis.hold_tuning();
        }
    }

    /// This round's forecast for the changes in `delta`. `None` if the traffic differed, as it could not be scored.
    fn forecast_for(&self, delta: &Delta) -> Option<Forecast> {
        if delta.settings.is_empty() || delta.confounder.is_some() {
            return None;
        }
        let own = || {
            let edits: Vec<_> = delta.settings.iter().map(Difference::edit).collect::<Option<_>>()?;
            Forecaster::new(&self.observation, self.diagnosis.model.as_ref(), &[]).ok()?.forecast(&edits).ok()
        };
        // If a change was read only in part, assume that it is the advised one and use the fix's forecast.
        let is_followed = |fix: &&Fix| {
            delta.settings.iter().all(|made| fix.edits.iter().any(|advised| made.follows(advised)))
        };
        own().or_else(|| self.diagnosis.fix().filter(is_followed)?.forecast.clone().ok())
    }

    /// Whether this round is worse than the previous one after a change of settings.
    pub fn has_harmful_change(&self) -> bool {
        self.has_regressed() && self.delta.iter().any(|delta| !delta.settings.is_empty())
    }

    /// The command that undoes a harmful change, where running it by hand would work.
    pub fn rollback_command(&self) -> Option<ShellCommand> {
        self.delta.as_ref()?.rollback.clone().filter(|_| !self.observation.setup.is_supervised())
    }

    /// How to capture a trace, where the metrics cannot see further.
    pub fn trace_capture(&self) -> Option<TraceCapture> {
        let Observation { setup, target, .. } = &self.observation;
        let capture = self.diagnosis.needs_trace().then(|| setup.launch.trace_capture(target))?;
        Some(TraceCapture {
            command: capture.command.filter(|_| self.observation.address().is_some()),
            ..capture
        })
    }

    pub fn next(&self) -> NextStep {
        let regressed = self.has_harmful_change();
        // If the fix sets every flag that did harm, a rollback first would be a needless restart.
        let undoes_it = |fix: &Fix| {
            let is_set = |made: &Difference| fix.edits.iter().any(|edit| made.is_in_flag_of(edit));
            self.delta.iter().flat_map(|delta| &delta.settings).all(is_set)
        };
        match self.status() {
            Status::Idle => NextStep::SendLoad,
            _ if self.diagnosis.fix().is_some_and(|fix| !regressed || undoes_it(fix)) => NextStep::Restart,
            _ if regressed => NextStep::GoBack,
            Status::Healthy | Status::Tuning => NextStep::NothingToFix,
            Status::Bottleneck => NextStep::NoFlagLeft,
            Status::Inconclusive => NextStep::NoCause,
        }
    }
}

/// What the rules are told of earlier rounds: which advice was followed, and which of it did not help.
fn history<'a>(rounds: &[&'a Round], latest: Option<&Delta>) -> History<'a> {
    let outcomes = rounds.iter().skip(1).map(|round| round.delta.as_ref()).chain([latest]);
    let mut history = History {
        observations: rounds.iter().map(|round| &round.observation).collect(),
        has_regressed: latest.is_some_and(|delta| delta.verdict.is_regression()),
        ..History::default()
    };
    for (round, outcome) in rounds.iter().zip(outcomes) {
        let Some(outcome) = outcome else { continue };
        let advised = round.diagnosis.fix().into_iter().flat_map(|fix| &fix.edits);
        let followed: Vec<_> =
            advised.filter(|edit| outcome.settings.iter().any(|made| made.follows(edit))).collect();
        history.last_fixed =
            round.diagnosis.primary().map(|found| found.cause).filter(|_| !followed.is_empty());
        if outcome.verdict.is_regression() || outcome.verdict == DeltaVerdict::Same {
            history.unhelpful.extend(followed);
        }
    }
    history
}
