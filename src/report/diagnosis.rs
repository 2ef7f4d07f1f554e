//! The report of one round: what was measured, the one cause, and its fix.

use super::document::{Document, Row};
use super::{benchmark, changes, delta, figures, fix, notes, status, verbose};
use crate::diagnose::limit::Limit;
use crate::diagnose::{Diagnosis, FoundCause, Verdict};
use crate::observe::figure::{Figure, FigureValue};
use crate::observe::quantile::Quantile;
use crate::observe::{Basis, DataProblem};
use crate::serving::{Counter, Profiling};
use crate::session::status::Status;
use crate::session::{NextStep, Round};
use crate::targets::{TargetOutcome, TargetReading, TargetResult};
use crate::words::{self, UNREAD, round_duration, some_of};

/// The report of one round. After the first round, it says what the restart did before what to do next.
pub fn round(round: &Round, verbose: bool) -> Document {
    let Round { observation, diagnosis, .. } = round;
    let mut document = Document::titled(figures::title(observation));
    if !matches!(diagnosis.verdict, Verdict::BadData(DataProblem::Idle)) {
        document = document.rows(figures::rows(observation, diagnosis));
    }
    document = document.rows(round.targets.iter().map(target)).rows(notes::rows(observation, diagnosis));
    document = document.rows(benchmark::for_targets(round).map(|note| Row::new("Note", note)));
    if verbose {
        document = document.then(verbose::details(observation, diagnosis));
    }
    // A report has only one command to paste: the fix or the rollback.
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
            let calm = match observation.server.total.counts[Counter::Preemptions] {
                Some(0.0) => "No lasting queue, stall or {preempt}ion.",
                Some(_) => "No lasting queue or stall, and {preempt}ions do not recur.",
                None => "No lasting queue or stall.",
            };
            let limit = diagnosis
                .limit
                .map(|cap| format!(" It is capped by {}.", observation.setup.spell(limit(cap))));
            observation.setup.spell(calm) + &limit.unwrap_or_default()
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
    let confidence = status::name(finding.confidence);
    let aside = match observation.basis {
        Basis::Metrics => format!("{} of {} windows", finding.windows.held, finding.windows.of),
        Basis::Log(_) => format!("{} of {} intervals", finding.windows.held, finding.windows.of),
        Basis::Benchmark | Basis::Saved(_) => "from the totals".into(),
    };
    let aside = format!("{aside} · {confidence} confidence");
    let text = Vec::from_iter([evidence(found)].into_iter().chain(status::reason(round))).join(" ");
    let document =
        Document::default().verdict(status::cause_tone(found.cause), found.cause.title(), aside).text(text);

    let mut rows = vec![Row::new("Threshold", &finding.threshold)];
    rows.extend(diagnosis.limit.map(|cap| Row::new("Capped by", observation.setup.spell(limit(cap)))));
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
    let time = found.during.map(|period| {
        let [length, ago] = [period.duration, period.ago].map(round_duration);
        if period.is_ongoing() {
            format!("for the last {length}")
        } else {
            format!("for {length}, until {ago} before the end")
        }
    });
    let mut scope = place.into_iter().chain(time).collect::<Vec<_>>().join(", ");
    let Some(first) = scope.get_mut(..1) else { return found.finding.evidence.clone() };
    first.make_ascii_uppercase();
    format!("{scope}: {}", found.finding.evidence)
}

/// Lists the held causes by name. One that is next in line also gets its evidence and its own fix.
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

/// How to capture a profiler trace. Empty where the metrics tell enough.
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
        Limit::Overhead => "{engine}'s own overhead: the GPU waits for the host in each step",
    }
}

pub(super) fn target(judged: &TargetResult) -> Row {
    let reading = match (judged.reading, judged.target.subject) {
        (TargetReading::Read(cost), Figure::Cost) => {
            format!("${} per 1M output tokens", figures::value(Figure::Cost, cost))
        }
        (TargetReading::Read(FigureValue::Quantile(found)), _) => quantile(found, judged),
        (TargetReading::Read(value), figure) => figures::value(figure, value),
        (TargetReading::GrowingQueue, _) => "the queue keeps growing".to_owned(),
        (TargetReading::Unread, _) => UNREAD.to_owned(),
    };
    let outcome = match judged.outcome {
        TargetOutcome::Met => "met",
        TargetOutcome::Missed => "missed",
        TargetOutcome::Inconclusive => "cannot be told",
    };
    Row::new("Target", format!("{} {outcome}: {reading}", judged.target))
}

/// The estimate with its range, or the bucket where only that decided the target.
fn quantile(found: Quantile, judged: &TargetResult) -> String {
    let range = figures::interval(found.range, words::duration);
    if found.range.low == found.range.high {
        range
    } else if judged.target.judge_bounds(found.range).is_none()
        && judged.target.judge_bounds(found.bucket).is_some()
    {
        figures::interval(found.bucket, words::round_duration)
    } else {
        format!("{} (est), likely {range}", words::duration(found.estimate))
    }
}
