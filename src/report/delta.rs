//! The comparison of two rounds: each figure before and after, and whether a setting explains the change.

use super::document::{Block, Cell, Document, Row, Tone};
use super::figures::{self, or_unread};
use super::{benchmark, changes, fix, forecast, status};
use crate::delta::demand::{DemandMatch, DemandShift};
use crate::delta::figures::{FigureChange, Movement};
use crate::delta::traffic::TrafficShift;
use crate::delta::{Confounder, Delta, DeltaVerdict, Side};
use crate::observe::figure::{Figure, FigureValue};
use crate::serving::ShellCommand;
use crate::session::Round;
use crate::targets::Target;
use crate::words::{count, duration, figure, percent, rounded};

pub fn comparison(after: &Round) -> Document {
    Document::titled(figures::title(&after.observation)).then(section(after, after.rollback_command()))
}

/// The comparison with the previous round. Empty for a first round.
pub fn section(round: &Round, rollback: Option<ShellCommand>) -> Document {
    let (Some(delta), after) = (&round.delta, &round.observation) else { return Document::default() };
    let (tone, title) = verdict(delta.verdict);
    let changed = match changes::made(&delta.settings) {
        Some(list) => &format!("after {list}"),
        None if delta.settings_complete => "no setting changed",
        None => "no change among the settings that were read",
    };
    let price_mark = after.deployment.price.as_ref().map_or("", figures::estimate_mark);
    let lines = delta.figures.iter().map(|line| row(line, price_mark));
    let undo =
        round.has_harmful_change().then(|| Row::of("To go back", delta.settings.iter().map(changes::undone)));
    let needs = rollback.as_ref().map(|command| fix::shell_needs(command, after.setup.process.as_ref()));
    Document::default()
        .verdict(tone, title, changed)
        .with(caveat(delta).map(Block::Text))
        .with(Block::table(["", "before", "", "after", ""], lines))
        .with(round.forecast.as_ref().map(|forecast| forecast::score(forecast, after)))
        .rows(benchmark::for_comparison(round))
        .rows(undo.into_iter().chain(fix::first_rows(needs.unwrap_or_default())))
        .command(rollback)
}

pub fn verdict(verdict: DeltaVerdict) -> (Tone, &'static str) {
    match verdict {
        DeltaVerdict::Better => (Tone::Good, "Better"),
        DeltaVerdict::Worse => (Tone::Bad, "Worse"),
        DeltaVerdict::Mixed => (Tone::Bad, "Mixed"),
        DeltaVerdict::Same => (Tone::Advice, "Within noise"),
        DeltaVerdict::TrafficChanged => (Tone::Plain, "Traffic changed"),
        DeltaVerdict::Inconclusive => (Tone::Plain, "Not comparable"),
    }
}

