//! The fix: its flags, its price, and how to restart with it.

use std::collections::BTreeSet;

use super::document::{Block, Document, Row};
use super::{forecast, notes};
use crate::diagnose::choice::Fix;
use crate::diagnose::levers::{Benefit, Price};
use crate::diagnose::{Diagnosis, Found};
use crate::engine::vllm::flag::Change;
use crate::engine::vllm::launch;
use crate::engine::vllm::setup::FP8;
use crate::engine::vllm::startup::memory::Sizing;
use crate::observe::Observation;
use crate::serving::{Process, Supervisor};
use crate::words::counted;

/// `--max-num-seqs 16 → 128`, `add --enable-prefix-caching`, `remove --gpu-memory-utilization 0.45`.
pub fn movement(name: &str, from: Option<&str>, to: Option<&str>) -> String {
    let with = |value: &str| format!("{name} {value}").trim_end().to_owned();
    match (from, to) {
        (Some("off"), None | Some("")) => format!("turn on {name}"),
        (None | Some(""), Some("off")) => format!("turn off {name}"),
        (Some(from), Some(to)) => format!("{name} {from} → {to}"),
        (None, Some(to)) => format!("add {}", with(to)),
        (from, None) => format!("remove {}", with(from.unwrap_or_default())),
    }
}

pub fn changes(changes: &[Change]) -> Vec<String> {
    changes
        .iter()
        .map(|change| movement(change.flag.name(), change.from.as_deref(), change.to.as_deref()))
        .collect()
}

pub fn price(price: Price) -> &'static str {
    match price {
        Price::Nothing => "nothing",
        Price::GpuMemory => "nothing, unless another process needs this GPU's free memory",
        Price::SlowerStart => "a longer start, and some GPU memory for the graphs",
        Price::HostCpu => "a core and a tokenizer's memory for each process",
        Price::LoneStreams => "at quiet times, a lone stream may get slower",
        Price::KvCache => "less GPU memory is left for the KV cache",
        Price::LongPrompts => "a long prompt takes longer to its first token",
        Price::TokenLatency => "each stream gets slower, as the steps are larger",
        Price::OutputQuality => "fp8 can lower the quality of answers: check it on your own task",
    }
}

/// What to change and what to expect of it, or else what to do where no flag helps.
pub fn rows(found: &Found, diagnosis: &Diagnosis, verbose: bool) -> Vec<Row> {
    let described = |label, fix: &Fix| {
        Row::of(
            label,
            changes(&fix.candidate.changes).into_iter().chain(forecast::expectation(&fix.forecast)),
        )
    };
    let Some((fix, others)) = found.choice.fixes.split_first() else {
        let barred = found.choice.barred.as_ref().map(|fix| described("Not advised", fix));
        return headroom(diagnosis)
            .into_iter()
            .chain(barred)
            .chain([Row::new("Next", &found.finding.advice)])
            .collect();
    };
    let mut rows = vec![Row::of("Fix", changes(&fix.candidate.changes))];
    if fix.candidate.benefit != Benefit::Later {
        rows.push(Row::of("Expect", forecast::expectation(&fix.forecast)));
    }
    rows.push(Row::new("Price", price(fix.candidate.price)));
    rows.extend(headroom(diagnosis));
    rows.extend(others.first().filter(|_| verbose).map(|fix| described("Runner-up", fix)));
    rows
}

pub fn headroom(diagnosis: &Diagnosis) -> Option<Row> {
    let when = if diagnosis.fix().is_some() { "then " } else { "" };
    Some(Row::new("Headroom", format!("{when}{}", forecast::headroom(diagnosis.headroom.as_ref()?))))
}

/// `rows`, then how to restart with `fix`, and the command if one is to be pasted.
pub fn with_restart(mut rows: Vec<Row>, fix: Option<&Fix>, observation: &Observation) -> Document {
    let (setup, changes) = (&observation.setup, fix.map(|fix| &fix.candidate.changes));
    let command =
        changes.and_then(|changes| setup.restart_command(changes)).filter(|_| !is_supervised(observation));
    if let Some(changes) = changes {
        rows.extend(first_rows(preparations(changes, command.as_deref(), observation)));
        rows.push(Row::new("Restart", how_to_restart(observation, command.as_deref())));
        rows.extend(notes::config_file(changes, setup, command.is_some()));
    }
    let mut document = Document::default();
    document.push(Block::Rows(rows));
    document.command(command);
    document
}

