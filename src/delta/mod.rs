//! What changed between two measurements, and whether the change can be credited to the server.

mod differences;
pub mod lines;
mod noise;
pub mod traffic;

use serde::Serialize;

pub use self::differences::Difference;
use self::lines::{Figure, FigureChange, Movement};
pub use self::traffic::Side;
use self::traffic::TrafficShift;
use crate::observe::{DataProblem, Observation};
use crate::serving::{Latency, ShellCommand};
use crate::targets::{Target, TargetOutcome};

/// The comparison of two measurements.
#[derive(Clone, Debug)]
pub struct Delta {
    pub verdict: DeltaVerdict,
    pub lines: Vec<FigureChange>,
    pub settings: Vec<Difference>,
    /// Whether both runs' flags were read in full, so that no listed change means no change.
    pub settings_complete: bool,
    pub confounder: Option<Confounder>,
    /// Targets that were met before and are missed now.
    pub broken: Vec<Target>,
    /// The command that ran before, after a regression.
    pub rollback: Option<ShellCommand>,
}

/// How the later run compares with the earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum DeltaVerdict {
    Better,
    Worse,
    Mixed,
    Same,
    TrafficChanged,
    Inconclusive,
}

/// Why nothing can be credited to the settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Confounder {
    DataProblem(Side, DataProblem),
    Traffic(TrafficShift),
}

impl DeltaVerdict {
    pub fn is_regression(self) -> bool {
        matches!(self, Self::Worse | Self::Mixed)
    }
}

pub fn compare(before: &Observation, after: &Observation, targets: &[Target]) -> Delta {
    let doubt = |side, observation: &Observation| {
        observation.data_problem().map(|doubt| Confounder::DataProblem(side, doubt))
    };
    let confounder = (doubt(Side::Before, before).or(doubt(Side::After, after)))
        .or_else(|| traffic::shift(before, after).map(Confounder::Traffic));
    let mut lines = lines::between(before, after);
    let breaks = |target: &&Target| {
        target.judge(before).outcome == TargetOutcome::Met
            && target.judge(after).outcome == TargetOutcome::Missed
    };
    let broken: Vec<_> = targets.iter().filter(breaks).cloned().collect();
    let verdict = match confounder {
        Some(Confounder::DataProblem(..)) => DeltaVerdict::Inconclusive,
        Some(Confounder::Traffic(_)) => DeltaVerdict::TrafficChanged,
        None => verdict(&lines, !broken.is_empty()),
    };
    if confounder.is_some() {
        lines.iter_mut().for_each(|line| line.movement = None);
    }
    let settings = differences::between(before, after);
    Delta {
        verdict,
        lines,
        settings_complete: before.setup.given_flags.is_some() && after.setup.given_flags.is_some(),
        confounder,
        broken,
        rollback: before
            .setup
            .launch
            .rollback_command(&before.setup, &after.setup)
            .filter(|_| verdict.is_regression() && !settings.is_empty()),
        settings,
    }
}

fn verdict(lines: &[FigureChange], broke_a_target: bool) -> DeltaVerdict {
    let decisive =
        |line: &&FigureChange| matches!(line.figure, Figure::Throughput | Figure::Mean(Latency::EndToEnd));
    let moved = |way| lines.iter().filter(decisive).any(|line| line.movement == Some(way));
    match (moved(Movement::Better), moved(Movement::Worse)) {
        (false, true) => DeltaVerdict::Worse,
        (true, true) => DeltaVerdict::Mixed,
        _ if broke_a_target => DeltaVerdict::Mixed,
        (true, false) => DeltaVerdict::Better,
        (false, false) => DeltaVerdict::Same,
    }
}
