//! A change of one setting, independent of any engine's flags.

use super::config::{KvSize, KvType};
use super::scheduling::Scheduling;
use crate::catalog::WeightFormat;
use crate::units::{Bytes, Tokens};

/// What a rule proposes and a forecast applies. An engine translates it to and from its flags.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// The most requests that an engine runs at once. `None` is a default that is not known.
    Seats(Option<f64>),
    /// The most tokens that the scheduler puts in a step.
    TokenBudget(Tokens),
    /// The most tokens that a step can hold. The seats and the token budget must not exceed it.
    StepCapacity(Tokens),
    /// The most tokens of a step that one prompt may take.
    PrefillChunk(Tokens),
    Scheduling(Scheduling),
    /// The longest request that is accepted. `None` is the model's own limit.
    MaxContext(Option<Tokens>),
    KvSize(KvSize),
    KvType(KvType),
    /// The host memory in which each engine keeps cached prompts that leave its KV pool. `None` turns that off.
    KvOffload(Option<Bytes>),
    PrefixCaching(bool),
    /// Quantizes the weights at load time. `None` serves the checkpoint as it is stored.
    Quantization(Option<WeightFormat>),
    /// Computes in the 16-bit type that the engine chooses for the checkpoint, instead of in float32.
    NoFloat32,
    NoWeightOffload,
    NoSpeculation,
    CudaGraphs(bool),
    /// The largest decoding batch that has a CUDA graph. `None` leaves it to the engine.
    LargestGraph(Option<f64>),
    TensorParallel(u32),
    ContextParallel(u32),
    /// The number of engines in one replica.
    DataParallel(u32),
    ExpertParallel(bool),
    ApiServers(u32),
    LoraSlots(f64),
}

impl Change {
    /// The tokens of a step, if this change sets them.
    pub fn step_tokens(self) -> Option<Tokens> {
        match self {
            Self::TokenBudget(tokens) | Self::StepCapacity(tokens) => Some(tokens),
            _ => None,
        }
    }
}
