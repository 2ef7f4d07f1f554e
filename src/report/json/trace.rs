//! The output of `trace`.

use serde::Serialize;
use serde_json::{Value, json};

use super::common::{Keyed, SCHEMA, SchemaVersion};
use crate::report::trace::finding;
use crate::trace::bound::TraceBound;
use crate::trace::class::KernelClass;
use crate::trace::resource::Resource;
use crate::trace::summary::{IdleCause, Profiler, Trace, TracedGpu};
use crate::units::{Bytes, Seconds};

/// The length of `top_kernels` and `top_idle`.
const MOST_ENTRIES: usize = 20;

/// The output of `trace`.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "trace"))]
pub struct TraceJson {
    schema: SchemaVersion,
    /// What wrote the file.
    profiler: Profiler,
    /// That of `devices[verdict_device]`.
    verdict: Option<VerdictJson>,
    /// The index of the GPU that the others wait for, or of `--device`.
    verdict_device: usize,
    /// Each GPU in the trace.
    devices: Vec<DeviceJson>,
}

pub fn trace(trace: &Trace, judged: &TracedGpu) -> Value {
    json!(TraceJson {
        schema: SCHEMA,
        profiler: trace.profiler,
        verdict: verdict(judged, trace),
        verdict_device: trace.devices.iter().take_while(|gpu| gpu.id != judged.id).count(),
        devices: trace.devices.iter().enumerate().map(|(at, gpu)| device(at, gpu, trace)).collect(),
    })
}

/// One GPU of a trace, from its first work to its last.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "device"))]
struct DeviceJson {
    /// Its position in the list.
    index: usize,
    /// The profiler's number for it. ROCm's do not start at 0.
    id: i64,
    /// Its model.
    name: Option<String>,
    /// From its first kernel, copy or memset to its last.
    span_s: Seconds,
    /// At least one ran.
    busy_s: Seconds,
    /// None ran.
    idle_s: Seconds,
    /// Only collectives and copies between GPUs ran.
    exposed_peer_transfers_s: Seconds,
    /// Only copies to or from the host ran.
    exposed_host_copies_s: Seconds,
    /// All that was copied to and from the host.
    host_copies_bytes: Option<Bytes>,
    /// What bounds it.
    verdict: Option<VerdictJson>,
    /// Kernel time by class. A key that is absent took no time.
    time_by_class_s: Keyed<KernelClass, Seconds>,
    /// Kernel time by what is estimated to bound it. A key that is absent took no time.
    time_by_resource_s: Keyed<Resource, Seconds>,
    /// The 20 largest.
    top_kernels: Vec<KernelJson>,
    /// Idle time by what the host was doing. A key that is absent took no time.
    idle_by_cause_s: Keyed<IdleCause, Seconds>,
    /// The 20 costliest calls and ranges.
    top_idle: Vec<TopIdleJson>,
    /// The 10 longest, each with the cause of its largest part.
    longest_gaps: Vec<LongGapJson>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct KernelJson {
    /// Instances of one template count as one.
    name: String,
    /// A key of `time_by_class_s`.
    class: KernelClass,
    /// Of all its calls.
    time_s: Seconds,
    /// How often it ran.
    calls: u64,
}

/// Time in which a traced GPU stood still.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "idle_time"))]
struct IdleTimeJson {
    /// A key of `idle_by_cause_s`.
    cause: IdleCause,
    /// The call's or the range's.
    name: Option<String>,
    /// How long.
    time_s: Seconds,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct TopIdleJson {
    #[serde(flatten)]
    #[cfg_attr(test, schemars(schema_with = "schemars::SchemaGenerator::subschema_for::<IdleTimeJson>"))]
    idle: IdleTimeJson,
    /// How many gaps it had a part in.
    gaps: u64,
}

// The fields of `IdleTimeJson` are repeated here because they are printed in another order.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct LongGapJson {
    /// From the GPU's first work.
    start_s: Seconds,
    /// How long.
    time_s: Seconds,
    /// A key of `idle_by_cause_s`.
    cause: IdleCause,
    /// The call's or the range's.
    name: Option<String>,
}

fn device(index: usize, gpu: &TracedGpu, trace: &Trace) -> DeviceJson {
    let kernels = gpu.kernels.iter().take(MOST_ENTRIES).map(|kernel| KernelJson {
        name: kernel.name.clone(),
        class: kernel.class,
        time_s: kernel.time,
        calls: kernel.calls,
    });
    let idle = gpu.idle.iter().take(MOST_ENTRIES).map(|idle| TopIdleJson {
        idle: IdleTimeJson { cause: idle.cause, name: idle.name.clone(), time_s: idle.time },
        gaps: idle.gaps,
    });
    let longest = (gpu.longest_gaps.iter().cloned()).map(|gap| LongGapJson {
        start_s: gap.start,
        time_s: gap.length,
        cause: gap.cause,
        name: gap.name,
    });
    DeviceJson {
        index,
        id: gpu.id,
        name: gpu.name.clone(),
        span_s: gpu.span,
        busy_s: gpu.busy(),
        idle_s: gpu.idle_time(),
        exposed_peer_transfers_s: gpu.with_peers,
        exposed_host_copies_s: gpu.with_host,
        host_copies_bytes: gpu.host_bytes,
        verdict: verdict(gpu, trace),
        time_by_class_s: Keyed(gpu.time_by_class()),
        time_by_resource_s: Keyed(gpu.time_by_resource()),
        top_kernels: kernels.collect(),
        idle_by_cause_s: Keyed(gpu.idle_by_cause()),
        top_idle: idle.collect(),
        longest_gaps: longest.collect(),
    }
}

/// What bounds a traced GPU.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "device_verdict"))]
struct VerdictJson {
    /// The verdict.
    bound: BoundJson,
    /// It rests on kernels' classes, as a trace has no hardware counters.
    estimated: bool,
    /// What was seen, in words.
    evidence: String,
    /// What to do.
    advice: String,
    /// What a trace cannot tell.
    caveat: Option<&'static str>,
    /// Profiles the kernel that matters most.
    kernel_command: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
enum BoundJson {
    Host,
    Communication,
    Compute,
    Memory,
    ComputeOrMemory,
}

fn verdict(gpu: &TracedGpu, trace: &Trace) -> Option<VerdictJson> {
    let bound = gpu.verdict()?;
    Some(VerdictJson {
        bound: match bound {
            TraceBound::Host(_) => BoundJson::Host,
            TraceBound::Peers | TraceBound::HostCopies => BoundJson::Communication,
            TraceBound::Kernels(largest) => match largest.resource {
                Resource::Compute => BoundJson::Compute,
                Resource::Memory => BoundJson::Memory,
                Resource::Undecided => BoundJson::ComputeOrMemory,
            },
        },
        estimated: bound.is_estimate(),
        evidence: finding::evidence(gpu, bound),
        advice: finding::advice(gpu, bound, trace.engine.spelling()),
        caveat: finding::caveat(bound),
        kernel_command: finding::inspection(gpu, trace).map(|(_, command)| command.to_string()),
    })
}
