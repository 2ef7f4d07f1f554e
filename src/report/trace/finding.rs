//! A trace's verdict in words: its evidence, what to do, and what a trace cannot tell.

use super::wording::{class_name, clipped, time};
use crate::engine::DEFAULT;
use crate::engine::vllm::profiler::{SERVE_FOR_CUDA_PROFILER, SHORT_RUN, START_PATH};
use crate::report::document::{Block, Document, Row, Tone};
use crate::trace::bound::TraceBound;
use crate::trace::class::KernelClass;
use crate::trace::resource::Resource;
use crate::trace::summary::{IdleCause, IdleTime, Kernel, ResourceTime, TracedGpu, Vendor};
use crate::units::Seconds;
use crate::words::{count, gib, percent, rounded};

/// A GPU starts its next queued kernel within a few microseconds, unless it waits for something.
const LONGEST_ORDINARY_PAUSE: Seconds = Seconds(20e-6);
/// A waiting thread wakes within this of the GPU going idle, unless it waits for something else.
const LONGEST_WAKE_UP: Seconds = Seconds(1e-3);
/// Scheduling a step takes milliseconds, even for hundreds of requests.
const LONGEST_STEP_PREPARATION: Seconds = Seconds(0.05);

pub struct TraceFinding<'a> {
    pub bound: TraceBound<'a>,
    pub evidence: String,
    pub advice: String,
    pub caveat: Option<&'static str>,
    pub inspection: Option<Inspection>,
}

/// How to look inside one kernel.
pub struct Inspection {
    instruction: String,
    pub command: String,
}

impl<'a> TraceFinding<'a> {
    pub fn of(device: &'a TracedGpu, vendor: Vendor) -> Option<Self> {
        let bound = device.verdict()?;
        let (evidence, advice, caveat) = match bound {
            TraceBound::Host(idle) => {
                (host_evidence(device, idle), host_advice(device, idle), host_caveat(idle))
            }
            TraceBound::Peers => (
                format!(
                    "For {} of the time the GPU only exchanges data with other GPUs.",
                    percent(device.with_peers / device.span)
                ),
                format!(
                    "If the model fits on fewer GPUs, lower `{}` and run more replicas. Otherwise check that \
                     the GPUs share a fast link, not PCIe.",
                    DEFAULT.spelling().tensor_parallel
                ),
                Some("A collective includes the wait for the slowest GPU. Look for one that is idle."),
            ),
            TraceBound::HostCopies => (
                format!(
                    "For {} of the time the GPU only copies to or from the host{}.",
                    percent(device.with_host / device.span),
                    device.host_bytes.map(|bytes| format!(", {} in all", gib(bytes))).unwrap_or_default()
                ),
                format!(
                    "Keep the weights and the cache on the GPU: drop `{}` or KV offloading, and quantize or \
                     add a GPU to make room.",
                    DEFAULT.spelling().weight_offload
                ),
                Some("A trace does not say what was copied. Loading a model looks the same."),
            ),
            TraceBound::Kernels(largest) => {
                (kernel_evidence(device, largest), kernel_advice(device, largest), None)
            }
        };
        let inspection = device.kernel_to_inspect().and_then(|kernel| Inspection::of(kernel, vendor));
        Some(Self { bound, evidence, advice, caveat, inspection })
    }

