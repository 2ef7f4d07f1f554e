//! What could not be read, and how to supply it.

use super::document::Row;
use crate::ceiling::NoCeiling;
use crate::diagnose::Diagnosis;
use crate::engine::vllm::flag::{Change, Flag};
use crate::engine::vllm::log::Mismatch;
use crate::engine::vllm::setup::Setup;
use crate::observe::deployment::{Conflict, Unknown};
use crate::observe::traffic::Kind;
use crate::observe::{Observation, Series};
use crate::sample::Source;
use crate::serving::{Counter, Version};

/// The mean of fewer cycles than this depends on where the window happened to cut them.
const FEWEST_CYCLES: usize = 3;

pub fn rows(observation: &Observation, diagnosis: &Diagnosis) -> Vec<Row> {
    all(observation, diagnosis).into_iter().map(|note| Row::new("Note", note)).collect()
}

pub fn all(observation: &Observation, diagnosis: &Diagnosis) -> Vec<String> {
    let ceiling = diagnosis.ceiling.as_ref().err().and_then(|reason| no_ceiling(reason, observation));
    let conflicts = observation.deployment.conflicts.iter().map(|each| conflict(each, observation));
    let others = [
        reception(observation),
        histograms(observation),
        sleep(observation),
        traffic(observation),
        ceiling,
        gpu(observation),
        flags(observation),
        version(observation),
    ];
    conflicts.chain(others.into_iter().flatten()).collect()
}

fn conflict(conflict: &Conflict, observation: &Observation) -> String {
    match conflict {
        Conflict::Gpu { typed, read } => {
            format!("--gpu {typed} was not used: the GPU that was read is {read}.")
        }
        Conflict::Model => {
            format!("--model was not used: the server runs {}, which has another size.", observation.model())
        }
        Conflict::Log(mismatches) => {
            let both =
                |Mismatch { logged, actual }: &Mismatch| format!("{logged} where the server has {actual}");
            let mismatches: Vec<_> = mismatches.iter().map(both).collect();
            format!(
                "The log was not used: it has {}. Give the log of this server's last start.",
                mismatches.join(", and ")
            )
        }
    }
}

/// A failed read's message, without the next step that follows its cause.
pub fn cause_of(error: &str) -> &str {
    error.split_once(". ").map_or(error, |(cause, _)| cause)
}

fn reception(observation: &Observation) -> Option<String> {
    let reception = &observation.reception;
    let (failed, error) = (reception.failed_scrapes, reception.errors.get(&Source::Metrics)?);
    let cause = cause_of(error);
    Some(if reception.server_is_gone() {
        format!("The server stopped answering ({cause}). These figures are from before that.")
    } else {
        format!("{failed} of {} scrapes failed ({cause}).", failed + reception.scrapes)
    })
}

fn histograms(observation: &Observation) -> Option<String> {
    let counts = &observation.server.total.counts;
    let are_missing = counts[Counter::OutputTokens].is_some() && counts[Counter::FirstTokens].is_none();
    are_missing.then(|| {
        "The scrape has no classic histograms, so latencies and lengths are unread. Scrape vLLM directly, or \
         have the collector keep them (in Prometheus, always_scrape_classic_histograms)."
            .into()
    })
}

fn sleep(observation: &Observation) -> Option<String> {
    let is_asleep = |engine: &&Series| {
        engine.windows.last().is_some_and(|last| last.asleep.mean() == Some(1.0) && !last.has_traffic())
    };
    let sleeper = observation.engines.iter().find(is_asleep)?;
    let name = if observation.engines.len() > 1 { &sleeper.name } else { "the engine" };
    Some(format!("No request will be served while {name} is asleep. POST /wake_up wakes it."))
}

fn traffic(observation: &Observation) -> Option<String> {
    let traffic = observation.traffic.filter(|_| observation.doubt().is_none())?;
    Some(match traffic.kind {
        Kind::Overload => {
            "Requests arrive faster than they end, so the queue and the wait keep growing.".into()
        }
        Kind::Shifted => "The load changed during the measurement. Measure again under a steady one.".into(),
        Kind::Bursts if traffic.cycles < FEWEST_CYCLES => {
            "The load cycles about as slowly as this window. Use a longer --duration.".into()
        }
        _ => return None,
    })
}

