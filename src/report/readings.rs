//! The rows of what was read from the machine beside the metrics: its CPU, and its GPUs in detail.

use super::document::Row;
use crate::observe::Observation;
use crate::observe::gpu::{GpuUsage, UnderLoad};
use crate::observe::host::HostLoad;
use crate::units::Known;
use crate::words::{count, counted, percent};

pub fn cpu(host: HostLoad) -> Row {
    let of_a_core = |name, cores: Option<f64>| Some(format!("{name} {}", percent(cores?)));
    let quota = host.quota_cores.map(|cores| (cores * 100.0).round() / 100.0).map(|cores| {
        match host.throttled_periods.filter(|share| *share > 0.0) {
            Some(share) => format!("quota {cores} cores, spent in {} of periods", percent(share)),
            None => format!("quota {cores} cores"),
        }
    });
    let parts =
        [of_a_core("API server", host.api_server_cores), of_a_core("engine", host.engine_cores), quota];
    Row::of("CPU", parts.into_iter().flatten())
}

/// What the GPU row must say for its figures not to mislead.
pub fn gpu_remarks(usage: &GpuUsage) -> impl Iterator<Item = String> {
    let stale = (usage.readings == 1).then_some("one reading, perhaps from before the window");
    let link = (usage.fabric == Some(false)).then_some("no NVLink");
    link.into_iter().chain(stale).map(String::from)
}

/// For `-v`.
pub fn gpu_details(observation: &Observation) -> Vec<Row> {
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
    fn out_of<T>(value: f64, most: Option<Known<T>>, number: fn(T) -> f64, unit: &str) -> String {
        let most = most.map(|most| format!(" of {}", count(number(most.value)))).unwrap_or_default();
        format!("{}{most} {unit}", count(value))
    }
    let deployment = &observation.deployment;
    let parts = [
        Some(out_of(gpu.sm_clock.0, deployment.rated_clock, |clock| clock.0, "MHz")),
        gpu.power.map(|power| out_of(power.0, deployment.power_limit, |limit| limit.0, "W")),
        gpu.temperature.map(|temperature| format!("{:.0} °C", temperature.0)),
    ];
    parts.into_iter().flatten()
}
