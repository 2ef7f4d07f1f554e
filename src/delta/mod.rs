//! What changed between two measurements, and whether the change can be credited to the server.

mod chance;
pub mod demand;
mod differences;
pub mod lines;

use serde::Serialize;

use self::demand::Shift;
pub use self::demand::Side;
pub use self::differences::Difference;
use self::lines::{Figure, Line, Movement};
use crate::observe::{Doubt, Observation};
use crate::serving::{Latency, ShellCommand};
use crate::targets::{Outcome, Target};

#[derive(Clone, Debug)]
pub struct Delta {
    pub verdict: Verdict,
    pub lines: Vec<Line>,
    pub settings: Vec<Difference>,
    /// Whether both runs' flags were read in full, so that no listed change means no change.
    pub settings_complete: bool,
    pub obstacle: Option<Obstacle>,
    /// Targets that were met before and are missed now.
    pub broken: Vec<Target>,
    /// The command that ran before, after a regression.
    pub rollback: Option<ShellCommand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Better,
    Worse,
    Mixed,
    Same,
    TrafficChanged,
    Inconclusive,
}

/// Why nothing can be credited to the settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    Doubt(Side, Doubt),
    Traffic(Shift),
}

impl Verdict {
    pub fn is_regression(self) -> bool {
        matches!(self, Self::Worse | Self::Mixed)
    }
}

pub fn compare(before: &Observation, after: &Observation, targets: &[Target]) -> Delta {
    let doubt =
        |side, observation: &Observation| observation.doubt().map(|doubt| Obstacle::Doubt(side, doubt));
    let obstacle = (doubt(Side::Before, before).or(doubt(Side::After, after)))
        .or_else(|| demand::shift(before, after).map(Obstacle::Traffic));
    let mut lines = lines::between(before, after);
    let breaks = |target: &&Target| {
        target.judge(before).outcome == Outcome::Met && target.judge(after).outcome == Outcome::Missed
    };
    let broken: Vec<_> = targets.iter().filter(breaks).cloned().collect();
    let verdict = match obstacle {
        Some(Obstacle::Doubt(..)) => Verdict::Inconclusive,
        Some(Obstacle::Traffic(_)) => Verdict::TrafficChanged,
        None => verdict(&lines, !broken.is_empty()),
    };
    if obstacle.is_some() {
        lines.iter_mut().for_each(|line| line.movement = None);
    }
    let settings = differences::between(before, after);
    Delta {
        verdict,
        lines,
        settings_complete: before.setup.given_flags.is_some() && after.setup.given_flags.is_some(),
        obstacle,
        broken,
        rollback: before
            .setup
            .launch
            .rollback_command(&before.setup, &after.setup)
            .filter(|_| verdict.is_regression() && !settings.is_empty()),
        settings,
    }
}

fn verdict(lines: &[Line], broke_a_target: bool) -> Verdict {
    let decisive = |line: &&Line| matches!(line.figure, Figure::Throughput | Figure::Mean(Latency::EndToEnd));
    let moved = |way| lines.iter().filter(decisive).any(|line| line.movement == Some(way));
    match (moved(Movement::Better), moved(Movement::Worse)) {
        (false, true) => Verdict::Worse,
        (true, true) => Verdict::Mixed,
        _ if broke_a_target => Verdict::Mixed,
        (true, false) => Verdict::Better,
        (false, false) => Verdict::Same,
    }
}
