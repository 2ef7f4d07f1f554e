//! The reports for scripts. Units are in the names, and what was not read is `null`.
//!
//! docs/schema.json describes each field, and scripts rely on them.

use serde_json::{Map, Value, json};

use super::{delta, diagnosis, fix, forecast, notes, status, trace};
use crate::ceiling::Ceiling;
use crate::delta::lines::{self, Figure};
use crate::diagnose::Found;
use crate::diagnose::choice::Fix;
use crate::observe::Observation;
use crate::observe::gpu::UnderLoad;
use crate::observe::histogram::Bounds;
use crate::serving::{Counter, Latency};
use crate::session::Round;
use crate::stats::Estimate;

pub const SCHEMA: u32 = 1;

pub fn round(round: &Round) -> Value {
    let Round { observation, diagnosis, .. } = round;
    let targets = round
        .targets
        .iter()
        .map(|judged| json!({ "target": judged.target.to_string(), "outcome": judged.outcome }));
    json!({
        "schema": SCHEMA,
        "status": status::name(round.status()),
        "reason": status::reason(round),
        "cause": diagnosis.primary().map(cause),
        "held": diagnosis.held.iter().map(cause).collect::<Value>(),
        "fix": diagnosis.fix().map(|chosen| fix(chosen, observation)),
        "runner_up": diagnosis.primary().and_then(|found| found.choice.fixes.get(1)).map(|second| fix(second, observation)),
        "headroom": diagnosis.headroom.as_ref().map(forecast::headroom_json),
        "advice": diagnosis.primary().filter(|_| diagnosis.fix().is_none()).map(|found| &found.finding.advice),
        "capped_by": diagnosis.limit,
        "measured": measured(observation),
        "ceiling": ceiling(diagnosis.ceiling.as_ref().ok()),
        "timeline": super::timeline::json(observation),
        "server": server(observation),
        "targets": targets.collect::<Value>(),
        "delta": comparison(round),
        "trace_capture": trace::capture::of(observation, diagnosis),
        "notes": notes::all(observation, diagnosis),
    })
}

fn cause(found: &Found) -> Value {
    json!({
        "id": found.cause,
        "evidence": diagnosis::evidence(found),
        "threshold": found.finding.threshold,
        "share_of_windows": found.finding.windows.share(),
        "confidence": found.finding.confidence,
        "silenced_by": found.silenced_by,
    })
}

fn fix(fix: &Fix, observation: &Observation) -> Value {
    let candidate = &fix.candidate;
    let command = observation.setup.restart_command(&candidate.changes);
    let flags = candidate
        .changes
        .iter()
        .map(|change| json!({ "name": change.flag.name(), "from": change.from, "to": change.to }));
    json!({
        "flags": flags.collect::<Value>(),
        "price": candidate.price,
        "forecast": forecast::json(&fix.forecast),
        "preparations": fix::preparations(&candidate.changes, command.as_deref(), observation),
        "command": command,
        "supervised": fix::is_supervised(observation),
        "pid": observation.setup.process.as_ref().map(|process| process.pid),
    })
}

fn measured(observation: &Observation) -> Value {
    let (measured, total) = (&observation.measured, &observation.server.total);
    let value = |estimate: Option<Estimate>| estimate.map(|estimate| estimate.value);
    let (own, host) = (observation.gpu_usage(), observation.host.unwrap_or_default());
    json!({
        "duration_s": total.duration,
        "output_tokens_per_s": value(measured.throughput),
        "prompt_tokens_per_s": total.per_second(Counter::PromptTokens),
        "ttft_mean_s": value(measured.mean(Latency::FirstToken)),
        "itl_mean_s": value(measured.mean(Latency::BetweenTokens)),
        "e2e_mean_s": value(measured.mean(Latency::EndToEnd)),
        "running_mean": total.running.mean(),
        "waiting_mean": total.waiting.mean(),
        "prompt_mean_tokens": value(measured.prompt_tokens),
        "output_mean_tokens": value(measured.output_tokens),
        "kv_usage_share": total.kv_usage.mean(),
        "prefix_hit_share": total.prefix_hits(),
        "preemptions": total.counts[Counter::Preemptions],
        "gpu_busy_share": own.and_then(|own| own.busy),
        "gpu_busy_share_by_window": own.map(|own| &own.busy_by_window),
        "gpu_busy_share_while_running": own.and_then(|own| own.busy_while_running.mean()),
        "gpu_sm_activity_share": own.and_then(|own| own.sm_activity),
        "gpu_memory_activity_share": own.and_then(|own| own.memory_activity),
        "gpu_readings": own.map(|own| own.readings),
        "slowest_gpu": own.and_then(|own| own.slowest).map(slowest_gpu),
        "gpu_power_w": own.and_then(|own| own.power),
        "api_server_cpu_cores": host.api_server_cores,
        "engine_cpu_cores": host.engine_cores,
        "cpu_quota_cores": host.quota_cores,
        "cpu_throttled_share": host.throttled_periods,
        "cpu_throttled_cores": host.throttled_cores,
        "joules_per_token": value(measured.joules_per_token),
        "usd_per_million_output_tokens": value(measured.dollars_per_million_tokens),
    })
}

