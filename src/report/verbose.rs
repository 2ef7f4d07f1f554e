//! What `-v` adds: the GPUs in detail, where each setting was read, and the rules that stayed quiet.

use super::document::{Document, Row};
use super::figures::or_unread;
use crate::catalog::Model;
use crate::diagnose::Diagnosis;
use crate::observe::Observation;
use crate::observe::gpu::UnderLoad;
use crate::serving::Spelling;
use crate::units::{Known, Origin};
use crate::words::{count, counted, figure, percent};

pub fn details(observation: &Observation, diagnosis: &Diagnosis) -> Document {
    let quiet = diagnosis.quiet.iter().map(|(cause, why)| Row::new(&cause.id(), format!("quiet: {why}")));
    Document::default().rows(gpus(observation)).rows(origins(observation)).rows(quiet)
}

fn gpus(observation: &Observation) -> Vec<Row> {
    let Some(usage) = observation.gpu_usage() else { return Vec::new() };
    let share = |share: Option<f64>, name| Some(format!("{} {name}", percent(share?)));
    let activity = [
        share(usage.busy_while_running.mean(), "busy while requests run"),
        share(usage.sm_activity, "of SMs"),
        share(usage.memory_activity, "memory"),
        (usage.fabric == Some(true)).then(|| "joined by NVLink or XGMI".to_owned()),
        Some(counted(usage.readings as f64, "reading")),
    ];
    let label = if usage.count > 1 { "Slowest GPU" } else { "GPU under load" };
    let slowest = usage.slowest.map(|gpu| Row::of(label, under_load(gpu, observation)));
    [Row::of("GPU activity", activity.into_iter().flatten())].into_iter().chain(slowest).collect()
}

fn under_load(gpu: UnderLoad, observation: &Observation) -> impl Iterator<Item = String> {
    let (clock, power) = (observation.deployment.rated_clock, observation.deployment.power_limit);
    let of = |most: Option<f64>| most.map(|most| format!(" of {}", count(most))).unwrap_or_default();
    let parts = [
        Some(format!("{}{} MHz", count(gpu.sm_clock.0), of(clock.map(|rated| rated.value.0)))),
        gpu.power.map(|drawn| format!("{}{} W", count(drawn.0), of(power.map(|limit| limit.value.0)))),
        gpu.temperature.map(|temperature| format!("{:.0} °C", temperature.0)),
    ];
    parts.into_iter().flatten()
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
