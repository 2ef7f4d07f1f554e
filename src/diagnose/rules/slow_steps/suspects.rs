//! The settings that are known to make steps slow.

use crate::calibrate::Load;
use crate::catalog::{LinkKind, is_float32};
use crate::diagnose::candidate::{Candidate, Price};
use crate::diagnose::rules::host_overhead::GAP_WITH_A_REASON;
use crate::diagnose::rules::{Evidence, speculation_waste};
use crate::model::efficiency::{Factors, StepTimes};
use crate::serving::{Change, Counter, Release};
use crate::stats::NOISE_FLOOR;
use crate::words::{count, counted, percent};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suspect {
    Offloading,
    /// A step of this `batch` has no CUDA graph. The graphs should hold a batch of `wanted`.
    PastGraphs {
        batch: f64,
        wanted: f64,
    },
    /// The engine counts steps that had no graph, and no setting that was read says why.
    WithoutGraphs,
    Float32,
    Eager,
    Gguf,
    Bitsandbytes,
    /// A flag names a kernel that older releases then use in place of a faster one.
    NamedKernel,
    AcrossNodes,
    Lora,
    /// So few drafts are accepted that even a fast drafter would not pay.
    RejectedDrafts,
}

/// The suspects that are in evidence. Those that a flag removes come first, as a restart tests them.
pub fn of(evidence: &Evidence) -> Vec<Suspect> {
    use Suspect::*;
    let (setup, is_eager) = (evidence.setup, !evidence.setup.has_cuda_graphs);
    let method = setup.quantization.as_ref().map(|method| method.value.as_str());
    // Eager mode is often set beside the real cause, and costs little where steps are long.
    let eager_leads = Eager.is_likely(evidence);
    let suspects = [
        setup.offloaded_weights.map(|_| Offloading),
        missing_graphs(evidence),
        setup.dtype.as_deref().is_some_and(is_float32).then_some(Float32),
        (is_eager && eager_leads).then_some(Eager),
        setup.is_gguf.then_some(Gguf),
        (method == Some("bitsandbytes")).then_some(Bitsandbytes),
        (matches!(method, Some("awq" | "gptq")) && setup.release == Release::Unread).then_some(NamedKernel),
        (setup.spans_nodes || outnumbers_a_node(evidence)).then_some(AcrossNodes),
        (setup.has_lora || evidence.server.lora_slots > Some(0.0)).then_some(Lora),
        wastes_drafts(evidence).then_some(RejectedDrafts),
        (is_eager && !eager_leads).then_some(Eager),
    ];
    suspects.into_iter().flatten().collect()
}

/// Why steps have no CUDA graph, if graphs are not known to be off.
pub fn missing_graphs(evidence: &Evidence) -> Option<Suspect> {
    let are_counted = evidence.total.per(Counter::EagerSteps, Counter::Steps) > Some(0.5);
    past_graphs(evidence)
        .or((are_counted && evidence.setup.has_cuda_graphs).then_some(Suspect::WithoutGraphs))
}

fn past_graphs(evidence: &Evidence) -> Option<Suspect> {
    /// Room for the load to grow.
    const SPARE: f64 = 2.0;
    let setup = evidence.setup;
    let seats = setup.seats.map_or(f64::INFINITY, |seats| seats.value);
    let peak = evidence.total.running.peak()?.ceil();
    let batch = evidence.load?.running.ceil().min(peak).min(seats);
    let is_read = setup.knows_flags || setup.largest_graph.is_some();
    let lacks_graph = !evidence.server.edits(&[Change::LargestGraph(Some(batch))]).is_empty();
    (is_read && lacks_graph).then_some(Suspect::PastGraphs { batch, wanted: (peak * SPARE).min(seats) })
}

/// Whether more GPUs work together than a host has: one that is built in, or else eight.
fn outnumbers_a_node(evidence: &Evidence) -> bool {
    let is_built_in = evidence.server.gpu.is_some_and(|gpu| gpu.link.kind == LinkKind::None);
    evidence.setup.tensor_parallel.is_some_and(|size| size.value > if is_built_in { 1 } else { 8 })
}

fn wastes_drafts(evidence: &Evidence) -> bool {
    evidence.server.drafts > 0.0
        && speculation_waste::slowdown(evidence, &Factors::default()) > Some(1.0 + NOISE_FLOOR)
}

/// The first suspect in full, and the others by name.
pub fn described(suspects: &[Suspect], evidence: &Evidence) -> String {
    let names = |others: &[Suspect]| Vec::from_iter(others.iter().map(|other| other.name())).join(", ");
    match suspects {
        [] if evidence.setup.knows_flags => "None of the usual causes is in evidence.".into(),
        [] => "No cause is in evidence, as the server's flags were not read.".into(),
        [only] => only.evidence(evidence),
        [first, others @ ..] => format!("{} Also suspect: {}.", first.evidence(evidence), names(others)),
    }
}

impl Suspect {
    /// Whether it is likely enough to be blamed for steps that some well-run servers have too.
    pub fn is_likely(self, evidence: &Evidence) -> bool {
        match self {
            Self::PastGraphs { .. } | Self::WithoutGraphs | Self::Eager => launches_may_fill_steps(evidence),
            // Such GPUs have no faster way to work together.
            Self::AcrossNodes => !outnumbers_a_node(evidence),
            // Other rules judge these, where the steps are only a little slow.
            Self::NamedKernel | Self::RejectedDrafts => false,
            Self::Offloading | Self::Float32 | Self::Gguf | Self::Bitsandbytes | Self::Lora => true,
        }
    }

