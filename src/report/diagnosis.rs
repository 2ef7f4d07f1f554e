//! The report of one round: what was measured, the one cause, and its fix.

use super::document::{Document, Row};
use super::figures::{self, or_unread};
use super::{changes, delta, fix, notes, readings, status};
use crate::catalog::Model;
use crate::diagnose::confidence::Confidence;
use crate::diagnose::limit::Limit;
use crate::diagnose::{Diagnosis, FoundCause, Verdict};
use crate::observe::figure::{Figure, FigureValue};
use crate::observe::{DataProblem, Observation};
use crate::serving::{Counter, Profiling, Spelling};
use crate::session::status::Status;
use crate::session::{NextStep, Round};
use crate::targets::{TargetOutcome, TargetReading, TargetResult};
use crate::units::{Known, Origin};
use crate::words::{UNREAD, count, figure, round_duration, some_of};

/// A later round first says what the restart did, and then what is next.
pub fn round(round: &Round, verbose: bool) -> Document {
    let Round { observation, diagnosis, .. } = round;
    let mut document = Document::titled(figures::title(observation));
    if !matches!(diagnosis.verdict, Verdict::BadData(DataProblem::Idle)) {
        document = document.rows(figures::rows(observation, diagnosis.ceiling.as_ref().ok()));
    }
    document = document.rows(round.targets.iter().map(target)).rows(notes::rows(observation, diagnosis));
    if verbose {
        let quiet = diagnosis.quiet.iter().map(|(cause, why)| Row::new(&cause.id(), format!("quiet: {why}")));
        document = document.rows(readings::gpu_details(observation)).rows(origins(observation)).rows(quiet);
    }
    // A report has one command to paste: the fix or the way back.
    let rollback = round.rollback_command().filter(|_| round.next() != NextStep::Restart);
    let verdict =
        diagnosis.primary().map_or_else(|| no_finding(round), |found| finding(found, round, verbose));
    document.then(delta::section(round, rollback)).then(verdict).then(trace_capture(round))
}

fn no_finding(round: &Round) -> Document {
    let Round { observation, diagnosis, .. } = round;
    let command = observation.load_command().filter(|_| round.status() == Status::Idle);
    let text = match round.status() {
        Status::Healthy => {
            let calm = match observation.server.total.counts[Counter::Preemptions] > Some(0.0) {
                true => "No lasting queue or stall, and preemptions do not recur.",
                false => "No lasting queue, stall or preemption.",
            };
            let limit = diagnosis.limit.map(|cap| format!(" It is capped by {}.", limit(cap)));
            format!("{calm}{}", limit.unwrap_or_default())
        }
        Status::Idle => {
            let end = match command {
                Some(_) => ", or send some (with the server's API key, if any, in OPENAI_API_KEY):",
                None => ".",
            };
            format!("No request came, so there is nothing to judge. Measure under your real traffic{end}")
        }
        _ => status::reason(round).unwrap_or_default(),
    };
    Document::default()
        .verdict(status::tone(round.status()), status::title(round), "")
        .text(text)
        .command(command)
        .rows(fix::headroom(diagnosis).into_iter().chain(held(diagnosis)))
}

fn finding(found: &FoundCause, round: &Round, verbose: bool) -> Document {
    let Round { observation, diagnosis, .. } = round;
    let finding = &found.finding;
    let confidence = match finding.confidence {
        Confidence::Low => "low",
        Confidence::Medium => "medium",
        Confidence::High => "high",
    };
    let aside =
        format!("{} of {} windows · {confidence} confidence", finding.windows.held, finding.windows.of);
    let text = Vec::from_iter([evidence(found)].into_iter().chain(status::reason(round))).join(" ");
    let document =
        Document::default().verdict(status::cause_tone(found.cause), found.cause.title(), aside).text(text);

    let mut rows = vec![Row::new("Threshold", &finding.threshold)];
    rows.extend(diagnosis.limit.map(|cap| Row::new("Capped by", limit(cap))));
    rows.extend(held(diagnosis));
    if let Some(later) = diagnosis.fix().filter(|_| round.next() == NextStep::GoBack) {
        let changes = changes::listed(&later.edits);
        let next = format!("go back first: the fix ({changes}) would leave that harm in place");
        return document.rows(rows.into_iter().chain([Row::new("Next", next)]));
    }
    rows.extend(fix::rows(found, diagnosis, verbose));
    document.then(fix::with_restart(rows, diagnosis.fix(), observation))
}

pub fn evidence(found: &FoundCause) -> String {
    let place = (!found.places.is_empty()).then(|| format!("in {}", some_of(&found.places)));
    let time = found.during.map(|spell| match spell.is_ongoing() {
        true => format!("for the last {}", round_duration(spell.duration)),
        false => format!(
            "for {}, until {} before the end",
            round_duration(spell.duration),
            round_duration(spell.ago)
        ),
    });
    let mut scope = place.into_iter().chain(time).collect::<Vec<_>>().join(", ");
    let Some(first) = scope.get_mut(..1) else { return found.finding.evidence.clone() };
    first.make_ascii_uppercase();
    format!("{scope}: {}", found.finding.evidence)
}

/// Held causes are only named, but those that are next in line come with their evidence and their own fix.
fn held(diagnosis: &Diagnosis) -> Vec<Row> {
    let (next, named): (Vec<_>, Vec<_>) =
        diagnosis.held.iter().partition(|held| diagnosis.is_next_in_line(held));
    let row = |found: &&FoundCause| {
        let changes = found.choice.fixes.first().map(|fix| changes::edits(&fix.edits));
        let summary = format!("{}: {}", found.cause.title(), evidence(found));
        Row::of("Also", [summary].into_iter().chain(changes.into_iter().flatten()))
    };
    let ids = (!named.is_empty()).then(|| Row::of("Held", named.iter().map(|found| found.cause.id())));
    next.iter().map(row).chain(ids).collect()
}

