//! The rows of what was measured. Unread is `-`, modelled is `(est)`, and `~` comes from the ceiling.

use super::document::{Row, RowStyle, SEPARATOR};
use crate::ceiling::Ceiling;
use crate::ceiling::time_shares::{TimeShares, TimeUse};
use crate::diagnose::Diagnosis;
use crate::observe::figure::{Figure, FigureValue};
use crate::observe::gpu::Slowdown;
use crate::observe::host::HostLoad;
use crate::observe::quantile::QuantileBounds;
use crate::observe::{Basis, Observation};
use crate::serving::{Counter, Latency};
use crate::stats::Estimate;
use crate::units::{Bytes, Known, Seconds, TokensPerSecond};
use crate::words::{
    LEAST_SHOWN, UNREAD, count, counted, duration, figure, gib, percent, rate, rounded, span,
};

const BAR_CELLS: f64 = 50.0;

/// What was measured, and for how long.
pub fn title(observation: &Observation) -> String {
    let (setup, deployment) = (&observation.setup, &observation.deployment);
    let several = deployment.gpu_count.filter(|count| *count > 1);
    let several = several.map(|count| format!("{count} × ")).unwrap_or_default();
    let gpu = deployment.gpu_name.as_ref().map(|name| format!(" on {several}{name}")).unwrap_or_default();
    let release = setup.release_name.as_deref().unwrap_or(UNREAD);
    let has_name = setup.model.is_some() || matches!(observation.basis, Basis::Metrics | Basis::Benchmark);
    let parts = [
        Some(format!("{}{gpu}", if has_name { observation.model() } else { "Unnamed model" })),
        match observation.replicas.len() {
            1 => None,
            all if all == setup.replicas => Some(format!("{all} replicas")),
            all => Some(format!("{} of {all} replicas judged", setup.replicas)),
        },
        (setup.engines > setup.replicas).then(|| format!("{} engines", setup.engines)),
        Some(format!("{} {release}", setup.launch.spelling().engine)),
    ];
    parts.into_iter().flatten().chain(super::basis::title(observation)).collect::<Vec<_>>().join(SEPARATOR)
}

pub fn rows(observation: &Observation, diagnosis: &Diagnosis) -> Vec<Row> {
    let ceiling = diagnosis.ceiling.as_ref().ok();
    let mut rows = vec![throughput(observation, ceiling), latency(observation, ceiling)];
    rows.extend(super::speed::row(observation, diagnosis));
    rows.push(requests(observation));
    match observation.basis {
        Basis::Metrics => rows.extend([cache(observation), gpu(observation)]),
        Basis::Log(_) | Basis::Saved(_) => rows.push(cache(observation)),
        Basis::Benchmark => rows.extend(super::benchmark::load(observation)),
    }
    rows.extend(observation.host.map(cpu));
    rows.push(cost(observation));
    rows.extend(ceiling.into_iter().flat_map(|ceiling| time_bar(&ceiling.time_shares)));
    rows.extend(super::timeline::rows(observation));
    rows
}

pub fn or_unread<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map_or_else(|| UNREAD.to_owned(), show)
}

pub fn estimate_mark<T>(known: &Known<T>) -> &'static str {
    if known.origin.is_estimate() { " (est)" } else { "" }
}

pub fn label(figure: Figure) -> String {
    String::from(match figure {
        Figure::Throughput => "Throughput",
        Figure::Mean(Latency::FirstToken) => "First token",
        Figure::Mean(Latency::BetweenTokens) => "Between tokens",
        Figure::Mean(Latency::PerOutputToken) => "Per output token",
        Figure::Mean(Latency::EndToEnd) => "End to end",
        // A quantile's label is indented, as it stands under its mean.
        Figure::Quantile(_, share) => return format!("  p{:.0}", share * 100.0),
        Figure::Cost => "$/1M tokens",
        Figure::Energy => "J/token",
    })
}

/// Formats a figure's value with its unit, unless the unit is in the figure's label.
pub fn amount(of: Figure, value: f64) -> String {
    match of {
        Figure::Throughput => rate(TokensPerSecond(value)),
        Figure::Mean(_) | Figure::Quantile(..) => duration(Seconds(value)),
        Figure::Cost | Figure::Energy => figure(value),
    }
}

