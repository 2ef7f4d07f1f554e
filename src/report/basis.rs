//! What is said of a source other than a server's metrics: which part was judged, and what it cannot show.

use crate::observe::deployment::Unidentified;
use crate::observe::{Basis, DataProblem, LogStretch, Observation, SavedPeriod};
use crate::serving::Counter;
use crate::stats::NOTABLE_WAIT;
use crate::units::Seconds;
use crate::words::{counted, duration, percent, round_duration};

/// The end of the title: the source, unless it is a server's metrics, and the time that it covers.
pub fn title(observation: &Observation) -> Vec<String> {
    let seconds = format!("{:.0} s", observation.server.total.duration.0);
    match observation.basis {
        Basis::Metrics => vec![seconds],
        Basis::Benchmark => vec!["benchmark".into(), seconds],
        Basis::Log(_) => vec!["log".into(), seconds],
        Basis::Saved(SavedPeriod::SinceStart) => vec!["averages since its start".into()],
        Basis::Saved(SavedPeriod::WhileBusy) => vec!["between two scrapes".into()],
        Basis::Saved(_) => vec!["two scrapes".into(), seconds],
    }
}

/// What to call the source in a sentence.
fn name(basis: Basis) -> &'static str {
    match basis {
        Basis::Metrics => "a recording",
        Basis::Benchmark => "a benchmark result",
        Basis::Log(_) => "a log",
        Basis::Saved(_) => "a saved scrape",
    }
}

pub fn notes(observation: &Observation) -> Vec<String> {
    match observation.basis {
        Basis::Log(stretch) => vec![lines(stretch)],
        Basis::Saved(_) if observation.data_problem() == Some(DataProblem::Idle) => Vec::new(),
        Basis::Saved(period) => [Some(saved(period, observation)), moment(observation), queue(observation)]
            .into_iter()
            .flatten()
            .collect(),
        Basis::Metrics | Basis::Benchmark => Vec::new(),
    }
}

fn lines(LogStretch { times, whole, lines, .. }: LogStretch) -> String {
    let lines = counted(lines as f64, "line");
    let Some([first, last]) = times else {
        return format!("Judged {lines} with no timestamps, taken to come at the default interval.");
    };
    let when = if first == last { format!("at {last}") } else { format!("from {first} to {last}") };
    let rest =
        whole.map(|[first, last]| format!(" The log runs from {first} to {last}; --at chooses another end."));
    format!("Judged {lines} {when}.{}", rest.unwrap_or_default())
}

fn saved(period: SavedPeriod, observation: &Observation) -> String {
    let duration = observation.server.total.duration;
    let rates = match duration.0 > 0.0 {
        true => format!("rates are over the {} that the engine was busy (est)", round_duration(duration)),
        false => "there are no rates".into(),
    };
    match period {
        SavedPeriod::SinceStart => format!(
            "These are averages over all that the server has served, and {rates}. For its present load, save /metrics \
             again in a minute and give both files with --from."
        ),
        SavedPeriod::WhileBusy => format!(
            "The files do not say when they were saved, so {rates}. --duration gives the time between them."
        ),
        SavedPeriod::FileTimes => {
            "The time between the scrapes is that between their files. If those were copied, give --duration."
                .into()
        }
        SavedPeriod::Typed => "The time between the scrapes is that of --duration.".into(),
    }
}

fn moment(observation: &Observation) -> Option<String> {
    let total = &observation.server.total;
    (total.kv_usage.mean().is_some() && total.counts[Counter::OutputTokens] > Some(0.0)).then(|| {
        "The running and waiting requests and the KV cache are those of the moment it was saved.".into()
    })
}

/// The counters hold a wait that the gauges of one moment may miss.
fn queue(observation: &Observation) -> Option<String> {
    let total = &observation.server.total;
    let mean = |seconds| total.per(seconds, Counter::Completions).map(Seconds);
    let (wait, life) = (mean(Counter::QueueSeconds)?, mean(Counter::CompletionSeconds)?);
    let (seats, share) = (observation.setup.launch.spelling().seats, percent(wait / life));
    (wait / life >= NOTABLE_WAIT).then(|| {
        format!(
            "A mean request waited {} in the queue, {share} of its time. That is most often for {seats} or for KV cache.",
            duration(wait)
        )
    })
}

/// Why totals name no cause.
pub fn totals_only(basis: Basis) -> &'static str {
    match basis {
        Basis::Benchmark => {
            "A benchmark result does not show the queue, the KV cache or the GPU, so most causes can \
             be neither named nor ruled out. To find one, run `profile diagnose` on the server during the \
             benchmark."
        }
        _ => {
            "Saved metrics show totals, and not when requests waited or what for, so most causes can be neither \
             named nor ruled out. To find one, give the server's log, or run `profile diagnose` under load."
        }
    }
}

/// Why a log with no queue is not called healthy.
pub fn speed_unjudged(observation: &Observation) -> &'static str {
    match observation.server.total.step_time() {
        Some(_) => {
            "These lines show no lasting queue or stall. Whether their speed is normal cannot be told without a ceiling."
        }
        None => {
            "These lines show no lasting queue. Their throughput includes time that was idle or went to a prompt, so it \
             is not a request's speed. Give lines from the middle of a long answer, or a minute of steady load."
        }
    }
}

/// What a ceiling or a forecast needs that a file other than a recording does not hold, with the flags that give it.
pub fn missing(observation: &Observation) -> Option<String> {
    let (deployment, setup) = (&observation.deployment, &observation.setup);
    // A command names the model, which may then be in the catalog.
    let may_be_listed = observation.basis.is_log() && setup.model.is_none();
    let parts = [
        (matches!(deployment.gpu, Err(Unidentified::GpuUnread)), "the GPU with --gpu"),
        (
            matches!(deployment.model, Err(Unidentified::ModelUnread)) && !may_be_listed,
            "the model's config.json with --model",
        ),
        (setup.tensor_parallel.is_none(), "the server's command line and all its flags with --command"),
    ];
    let wanted: Vec<_> =
        parts.into_iter().filter_map(|(is_missing, what)| is_missing.then_some(what)).collect();
    let source = name(observation.basis);
    (observation.basis != Basis::Metrics && !wanted.is_empty())
        .then(|| format!("{source} does not describe its server. Give {}", wanted.join(", and ")))
}
