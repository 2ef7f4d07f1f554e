//! What is said only of a benchmark's result: its load, and what it lacks.

use indexmap::IndexSet;

use super::basis::missing;
use super::document::Row;
use crate::delta::DeltaVerdict;
use crate::observe::figure::Figure;
use crate::observe::traffic::TrafficPattern;
use crate::observe::{Basis, Observation};
use crate::serving::{Counter, Latency, Spelling, StatedLoad};
use crate::session::Round;
use crate::targets::TargetOutcome;
use crate::units::Origin;
use crate::words::{count, counted, figure};

/// In a run shorter than this many mean latencies, the filling and the draining take over a third of the time.
const LATENCIES_PER_RUN: f64 = 3.0;

/// The load that was asked for, and what became of its requests.
pub fn load(observation: &Observation) -> Option<Row> {
    let total = &observation.server.total;
    let asked = observation.stated_load.map(|load| match load {
        StatedLoad { clients: None, rate: None, .. } => "all at once".into(),
        StatedLoad { clients: Some(clients), rate: None, .. } => counted(clients, "client"),
        StatedLoad { clients, rate: Some(rate), .. } => {
            let limit = clients.map(|most| format!(", at most {} at once", count(most)));
            format!("{} requests/s{}", figure(rate), limit.unwrap_or_default())
        }
    });
    let completed = format!(
        "{} completed, {}/s",
        count(total.counts[Counter::Finished]?),
        figure(total.per_second(Counter::Finished)?)
    );
    let failed = total.counts[Counter::Errors].filter(|failed| *failed > 0.0);
    Some(Row::of(
        "Load",
        asked.into_iter().chain([completed]).chain(failed.map(|it| format!("{} failed", count(it)))),
    ))
}

pub fn notes(observation: &Observation) -> impl Iterator<Item = String> {
    let (setup, engine) = (&observation.setup, observation.setup.launch.spelling().engine);
    let latency = observation.measured.mean(Latency::EndToEnd).map_or(0.0, |mean| mean.value);
    let is_short = observation.server.total.duration.0 < LATENCIES_PER_RUN * latency
        && observation.traffic.is_some_and(|traffic| traffic.kind != TrafficPattern::Overload);
    let limits = [setup.seats.map(|it| it.origin), setup.token_budget.map(|it| it.origin)];
    let notes = [
        too_few_seats(observation),
        Some("Latencies are the client's, so they include the network and tokenizing. Prompts are taken to miss the prefix cache.".into()),
        is_short.then(|| {
            "Much of this run is its start and its end, so the means are of no steady load. Send more requests, \
             at a set rate or from a set number of clients."
                .into()
        }),
        (setup.release.version().is_none() && limits.contains(&Some(Origin::Default))).then(|| {
            format!("Limits that --command does not set are taken to be the newest {engine}'s defaults for this GPU.")
        }),
        (!setup.knows_flags && missing(observation).is_none())
            .then(|| format!("{engine}'s flags are not known. Give them all with --command, or give --server-log.")),
    ];
    notes.into_iter().flatten()
}

fn too_few_seats(observation: &Observation) -> Option<String> {
    let (setup, decoding) = (&observation.setup, observation.busiest_engine()?.total.decoding()?);
    let flag = setup.launch.spelling().seats;
    let seats: f64 = setup.given_flags.as_ref()?.get(flag)?.parse().ok()?;
    setup.seats.is_none().then(|| {
        format!(
            "{} decoded at once, so {flag} was not {}. Give the command of this run, and a result of one replica.",
            counted(decoding, "request"),
            count(seats),
        )
    })
}

/// How to save what an undecided target needs.
pub fn for_targets(round: &Round) -> Option<String> {
    let is_unsaved =
        |outcome| outcome == TargetOutcome::Inconclusive && round.observation.basis == Basis::Benchmark;
    let mut undecided = round.targets.iter().filter(|judged| is_unsaved(judged.outcome));
    let Spelling { saved_percentiles, saved_samples, .. } = round.observation.setup.launch.spelling();
    if saved_percentiles.is_empty() {
        let is_sampled =
            |figure| matches!(figure, Figure::Quantile(Latency::FirstToken | Latency::BetweenTokens, _));
        return (undecided.any(|judged| is_sampled(judged.target.subject))).then(|| {
            format!("To decide any percentile of ttft or itl, run the benchmark with {saved_samples}.")
        });
    }
    let percents = undecided.filter_map(|judged| match judged.target.subject {
        Figure::Quantile(_, share) => Some(((share * 1e6).round() / 1e4).to_string()),
        Figure::Mean(_) => Some("99".into()),
        _ => None,
    });
    let list = percents.collect::<IndexSet<_>>().into_iter().reduce(|list, next| format!("{list},{next}"))?;
    Some(format!("To decide every target, run the benchmark with {saved_percentiles} {list}."))
}

/// What two results cannot show of the change between them.
pub fn for_comparison(round: &Round) -> Vec<Row> {
    let Some(delta) = round.delta.as_ref().filter(|_| round.observation.basis == Basis::Benchmark) else {
        return Vec::new();
    };
    let (is_unexplained, engine) =
        (delta.settings.is_empty(), round.observation.setup.launch.spelling().engine);
    let notes = [
        (is_unexplained && delta.verdict == DeltaVerdict::Better).then(|| {
            format!("Unless {engine} was restarted in between, a repeated seed hits its prefix cache and shows a false gain.")
        }),
        (is_unexplained && !delta.settings_complete && delta.confounder.is_none()).then(|| {
            "A result holds no flags. To see which changed, give `profile compare` a --command for each file.".into()
        }),
    ];
    notes.into_iter().flatten().map(|note| Row::new("Note", note)).collect()
}
