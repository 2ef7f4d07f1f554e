//! A server's configuration, as the input of `predict`.

use super::scheduling::Scheduling;
use crate::catalog::{Gpu, Model, Parallelism};
use crate::units::{Bytes, Tokens};

/// The smallest token budget that any engine chooses by default. It stands in for one that was not read.
pub const SMALLEST_TOKEN_BUDGET: Tokens = Tokens(2048.0);

/// The hardware, the model, and each setting that bears on speed or memory. The server need not exist.
#[derive(Clone, Debug)]
pub struct Config {
    pub gpu: Gpu,
    /// The model as it is served, including any quantization at load time.
    pub model: Model,
    /// The number of engines, summed over all replicas.
    pub engines: usize,
    /// The number of GPUs in one engine.
    pub tensor_parallel: u32,
    /// The engines of one replica. If the model has experts, they divide those among them and step together.
    pub data_parallel: u32,
    /// Each GPU holds some experts whole, instead of a slice of every expert.
    pub expert_parallel: bool,
    /// How many of an engine's GPUs share one request's KV cache.
    pub context_parallel: u32,
    pub kv_bytes_per_element: f64,
    pub kv_size: KvSize,
    /// The host memory that extends one engine's prefix cache, summed over its GPUs. Running requests cannot use it.
    pub kv_offload: Option<Bytes>,
    /// The most requests that one engine runs at once. `None` where no cap is known.
    pub seats: Option<f64>,
    /// The most tokens in one step.
    pub token_budget: Tokens,
    pub scheduling: Scheduling,
    pub caches_prefixes: bool,
    /// Whether it drafts tokens. How many, and how many are accepted, is part of the `Workload`.
    pub speculates: bool,
    pub has_cuda_graphs: bool,
    /// The largest decoding batch that has a CUDA graph. `None` where the engine chooses it.
    pub largest_graph: Option<f64>,
}

/// What decides the size of the KV pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KvSize {
    /// The engine takes this share of GPU memory. The pool is what the weights and working memory leave of it.
    Share(f64),
    /// The weights and the pool take this share of GPU memory. The working memory must fit in the rest.
    Static(f64),
    Bytes(Bytes),
    /// A fixed number of blocks: the pool keeps its measured token count, whatever the bytes per token.
    Blocks,
    Unread,
}

/// The number format of the KV cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KvType {
    /// The format that the model declares.
    Auto,
    Bits16,
    Bits8,
    Bits4,
}

impl Config {
    /// One engine on one GPU, with a 16-bit cache in all free memory and no cap on its requests.
    pub fn new(gpu: Gpu, model: Model) -> Self {
        Self {
            gpu,
            model,
            engines: 1,
            tensor_parallel: 1,
            data_parallel: 1,
            expert_parallel: false,
            context_parallel: 1,
            kv_bytes_per_element: 2.0,
            kv_size: KvSize::Share(1.0),
            kv_offload: None,
            seats: None,
            token_budget: SMALLEST_TOKEN_BUDGET,
            scheduling: Scheduling::default(),
            caches_prefixes: true,
            speculates: false,
            has_cuda_graphs: true,
            largest_graph: None,
        }
    }

    pub fn parallelism(&self) -> Parallelism {
        Parallelism { tensor: self.tensor_parallel, data: self.data_parallel, expert: self.expert_parallel }
    }

    pub fn gpus(&self) -> u32 {
        self.tensor_parallel.saturating_mul(self.engines as u32)
    }
}

impl KvSize {
    pub fn is_fixed(self) -> bool {
        matches!(self, Self::Bytes(_) | Self::Blocks)
    }
}

impl KvType {
    /// Bytes per element of a key or value, excluding scales. An unread model is assumed to be 16-bit.
    pub fn bytes_per_element(self, model: Option<&Model>) -> f64 {
        match self {
            Self::Auto if model.is_some_and(Model::declares_fp8_kv) => 1.0,
            Self::Auto => model.map_or(2.0, Model::element_bytes),
            Self::Bits16 => 2.0,
            Self::Bits8 => 1.0,
            Self::Bits4 => 0.5,
        }
    }
}