pub fn value(of: Figure, value: FigureValue) -> String {
    match value {
        FigureValue::Estimate(estimate) => amount(of, estimate.value),
        FigureValue::Quantile(quantile) => interval(quantile.range, duration),
    }
}

pub fn interval(bounds: QuantileBounds, show: fn(Seconds) -> String) -> String {
    let (low, high) = (show(bounds.low), show(bounds.high));
    match (bounds.low.0, bounds.high.0) {
        (_, f64::INFINITY) => format!("over {low}"),
        _ if low == high => low,
        (0.0, _) => format!("under {high}"),
        _ => span(&low, &high),
    }
}

pub fn measured(figure: Figure, observation: &Observation) -> String {
    or_unread(figure.read(&observation.measured), |read| value(figure, read))
}

/// A ceiling, whose datasheet figures are good for two digits.
pub fn roughly(ceiling: TokensPerSecond) -> String {
    format!("~{}", rate(TokensPerSecond(rounded(ceiling.0, 2))))
}

fn throughput(observation: &Observation, ceiling: Option<&Ceiling>) -> Row {
    let delivered = observation.measured.throughput.map(|throughput| TokensPerSecond(throughput.value));
    let rate = |delivered| {
        rate(delivered) + if observation.basis.is_of_busy_time() { " while busy (est)" } else { "" }
    };
    let Some((delivered, ceiling)) = delivered.zip(ceiling) else {
        return Row::new("Throughput", or_unread(delivered, rate));
    };
    let share = delivered / ceiling.throughput;
    let parts =
        [rate(delivered), format!("~{} of the {} ceiling", percent(share), roughly(ceiling.throughput))];
    Row { style: RowStyle::Gauge(share), ..Row::of("Throughput", parts) }
}

fn latency(observation: &Observation, ceiling: Option<&Ceiling>) -> Row {
    let mean = |latency| measured(Figure::Mean(latency), observation);
    let floor =
        ceiling.map(|ceiling| format!(" (floor ~{})", duration(ceiling.itl_floor))).unwrap_or_default();
    let is_derived =
        observation.basis.is_log() && observation.measured.mean(Latency::BetweenTokens).is_some();
    let about = if is_derived { "about " } else { "" };
    let between = format!("between tokens {about}{}{floor}", mean(Latency::BetweenTokens));
    Row::of("Latency", [format!("first token {}", mean(Latency::FirstToken)), between])
}

fn requests(observation: &Observation) -> Row {
    let (total, setup, measured) = (&observation.server.total, &observation.setup, &observation.measured);
    let each = if setup.engines > 1 { " each" } else { "" };
    let cap = setup.seats.map(|cap| {
        format!(" (cap {}{each}{})", count(cap.value), if cap.origin.is_estimate() { ", est" } else { "" })
    });
    let length = |length: Option<Estimate>| or_unread(length, |length| count(length.value.round()));
    let (running, (others, state)) = match observation.basis {
        Basis::Metrics | Basis::Log(_) | Basis::Saved(_) => ("running", (total.waiting, "waiting")),
        Basis::Benchmark => ("decoding", (total.in_flight, "in flight")),
    };
    Row::of(
        "Requests",
        [
            format!("{} {running}{}", or_unread(total.running.mean(), count), cap.unwrap_or_default()),
            format!("{} {state}", or_unread(others.mean(), count)),
            format!("{} tokens in, {} out", length(measured.prompt_tokens), length(measured.output_tokens)),
        ],
    )
}

fn cache(observation: &Observation) -> Row {
    let total = &observation.server.total;
    let noun = observation.setup.spell("{preempt}ion");
    let preemptions = match total.counts[Counter::Preemptions] {
        Some(0.0) => format!("no {noun}s"),
        Some(preemptions) => counted(preemptions, &noun),
        None => format!("{noun}s {UNREAD}"),
    };
    let prompts = |joint| match total.per_second(Counter::PromptTokens) {
        Some(rate) => format!("{joint} {} prompt tok/s", count(rate)),
        None => String::new(),
    };
    let hits = if observation.setup.prefix_caching.is_some_and(|on| !on.value) {
        format!("prefix caching off{}", prompts(","))
    } else {
        format!("prefix hits {}{}", or_unread(total.prefix_hits(), percent), prompts(" of"))
    };
    let parts = [format!("KV {}", or_unread(total.kv_usage.mean(), percent)), preemptions, hits];
    Row::of("Cache", parts.into_iter().chain(offloaded_hits(observation)))
}