/// Empty where the metrics tell enough.
fn trace_capture(round: &Round) -> Document {
    let Some(capture) = round.trace_capture() else { return Document::default() };
    let (start_with, engine) = (capture.start_with, round.observation.setup.launch.spelling().engine);
    let Profiling { start_path, stop_path, folder, .. } = capture.profiling;
    let action = match capture.command {
        Some(_) => "run this",
        None => &format!("POST {start_path} and a second later {stop_path} to it"),
    };
    let remark = format!(
        "To see inside the steps, start {engine} with `{start_with}` and {action} under load; requests stall \
         while it writes. Then give `profile trace` a file from {folder}."
    );
    Document::remark(remark).command(capture.command)
}

fn limit(limit: Limit) -> &'static str {
    match limit {
        Limit::Traffic => "its traffic: it answers all that it is sent",
        Limit::MemoryBandwidth => "memory bandwidth: most of a step is reading weights and KV cache",
        Limit::Compute => "compute: most of a step is arithmetic",
        Limit::Interconnect => "the link between its GPUs: most of a step is all-reduce",
        Limit::KvCapacity => "KV capacity: the cache has room for few more requests",
        Limit::Overhead => "vLLM's own overhead: the GPU waits for the host in each step",
    }
}

pub(super) fn target(judged: &TargetResult) -> Row {
    let reading = match (judged.reading, judged.target.subject) {
        (TargetReading::Read(cost), Figure::Cost) => {
            format!("${} per 1M output tokens", figures::value(Figure::Cost, cost))
        }
        (TargetReading::Read(value), figure) => figures::value(figure, value),
        (TargetReading::GrowingQueue, _) => "the queue keeps growing".to_owned(),
        (TargetReading::Unread, _) => UNREAD.to_owned(),
    };
    let outcome = match (judged.outcome, judged.reading) {
        (TargetOutcome::Met, _) => "met",
        (TargetOutcome::Missed, _) => "missed",
        (TargetOutcome::Inconclusive, TargetReading::Read(FigureValue::Bucket(_))) => {
            "cannot be told from vLLM's buckets"
        }
        (TargetOutcome::Inconclusive, _) => "cannot be told",
    };
    Row::new("Target", format!("{} {outcome}: {reading}", judged.target))
}

/// Each setting, with where it was read.
fn origins(observation: &Observation) -> Vec<Row> {
    let (setup, deployment) = (&observation.setup, &observation.deployment);
    let spelling = setup.launch.spelling();
    let row = |label, known: Option<(String, Origin)>| {
        Row::new(label, or_unread(known, |(value, from)| format!("{value}, {}", origin(from, spelling))))
    };
    let is_listed = deployment.price.is_some_and(|price| price.origin == Origin::Catalog);
    let listed = deployment.gpu().and_then(|gpu| gpu.price.as_ref()).filter(|_| is_listed);
    let dated = listed.map(|price| format!(" ({})", price.date)).unwrap_or_default();
    let memory_share = match shown(&setup.memory_share, f64::to_string) {
        None if setup.takes_free_memory => Some(("all that is free".into(), Origin::Default)),
        share => share,
    };
    let weights = |model: &Model| format!("{}, {} weights", model.kind(), model.weight_formats());
    let always = [
        row("GPU", shown(&deployment.gpu, |gpu| gpu.name.clone())),
        row("Model", shown(&deployment.model, weights)),
        row("Tensor parallel", shown(&setup.tensor_parallel, u32::to_string)),
        row("Seats", shown(&setup.seats, |seats| count(*seats))),
        row("Token budget", shown(&setup.token_budget, |budget| count(budget.0))),
        row("KV pool", shown(&setup.kv_pool, |pool| format!("{} tokens", count(pool.0)))),
        row("KV type", shown(&setup.kv_type_name, String::clone)),
        row("Memory share", memory_share),
        row("Prefix caching", shown(&setup.prefix_caching, |on| if *on { "on" } else { "off" }.into())),
        row("Price", shown(&deployment.price, |price| format!("${} an hour{dated}", figure(price.0)))),
    ];
    let where_set = [
        ("Long prefill", shown(&setup.prefill_chunk, |limit| count(limit.0))),
        ("LoRA slots", shown(&setup.lora_slots, u32::to_string)),
        ("API servers", shown(&setup.api_servers.filter(|servers| servers.value > 1), u32::to_string)),
    ];
    let where_set = where_set.into_iter().filter(|(_, known)| known.is_some());
    always.into_iter().chain(where_set.map(|(label, known)| row(label, known))).collect()
}

fn shown<'a, T: 'a>(
    known: impl IntoIterator<Item = &'a Known<T>>,
    show: impl Fn(&T) -> String,
) -> Option<(String, Origin)> {
    known.into_iter().next().map(|known| (show(&known.value), known.origin))
}

fn origin(origin: Origin, Spelling { engine, config_file, server_info_path, .. }: Spelling) -> String {
    match origin {
        Origin::Typed => "as you gave it".into(),
        Origin::CommandLine => format!("from {engine}'s command line"),
        Origin::ConfigFile => format!("from {engine}'s {config_file} file"),
        Origin::ServerInfo => format!("from {server_info_path}"),
        Origin::Log => format!("from {engine}'s log"),
        Origin::Metrics => "from the server".into(),
        Origin::Driver => "from the driver".into(),
        Origin::ModelConfig => "from its config.json".into(),
        Origin::Catalog => "from the catalog".into(),
        Origin::Default => format!("{engine}'s default"),
        Origin::Inferred => "inferred".into(),
    }
}
