//! What could not be read, and how to supply it.

use super::document::Row;
use super::{basis, benchmark};
use crate::calibrate::NotModelled;
use crate::diagnose::Diagnosis;
use crate::observe::deployment::{HintConflict, Unidentified};
use crate::observe::traffic::TrafficPattern;
use crate::observe::{Basis, Observation};
use crate::sample::Source;
use crate::serving::{Mismatch, UnreadFlags};

pub fn rows(observation: &Observation, diagnosis: &Diagnosis) -> Vec<Row> {
    all(observation, diagnosis).into_iter().map(|note| Row::new("Note", note)).collect()
}

pub fn all(observation: &Observation, diagnosis: &Diagnosis) -> Vec<String> {
    let ceiling = diagnosis.ceiling.as_ref().err().and_then(|reason| no_ceiling(reason, observation));
    let conflicts = observation.deployment.conflicts.iter().map(|each| conflict(each, observation));
    if observation.basis != Basis::Metrics {
        let own = match observation.basis {
            Basis::Benchmark => benchmark::notes(observation).collect(),
            _ => Vec::from_iter(flags(observation).filter(|_| basis::missing(observation).is_none())),
        };
        let others = [
            other_log(&observation.setup.log_mismatches),
            other_hosts(observation),
            traffic(observation),
            ceiling,
            version(observation),
        ];
        let notes = basis::notes(observation).into_iter().chain(conflicts);
        return notes.chain(others.into_iter().flatten()).chain(own).collect();
    }
    let others = [
        other_log(&observation.setup.log_mismatches),
        failed_scrapes(observation),
        histograms(observation),
        late_first_tokens(observation),
        other_hosts(observation),
        sleep(observation),
        traffic(observation),
        diagnosis.suspects_eviction.then(|| eviction(observation)),
        ceiling,
        gpu(observation),
        flags(observation),
        version(observation),
    ];
    conflicts.chain(others.into_iter().flatten()).collect()
}

fn other_hosts(observation: &Observation) -> Option<String> {
    let (seen, unseen) = (observation.setup.data_parallel(), observation.setup.unseen_engines as usize);
    (unseen > 0).then(|| {
        format!(
            "These figures are of {seen} of the server's {} engines. The others run on other hosts.",
            seen + unseen
        )
    })
}

fn other_log(mismatches: &[Mismatch]) -> Option<String> {
    let both = |Mismatch { logged, actual }: &Mismatch| format!("{logged} where the server has {actual}");
    let list = mismatches.iter().map(both).reduce(|one, next| format!("{one}, and {next}"))?;
    Some(format!("The log was not used: it has {list}. Give the log of this server's last start."))
}

fn conflict(conflict: &HintConflict, observation: &Observation) -> String {
    match conflict {
        HintConflict::Gpu { typed, read } => {
            format!("--gpu {typed} was not used: the GPU that was read is {read}.")
        }
        HintConflict::CommandWasRead => {
            "--command was not used: the server's own command line was read.".into()
        }
        HintConflict::CommandOfOtherEngine => {
            format!("--command was not used: it starts another engine than {}.", observation.setup.engine())
        }
        HintConflict::CommandOfOtherModel => {
            format!("--command was not used: it starts another model than {}.", observation.model())
        }
        HintConflict::Model => {
            format!("--model was not used: the server runs {}, which has another size.", observation.model())
        }
    }
}

fn failed_scrapes(observation: &Observation) -> Option<String> {
    let read_status = &observation.read_status;
    let (failed, error) = (read_status.failed_scrapes, read_status.errors.get(&Source::Metrics)?);
    let cause = error.cause();
    Some(if read_status.server_is_gone() {
        format!("The server stopped answering ({cause}). These figures are from before that.")
    } else {
        format!("{failed} of {} scrapes failed ({cause}).", failed + read_status.scrapes)
    })
}

fn histograms(observation: &Observation) -> Option<String> {
    observation.server.total.lacks_histograms().then(|| {
        observation.setup.spell("The scrape has no classic histograms, so latencies and lengths are unread. Scrape {engine} directly, or \
         have the collector keep them (in Prometheus, always_scrape_classic_histograms).")
    })
}

fn late_first_tokens(observation: &Observation) -> Option<String> {
    let (setup, total) = (&observation.setup, &observation.server.total);
    let is_late = total.time_before_scheduler()? > total.time_to_first_token()? / 2.0;
    (setup.times_first_tokens_late && is_late).then(|| {
        setup.spell(
            "This {engine} times the first token of an unstreamed request only after some dozens, so that figure may \
             be too high.",
        )
    })
}

fn sleep(observation: &Observation) -> Option<String> {
    let (sleeper, path) = (observation.sleeping_engine()?, observation.setup.launch.spelling().wake_path);
    let name = if observation.engines.len() > 1 { &sleeper.name } else { "the engine" };
    Some(format!("No request will be served while {name} is asleep. POST {path} wakes it."))
}

