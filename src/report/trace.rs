//! The report of `profile trace`.

pub(super) mod capture;
mod finding;

use serde_json::{Value, json};

use self::finding::Finding;
use super::document::{Block, Document, Row, SEPARATOR};
use super::json::SCHEMA;
use crate::trace::class::KernelClass;
use crate::trace::summary::{IdleCause, Profiler, Trace, TracedGpu};
use crate::units::Seconds;
use crate::words::{count, duration, percent};

const KERNELS_IN_TEXT: usize = 5;
const ENTRIES_IN_JSON: usize = 20;
/// A smaller share would be printed as 0%.
const LEAST_SHOWN: f64 = 0.005;

pub fn document(trace: &Trace, judged: &TracedGpu) -> Document {
    let has_several = trace.devices.len() > 1;
    let source = match trace.profiler {
        Profiler::Pytorch => "PyTorch profiler trace",
        Profiler::NsightSystems => "Nsight Systems trace",
    };
    let title: Vec<_> = judged.name.as_deref().into_iter().chain([source]).collect();
    let mut document = Document::default();
    document.push(Block::Title(title.join(SEPARATOR)));
    if has_several {
        document.push(devices(&trace.devices));
        document.push(Block::Title(format!("GPU {} (`--device` picks another)", judged.id)));
    }
    document.push(Block::Rows(account(judged)));
    document.push(kernels(judged));
    match Finding::of(judged, trace.vendor) {
        Some(finding) => document.then(finding.document()),
        None => document,
    }
}

fn devices(devices: &[TracedGpu]) -> Block {
    let row = |device: &TracedGpu| {
        [
            device.id.to_string(),
            time(device.span),
            percent(device.busy() / device.span),
            percent(device.idle_time() / device.span),
            percent((device.with_peers + device.with_host) / device.span),
            device.verdict().map_or("", finding::title).to_owned(),
        ]
    };
    Block::table(["GPU", "Span", "Busy", "Idle", "Transfers", "Verdict"], devices.iter().map(row))
}

fn account(device: &TracedGpu) -> Vec<Row> {
    let of_span =
        |word: &str, part: Seconds| format!("{word} {} ({})", time(part), percent(part / device.span));
    let work = device.kernel_time();
    let classes = (device.time_by_class().into_iter())
        .filter(|(_, time)| *time / work >= LEAST_SHOWN)
        .map(|(class, time)| format!("{} {}", class_name(class), percent(time / work)));
    let mut rows = vec![
        Row::of(
            "Time",
            [time(device.span), of_span("busy", device.busy()), of_span("idle", device.idle_time())],
        ),
        Row::of("Work", classes),
    ];
    if device.idle_time() / device.span >= LEAST_SHOWN {
        rows.push(Row::of("Gaps", gaps(device)));
    }
    rows
}

/// Each cause, but ranges by their names.
fn gaps(device: &TracedGpu) -> Vec<String> {
    const MOST_SHOWN: usize = 5;
    let ranges = device.idle.iter().filter(|idle| idle.cause == IdleCause::Range);
    let mut parts: Vec<_> =
        (device.idle_by_cause().into_iter())
            .filter(|(cause, _)| *cause != IdleCause::Range)
            .map(|(cause, time)| (cause_name(cause).to_owned(), time))
            .chain(ranges.map(|idle| {
                (format!("in {}", clipped(idle.name.as_deref().unwrap_or_default(), 48)), idle.time)
            }))
            .collect();
    parts.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0));
    if parts.len() > MOST_SHOWN {
        let rest = parts.drain(MOST_SHOWN - 1..).map(|(_, time)| time).sum();
        parts.push(("elsewhere".into(), rest));
    }
    parts.retain(|(_, time)| *time / device.idle_time() >= LEAST_SHOWN);
    parts.into_iter().map(|(name, part)| format!("{name} {}", time(part))).collect()
}

fn kernels(device: &TracedGpu) -> Block {
    let work = device.kernel_time();
    let shown =
        device.kernels.iter().take(KERNELS_IN_TEXT).filter(|kernel| kernel.time / work >= LEAST_SHOWN);
    let rows = shown.map(|kernel| {
        [
            percent(kernel.time / work),
            count(kernel.calls as f64),
            class_name(kernel.class).to_owned(),
            clipped(&kernel.name, 44),
        ]
    });
    Block::table(["Work", "Calls", "Class", "Kernel"], rows)
}

