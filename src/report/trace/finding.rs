//! What limits a traced GPU, in words: the evidence, what to do, and what a trace cannot tell.

use super::wording::{class_name, clipped, time};
use crate::report::document::{Document, Row, Tone};
use crate::serving::{Profiling, ShellCommand, Spelling};
use crate::trace::advice::TraceAdvice;
use crate::trace::bound::TraceBound;
use crate::trace::class::KernelClass;
use crate::trace::resource::Resource;
use crate::trace::summary::{IdleCause, IdleTime, ResourceTime, Trace, TracedGpu, Vendor};
use crate::words::{count, gib, percent, rounded};

/// Empty where the trace allows no verdict.
pub fn document(gpu: &TracedGpu, trace: &Trace) -> Document {
    let Some(bound) = gpu.verdict() else { return Document::default() };
    let (tone, aside) = match bound {
        TraceBound::Kernels(largest) if largest.resource == Resource::Undecided => (Tone::Plain, ""),
        TraceBound::Kernels(_) => (Tone::Advice, "estimated: a trace has no hardware counters"),
        _ => (Tone::Bad, ""),
    };
    let (instruction, command) = inspection(gpu, trace).unzip();
    let rows = [
        Some(Row::new("Do", advice(gpu, bound, trace.engine.spelling()))),
        caveat(bound).map(|caveat| Row::new("Caveat", caveat)),
        instruction.map(|instruction| Row::new("Go deeper", instruction)),
    ];
    let headline = Document::default().verdict(tone, title(bound), aside).text(evidence(gpu, bound));
    headline.rows(rows.into_iter().flatten()).command(command)
}

pub fn title(bound: TraceBound) -> &'static str {
    match bound {
        TraceBound::Host(_) => "Host-bound",
        TraceBound::Peers | TraceBound::HostCopies => "Communication-bound",
        TraceBound::Kernels(largest) => match largest.resource {
            Resource::Compute => "Compute-bound",
            Resource::Memory => "Memory-bound",
            Resource::Undecided => "Compute- or memory-bound",
        },
    }
}

pub fn evidence(gpu: &TracedGpu, bound: TraceBound) -> String {
    let only = |time, what| format!("For {} of the time the GPU only {what}", percent(time / gpu.span));
    match bound {
        TraceBound::Host(idle) => host_evidence(gpu, idle),
        TraceBound::Peers => only(gpu.with_peers, "exchanges data with other GPUs."),
        TraceBound::HostCopies => {
            let amount = gpu.host_bytes.map(|bytes| format!(", {} in all", gib(bytes))).unwrap_or_default();
            only(gpu.with_host, "copies to or from the host") + &amount + "."
        }
        TraceBound::Kernels(largest) => kernel_evidence(gpu, largest),
    }
}

fn host_evidence(gpu: &TracedGpu, idle: &IdleTime) -> String {
    let name = clipped(idle.name.as_deref().unwrap_or_default(), 60);
    let place = match idle.cause {
        IdleCause::Queued => "with the next kernel already queued".to_owned(),
        IdleCause::Unmarked => "with the host in no call to the GPU and no annotated range".to_owned(),
        IdleCause::Range => format!("with the host running its own code in {name}"),
        IdleCause::Launch | IdleCause::Synchronisation | IdleCause::Allocation => {
            format!("with the host in {name}")
        }
    };
    let single = gpu.dominant_gap().map(|gap| {
        format!(" One gap of {} is most of it: see whether it recurs in a second trace.", time(gap.length))
    });
    format!(
        "The GPU is idle {} of the time, {} of that {place}.{}",
        percent(gpu.idle_time() / gpu.span),
        percent(idle.time / gpu.idle_time()),
        single.unwrap_or_default()
    )
}

fn kernel_evidence(gpu: &TracedGpu, largest: &ResourceTime) -> String {
    let share = |resource| percent(gpu.share_of(resource));
    let steps =
        largest.step_tokens.map(|tokens| format!(" in steps of about {} tokens", count(rounded(tokens, 2))));
    let chiefly = match (largest.class, steps) {
        (KernelClass::Graphs, _) => "CUDA graphs whose kernels the trace does not show".to_owned(),
        (KernelClass::Other, _) => "kernels of no known family".to_owned(),
        (KernelClass::Elementwise, _) => "norms, activations and other elementwise kernels".to_owned(),
        (class, None) if largest.resource == Resource::Undecided => {
            format!("{} in steps whose size the trace does not give", class_name(class))
        }
        (class, steps) => format!("{}{}", class_name(class), steps.unwrap_or_default()),
    };
    let does = |amount| {
        let share = share(largest.resource);
        format!(
            "{share} of the work does {amount} arithmetic for each byte that it reads, chiefly {chiefly}."
        )
    };
    match largest.resource {
        Resource::Compute => does("much"),
        Resource::Memory => does("little"),
        Resource::Undecided => format!(
            "The GPU is busy: {} of the work is bound by compute, {} by memory, and {} could be either, \
             chiefly {chiefly}.",
            share(Resource::Compute),
            share(Resource::Memory),
            share(Resource::Undecided)
        ),
    }
}

