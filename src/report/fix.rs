//! The fix: its flags, its price, and how to restart with it.

use std::collections::BTreeSet;

use super::document::{Block, Document, Row};
use super::{forecast, notes};
use crate::diagnose::candidate::{Benefit, GpuAssumption, Price};
use crate::diagnose::choice::Fix;
use crate::diagnose::{Diagnosis, Found};
use crate::observe::Observation;
use crate::serving::{Edit, FlagValue, Process, ShellCommand, Supervisor};
use crate::words::counted;

/// `--max-num-seqs 16 → 128`, `add --enable-prefix-caching`, `remove --gpu-memory-utilization 0.45`.
pub fn movement(name: &str, from: Option<&FlagValue>, to: Option<&FlagValue>) -> String {
    use FlagValue::{Off, On};
    let with = |value: &FlagValue| format!("{name} {value}").trim_end().to_owned();
    match (from, to) {
        (Some(Off), None | Some(On)) => format!("turn on {name}"),
        (None | Some(On), Some(Off)) => format!("turn off {name}"),
        (Some(from), Some(to)) => format!("{name} {from} → {to}"),
        (None, Some(to)) => format!("add {}", with(to)),
        (from, None) => format!("remove {}", with(from.unwrap_or(&On))),
    }
}

pub fn edits(edits: &[Edit]) -> Vec<String> {
    edits.iter().map(|edit| movement(&edit.flag, edit.from.as_ref(), edit.to.as_ref())).collect()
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
        Row::of(label, edits(&fix.edits).into_iter().chain(forecast::expectation(&fix.forecast)))
    };
    let Some((fix, others)) = found.choice.fixes.split_first() else {
        let barred = found.choice.barred.as_ref().map(|fix| described("Not advised", fix));
        return headroom(diagnosis)
            .into_iter()
            .chain(barred)
            .chain([Row::new("Next", &found.finding.advice)])
            .collect();
    };
    let mut rows = vec![Row::of("Fix", edits(&fix.edits))];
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
    let command = fix.and_then(|fix| observation.setup.restart_command(&fix.edits));
    let command = command.filter(|_| !is_supervised(observation));
    if let Some(fix) = fix {
        rows.extend(first_rows(preparations(fix, command.as_ref(), observation)));
        rows.push(Row::new("Restart", how_to_restart(observation, command.as_ref())));
        rows.extend(notes::config_file(&fix.edits, &observation.setup, command.is_some()));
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

fn how_to_restart(observation: &Observation, command: Option<&ShellCommand>) -> String {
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
            *count >= 0.5 && !observation.read_status.server_is_gone() && !observation.setup.is_past
        });
    let cut_off = in_flight
        .map(|requests| format!("; this cuts off {} in flight", counted(requests.round(), "request")));
    how + cut_off.as_deref().unwrap_or_default()
}

/// What must be done or checked before a restart with `fix`.
pub fn preparations(fix: &Fix, command: Option<&ShellCommand>, observation: &Observation) -> Vec<String> {
    let checks = fix.candidate.gpu_assumptions(observation.facts()).map(|assumption| match assumption {
        GpuAssumption::HasFp8 => "check that the GPU is no older than Ampere, or vLLM may not start with fp8",
        GpuAssumption::HasOwnMemory => {
            "check that the GPU has memory of its own; for a GB10 or a Strix Halo give --gpu"
        }
    });
    let shell = command.map(|command| shell_needs(command, observation.setup.process.as_ref()));
    checks.map(String::from).chain(shell.into_iter().flatten()).collect()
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
