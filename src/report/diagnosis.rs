//! The report of one round: what was measured, the one cause, and its fix.

use super::document::{Block, Document, Row, Tone};
use super::figures::{self, or_unread};
use super::{delta, fix, notes, readings, status, trace};
use crate::diagnose::confidence::Confidence;
use crate::diagnose::limit::Limit;
use crate::diagnose::{Diagnosis, Found, Verdict};
use crate::observe::{DataProblem, Observation};
use crate::serving::Counter;
use crate::session::status::Status;
use crate::session::{NextStep, Round};
use crate::targets::{TargetMetric, TargetOutcome, TargetReading, TargetResult};
use crate::units::{Known, Origin, Seconds, TokensPerSecond};
use crate::words::{UNREAD, count, duration, figure, rate, round_duration, some_of};

/// A later round first says what the restart did, and then what is next.
pub fn round(round: &Round, verbose: bool) -> Document {
    let Round { observation, diagnosis, .. } = round;
    let mut document = Document::default();
    document.push(figures::title(observation));
    if !matches!(diagnosis.verdict, Verdict::Doubtful(DataProblem::Idle)) {
        document.push(Block::Rows(figures::rows(observation, diagnosis.ceiling.as_ref().ok())));
    }
    document.push(Block::Rows(round.targets.iter().map(target).collect()));
    document.push(Block::Rows(notes::rows(observation, diagnosis)));
    if verbose {
        document.push(Block::Rows(readings::gpu_details(observation)));
        document.push(Block::Rows(origins(observation)));
        document.push(Block::Rows(
            diagnosis
                .quiet
                .iter()
                .map(|(cause, why)| Row::new(&cause.id(), format!("quiet: {why}")))
                .collect(),
        ));
    }
    // A report has one command to paste: the fix or the way back.
    let document =
        document.then(delta::section(round, round.next() != NextStep::Restart)).then(verdict(round, verbose));
    document.then(trace::capture::section(observation, diagnosis))
}

fn verdict(round: &Round, verbose: bool) -> Document {
    let Round { observation, diagnosis, .. } = round;
    let mut document = Document::default();
    if let Some(found) = diagnosis.primary() {
        return finding(found, round, verbose);
    }
    document.verdict(status::tone(round.status()), status::title(round), "");
    match round.status() {
        Status::Healthy => {
            let is_preempted = observation.server.total.counts[Counter::Preemptions] > Some(0.0);
            let calm = match is_preempted {
                true => "No lasting queue or stall, and preemptions do not recur.",
                false => "No lasting queue, stall or preemption.",
            };
            let limit = diagnosis.limit.map(|cap| format!(" It is capped by {}.", limit(cap)));
            document.text(format!("{calm}{}", limit.unwrap_or_default()));
        }
        Status::Idle => {
            let command = observation.load_command();
            let end = if command.is_some() {
                ", or send some (with the server's API key, if any, in OPENAI_API_KEY):"
            } else {
                "."
            };
            document.text(format!(
                "No request came, so there is nothing to judge. Measure under your real traffic{end}"
            ));
            document.command(command);
        }
        _ => document.text(status::reason(round).unwrap_or_default()),
    }
    document.push(Block::Rows(fix::headroom(diagnosis).into_iter().chain(held(diagnosis)).collect()));
    document
}

fn finding(found: &Found, round: &Round, verbose: bool) -> Document {
    let Round { observation, diagnosis, .. } = round;
    let finding = &found.finding;
    let confidence = match finding.confidence {
        Confidence::Low => "low",
        Confidence::Medium => "medium",
        Confidence::High => "high",
    };
    let mut document = Document::default();
    let tone = if found.cause.is_bottleneck() { Tone::Bad } else { Tone::Advice };
    let aside =
        format!("{} of {} windows · {confidence} confidence", finding.windows.held, finding.windows.of);
    document.verdict(tone, found.cause.title(), aside);
    document.text([evidence(found)].into_iter().chain(status::reason(round)).collect::<Vec<_>>().join(" "));

    let mut rows = vec![Row::new("Threshold", &finding.threshold)];
    rows.extend(diagnosis.limit.map(|cap| Row::new("Capped by", limit(cap))));
    rows.extend(held(diagnosis));
    if let Some(later) = diagnosis.fix().filter(|_| round.next() == NextStep::GoBack) {
        let changes = fix::edits(&later.edits).join(", ");
        rows.push(Row::new(
            "Next",
            format!("go back first: the fix ({changes}) would leave that harm in place"),
        ));
        document.push(Block::Rows(rows));
        return document;
    }
    rows.extend(fix::rows(found, diagnosis, verbose));
    document.then(fix::with_restart(rows, diagnosis.fix(), observation))
}