fn slowest_gpu(gpu: UnderLoad) -> Value {
    json!({
        "readings": gpu.readings,
        "busy_share": gpu.busy,
        "sm_clock_mhz": gpu.sm_clock,
        "power_w": gpu.power,
        "temperature_c": gpu.temperature,
        "clock_event_reasons": gpu.throttle_reasons,
    })
}

fn ceiling(ceiling: Option<&Ceiling>) -> Value {
    let shares = |ceiling: &Ceiling| {
        let named = ceiling
            .budget
            .parts()
            .filter_map(|(part, share)| Some((json!(part).as_str()?.to_owned(), json!(share))));
        named.collect::<Map<_, _>>()
    };
    json!({
        "itl_floor_s": ceiling.map(|ceiling| ceiling.itl_floor),
        "output_tokens_per_s": ceiling.map(|ceiling| ceiling.throughput),
        "batch": ceiling.map(|ceiling| ceiling.batch.round()),
        "time_shares": ceiling.map(shares),
    })
}

fn server(observation: &Observation) -> Value {
    let (setup, deployment) = (&observation.setup, &observation.deployment);
    json!({
        "model": setup.model,
        "version": setup.release,
        "gpu": deployment.gpu_name,
        "gpu_count": deployment.gpu_count,
        "gpu_rated_clock_mhz": deployment.rated_clock,
        "gpu_power_limit_w": deployment.power_limit,
        "gpu_fabric": observation.gpu_usage().and_then(|own| own.fabric),
        "engines": setup.engines,
        "tensor_parallel_size": setup.tensor_parallel,
        "max_num_seqs": setup.seats,
        "max_num_batched_tokens": setup.token_budget,
        "long_prefill_token_threshold": setup.long_prefill_threshold,
        "api_server_count": setup.api_servers,
        "max_loras": setup.lora_slots,
        "prefix_cache_retention_interval": setup.retention_interval,
        "kv_pool_tokens": setup.kv_pool,
        "usd_per_hour": deployment.price,
    })
}

/// `null` for a first round.
pub fn comparison(after: &Round) -> Value {
    let Some(delta) = &after.delta else { return Value::Null };
    let value = |value: Option<lines::Value>| match value {
        Some(lines::Value::Estimate(estimate)) => json!(estimate.value),
        Some(lines::Value::Bucket(Bounds { low, high })) => json!({ "low": low, "high": high }),
        None => Value::Null,
    };
    let line = |line: &lines::Line| {
        (
            figure_name(line.figure),
            json!({ "before": value(line.before), "after": value(line.after), "change": line.movement }),
        )
    };
    json!({
        "schema": SCHEMA,
        "verdict": delta.verdict,
        "caveat": delta::caveat(delta),
        "settings": delta.settings,
        "figures": delta.lines.iter().map(line).collect::<Map<_, _>>(),
        "forecast": after.forecast.as_ref().map(|forecast| forecast::score_json(forecast, &after.observation)),
        "way_back": delta.way_back,
    })
}

fn figure_name(figure: Figure) -> String {
    let short = |latency| match latency {
        Latency::FirstToken => "ttft",
        Latency::BetweenTokens => "itl",
        Latency::EndToEnd => "e2e",
    };
    match figure {
        Figure::Throughput => "output_tokens_per_s".into(),
        Figure::Mean(latency) => format!("{}_mean_s", short(latency)),
        Figure::P95(latency) => format!("{}_p95_s", short(latency)),
        Figure::Cost => "usd_per_million_output_tokens".into(),
        Figure::Energy => "joules_per_token".into(),
    }
}