    /// A step with a prompt is seldom in a CUDA graph on any server.
    pub fn slows_prompts(self) -> bool {
        !matches!(self, Self::PastGraphs { .. } | Self::WithoutGraphs | Self::Eager | Self::RejectedDrafts)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Offloading => "offloaded weights",
            Self::PastGraphs { .. } => "the capture size of the CUDA graphs",
            Self::WithoutGraphs => "steps without a CUDA graph",
            Self::Float32 => "float32",
            Self::Eager => "eager mode",
            Self::Gguf => "GGUF",
            Self::Bitsandbytes => "bitsandbytes",
            Self::NamedKernel => "the kernel that a flag names",
            Self::RejectedDrafts => "rejected drafts",
            Self::AcrossNodes => "tensor parallelism across nodes",
            Self::Lora => "LoRA",
        }
    }

    pub fn evidence(self, evidence: &Evidence) -> String {
        evidence.spell(match self {
            Self::PastGraphs { batch, .. } => {
                let (requests, drafts) = (counted(batch, "request"), evidence.server.drafts.round());
                let step = match drafts > 0.0 {
                    true => format!("{requests}, {} tokens with the drafts,", count(batch * (1.0 + drafts))),
                    false => requests,
                };
                return format!(
                    "A step of {step} is past the capture size of the CUDA graphs, so each kernel is launched \
                     from Python."
                );
            }
            Self::RejectedDrafts => {
                let accepted = evidence.total.per(Counter::AcceptedTokens, Counter::DraftTokens).unwrap_or(0.0);
                return format!("{} of drafts are accepted, too few to pay for them.", percent(accepted));
            }
            Self::Bitsandbytes => "The weights are in bitsandbytes, whose kernels unpack them at every step.",
            Self::NamedKernel => "{quantization} may rule out the Marlin kernel: it does with {slow_quantizations}.",
            Self::Offloading => "Weights are offloaded to CPU memory, and cross the bus at every step.",
            Self::Float32 => "It computes in float32, with twice the bytes and without the 16-bit tensor cores.",
            Self::WithoutGraphs => "Most steps ran without a CUDA graph, so each kernel is launched from Python.",
            Self::Eager => "It runs in eager mode, so each kernel is launched from Python.",
            Self::Gguf => "The weights are GGUF, for which {engine} has only slow kernels.",
            Self::AcrossNodes => {
                "The tensor-parallel group spans nodes, so each layer waits twice for the network."
            }
            Self::Lora => "LoRA is on, which adds kernels to every layer.",
        })
    }

    pub fn candidate(self) -> Option<Candidate> {
        let (change, price) = match self {
            Self::Offloading => (Change::NoWeightOffload, Price::GpuMemory),
            Self::PastGraphs { wanted, .. } => (Change::LargestGraph(Some(wanted)), Price::SlowerStart),
            Self::Float32 => (Change::NoFloat32, Price::Precision),
            Self::Eager => (Change::CudaGraphs(true), Price::SlowerStart),
            Self::NamedKernel => (Change::Quantization(None), Price::Nothing),
            Self::RejectedDrafts => (Change::NoSpeculation, Price::LoneStreams),
            Self::WithoutGraphs | Self::Gguf | Self::Bitsandbytes | Self::AcrossNodes | Self::Lora => {
                return None;
            }
        };
        Some(Candidate::new(change, price).unmodelled("how much of the delay it causes does not show"))
    }

    pub fn advice(self, evidence: &Evidence) -> String {
        evidence.spell(match self {
            Self::Offloading => {
                "Remove {weight_offload}. If the weights do not fit, serve a 4-bit checkpoint or use more GPUs."
            }
            Self::PastGraphs { .. } => "Raise {largest_graph}, or lower {seats} or the number of drafts.",
            Self::WithoutGraphs => "Remove {eager} if it is set, and otherwise raise {largest_graph} past the batch.",
            Self::Float32 => "Set {dtype} to a 16-bit type.",
            Self::Eager => {
                "Turn CUDA graphs on: remove {eager}[[, or take `{graph_mode}` out of {compilation}]]."
            }
            Self::Gguf => "Serve an AWQ, GPTQ or FP8 checkpoint of this model in place of the GGUF file.",
            Self::Bitsandbytes => "Serve an AWQ, GPTQ or FP8 checkpoint of this model.",
            Self::NamedKernel => "Remove {quantization}. The weights stay as they are.",
            Self::RejectedDrafts => "Turn speculative decoding off.",
            Self::AcrossNodes => {
                "Check that NCCL uses RDMA: with NCCL_DEBUG=INFO it logs NET/IB, not NET/Socket. Or keep \
                 {tensor_parallel} within a node, with separate servers or {pipeline_parallel} across nodes."
            }
            Self::Lora => "Merge the adapter into the weights, and serve those without {lora}.",
        })
    }
}

/// Whether the host could take a whole step's time to launch its kernels one by one.
fn launches_may_fill_steps(evidence: &Evidence) -> bool {
    /// A slow core, with a model of many small kernels, takes this many times as long as is typical.
    const SLOW_HOST: f64 = 4.0;
    // A GPU that waits for its peers counts as busy, so only a lone one's reading clears the host.
    let is_alone = evidence.setup.tensor_parallel.is_some_and(|size| size.value == 1);
    let is_busy = Load::measured_host_share(evidence.observation).is_some_and(|gap| gap < GAP_WITH_A_REASON);
    let fits = evidence.model.zip(evidence.load).is_some_and(|(model, load)| {
        let step = evidence.total.step_time().unwrap_or(load.step_time());
        step <= StepTimes::typical(&model.config).eager_launch * SLOW_HOST
    });
    fits && !(is_alone && is_busy)
}