pub fn no_ceiling(reason: &NoCeiling, observation: &Observation) -> Option<String> {
    let why = match reason {
        NoCeiling::Unknown(Unknown::GpuUnread) => {
            let model = if matches!(observation.deployment.model, Err(Unknown::ModelUnread)) { ", and the model's config.json with --model" } else { "" };
            format!("no GPU was read. Give its dcgm-exporter with --gpu-url, or its name with --gpu{model}")
        }
        NoCeiling::Unknown(Unknown::GpuUnlisted(name)) => format!("{name} is not in the catalog. If a listed GPU is the same, name it with --gpu"),
        NoCeiling::Unknown(Unknown::GpuSliced) => "the server has only a slice of its GPU (MIG or a partition)".into(),
        NoCeiling::Unknown(Unknown::ModelUnread) => "the model is not in the catalog or on this host. Give its config.json with --model".into(),
        NoCeiling::Unknown(Unknown::ModelNotUnderstood(reason)) => format!("the model is not understood: {reason}"),
        NoCeiling::TensorParallelUnread => "the number of GPUs was not read. Give --tensor-parallel-size".into(),
        NoCeiling::KvTypeUnknown => "the size of this KV cache type is not known".into(),
        NoCeiling::WeightsOffloaded => "with weights in host memory, the GPU's bandwidth is not the limit".into(),
        NoCeiling::Contradicted => {
            "the server does what this GPU and model could not. Check --gpu, --model and --tensor-parallel-size, \
             and give --server-log if it quantizes at load time"
                .into()
        }
        NoCeiling::NoWorkload if observation.doubt().is_none() => "the length of the requests did not show".into(),
        NoCeiling::NotJudged | NoCeiling::NoWorkload => return None,
    };
    Some(format!("No ceiling: {why}."))
}

fn gpu(observation: &Observation) -> Option<String> {
    let errors = &observation.reception.errors;
    let of_exporter = errors.get(&Source::Dcgm).map(|error| format!("Cannot read --gpu-url: {error}."));
    match &observation.telemetry {
        Some(telemetry) if telemetry.own.is_none() => Some(
            "The exporter's GPUs cannot be told from other servers', so their readings are left out.".into(),
        ),
        Some(_) => of_exporter,
        None => {
            let driver = errors.get(&Source::Nvml).or(errors.get(&Source::Amdgpu));
            of_exporter
                .or(driver.map(|error| format!("Cannot read the GPU: {error}.")))
                .or_else(|| unread_gpu(observation))
        }
    }
}

/// Where the GPU has no name either, the note on the ceiling asks for it.
fn unread_gpu(observation: &Observation) -> Option<String> {
    let unseen = if observation.setup.graphs().are_off() {
        "CUDA graphs are off, and only the GPU's busy share shows what that costs"
    } else {
        observation.deployment.gpu_name.as_ref()?;
        "The GPU was not read, so throttling and waits for the host do not show"
    };
    observation.doubt().is_none().then(|| format!("{unseen}. Give its dcgm-exporter with --gpu-url."))
}

fn flags(observation: &Observation) -> Option<String> {
    let setup = &observation.setup;
    if let Some(error) = observation.reception.errors.get(&Source::ServerLog) {
        return Some(format!("The log was not used: {error}."));
    }
    let has_other_log = observation.deployment.conflicts.iter().any(|each| matches!(each, Conflict::Log(_)));
    if setup.knows_flags() || has_other_log || setup.log.arguments.is_some() {
        return None;
    }
    if !setup.log.is_empty() {
        return Some(
            "The log has no whole list of vLLM's flags, so some are unread. Give it uncut, from its start."
                .into(),
        );
    }
    let reason = observation.reception.errors.get(&Source::ServerConfig).map(|error| format!(" ({error})"));
    Some(match setup.unread_config_file() {
        Some(file) => format!(
            "The flags in {file} were not read{}. Give vLLM's log with --server-log.",
            reason.unwrap_or_default()
        ),
        None => "vLLM's flags were not read. Run on its host, or give its log with --server-log.".into(),
    })
}

/// Where a flag that is to change lives in the `--config` file, which the restart command leaves as it is.
pub fn config_file(changes: &[Change], setup: &Setup, has_command: bool) -> Option<Row> {
    let file = setup.text(Flag::Config)?.value;
    let flags = changes.iter().map(|change| change.flag).filter(|flag| setup.config_file_sets(*flag));
    let keys: Vec<_> = flags.map(|flag| flag.name().trim_start_matches('-')).collect();
    let advice = match (has_command, setup.spells_out_config_file(changes)) {
        (false, _) => "make the change there",
        (true, false) => "the command overrides that; to keep the change, make it there",
        (true, true) => {
            "no flag undoes that, so the command spells the file out; to keep the change, make it there"
        }
    };
    (!keys.is_empty()).then(|| Row::new("Config", format!("{file} sets {}: {advice}", keys.join(" and "))))
}

fn version(observation: &Observation) -> Option<String> {
    let release = observation.setup.release.as_ref()?;
    let known = observation.setup.version.is_some_and(|version| version.is_known());
    (!known).then(|| {
        format!(
            "vLLM {release} is outside the versions checked ({} to {}), so a flag may differ.",
            Version::OLDEST,
            Version::NEWEST
        )
    })
}
