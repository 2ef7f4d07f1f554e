//! The loop of measuring, restarting and measuring again, apart from any terminal or clock.

pub mod measurement;
pub mod server;
pub mod servers;
pub mod status;
pub mod survey;
pub mod wait;
pub mod watch;

use self::status::{Gap, Status};
use self::survey::Survey;
use crate::delta::{self, Delta, Difference, Verdict};
use crate::diagnose::choice::Fix;
use crate::diagnose::{self, Diagnosis, History};
use crate::forecast::{Forecast, Forecaster};
use crate::observe::Observation;
use crate::observe::fleet::Fleet;
use crate::targets::{Judged, Target};

/// One measurement of a group of like replicas, and all that follows from it.
#[derive(Clone, Debug)]
pub struct Round {
    pub observation: Observation,
    pub diagnosis: Diagnosis,
    pub targets: Vec<Judged>,
    /// From the round before.
    pub delta: Option<Delta>,
    /// What the round before forecast for the changes that were then made.
    pub forecast: Option<Forecast>,
    pub gap: Option<Gap>,
}

/// What the operator is asked for after a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Restart,
    GoBack,
    SendLoad,
    /// Nothing is left to mend.
    Quiet,
    /// No flag mends what is left.
    Wall,
    /// No cause could be named, and the report says why.
    Undecided,
}

#[derive(Debug, Default)]
pub struct Session {
    targets: Vec<Target>,
    surveys: Vec<Survey>,
    /// The last survey is one that the user gave to compare with.
    is_against_baseline: bool,
}

impl Session {
    pub fn new(targets: Vec<Target>) -> Self {
        Self { targets, ..Self::default() }
    }

    /// The rounds of the group that led the last survey.
    pub fn rounds(&self) -> Vec<&Round> {
        self.surveys.last().map_or(Vec::new(), |last| self.rounds_up_to(last.lead()))
    }

    /// The rounds of the group that `latest` is the last survey's round of.
    pub fn rounds_up_to(&self, latest: &Round) -> Vec<&Round> {
        self.rounds_of(&latest.observation, self.surveys.last().map_or(0, |last| last.rounds().len()))
    }

    /// Those that were kept, oldest first.
    pub fn surveys(&self) -> &[Survey] {
        &self.surveys
    }

    pub fn judge(&self, fleet: Fleet) -> Survey {
        self.judge_each(fleet).into_one(self.is_against_baseline)
    }

    /// No group answers for another, or for a replica that is down.
    fn judge_each(&self, fleet: Fleet) -> Survey {
        let groups = fleet.groups.len();
        let rounds = fleet.groups.into_iter().map(|group| self.round(&self.rounds_of(&group, groups), group));
        Survey::new(rounds.collect(), fleet.caveats, self.surveys.last())
    }

    /// Makes `survey` the one that the next is held against.
    pub fn keep(&mut self, survey: Survey) {
        self.surveys.push(survey);
        self.is_against_baseline = false;
    }

    /// As `keep`, and the next round is no all-clear unless it can be compared.
    pub fn keep_baseline(&mut self, baseline: Fleet) {
        self.keep(self.judge(baseline));
        self.is_against_baseline = true;
    }

    fn rounds_of(&self, group: &Observation, groups: usize) -> Vec<&Round> {
        self.surveys.iter().filter_map(|survey| survey.counterpart(group, groups)).collect()
    }

    fn round(&self, earlier: &[&Round], observation: Observation) -> Round {
        let delta = earlier.last().map(|last| delta::compare(&last.observation, &observation, &self.targets));
        let mut round = Round {
            diagnosis: diagnose::diagnose(&observation, &history(earlier, delta.as_ref()), &self.targets),
            forecast: earlier.last().zip(delta.as_ref()).and_then(|(last, delta)| last.forecast_for(delta)),
            targets: self.targets.iter().map(|target| target.judge(&observation)).collect(),
            observation,
            delta,
            gap: None,
        };
        round.settle(round.own_gap(self.is_against_baseline));
        round
    }
}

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
        history.treated = round.diagnosis.primary().map(|found| found.cause).filter(|_| !followed.is_empty());
        if outcome.verdict.is_regression() || outcome.verdict == Verdict::Same {
            history.spent.extend(followed);
        }
    }
    history
}

impl Round {
    /// What this round forecasts for the changes in `delta`. Under other traffic there is no forecast to score.
    fn forecast_for(&self, delta: &Delta) -> Option<Forecast> {
        if delta.settings.is_empty() || delta.obstacle.is_some() {
            return None;
        }
        let own = || {
            let edits: Vec<_> = delta.settings.iter().map(Difference::edit).collect::<Option<_>>()?;
            Forecaster::new(&self.observation, self.diagnosis.model.as_ref(), &[]).ok()?.forecast(&edits).ok()
        };
        // A setting that shows only in part is taken to be the one advised.
        let is_followed = |fix: &&Fix| {
            delta.settings.iter().all(|made| fix.edits.iter().any(|advised| made.follows(advised)))
        };
        own().or_else(|| self.diagnosis.fix().filter(is_followed)?.forecast.clone().ok())
    }

    pub fn next(&self) -> Next {
        let regressed = self.has_regressed() && self.delta.iter().any(|delta| !delta.settings.is_empty());
        // A fix that sets anew each flag that did harm makes the way back a restart too many.
        let undoes_it = |fix: &Fix| {
            let is_set = |made: &Difference| fix.edits.iter().any(|edit| made.is_in_flag_of(edit));
            self.delta.iter().flat_map(|delta| &delta.settings).all(is_set)
        };
        match self.status() {
            Status::Idle => Next::SendLoad,
            _ if self.diagnosis.fix().is_some_and(|fix| !regressed || undoes_it(fix)) => Next::Restart,
            _ if regressed => Next::GoBack,
            Status::Healthy | Status::Tuning => Next::Quiet,
            Status::Bottleneck => Next::Wall,
            Status::Inconclusive => Next::Undecided,
        }
    }
}
