//! What changed between two measurements, and whether the change can be credited to the server.

mod chance;
pub mod demand;
pub mod lines;

use std::collections::BTreeSet;

use serde::Serialize;

use self::demand::Shift;
use self::lines::{Figure, Line, Movement};
use crate::engine::vllm::flag::Setting;
use crate::observe::{Doubt, Observation};
use crate::serving::Latency;
use crate::targets::{Outcome, Target};

#[derive(Clone, Debug)]
pub struct Delta {
    pub verdict: Verdict,
    pub lines: Vec<Line>,
    pub settings: Vec<Setting>,
    /// Whether both runs' flags were read in full, so that no listed change means no change.
    pub settings_complete: bool,
    pub obstacle: Option<Obstacle>,
    /// Targets that were met before and are missed now.
    pub broken: Vec<Target>,
    /// The command that ran before, after a regression.
    pub way_back: Option<String>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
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
    let settings = settings(before, after);
    Delta {
        verdict,
        lines,
        settings_complete: before.setup.arguments.is_some() && after.setup.arguments.is_some(),
        obstacle,
        broken,
        way_back: before
            .setup
            .way_back_from(&after.setup)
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

fn settings(before: &Observation, after: &Observation) -> Vec<Setting> {
    let (mut old, mut new) =
        (before.setup.comparable_settings(&after.setup), after.setup.comparable_settings(&before.setup));
    // From afar a raised seat cap shows only in that the old plateau is passed.
    let peak = after.engines.iter().filter_map(|engine| engine.total.running.peak()).fold(0.0, f64::max);
    if let Some(cap) = before.setup.seats.filter(|cap| after.setup.seats.is_none() && peak > cap.value) {
        let name = before.setup.seat_flag().name();
        old.entry(name.to_owned()).or_insert(cap.value.to_string());
        new.insert(name.to_owned(), format!("{peak} or more"));
    }
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let mut changed: Vec<_> = (names.into_iter())
        .map(|name| Setting { name: name.clone(), from: old.get(name).cloned(), to: new.get(name).cloned() })
        .filter(|setting| setting.from != setting.to)
        .collect();

    let mut note = |name: &str, read: fn(&Observation) -> &Option<String>| {
        let (from, to) = (read(before).clone(), read(after).clone());
        let listed = changed.iter().any(|setting| setting.name.trim_start_matches('-') == name);
        if from.is_some() && to.is_some() && from != to && !listed {
            changed.push(Setting { name: name.to_owned(), from, to });
        }
    };
    note("model", |observation| &observation.setup.model);
    note("vLLM", |observation| &observation.setup.release);
    note("GPU", |observation| &observation.deployment.gpu_name);
    let [from, to] = [before, after].map(|observation| Some(observation.setup.replicas.to_string()));
    changed.extend((from != to).then(|| Setting { name: "replicas".into(), from, to }));
    changed
}