    pub fn document(self) -> Document {
        let (tone, aside) = match self.bound {
            TraceBound::Kernels(largest) if largest.resource == Resource::Undecided => (Tone::Plain, ""),
            TraceBound::Kernels(_) => (Tone::Advice, "estimated: a trace has no hardware counters"),
            _ => (Tone::Bad, ""),
        };
        let mut document = Document::default();
        document.verdict(tone, title(self.bound), aside);
        document.text(self.evidence);
        let rows = [
            Some(Row::new("Do", self.advice)),
            self.caveat.map(|caveat| Row::new("Caveat", caveat)),
            self.inspection.as_ref().map(|inspection| Row::new("Go deeper", &inspection.instruction)),
        ];
        document.push(Block::Rows(rows.into_iter().flatten().collect()));
        document.command(self.inspection.map(|inspection| inspection.command));
        document
    }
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

fn host_evidence(device: &TracedGpu, idle: &IdleTime) -> String {
    let name = clipped(idle.name.as_deref().unwrap_or_default(), 60);
    let place = match idle.cause {
        IdleCause::Queued => "with the next kernel already queued".to_owned(),
        IdleCause::Unmarked => "with the host in no call to the GPU and no annotated range".to_owned(),
        IdleCause::Range => format!("with the host running its own code in {name}"),
        IdleCause::Launch | IdleCause::Synchronisation | IdleCause::Allocation => {
            format!("with the host in {name}")
        }
    };
    let idle_time = device.idle_time();
    let single = device.longest_gaps.first().filter(|gap| gap.length / idle_time > 0.5).map(|gap| {
        format!(" One gap of {} is most of it: see whether it recurs in a second trace.", time(gap.length))
    });
    format!(
        "The GPU is idle {} of the time, {} of that {place}.{}",
        percent(idle_time / device.span),
        percent(idle.time / idle_time),
        single.unwrap_or_default()
    )
}

fn host_advice(device: &TracedGpu, idle: &IdleTime) -> String {
    let mean = idle.time / idle.gaps as f64;
    match idle.cause {
        IdleCause::Queued if mean > LONGEST_ORDINARY_PAUSE => {
            "The GPU waits for another stream, GPU or process. See what else uses it.".into()
        }
        IdleCause::Synchronisation if mean > LONGEST_WAKE_UP => {
            "The host waits for work that is not in this trace: another process on the GPU, another GPU, or \
             work queued before the trace began. See what else uses the GPU."
                .into()
        }
        IdleCause::Allocation => format!(
            "Trace again after the warm-up. If it persists, memory is too tight for PyTorch to keep its \
             buffers: lower `{}` a little.",
            DEFAULT.spelling().memory_share
        ),
        IdleCause::Unmarked if mean > LONGEST_STEP_PREPARATION => {
            "Gaps this long usually mean that no request was there. Trace again under steady load.".into()
        }
        _ if device.launched_graphs == Some(false) => format!(
            "No graph was replayed, so each kernel is launched by itself. If vLLM has `{}`, drop it.",
            DEFAULT.spelling().eager
        ),
        IdleCause::Queued => "The kernels are too short to fill the GPU. Run more requests at once.".into(),
        _ => {
            "Give vLLM's engine and each worker a free, fast core, and lift any CPU quota. More requests at \
              once spread the host's time over more tokens."
                .into()
        }
    }
}

fn host_caveat(idle: &IdleTime) -> Option<&'static str> {
    matches!(idle.cause, IdleCause::Range | IdleCause::Launch | IdleCause::Unmarked)
        .then_some("Tracing slows the host, so the gaps are shorter without it.")
}

fn kernel_evidence(device: &TracedGpu, largest: &ResourceTime) -> String {
    let share = |resource| percent(device.share_of(resource));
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

fn kernel_advice(device: &TracedGpu, largest: &ResourceTime) -> String {
    let (quantization, cache) = (DEFAULT.spelling().quantization, DEFAULT.spelling().kv_type);
    match (largest.resource, largest.class) {
        (_, KernelClass::Graphs) => "Capture it again with `nsys profile --cuda-graph-trace=node`.".into(),
        (Resource::Undecided, _) => "Run `profile diagnose` under the same load: it knows the model and the batch.".into(),
        (Resource::Compute, KernelClass::Attention) => "Shorten the prompts, let more of them share a cached prefix, or add GPUs.".into(),
        (Resource::Compute, _) => format!(
            "Let more prompts share a cached prefix, or add GPUs. With 16-bit weights on a GPU that has fp8 \
             units, `{quantization} fp8` is faster, at some cost in quality."
        ),
        (Resource::Memory, KernelClass::Attention) => format!(
            "Shorten the contexts. With a 16-bit cache, `{cache} fp8` halves its reads, at some cost in quality."
        ),
        (Resource::Memory, KernelClass::MatrixProducts | KernelClass::Experts) => format!(
            "Run more requests at once: they share each read of the weights. With 16-bit weights, \
             `{quantization} fp8` halves the reads, at some cost in quality."
        ),
        (Resource::Memory, KernelClass::Sampling) => {
            "Ask for fewer log-probabilities, penalties and top-p cuts: each passes over the whole vocabulary.".into()
        }
        (Resource::Memory, _) if device.launched_graphs == Some(false) => format!(
            "Let the compiler fuse these kernels. If vLLM has `{}`, drop it.",
            DEFAULT.spelling().eager
        ),
        (Resource::Memory, _) => format!(
            "Check that `{}` or `{}` has not turned off the compiler, which fuses these kernels.",
            DEFAULT.spelling().compilation,
            DEFAULT.spelling().optimization_level
        ),
    }
}

impl Inspection {
    /// The name is untrusted, so only its leading identifier is used. That needs no quoting, for a shell or
    /// a regular expression, and still matches.
    fn of(kernel: &Kernel, vendor: Vendor) -> Option<Self> {
        /// Fits on one line with its flag.
        const LONGEST: usize = 54;
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || *c == '_';
        let name: String = kernel.name.chars().take_while(is_plain).take(LONGEST).collect();
        (!name.is_empty()).then(|| match vendor {
            Vendor::Nvidia => Self {
                instruction: format!("On a spare GPU, set MODEL, run this, send load and POST {START_PATH}."),
                command: format!(
                    "ncu --kernel-name-base demangled --kernel-name regex:{name} --launch-count 5 \
                     --profile-from-start off --target-processes all {SERVE_FOR_CUDA_PROFILER}"
                ),
            },
            Vendor::Amd => Self {
                instruction: "On a spare GPU, set MODEL and run this with your batch and lengths.".into(),
                command: format!("rocprof-compute profile --name kernel --kernel {name} -- {SHORT_RUN}"),
            },
        })
    }
}