fn offloaded_hits(observation: &Observation) -> Option<String> {
    let share = observation.server.total.offloaded_hits();
    match observation.setup.kv_offload {
        Some(size) => Some(format!("{} from {} of host memory", or_unread(share, percent), gib(size))),
        None => {
            share.filter(|share| *share > 0.0).map(|share| format!("{} from outside the GPU", percent(share)))
        }
    }
}

fn gpu(observation: &Observation) -> Row {
    let Some(own) = observation.gpu_usage() else { return Row::new("GPU", UNREAD) };
    let memory = observation.telemetry.as_ref().and_then(|telemetry| telemetry.memory);
    let whole = |bytes: Bytes| format!("{:.0}", bytes / Bytes::GIB);
    let parts = [
        format!("{} busy", or_unread(own.busy, percent)),
        format!("{}/{} GiB", or_unread(own.memory_used, whole), or_unread(memory, whole)),
        format!("{} W", or_unread(own.power, |power| count(power.0))),
        format!("{} MHz", or_unread(own.sm_clock, |clock| count(clock.0))),
    ];
    let remarks = [
        own.throttle_reasons.and_then(Slowdown::among).map(Slowdown::words),
        (own.fabric == Some(false)).then_some("no NVLink"),
        (own.readings == 1).then_some("one reading, perhaps from before the window"),
    ];
    Row::of("GPU", parts.into_iter().chain(remarks.into_iter().flatten().map(String::from)))
}

fn cpu(host: HostLoad) -> Row {
    let of_a_core = |name, cores: Option<f64>| Some(format!("{name} {}", percent(cores?)));
    let quota = host.quota_cores.map(|cores| (cores * 100.0).round() / 100.0).map(|cores| {
        let quota = format!("quota {cores} core{}", if cores == 1.0 { "" } else { "s" });
        match host.throttled_periods.filter(|share| *share > 0.0) {
            Some(share) => format!("{quota}, spent in {} of periods", percent(share)),
            None => quota,
        }
    });
    let parts =
        [of_a_core("API server", host.api_server_cores), of_a_core("engine", host.engine_cores), quota];
    Row::of("CPU", parts.into_iter().flatten())
}

fn cost(observation: &Observation) -> Row {
    let measured = &observation.measured;
    let price = measured.dollars_per_million_tokens.zip(observation.deployment.price);
    let dollars = price.map(|(cost, price)| {
        format!("${} per 1M output tokens{}", figure(cost.value), estimate_mark(&price))
    });
    let energy = measured.joules_per_token.map(|energy| format!("{} J/token", figure(energy.value)));
    if dollars.is_none() && energy.is_none() {
        return Row::new("Cost", UNREAD);
    }
    Row::of("Cost", [dollars.unwrap_or(format!("$ {UNREAD}")), energy.unwrap_or(format!("{UNREAD} J/token"))])
}

fn time_bar(shares: &TimeShares) -> [Row; 2] {
    let (mut bar, mut legend, mut so_far) = (String::new(), Vec::new(), 0.0);
    for (part, share) in shares.parts() {
        let (glyph, name) = glyph_and_name(part);
        so_far += share;
        let cells = ((so_far * BAR_CELLS).round() as usize).saturating_sub(bar.chars().count());
        bar.extend(std::iter::repeat_n(glyph, cells));
        if cells > 0 && share >= LEAST_SHOWN {
            legend.push(format!("{glyph} {name} {}", percent(share)));
        }
    }
    [Row::new("Time (est)", bar), Row::of("", legend)].map(Row::picture)
}

pub fn glyph_and_name(part: TimeUse) -> (char, &'static str) {
    match part {
        TimeUse::Weights => ('█', "weights"),
        TimeUse::KvReads => ('▓', "KV reads"),
        TimeUse::Arithmetic => ('+', "decode arithmetic"),
        TimeUse::Prefill => ('▒', "prefill"),
        TimeUse::Recomputation => ('r', "recomputation"),
        TimeUse::RejectedDrafts => ('x', "rejected drafts"),
        TimeUse::Interconnect => ('=', "interconnect"),
        TimeUse::HostGaps => ('h', "host gaps"),
        TimeUse::Remainder => ('░', "other"),
        TimeUse::Idle => ('_', "idle"),
    }
}