pub fn caveat(delta: &Delta) -> Option<String> {
    let side = |side| if side == Side::Before { "earlier" } else { "later" };
    let shift = match delta.confounder {
        Some(Confounder::DataProblem(which, problem)) => {
            return Some(format!(
                "In the {} run: {}",
                side(which),
                status::data_problem(problem, "the server")
            ));
        }
        Some(Confounder::OneBenchmark(which)) => {
            return Some(format!(
                "Only the {} run is a benchmark result, which is timed by its client and includes its start and \
                 end. Compare two results, or two recordings.",
                side(which)
            ));
        }
        Some(Confounder::OneLog(which)) => {
            let which = side(which);
            return Some(format!(
                "Only the {which} run is a log, which has no latencies. Compare two logs, or two recordings."
            ));
        }
        Some(Confounder::FewLines(which)) => {
            return Some(format!(
                "The {} log has too few lines under load to tell a change from chance.",
                side(which)
            ));
        }
        Some(Confounder::SavedMetrics) => {
            return Some(
                "Saved metrics are totals, which do not show whether the traffic was the same. For the time between two \
                 files of one server, run `profile diagnose --from FIRST --from SECOND`."
                    .into(),
            );
        }
        Some(Confounder::Failures(from, to)) => {
            let (from, to) = (percent(from), percent(to));
            return Some(format!(
                "Failed requests went from {from} to {to}, and are in none of these figures."
            ));
        }
        Some(Confounder::Traffic(shift)) => shift,
        None => return reservations(delta),
    };
    let moved = |what: &str, from: String, to: String| format!("{what} went from {from} to {to}");
    let what = match shift {
        TrafficShift::MidWindow(which) => {
            format!("The load started, drained or moved in the middle of the {} run", side(which))
        }
        TrafficShift::Demand(shift) => match shift {
            DemandShift::InFlight(from, to) => moved("Requests in flight", count(from), count(to)),
            DemandShift::ArrivalRate(from, to) => moved("Requests per second", figure(from), figure(to)),
            DemandShift::Sessions(from, to) => moved("Sessions", count(from), count(to)),
            DemandShift::Users(from, to) => {
                let about = |users: f64| format!("about {:.0}", rounded(users, 2));
                moved("Users, waiting or thinking,", about(from), about(to))
            }
            DemandShift::ThinkTime(from, to) => {
                moved("The time that users think", duration(from), duration(to))
            }
        },
        TrafficShift::PromptLength(from, to) => moved("The mean prompt", count(from), count(to)) + " tokens",
        TrafficShift::OutputLength(from, to) => moved("The mean answer", count(from), count(to)) + " tokens",
        TrafficShift::PrefixHits(from, to) => {
            moved("Prefix hits", percent(from), percent(to))
                + " with no flag to explain it (a repeated benchmark seed does that, or another number of conversations)"
        }
    };
    Some(format!("{what}, so nothing below is credited to a setting. Measure both under the same load."))
}

/// What qualifies the verdict on runs that are comparable.
fn reservations(delta: &Delta) -> Option<String> {
    let list = |lead: &str, targets: &[Target]| {
        let names: Vec<_> = targets.iter().map(ToString::to_string).collect();
        (!names.is_empty()).then(|| format!("{lead}: {}.", names.join(", ")))
    };
    let assumed = match delta.demand {
        DemandMatch::AssumingUsersThink(from, to) => Some(format!(
            "Requests per second went from {} to {}. That is taken as the same users, who send sooner when \
             they are answered sooner; --sessions would check it.",
            figure(from),
            figure(to)
        )),
        _ => None,
    };
    let sentences = [
        list("Met before and missed now", &delta.broken),
        list("Met before and missed now, by a change within noise", &delta.missed_within_noise),
        assumed,
        (delta.settings.len() > 1).then(|| "Several settings changed, so this is their joint effect.".into()),
    ];
    sentences.into_iter().flatten().reduce(|all, next| format!("{all} {next}"))
}

fn row(line: &FigureChange, price_mark: &str) -> [Cell; 5] {
    let label = figures::label(line.figure) + if line.figure == Figure::Cost { price_mark } else { "" };
    let show = |value| or_unread(value, |value| figures::value(line.figure, value));
    let size = match (line.before, line.after) {
        (Some(FigureValue::Estimate(old)), Some(FigureValue::Estimate(new))) if old.value > 0.0 => {
            match new.value / old.value {
                factor if factor >= 2.0 => format!(" ×{}", count(factor)),
                factor if factor > 0.0 && factor <= 0.1 => format!(" ÷{}", count(1.0 / factor)),
                factor => format!(" {:+.0}%", (factor - 1.0) * 100.0),
            }
        }
        _ => String::new(),
    };
    let judgement = match line.movement {
        Some(Movement::Better) => Tone::Good.cell(format!("better{size}")),
        Some(Movement::Worse) => Tone::Bad.cell(format!("worse{size}")),
        Some(Movement::WithinNoise) => "within noise".into(),
        Some(Movement::WindowTooShort) => "window too short".into(),
        None => Cell::default(),
    };
    [label.into(), show(line.before).into(), "→".into(), show(line.after).into(), judgement]
}
