//! One measurement of a fleet: a round for each group of replicas that are alike.

use std::collections::BTreeSet;

use super::measurement::Ending;
use super::round::Round;
use super::status::{Check, EvidenceGap, Status, UndecidedReason};
use crate::diagnose::Verdict;
use crate::observe::Observation;
use crate::observe::fleet::{Fleet, FleetCaveats};
use crate::observe::replica::Presence;
use crate::targets::Target;

/// The rounds of all groups that were measured together.
#[derive(Clone, Debug)]
pub struct FleetRound {
    /// The rounds, the most urgent first. Never empty.
    rounds: Vec<Round>,
    pub caveats: FleetCaveats,
    /// Models that were in the measurement before, and are not in this one.
    pub vanished: BTreeSet<String>,
}

impl FleetRound {
    /// Judges each group by itself, against its own rounds in `earlier`.
    pub(super) fn new(fleet: Fleet, targets: &[Target], earlier: &[Self], is_against_baseline: bool) -> Self {
        let groups = fleet.groups.len();
        let judge = |group| {
            let own = Self::counterparts(earlier, &group, groups);
            Round::new(group, targets, &own, is_against_baseline)
        };
        let mut rounds: Vec<_> = fleet.groups.into_iter().map(judge).collect();
        let waiting = |round: &Round| round.observation.server.total.waiting.mean().unwrap_or(0.0);
        rounds.sort_by(|one, other| {
            urgency(one).cmp(&urgency(other)).then(waiting(other).total_cmp(&waiting(one)))
        });
        let mut judged = Self { rounds, caveats: fleet.caveats, vanished: BTreeSet::new() };
        if let Some(before) = earlier.last() {
            let lost = |round: &&Round| judged.counterpart(&round.observation, before.rounds.len()).is_none();
            judged.vanished =
                before.rounds.iter().filter(lost).map(|round| round.observation.model().to_owned()).collect();
        }
        judged
    }

    /// Adds the fleet's evidence gaps to the lead round, so that it is not healthy while a part is unjudged.
    pub(super) fn with_fleet_gaps(mut self, is_against_baseline: bool) -> Self {
        let replicas = self.rounds.iter().flat_map(|round| &round.observation.replicas);
        let silent = replicas.filter(|one| matches!(one.presence, Presence::Silent(_))).map(|one| &one.name);
        let down: Vec<_> = self.caveats.unread.keys().chain(silent).cloned().collect();
        let undecided = self.deciding().skip(1).find(|round| matches!(round.check(), Check::Undecided(_)));
        let vanished = self.vanished.first().filter(|_| is_against_baseline).cloned();
        let gap = ((!down.is_empty()).then_some(EvidenceGap::ReplicasDown(down)))
            .or_else(|| Some(EvidenceGap::GroupUndecided(undecided?.observation.model().to_owned())))
            .or(vanished.map(EvidenceGap::OnlyInBaseline));
        self.rounds[0].add_gap(gap);
        self
    }

    /// The rounds that decide a check: the lead, and each other group that a rollout has not replaced.
    fn deciding(&self) -> impl Iterator<Item = &Round> {
        let has_replica = |round: &&Round| round.observation.present_replicas().next().is_some();
        self.rounds[..1].iter().chain(self.rounds[1..].iter().filter(has_replica))
    }

    /// The worst result of any group, with that group's model if there are several.
    pub fn check(&self, ending: Ending) -> (Check, Option<&str>) {
        if ending == Ending::Quit {
            return (Check::Undecided(UndecidedReason::Interrupted), None);
        }
        let first = |wanted: fn(&Check) -> bool| self.deciding().find(|round| wanted(&round.check()));
        let is_undecided_itself = |check: &Check| match check {
            Check::Undecided(UndecidedReason::Gap(gap)) => !gap.is_of_fleet(),
            other => matches!(other, Check::Undecided(_)),
        };
        let worst = first(|check| matches!(check, Check::Failed(_))).or_else(|| first(is_undecided_itself));
        let model = worst.filter(|_| self.rounds.len() > 1).map(|round| round.observation.model());
        (worst.unwrap_or(self.lead()).check(), model)
    }

    /// The round that most needs attention.
    pub fn lead(&self) -> &Round {
        &self.rounds[0]
    }

    /// Whether the lead round measured a server under load. Only such rounds are kept or forecast from.
    pub fn is_under_load(&self) -> bool {
        self.lead().observation.data_problem().is_none()
    }

    /// Whether any group has a counterpart in the measurement before.
    pub fn is_compared(&self) -> bool {
        self.rounds.iter().any(|round| round.delta.is_some())
    }

    pub fn rounds(&self) -> &[Round] {
        &self.rounds
    }

    pub(super) fn counterparts<'a>(all: &'a [Self], group: &Observation, groups: usize) -> Vec<&'a Round> {
        all.iter().filter_map(|one| one.counterpart(group, groups)).collect()
    }

    /// The round to compare with `group`, one of `groups` in another measurement: same model, most replicas in
    /// common. If both have one group, the models may differ, as a change of model may be what is tested.
    fn counterpart(&self, group: &Observation, groups: usize) -> Option<&Round> {
        let is_in_group = |name: &String| group.replicas.iter().any(|replica| replica.name == *name);
        let overlap = |round: &&Round| {
            let replicas = &round.observation.replicas;
            (replicas.iter().filter(|replica| is_in_group(&replica.name)).count(), replicas.len())
        };
        let only_pair = groups == 1 && self.rounds.len() == 1;
        let is_comparable = |round: &&Round| only_pair || round.observation.model() == group.model();
        self.rounds.iter().filter(is_comparable).max_by_key(overlap)
    }
}

/// A sort key, lowest first: a known fault comes before an unclear verdict, and groups that are gone come last.
fn urgency(round: &Round) -> (bool, u8) {
    let rank = match (&round.diagnosis.verdict, round.status()) {
        _ if round.has_regressed() => 0,
        _ if round.missed().next().is_some() => 1,
        (_, Status::Bottleneck) => 2,
        (verdict, _) if verdict.is_unexplained_wait() => 3,
        (Verdict::NotJudged(_), _) => 7,
        (_, Status::Tuning) => 5,
        (_, Status::Healthy) => 6,
        (_, Status::Idle) => 8,
        _ => 4,
    };
    (round.observation.present_replicas().next().is_none(), rank)
}
