//! The fix: its flags, its price, and how to restart with it.

use std::collections::BTreeSet;

use super::changes::edits;
use super::document::{Document, Row};
use super::forecast;
use crate::diagnose::candidate::{Benefit, Candidate, Precondition, Price};
use crate::diagnose::choice::Fix;
use crate::diagnose::{Diagnosis, FoundCause};
use crate::observe::Observation;
use crate::serving::{Process, ServerFacts, Setup, ShellCommand, Supervisor};
use crate::units::Bytes;
use crate::words::{count, counted};

fn price(price: Price) -> &'static str {
    match price {
        Price::Nothing => "nothing",
        Price::GpuMemory => "nothing, unless another process needs this GPU's free memory",
        Price::HostMemory => "that much host memory, for as long as the server runs",
        Price::SlowerStart => "a longer start, and some GPU memory for the graphs",
        Price::HostCpu => "a core and a tokenizer's memory for each process",
        Price::LoneStreams => "at quiet times, a lone stream may get slower",
        Price::KvCache => "less GPU memory is left for the KV cache",
        Price::LongPrompts => "a long prompt takes longer to its first token",
        Price::TokenLatency => "each stream gets slower, as the steps are larger",
        Price::Preemptions => "if answers run to their limit, some requests are stopped and computed again",
        Price::Precision => "16 bits round more than 32, which seldom shows in the answers",
        Price::OutputQuality => "fp8 can lower the quality of answers: check it on your own task",
    }
}

/// What to change and what to expect of it, or else what to do where no flag helps.
pub fn rows(found: &FoundCause, diagnosis: &Diagnosis, verbose: bool) -> Vec<Row> {
    let described = |label, fix: &Fix| {
        Row::of(label, edits(&fix.edits).into_iter().chain(forecast::expectation(&fix.forecast)))
    };
    let Some((fix, others)) = found.choice.fixes.split_first() else {
        let rejected = found.choice.rejected.as_ref().map(|fix| described("Not advised", fix));
        let next = Row::new("Next", &found.finding.advice);
        return [headroom(diagnosis), rejected, Some(next)].into_iter().flatten().collect();
    };
    let mut rows = vec![Row::of("Fix", edits(&fix.edits))];
    if fix.candidate.benefit != Benefit::Later {
        rows.push(Row::of("Expect", forecast::expectation(&fix.forecast)));
        rows.extend(fix.forecast.iter().flat_map(|forecast| forecast::remarks(forecast, diagnosis)));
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
    let command = fix.and_then(|fix| observation.setup.command_to_paste(&fix.edits));
    if let Some(fix) = fix {
        rows.extend(first_rows(preparations(&fix.candidate, command.as_ref(), observation.facts())));
        rows.push(Row::new("Restart", how_to_restart(observation, command.is_some())));
        rows.extend(config_file(fix, &observation.setup, command.is_some()));
    }
    Document::default().rows(rows).command(command)
}

fn how_to_restart(observation: &Observation, has_command: bool) -> String {
    if observation.replicas.len() > 1 {
        return "make this change in each replica, and restart them one at a time".into();
    }
    let (process, engine) = (observation.setup.process.as_ref(), observation.setup.launch.spelling().engine);
    let how = match (process.and_then(|process| process.supervisor.as_ref()), process) {
        (Some(Supervisor::Container), _) => "change the container's arguments and create it anew".into(),
        (Some(Supervisor::Kubernetes), _) => "change the pod's args and roll it out".into(),
        (Some(Supervisor::Systemd { unit }), _) => format!("change ExecStart in {unit} and restart it"),
        _ if !has_command => format!("make this change in {engine}'s arguments and start it again"),
        // The API server keeps waiting for open streams after its engine has stopped, hence the -9. Sent
        // first, -9 leaves the engine running, with the GPU's memory and the port.
        (None, Some(Process { pid, .. })) => {
            format!(
                "stop it with `kill {pid}` (again with -9 if open streams keep it), then run the command below"
            )
        }
        (None, None) => format!("stop {engine}, and when it has gone run the command below"),
    };
    match observation.still_in_flight() {
        Some(requests) => format!("{how}; this cuts off {} in flight", counted(requests, "request")),
        None => how,
    }
}

/// A row for a changed flag that is set in the config file, which the restart command does not edit.
fn config_file(fix: &Fix, setup: &Setup, has_command: bool) -> Option<Row> {
    let in_file = setup.launch.config_file_edits(setup, &fix.edits)?;
    let advice = match (has_command, in_file.is_spelled_out) {
        (false, _) => "make the change there",
        (true, false) => "the command overrides that; to keep the change, make it there",
        (true, true) => {
            "no flag undoes that, so the command spells the file out; to keep the change, make it there"
        }
    };
    Some(Row::new("Config", format!("{} sets {}: {advice}", in_file.path, in_file.keys.join(" and "))))
}

/// What must be done or checked before a restart with `candidate`.
pub fn preparations(
    candidate: &Candidate,
    command: Option<&ShellCommand>,
    server: ServerFacts,
) -> Vec<String> {
    let checks =
        candidate.preconditions(server).into_iter().map(|each| precondition(each, server.setup.engine()));
    let shell = command.map(|command| shell_needs(command, server.setup.process.as_ref()));
    checks.chain(shell.into_iter().flatten()).collect()
}

fn precondition(precondition: Precondition, engine: &str) -> String {
    let whole = |size: Bytes| format!("{} GiB", count((size / Bytes::GIB).ceil()));
    match precondition {
        Precondition::GpuHasFp8 => {
            format!("check that the GPU is no older than Ampere, or {engine} may not start with fp8")
        }
        Precondition::GpuHasOwnMemory => {
            "check that the GPU has memory of its own; for a GB10 or a Strix Halo give --gpu".into()
        }
        Precondition::GpuIsNotShared => "check that no other process needs this GPU's free memory".into(),
        Precondition::HostHasFree(size) => {
            format!("check that the host, and any container's limit, has {} to spare", whole(size))
        }
        Precondition::SharedMemoryHolds(size) => {
            format!(
                "see that /dev/shm holds {}, or {engine} may not start (in Docker, --shm-size)",
                whole(size)
            )
        }
        Precondition::StickyRouting => {
            "check that all turns of a conversation are routed to one engine".into()
        }
    }
}

pub fn first_rows(steps: Vec<String>) -> impl Iterator<Item = Row> {
    let labels = std::iter::once("First").chain(std::iter::repeat("And"));
    labels.zip(steps).map(|(label, step)| Row::new(label, step))
}

/// What `command` needs in the shell that runs it.
pub fn shell_needs(command: &ShellCommand, process: Option<&Process>) -> Vec<String> {
    let secrets = &command.secrets;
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
