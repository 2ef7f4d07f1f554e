//! What changed between two measurements, and whether the change can be credited to the server.

mod basis;
pub mod demand;
mod differences;
pub mod figures;
mod noise;
pub mod traffic;
mod users;

use serde::Serialize;

use self::demand::DemandMatch;
pub use self::differences::Difference;
use self::figures::{FigureChange, Movement};
pub use self::traffic::Side;
use self::traffic::TrafficShift;
use crate::observe::figure::Figure;
use crate::observe::{DataProblem, Observation};
use crate::serving::{Latency, ShellCommand};
use crate::targets::{Target, TargetOutcome};

/// The comparison of two measurements.
#[derive(Clone, Debug)]
pub struct Delta {
    pub verdict: DeltaVerdict,
    pub figures: Vec<FigureChange>,
    pub settings: Vec<Difference>,
    /// Whether both runs' flags were read in full, so that no listed change means no change.
    pub settings_complete: bool,
    pub confounder: Option<Confounder>,
    pub demand: DemandMatch,
    /// Targets that were met before and are missed now, with a figure that is worse beyond noise.
    pub broken: Vec<Target>,
    /// The same, where the figure is within noise.
    pub missed_within_noise: Vec<Target>,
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

/// Why a difference between the runs cannot be credited to the settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Confounder {
    DataProblem(Side, DataProblem),
    /// Only this run is a benchmark's result.
    OneBenchmark(Side),
    /// Only this run is a log.
    OneLog(Side),
    /// This log is too short.
    FewLines(Side),
    /// One or both are saved replies of `/metrics`.
    SavedMetrics,
    /// The shares of two benchmarks' requests that failed.
    Failures(f64, f64),
    Traffic(TrafficShift),
}

impl DeltaVerdict {
    pub fn is_regression(self) -> bool {
        matches!(self, Self::Worse | Self::Mixed)
    }
}

pub fn compare(before: &Observation, after: &Observation, targets: &[Target]) -> Delta {
    let problem = |side, run: &Observation| Some(Confounder::DataProblem(side, run.data_problem()?));
    let demand = demand::compare(before, after);
    let confounder = (problem(Side::Before, before).or(problem(Side::After, after)))
        .or_else(|| basis::confounder(before, after))
        .or_else(|| traffic::shift(before, after, demand).map(Confounder::Traffic));
    let mut figures = figures::between(before, after);
    let breaks = |target: &&Target| {
        target.judge(before).outcome == TargetOutcome::Met
            && target.judge(after).outcome == TargetOutcome::Missed
    };
    let is_worse =
        |target: &Target| figures::movement(target.subject, before, after) == Some(Movement::Worse);
    let (broken, missed_within_noise): (Vec<_>, _) =
        targets.iter().filter(breaks).cloned().partition(is_worse);
    let verdict = match confounder {
        Some(Confounder::Traffic(_)) => DeltaVerdict::TrafficChanged,
        Some(_) => DeltaVerdict::Inconclusive,
        None => verdict(&figures, figures::wait_per_token(before, after), !broken.is_empty()),
    };
    if confounder.is_some() {
        figures.iter_mut().for_each(|change| change.movement = None);
    }
    let settings = differences::between(before, after);
    let settings_complete = before.setup.given_flags.is_some() && after.setup.given_flags.is_some();
    let rollback = (before.setup.launch.rollback_command(&before.setup, &after.setup))
        .filter(|_| verdict.is_regression() && !settings.is_empty());
    Delta {
        verdict,
        figures,
        settings,
        settings_complete,
        confounder,
        demand,
        broken,
        missed_within_noise,
        rollback,
    }
}

/// `per_token` stands in for the end-to-end latency, where that is unread.
fn verdict(figures: &[FigureChange], per_token: Option<Movement>, broke_a_target: bool) -> DeltaVerdict {
    let decisive = |change: &&FigureChange| {
        matches!(change.figure, Figure::Throughput | Figure::Mean(Latency::EndToEnd))
    };
    let moved = |way| {
        per_token == Some(way) || figures.iter().filter(decisive).any(|change| change.movement == Some(way))
    };
    match (moved(Movement::Better), moved(Movement::Worse)) {
        (false, true) => DeltaVerdict::Worse,
        (true, true) => DeltaVerdict::Mixed,
        _ if broke_a_target => DeltaVerdict::Mixed,
        (true, false) => DeltaVerdict::Better,
        (false, false) => DeltaVerdict::Same,
    }
}