/// A supervisor would start the old command again, so the change belongs in its definition.
pub fn is_supervised(observation: &Observation) -> bool {
    observation.setup.process.as_ref().is_some_and(|process| process.supervisor.is_some())
}

fn how_to_restart(observation: &Observation, command: Option<&str>) -> String {
    if observation.replicas.len() > 1 {
        return "make this change in each replica, and restart them one at a time".into();
    }
    let process = observation.setup.process.as_ref();
    let how = match (process.map(|process| (process.pid, &process.supervisor)), command) {
        (Some((_, Some(Supervisor::Container))), _) => {
            "change the container's arguments and create it anew".to_owned()
        }
        (Some((_, Some(Supervisor::Kubernetes))), _) => "change the pod's args and roll it out".to_owned(),
        (Some((_, Some(Supervisor::Systemd { unit }))), _) => {
            format!("change ExecStart in {unit} and restart it")
        }
        (Some((pid, None)), Some(_)) => {
            // Its API server waits for open streams, although their engine is gone.
            format!("stop it with `kill {pid}` (-9 if open streams keep it), then run the command below")
        }
        (None, Some(_)) => "stop vLLM, and when it has gone run the command below".to_owned(),
        (_, None) => "make this change in vLLM's arguments and start it again".to_owned(),
    };
    let in_flight =
        observation.server.windows.last().and_then(|window| window.in_flight.mean()).filter(|count| {
            *count >= 0.5 && !observation.reception.server_is_gone() && !observation.setup.is_past
        });
    let cut_off = in_flight
        .map(|requests| format!("; this cuts off {} in flight", counted(requests.round(), "request")));
    how + cut_off.as_deref().unwrap_or_default()
}

/// What must be done or checked before a restart with `changes`.
pub fn preparations(changes: &[Change], command: Option<&str>, observation: &Observation) -> Vec<String> {
    let turns_to_fp8 = changes.iter().any(|change| change.to.as_deref() == Some(FP8));
    let checks = [
        (turns_to_fp8, "check that the GPU is no older than Ampere, or vLLM may not start with fp8"),
        (
            changes.iter().any(|change| Sizing::FLAGS.contains(&change.flag))
                && !observation.startup().has_unified_memory,
            "check that the GPU has memory of its own; for a GB10 or a Strix Halo give --gpu",
        ),
    ];
    let is_unread = observation.deployment.gpu().is_none();
    let gpu =
        checks.into_iter().filter(|(applies, _)| *applies && is_unread).map(|(_, check)| check.to_owned());
    let shell = command.map(|command| shell_needs(command, observation.setup.process.as_ref()));
    gpu.chain(shell.into_iter().flatten()).collect()
}

pub fn first_rows(steps: Vec<String>) -> impl Iterator<Item = Row> {
    let labels = std::iter::once("First").chain(std::iter::repeat("And"));
    labels.zip(steps).map(|(label, step)| Row::new(label, step))
}

/// What `command` needs in the shell that runs it.
pub fn shell_needs(command: &str, process: Option<&Process>) -> Vec<String> {
    let secrets = launch::secrets_needed(command);
    let source = process.map(|process| {
        let place = |name: &String| if process.variable(name).is_some() { "environ" } else { "cmdline" };
        let places: BTreeSet<_> =
            secrets.iter().map(|name| format!("/proc/{}/{}", process.pid, place(name))).collect();
        format!("; the server's own are in {} while it runs", Vec::from_iter(places).join(" and "))
    });
    let source = source.unwrap_or_default();
    let export = (!secrets.is_empty())
        .then(|| format!("export {}: what may be secret is not printed{source}", secrets.join(" and ")));
    let Some(process) = process else { return export.into_iter().collect() };
    let user = process.other_user.map(|user| format!("run the command as the server's user (id {user})"));
    let hidden = process.environment_hidden.then(|| {
        "set the server's folder and environment, API key included: they are another user's, and unread"
            .to_owned()
    });
    let left_out: Vec<_> =
        process.environment_left_out.iter().filter(|name| !secrets.contains(name)).cloned().collect();
    let left_out = (!left_out.is_empty()).then(|| {
        let (names, pid) = (left_out.join(", "), process.pid);
        format!(
            "the command leaves out the server's {names}: copy any that it needs from /proc/{pid}/environ"
        )
    });
    [export, user, hidden, left_out].into_iter().flatten().collect()
}