pub fn evidence(found: &Found) -> String {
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

/// Held causes are only named, until the primary outlives a fix or has none. Then those that are more
/// than its symptoms come with their evidence and their own fix.
fn held(diagnosis: &Diagnosis) -> Vec<Row> {
    let is_stuck = diagnosis.has_bottleneck() && diagnosis.fix().is_none();
    let (forward, named): (Vec<_>, Vec<_>) = (diagnosis.held.iter())
        .partition(|found| diagnosis.repeated.is_some() || is_stuck && found.silenced_by.is_none());
    let row = |found: &&Found| {
        let changes = found.choice.fixes.first().map(|fix| fix::edits(&fix.edits));
        let story = format!("{}: {}", found.cause.title(), evidence(found));
        Row::of("Also", [story].into_iter().chain(changes.into_iter().flatten()))
    };
    let ids = (!named.is_empty()).then(|| Row::of("Held", named.iter().map(|found| found.cause.id())));
    forward.iter().map(row).chain(ids).collect()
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
    let basis = match (judged.basis, judged.target.subject) {
        (TargetReading::Value(value), TargetMetric::Throughput) => rate(TokensPerSecond(value)),
        (TargetReading::Value(value), TargetMetric::Cost) => {
            format!("${} per 1M output tokens", figure(value))
        }
        (TargetReading::Value(value), _) => duration(Seconds(value)),
        (TargetReading::Bucket(bounds), _) => delta::bucket(bounds),
        (TargetReading::GrowingQueue, _) => "the queue keeps growing".to_owned(),
        (TargetReading::Unread, _) => UNREAD.to_owned(),
    };
    let outcome = match (judged.outcome, judged.basis) {
        (TargetOutcome::Met, _) => "met",
        (TargetOutcome::Missed, _) => "missed",
        (TargetOutcome::Inconclusive, TargetReading::Bucket(_)) => "cannot be told from vLLM's buckets",
        (TargetOutcome::Inconclusive, _) => "cannot be told",
    };
    Row::new("Target", format!("{} {outcome}: {basis}", judged.target))
}

fn origins(observation: &Observation) -> Vec<Row> {
    fn row<T>(label: &str, known: Option<&Known<T>>, show: impl Fn(&T) -> String) -> Row {
        Row::new(label, or_unread(known, |known| format!("{}, {}", show(&known.value), origin(known.origin))))
    }
    let (setup, deployment) = (&observation.setup, &observation.deployment);
    let listed =
        deployment.gpu().and_then(|gpu| gpu.price.as_ref()).map(|price| format!(" ({})", price.date));
    let dated = listed
        .filter(|_| deployment.price.is_some_and(|price| price.origin == Origin::Catalog))
        .unwrap_or_default();
    let where_set = [
        setup.prefill_chunk.map(|limit| row("Long prefill", Some(&limit), |limit| count(limit.0))),
        setup.lora_slots.map(|slots| row("LoRA slots", Some(&slots), u32::to_string)),
        setup
            .api_servers
            .filter(|servers| servers.value > 1)
            .map(|servers| row("API servers", Some(&servers), u32::to_string)),
    ];
    let always = [
        row("GPU", deployment.gpu.as_ref().ok(), |gpu| gpu.name.clone()),
        row("Model", deployment.model.as_ref().ok(), |model| {
            format!("{}, {} weights", model.kind(), model.weight_formats())
        }),
        row("Tensor parallel", setup.tensor_parallel.as_ref(), u32::to_string),
        row("Seats", setup.seats.as_ref(), |seats| count(*seats)),
        row("Token budget", setup.token_budget.as_ref(), |budget| count(budget.0)),
        row("KV pool", setup.kv_pool.as_ref(), |pool| format!("{} tokens", count(pool.0))),
        row("KV type", setup.kv_type_name.as_ref(), String::clone),
        match setup.memory_share {
            None if setup.takes_free_memory => Row::new("Memory share", "all that is free, vLLM's default"),
            share => row("Memory share", share.as_ref(), f64::to_string),
        },
        row("Prefix caching", setup.prefix_caching.as_ref(), |on| if *on { "on" } else { "off" }.to_owned()),
        row("Price", deployment.price.as_ref(), |price| format!("${} an hour{dated}", figure(price.0))),
    ];
    always.into_iter().chain(where_set.into_iter().flatten()).collect()
}

fn origin(origin: Origin) -> &'static str {
    match origin {
        Origin::Typed => "as you gave it",
        Origin::CommandLine => "from vLLM's command line",
        Origin::ConfigFile => "from vLLM's --config file",
        Origin::ServerInfo => "from /server_info",
        Origin::Log => "from vLLM's log",
        Origin::Metrics => "from the server",
        Origin::Driver => "from the driver",
        Origin::ModelConfig => "from its config.json",
        Origin::Catalog => "from the catalog",
        Origin::Default => "vLLM's default",
        Origin::Inferred => "inferred",
    }
}