pub fn advice(gpu: &TracedGpu, bound: TraceBound, spelling: Spelling) -> String {
    use TraceAdvice::*;
    let Spelling { engine, eager, memory_share, tensor_parallel, weight_offload, .. } = spelling;
    let Spelling { quantization, kv_type, fp8_cache, .. } = spelling;
    match TraceAdvice::of(gpu, bound) {
        FindOtherGpuUser => "The GPU waits for another stream, GPU or process. See what else uses it.".into(),
        FindUntracedWork => {
            "The host waits for work that is not in this trace: another process on the GPU, another GPU, or \
             work queued before the trace began. See what else uses the GPU."
                .into()
        }
        LeaveMemoryFree => format!(
            "Trace again after the warm-up. If it persists, memory is too tight for PyTorch to keep its \
             buffers: lower `{memory_share}` a little."
        ),
        TraceUnderLoad => {
            "Gaps this long usually mean that no request was there. Trace again under steady load.".into()
        }
        EnableGraphs => format!(
            "No graph was replayed, so each kernel is launched by itself. If {engine} has `{eager}`, drop it."
        ),
        FillGpu => "The kernels are too short to fill the GPU. Run more requests at once.".into(),
        FasterHost => format!(
            "Give {engine}'s engine and each worker a free, fast core, and lift any CPU quota. More requests \
             at once spread the host's time over more tokens."
        ),
        FewerGpus => format!(
            "If the model fits on fewer GPUs, lower `{tensor_parallel}` and run more replicas. Otherwise \
             check that the GPUs share a fast link, not PCIe."
        ),
        StopOffloading => format!(
            "Keep the weights and the cache on the GPU: drop `{weight_offload}` or KV offloading, and \
             quantize or add a GPU to make room."
        ),
        TraceGraphNodes => "Capture it again with `nsys profile --cuda-graph-trace=node`.".into(),
        RunDiagnose => "Run `profile diagnose` under the same load: it knows the model and the batch.".into(),
        ShorterPrompts => "Shorten the prompts, let more of them share a cached prefix, or add GPUs.".into(),
        CheaperPrefill => format!(
            "Let more prompts share a cached prefix, or add GPUs. With 16-bit weights on a GPU that has fp8 \
             units, `{quantization} fp8` is faster, at some cost in quality."
        ),
        SmallerKvReads => format!(
            "Shorten the contexts. With a 16-bit cache, `{kv_type} {fp8_cache}` halves its reads, at some cost in \
             quality."
        ),
        ShareWeightReads => format!(
            "Run more requests at once: they share each read of the weights. With 16-bit weights, \
             `{quantization} fp8` halves the reads, at some cost in quality."
        ),
        CheaperSampling => {
            "Ask for fewer log-probabilities, penalties and top-p cuts: each passes over the whole vocabulary."
                .into()
        }
        EnableCompiler => spelling.fill(
            "Let the compiler fuse these kernels. [[Try `{compiler}`, which takes a longer start|If {engine} has \
             `{eager}`, drop it]].",
        ),
        CheckCompiler => spelling.fill(
            "[[Try `{compiler}`, which turns on|Check that `{compilation}` or `{optimization_level}` has not turned \
             off]] the compiler, which fuses these kernels.",
        ),
    }
}

pub fn caveat(bound: TraceBound) -> Option<&'static str> {
    Some(match bound {
        TraceBound::Host(idle) if idle.cause.grows_with_tracing() => {
            "Tracing slows the host, so the gaps are shorter without it."
        }
        TraceBound::Peers => "A collective includes the wait for the slowest GPU. Look for one that is idle.",
        TraceBound::HostCopies => "A trace does not say what was copied. Loading a model looks the same.",
        TraceBound::Host(_) | TraceBound::Kernels(_) => return None,
    })
}

/// How to profile the kernel that matters most: the instruction and its command.
///
/// The name is untrusted, so only its leading identifier is used. That needs no quoting, for a shell or a
/// regular expression, and still matches.
pub fn inspection(gpu: &TracedGpu, trace: &Trace) -> Option<(String, ShellCommand)> {
    /// The longest kernel name that fits on one line with its flag.
    const LONGEST: usize = 54;
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || *c == '_';
    let name: String = gpu.kernel_to_inspect()?.name.chars().take_while(is_plain).take(LONGEST).collect();
    let Profiling { start_path, serve_command, short_run_command, .. } = trace.engine.profiling();
    let (instruction, command) = match trace.vendor {
        Vendor::Nvidia => (
            format!("On a spare GPU, set MODEL, run this, send load and POST {start_path}."),
            format!(
                "ncu --kernel-name-base demangled --kernel-name regex:{name} --launch-count 5 \
                 --profile-from-start off --target-processes all {serve_command}"
            ),
        ),
        Vendor::Amd => (
            "On a spare GPU, set MODEL and run this with your batch and lengths.".into(),
            format!("rocprof-compute profile --name kernel --kernel {name} -- {short_run_command}"),
        ),
    };
    (!name.is_empty()).then(|| (instruction, ShellCommand::plain(&command)))
}