/// Generated kernels begin alike and differ in their tiles, such as `128x64`, so a cut skips ahead to those.
fn clipped(name: &str, width: usize) -> String {
    let cut = |text: &str, width: usize| match text.chars().nth(width) {
        Some(_) => text.chars().take(width - 1).chain(['…']).collect(),
        None => text.to_owned(),
    };
    let is_tile = |three: &[u8]| matches!(three, [b'0'..=b'9', b'x', b'0'..=b'9']);
    let begins_with_tile =
        |rest: &&str| rest.split('_').next().is_some_and(|part| part.as_bytes().windows(3).any(is_tile));
    let mut tails = name.match_indices('_').filter(|(at, _)| *at > width / 2).map(|(at, _)| &name[at + 1..]);
    match tails.find(begins_with_tile) {
        Some(tail) if name.chars().count() > width => cut(name, width / 2) + &cut(tail, width / 2),
        _ => cut(name, width),
    }
}

fn time(time: Seconds) -> String {
    if time.0 < 0.000_999_5 { format!("{} µs", count(time.0 * 1e6)) } else { duration(time) }
}

fn class_name(class: KernelClass) -> &'static str {
    match class {
        KernelClass::Attention => "attention",
        KernelClass::MatrixProducts => "matrix products",
        KernelClass::Experts => "experts",
        KernelClass::Communication => "communication",
        KernelClass::Copies => "copies",
        KernelClass::Sampling => "sampling",
        KernelClass::Elementwise => "elementwise",
        KernelClass::Graphs => "CUDA graphs",
        KernelClass::Other => "other",
    }
}

fn cause_name(cause: IdleCause) -> &'static str {
    match cause {
        IdleCause::Unmarked => "outside any range",
        IdleCause::Range => "in a range",
        IdleCause::Launch => "launch",
        IdleCause::Synchronisation => "synchronisation",
        IdleCause::Allocation => "allocation",
        IdleCause::Queued => "between queued kernels",
    }
}

pub fn json(trace: &Trace, judged: &TracedGpu) -> Value {
    let verdict = |device| Finding::of(device, trace.vendor).map(|finding| finding.json());
    let devices =
        trace.devices.iter().enumerate().map(|(index, device)| device_json(index, device, verdict(device)));
    json!({
        "schema": SCHEMA,
        "profiler": trace.profiler,
        "verdict": verdict(judged),
        "verdict_device": trace.devices.iter().position(|device| device.id == judged.id),
        "devices": devices.collect::<Value>(),
    })
}

fn device_json(index: usize, device: &TracedGpu, verdict: Option<Value>) -> Value {
    let kernels = device.kernels.iter().take(ENTRIES_IN_JSON).map(|kernel| {
        json!({ "name": kernel.name, "class": kernel.class, "time_s": kernel.time, "calls": kernel.calls })
    });
    let places = device.idle.iter().take(ENTRIES_IN_JSON).map(
        |idle| json!({ "cause": idle.cause, "name": idle.name, "time_s": idle.time, "gaps": idle.gaps }),
    );
    let longest = device.longest_gaps.iter().map(
        |gap| json!({ "start_s": gap.start, "time_s": gap.length, "cause": gap.cause, "name": gap.name }),
    );
    json!({
        "index": index,
        "id": device.id,
        "name": device.name,
        "span_s": device.span,
        "busy_s": device.busy(),
        "idle_s": device.idle_time(),
        "exposed_peer_transfers_s": device.with_peers,
        "exposed_host_copies_s": device.with_host,
        "host_copies_bytes": device.host_bytes,
        "verdict": verdict,
        "time_by_class_s": keyed(device.time_by_class()),
        "time_by_resource_s": keyed(device.time_by_resource()),
        "top_kernels": kernels.collect::<Value>(),
        "idle_by_cause_s": keyed(device.idle_by_cause()),
        "top_idle": places.collect::<Value>(),
        "longest_gaps": longest.collect::<Value>(),
    })
}

fn keyed<Key: serde::Serialize>(times: Vec<(Key, Seconds)>) -> Value {
    times.into_iter().filter_map(|(key, time)| Some((json!(key).as_str()?.to_owned(), json!(time)))).collect()
}
