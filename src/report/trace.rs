//! The report of `profile trace`.

pub(super) mod finding;
mod wording;

use self::wording::{class_name, clipped, time};
use super::document::{Block, Document, Row, SEPARATOR};
use crate::trace::summary::{IdleCause, Profiler, Trace, TracedGpu};
use crate::units::Seconds;
use crate::words::{LEAST_SHOWN, count, percent};

const KERNELS_IN_TEXT: usize = 5;

pub fn document(trace: &Trace, judged: &TracedGpu) -> Document {
    let has_several = trace.devices.len() > 1;
    let source = match trace.profiler {
        Profiler::Pytorch => "PyTorch profiler trace",
        Profiler::NsightSystems => "Nsight Systems trace",
    };
    let title: Vec<_> = judged.name.as_deref().into_iter().chain([source]).collect();
    let choice = format!("GPU {} (`--device` picks another)", judged.id);
    Document::titled(title.join(SEPARATOR))
        .with(has_several.then(|| devices(&trace.devices)))
        .with(has_several.then_some(Block::Title(choice)))
        .rows(time_rows(judged))
        .with(kernels(judged))
        .then(finding::document(judged, trace))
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

fn time_rows(device: &TracedGpu) -> Vec<Row> {
    let of_span =
        |word: &str, part: Seconds| format!("{word} {} ({})", time(part), percent(part / device.span));
    let work = device.kernel_time();
    let classes = (device.time_by_class().into_iter())
        .filter(|(_, time)| *time / work >= LEAST_SHOWN)
        .map(|(class, time)| format!("{} {}", class_name(class), percent(time / work)));
    let times = [time(device.span), of_span("busy", device.busy()), of_span("idle", device.idle_time())];
    let mut rows = vec![Row::of("Time", times), Row::of("Work", classes)];
    if device.idle_time() / device.span >= LEAST_SHOWN {
        rows.push(Row::of("Gaps", gaps(device)));
    }
    rows
}

/// The idle time by cause. Annotated ranges are listed by name.
fn gaps(device: &TracedGpu) -> Vec<String> {
    const MOST_SHOWN: usize = 5;
    let ranges = device.idle.iter().filter(|idle| idle.cause == IdleCause::Range);
    let ranges = ranges
        .map(|idle| (format!("in {}", clipped(idle.name.as_deref().unwrap_or_default(), 48)), idle.time));
    let others = device.idle_by_cause().into_iter().filter(|(cause, _)| *cause != IdleCause::Range);
    let mut parts: Vec<_> =
        others.map(|(cause, time)| (cause_name(cause).to_owned(), time)).chain(ranges).collect();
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
