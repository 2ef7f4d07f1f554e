//! Chooses what to advise for a traced GPU.

use super::bound::TraceBound;
use super::class::KernelClass;
use super::resource::Resource;
use super::summary::{IdleCause, TracedGpu};
use crate::units::Seconds;

/// A GPU starts its next queued kernel within a few microseconds, unless it waits for something.
const LONGEST_ORDINARY_PAUSE: Seconds = Seconds(20e-6);
/// A waiting thread wakes within this of the GPU going idle, unless it waits for something else.
const LONGEST_WAKE_UP: Seconds = Seconds(1e-3);
/// Scheduling a step takes milliseconds, even for hundreds of requests.
const LONGEST_STEP_PREPARATION: Seconds = Seconds(0.05);

/// The next step for a traced GPU.
#[derive(Clone, Copy, Debug)]
pub enum TraceAdvice {
    FindOtherGpuUser,
    FindUntracedWork,
    LeaveMemoryFree,
    TraceUnderLoad,
    EnableGraphs,
    FillGpu,
    FasterHost,
    FewerGpus,
    StopOffloading,
    TraceGraphNodes,
    RunDiagnose,
    ShorterPrompts,
    CheaperPrefill,
    SmallerKvReads,
    ShareWeightReads,
    CheaperSampling,
    EnableCompiler,
    CheckCompiler,
}

impl TraceAdvice {
    pub fn of(gpu: &TracedGpu, bound: TraceBound) -> Self {
        let is_eager = gpu.launched_graphs == Some(false);
        match bound {
            TraceBound::Host(idle) => match (idle.cause, idle.time / idle.gaps as f64) {
                (IdleCause::Queued, mean) if mean > LONGEST_ORDINARY_PAUSE => Self::FindOtherGpuUser,
                (IdleCause::Synchronisation, mean) if mean > LONGEST_WAKE_UP => Self::FindUntracedWork,
                (IdleCause::Allocation, _) => Self::LeaveMemoryFree,
                (IdleCause::Unmarked, mean) if mean > LONGEST_STEP_PREPARATION => Self::TraceUnderLoad,
                _ if is_eager => Self::EnableGraphs,
                (IdleCause::Queued, _) => Self::FillGpu,
                _ => Self::FasterHost,
            },
            TraceBound::Peers => Self::FewerGpus,
            TraceBound::HostCopies => Self::StopOffloading,
            TraceBound::Kernels(largest) => match (largest.resource, largest.class) {
                (_, KernelClass::Graphs) => Self::TraceGraphNodes,
                (Resource::Undecided, _) => Self::RunDiagnose,
                (Resource::Compute, KernelClass::Attention) => Self::ShorterPrompts,
                (Resource::Compute, _) => Self::CheaperPrefill,
                (Resource::Memory, KernelClass::Attention) => Self::SmallerKvReads,
                (Resource::Memory, KernelClass::MatrixProducts | KernelClass::Experts) => {
                    Self::ShareWeightReads
                }
                (Resource::Memory, KernelClass::Sampling) => Self::CheaperSampling,
                (Resource::Memory, _) if is_eager => Self::EnableCompiler,
                (Resource::Memory, _) => Self::CheckCompiler,
            },
        }
    }
}