fn traffic(observation: &Observation) -> Option<String> {
    let traffic = observation.traffic.filter(|_| observation.data_problem().is_none())?;
    Some(String::from(match traffic.kind {
        TrafficPattern::Overload => {
            "Requests arrive faster than they end, so the queue and the wait keep growing."
        }
        TrafficPattern::Shifted if observation.basis.is_log() => {
            "The load changed within these lines. Choose a steady part with --at and --duration."
        }
        TrafficPattern::Shifted => {
            "The load changed during the measurement. Measure again under a steady one."
        }
        _ if traffic.has_too_few_cycles() && observation.basis == Basis::Metrics => {
            "The load cycles about as slowly as this window. Use a longer --duration."
        }
        _ => return None,
    }))
}

fn eviction(observation: &Observation) -> String {
    observation.setup.spell(
        "The prompts may be unique, or conversations that are evicted between turns, which host memory would \
         keep. Before you restart, give --sessions with the number of users or agents.[[ {engine}'s {kv_metrics} \
         shows eviction too, where some turns still hit.]]",
    )
}

pub fn no_ceiling(reason: &NotModelled, observation: &Observation) -> Option<String> {
    use Unidentified::*;
    if let Some(missing) = basis::missing(observation) {
        return Some(format!("No ceiling: {missing}."));
    }
    let why = match reason {
        NotModelled::Unidentified(GpuUnread) => {
            let gpu = "no GPU was read. Give its dcgm-exporter with --gpu-url, or its name with --gpu";
            match observation.deployment.model {
                Err(ModelUnread) => &format!("{gpu}, and the model's config.json with --model"),
                _ => gpu,
            }
        }
        NotModelled::Unidentified(GpuUnlisted(name)) => {
            &format!("{name} is not in the catalog. If a listed GPU is the same, name it with --gpu")
        }
        NotModelled::Unidentified(GpuSliced) => "the server has only a slice of its GPU (MIG or a partition)",
        NotModelled::Unidentified(ModelUnread) => {
            "the model is not in the catalog or on this host. Give its config.json with --model"
        }
        NotModelled::Unidentified(ModelNotUnderstood(reason)) => {
            &format!("the model is not understood: {reason}")
        }
        NotModelled::TensorParallelUnread => "the number of GPUs was not read. Give --tensor-parallel-size",
        NotModelled::KvTypeUnknown => "the size of this KV cache type is not known",
        NotModelled::WeightsOffloaded => "with weights in host memory, the GPU's bandwidth is not the limit",
        NotModelled::Contradicted => {
            "the server does what this GPU and model could not. Check --gpu, --model and \
             --tensor-parallel-size, and give --server-log if it quantizes at load time"
        }
        NotModelled::NoWorkload if observation.data_problem().is_none() && observation.basis.is_log() => {
            "these lines do not show the time per token"
        }
        NotModelled::NoWorkload
            if observation.data_problem().is_none() && matches!(observation.basis, Basis::Saved(_)) =>
        {
            "these totals do not show one size of batch"
        }
        NotModelled::NoWorkload if observation.data_problem().is_none() => {
            "the length of the requests did not show"
        }
        NotModelled::NotJudged | NotModelled::NoWorkload => return None,
    };
    Some(format!("No ceiling: {why}."))
}

fn gpu(observation: &Observation) -> Option<String> {
    let errors = &observation.read_status.errors;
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

/// A note on the unread GPU. It is left out if the GPU's name is unknown too: the ceiling's note asks for that.
fn unread_gpu(observation: &Observation) -> Option<String> {
    let unseen = if !observation.setup.has_cuda_graphs {
        "CUDA graphs are off, and only the GPU's busy share shows what that costs"
    } else {
        observation.deployment.gpu_name.as_ref()?;
        "The GPU was not read, so throttling and waits for the host do not show"
    };
    observation.data_problem().is_none().then(|| format!("{unseen}. Give its dcgm-exporter with --gpu-url."))
}

fn flags(observation: &Observation) -> Option<String> {
    let (setup, engine) = (&observation.setup, observation.setup.launch.spelling().engine);
    if let Some(error) = observation.read_status.errors.get(&Source::ServerLog) {
        return Some(format!("The log was not used: {error}."));
    }
    Some(match setup.unread_flags.as_ref().filter(|_| setup.log_mismatches.is_empty())? {
        UnreadFlags::LogIsCut => format!(
            "The log has no whole list of {engine}'s flags, so some are unread. Give it uncut, from its start."
        ),
        UnreadFlags::InFile(file) => {
            let error = observation.read_status.errors.get(&Source::ServerConfig);
            let reason = error.map(|error| format!(" ({error})")).unwrap_or_default();
            format!("The flags in {file} were not read{reason}. Give {engine}'s log with --server-log.")
        }
        UnreadFlags::NoSource => match observation.read_status.errors.get(&Source::ServerInfo) {
            Some(error) if setup.launch.spelling().reports_flags => format!(
                "{engine}'s flags were not read ({}). Give --api-key if it has one, or --command or --server-log.",
                error.cause()
            ),
            _ => {
                format!("{engine}'s flags were not read. Run on its host, or give --command or --server-log.")
            }
        },
    })
}

fn version(observation: &Observation) -> Option<String> {
    let (release, [oldest, newest]) =
        observation.setup.release_name.as_ref().zip(observation.setup.checked_releases)?;
    let engine = observation.setup.launch.spelling().engine;
    Some(format!(
        "{engine} {release} is outside the versions checked ({oldest} to {newest}), so a flag may differ."
    ))
}
