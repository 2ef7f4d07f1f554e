//! What was read: the figures of a group, of each of its engines, and its settings.

use serde::Serialize;
use serde_json::{Value, json};

use crate::observe::replica::Presence;
use crate::observe::{Basis, Observation, SavedPeriod};
use crate::report::replicas::EngineRow;
use crate::serving::{Counter, Latency};
use crate::session::Round;
use crate::stats::Estimate;
use crate::units::{Celsius, Known, Megahertz, Origin, Seconds, Watts};

/// For the whole window and all engines together, idle time included.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "measured"))]
pub struct MeasuredJson {
    /// What the figures are from. A benchmark's latencies are its client's, and a log's time between tokens is derived.
    /// With `since-start` and `two-scrapes-while-busy`, the duration and the rates leave out idle time.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    basis: BasisJson,
    /// The length of the window.
    duration_s: Seconds,
    /// Throughput.
    output_tokens_per_s: Option<f64>,
    /// Prompt tokens taken in.
    prompt_tokens_per_s: Option<f64>,
    /// Mean time to the first token.
    ttft_mean_s: Option<f64>,
    /// Mean time between tokens: per token, also under speculation.
    itl_mean_s: Option<f64>,
    /// Mean end-to-end latency.
    e2e_mean_s: Option<f64>,
    /// Requests that run or wait.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    in_flight_mean: Option<f64>,
    /// Requests that run. For a benchmark, those that decode.
    running_mean: Option<f64>,
    /// Requests that wait.
    waiting_mean: Option<f64>,
    /// A mean prompt.
    prompt_mean_tokens: Option<f64>,
    /// A mean answer.
    output_mean_tokens: Option<f64>,
    /// KV cache in use.
    kv_usage_share: Option<f64>,
    /// Prompt tokens that were found in a cache.
    prefix_hit_share: Option<f64>,
    /// The part of `prefix_hit_share` that was found outside the GPU, such as in host memory.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    offloaded_hit_share: Option<f64>,
    /// How many in the window.
    preemptions: Option<f64>,
    /// The time in which a kernel ran. Waiting in an all-reduce counts.
    gpu_busy_share: Option<f64>,
    /// The same for each window; null where no fresh reading fell.
    gpu_busy_share_by_window: Option<Vec<Option<f64>>>,
    /// The same for the windows through which requests ran.
    gpu_busy_share_while_running: Option<f64>,
    /// The SMs that had work.
    gpu_sm_activity_share: Option<f64>,
    /// The share of GPU memory's bandwidth in use where the GPU counts that, and else of the time in which any was.
    gpu_memory_activity_share: Option<f64>,
    /// Of the GPU that has the fewest. One that an exporter repeats counts once.
    gpu_readings: Option<usize>,
    /// The GPU with the lowest clock: its means over the readings in which it was busy.
    slowest_gpu: Option<SlowestGpuJson>,
    /// Of all the server's GPUs together.
    gpu_power_w: Option<Watts>,
    /// The busiest API server process.
    api_server_cpu_cores: Option<f64>,
    /// The busiest engine process. It can spin while it waits for the GPU.
    engine_cpu_cores: Option<f64>,
    /// The CPU quota that ran out most often, or else the smallest.
    cpu_quota_cores: Option<f64>,
    /// That quota's periods in which it ran out.
    cpu_throttled_share: Option<f64>,
    /// Seconds held back in each second, added up over the CPUs.
    cpu_throttled_cores: Option<f64>,
    /// The GPUs' energy for each output token.
    joules_per_token: Option<f64>,
    /// Cost, at `server.usd_per_hour`.
    usd_per_million_output_tokens: Option<f64>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct SlowestGpuJson {
    /// How many those are.
    readings: usize,
    /// The time in which a kernel ran.
    busy_share: f64,
    /// Its clock.
    sm_clock_mhz: Megahertz,
    /// Its power.
    power_w: Option<Watts>,
    /// Its temperature.
    temperature_c: Option<Celsius>,
    /// Every reason for a low clock that was seen, as NVML's bit mask.
    clock_event_reasons: Option<u64>,
}

pub fn measured(observation: &Observation) -> MeasuredJson {
    let (measured, total) = (&observation.measured, &observation.server.total);
    let value = |estimate: Option<Estimate>| estimate.map(|estimate| estimate.value);
    let (gpus, host) = (observation.gpu_usage(), observation.host.unwrap_or_default());
    MeasuredJson {
        basis: match observation.basis {
            Basis::Metrics => BasisJson::Metrics,
            Basis::Benchmark => BasisJson::Benchmark,
            Basis::Log(_) => BasisJson::Log,
            Basis::Saved(SavedPeriod::SinceStart) => BasisJson::SinceStart,
            Basis::Saved(SavedPeriod::WhileBusy) => BasisJson::TwoScrapesWhileBusy,
            Basis::Saved(SavedPeriod::Typed | SavedPeriod::FileTimes) => BasisJson::TwoScrapes,
        },
        duration_s: total.duration,
        output_tokens_per_s: value(measured.throughput),
        prompt_tokens_per_s: total.per_second(Counter::PromptTokens),
        ttft_mean_s: value(measured.mean(Latency::FirstToken)),
        itl_mean_s: value(measured.mean(Latency::BetweenTokens)),
        e2e_mean_s: value(measured.mean(Latency::EndToEnd)),
        in_flight_mean: total.in_flight.mean(),
        running_mean: total.running.mean(),
        waiting_mean: total.waiting.mean(),
        prompt_mean_tokens: value(measured.prompt_tokens),
        output_mean_tokens: value(measured.output_tokens),
        kv_usage_share: total.kv_usage.mean(),
        prefix_hit_share: total.prefix_hits(),
        offloaded_hit_share: total.offloaded_hits(),
        preemptions: total.counts[Counter::Preemptions],
        gpu_busy_share: gpus.and_then(|gpus| gpus.busy),
        gpu_busy_share_by_window: gpus.map(|gpus| gpus.busy_by_window.clone()),
        gpu_busy_share_while_running: gpus.and_then(|gpus| gpus.busy_while_running.mean()),
        gpu_sm_activity_share: gpus.and_then(|gpus| gpus.sm_activity),
        gpu_memory_activity_share: gpus.and_then(|gpus| gpus.memory_activity),
        gpu_readings: gpus.map(|gpus| gpus.readings),
        slowest_gpu: gpus.and_then(|gpus| gpus.slowest).map(|gpu| SlowestGpuJson {
            readings: gpu.readings,
            busy_share: gpu.busy,
            sm_clock_mhz: gpu.sm_clock,
            power_w: gpu.power,
            temperature_c: gpu.temperature,
            clock_event_reasons: gpu.throttle_reasons,
        }),
        gpu_power_w: gpus.and_then(|gpus| gpus.power),
        api_server_cpu_cores: host.api_server_cores,
        engine_cpu_cores: host.engine_cores,
        cpu_quota_cores: host.quota_cores,
        cpu_throttled_share: host.throttled_periods,
        cpu_throttled_cores: host.throttled_cores,
        joules_per_token: value(measured.joules_per_token),
        usd_per_million_output_tokens: value(measured.dollars_per_million_tokens),
    }
}

/// What runs, and on what.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "server"))]
pub struct ServerJson {
    /// The model's name.
    model: Option<String>,
    /// `vLLM` or `SGLang`.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    engine: &'static str,
    /// The engine's version.
    version: Option<String>,
    /// The catalog's or the driver's name for the GPU.
    gpu: Option<String>,
    /// The GPUs of all engines.
    gpu_count: Option<u32>,
    /// The clock that a GPU should reach under load.
    gpu_rated_clock_mhz: Option<SettingJson>,
    /// One GPU's power limit.
    gpu_power_limit_w: Option<SettingJson>,
    /// Whether NVLink or Infinity Fabric joins the GPUs. Null also for one GPU.
    gpu_fabric: Option<bool>,
    /// Replicas and data-parallel engines.
    engines: usize,
    /// GPUs per engine.
    tensor_parallel_size: Option<SettingJson>,
    /// The most requests that one engine runs at once.
    max_num_seqs: Option<SettingJson>,
    /// The most tokens in a step.
    max_num_batched_tokens: Option<SettingJson>,
    /// The most of a step that one prompt may take. Null also where it is off.
    long_prefill_token_threshold: Option<SettingJson>,
    /// API server processes.
    api_server_count: Option<SettingJson>,
    /// LoRA adapters in a batch.
    max_loras: Option<SettingJson>,
    /// Tokens between the cached checkpoints of sliding-window and recurrent layers.
    prefix_cache_retention_interval: Option<SettingJson>,
    /// One engine's KV cache.
    kv_pool_tokens: Option<SettingJson>,
    /// The price of all the GPUs.
    usd_per_hour: Option<SettingJson>,
}

/// A figure, and how it is known.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "setting"))]
struct SettingJson {
    /// The figure.
    #[cfg_attr(test, schemars(with = "f64"))]
    value: Value,
    /// Where it is from. `typed` is a flag of `profile`; `default` and `inferred` were not read.
    origin: Origin,
}

/// An integer is printed without a fraction.
fn setting(known: Option<Known<impl Serialize>>) -> Option<SettingJson> {
    known.map(|known| SettingJson { value: json!(known.value), origin: known.origin })
}

pub fn server(observation: &Observation) -> ServerJson {
    let (setup, deployment) = (&observation.setup, &observation.deployment);
    ServerJson {
        model: setup.model.clone(),
        engine: setup.engine(),
        version: setup.release_name.clone(),
        gpu: deployment.gpu_name.clone(),
        gpu_count: deployment.gpu_count,
        gpu_rated_clock_mhz: setting(deployment.rated_clock),
        gpu_power_limit_w: setting(deployment.power_limit),
        gpu_fabric: observation.gpu_usage().and_then(|gpus| gpus.fabric),
        engines: setup.engines,
        tensor_parallel_size: setting(setup.tensor_parallel),
        max_num_seqs: setting(setup.seats),
        max_num_batched_tokens: setting(setup.token_budget),
        long_prefill_token_threshold: setting(setup.prefill_chunk),
        api_server_count: setting(setup.api_servers),
        max_loras: setting(setup.lora_slots),
        prefix_cache_retention_interval: setting(setup.retention_interval),
        kv_pool_tokens: setting(setup.kv_pool),
        usd_per_hour: setting(deployment.price),
    }
}

/// One engine, for the time in which it was seen.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "replica"))]
pub struct ReplicaJson {
    /// Its address or `pod/NAME`, and the engine's number if there are several.
    name: String,
    /// What happened to it in the window.
    #[cfg_attr(test, schemars(extend("examples" = ["throughout", "joined", "restarted", "left", "silent"])))]
    presence: &'static str,
    /// Why it is `silent`.
    error: Option<String>,
    /// How long it was seen.
    duration_s: Seconds,
    /// Throughput.
    output_tokens_per_s: Option<f64>,
    /// Mean time to the first token.
    ttft_mean_s: Option<Seconds>,
    /// Mean time between tokens: per token, also under speculation.
    itl_mean_s: Option<Seconds>,
    /// Requests that run.
    running_mean: Option<f64>,
    /// Requests that wait.
    waiting_mean: Option<f64>,
    /// KV cache in use.
    kv_usage_share: Option<f64>,
    /// How many in that time.
    preemptions: Option<f64>,
    /// Its process, if it is on this host.
    pid: Option<u32>,
    /// Its own command with the fix, if its command line was read.
    command: Option<String>,
}

pub fn replica(engine: &EngineRow, round: &Round) -> ReplicaJson {
    let setup = &engine.replica.setup;
    let (presence, error) = match &engine.replica.presence {
        Presence::Throughout => ("throughout", None),
        Presence::Joined => ("joined", None),
        Presence::Restarted => ("restarted", None),
        Presence::Left => ("left", None),
        Presence::Silent(error) => ("silent", Some(error.to_string())),
    };
    let command = round.diagnosis.fix().and_then(|fix| setup.restart_command(&fix.edits));
    ReplicaJson {
        name: engine.name.to_owned(),
        presence,
        error,
        duration_s: engine.activity.duration,
        output_tokens_per_s: engine.throughput(),
        ttft_mean_s: engine.activity.time_to_first_token(),
        itl_mean_s: engine.activity.time_per_token(),
        running_mean: engine.activity.running.mean(),
        waiting_mean: engine.waiting(),
        kv_usage_share: engine.activity.kv_usage.mean(),
        preemptions: engine.activity.counts[Counter::Preemptions],
        pid: setup.process.as_ref().map(|process| process.pid),
        command: command.as_ref().map(ToString::to_string),
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
enum BasisJson {
    Metrics,
    Benchmark,
    Log,
    SinceStart,
    TwoScrapes,
    TwoScrapesWhileBusy,
}
