//! Accounts for a GPU's memory: the weights, the engine's working memory, and the KV pool.

use crate::catalog::{Gpu, Model, Parallelism};
use crate::serving::{Config, KvSize};
use crate::units::{Bytes, Tokens};

/// What an engine needs on a GPU besides weights and cache: its CUDA context, activations and graphs.
/// Servers' start-up logs put it between 1 and 5 GiB; a model that leaves less than this cannot start.
const WORKING_MEMORY: Bytes = Bytes(1.5 * Bytes::GIB.0);
/// The part of that which the CUDA context and NCCL take before any weight is loaded.
const CONTEXT_MEMORY: Bytes = Bytes(0.6 * Bytes::GIB.0);
/// The largest share of unified memory that an engine should take. The rest is for the OS, the engine's host processes
/// and the compilers that they start, none of which the engine counts.
pub const UNIFIED_SHARE: f64 = 0.8;

/// A token's activations, in bytes per hidden unit: chiefly the MLP's three 16-bit buffers, each
/// about four times the hidden size, beside the residual stream and attention's own.
const ACTIVATION_BYTES_PER_HIDDEN: f64 = 32.0;

/// The sampler's buffers for each seat, in bytes per word of the vocabulary: the logits, and about three copies in 32
/// bits. The pools of 24 starts on an A10G give 13.5.
const SAMPLER_BYTES_PER_WORD: f64 = 14.0;
/// The part of the working memory that CUDA graphs and compiled code take. 25 such starts give 0.4 to 1.9 GiB.
const GRAPH_MEMORY: Bytes = Bytes(0.9 * Bytes::GIB.0);

/// What one engine puts on each of its GPUs.
#[derive(Clone, Copy)]
pub struct Ledger<'a> {
    pub model: &'a Model,
    pub tensor_parallel: u32,
    pub data_parallel: u32,
    pub expert_parallel: bool,
    pub context_parallel: u32,
    pub kv_bytes_per_element: f64,
    pub token_budget: Tokens,
    pub seats: Option<f64>,
    pub has_cuda_graphs: bool,
    pub offloaded: Bytes,
    pub kv_size: KvSize,
}

/// The pool that was measured, on each GPU.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub bytes: Bytes,
    /// One GPU's total memory. Set only if the model is known too, since it serves to resize the pool in bytes.
    pub gpu_memory: Option<Bytes>,
    /// The request length used to convert KV blocks to bytes.
    pub context: Tokens,
}

/// The memory that an engine can use: all of it, less the host's part where memory is unified.
pub fn usable_memory(gpu: &Gpu) -> Bytes {
    gpu.memory * if gpu.unified_memory { UNIFIED_SHARE } else { 1.0 }
}

/// Whether tensor parallelism can give each of `gpus` whole heads. With too few KV heads it copies them.
pub fn splits_heads(model: &Model, gpus: u32) -> bool {
    model.attention_heads.is_multiple_of(gpus)
        && model.kv_heads().all(|heads| heads.is_multiple_of(gpus) || gpus.is_multiple_of(heads))
}

impl<'a> Ledger<'a> {
    pub fn of(config: &'a Config) -> Self {
        Self {
            model: &config.model,
            tensor_parallel: config.tensor_parallel,
            data_parallel: config.data_parallel,
            expert_parallel: config.expert_parallel,
            context_parallel: config.context_parallel,
            kv_bytes_per_element: config.kv_bytes_per_element,
            token_budget: config.token_budget,
            seats: config.seats,
            has_cuda_graphs: config.has_cuda_graphs,
            offloaded: Bytes(0.0),
            kv_size: config.kv_size,
        }
    }

    pub fn weights(&self) -> Bytes {
        let parallelism = Parallelism {
            tensor: self.tensor_parallel,
            data: self.data_parallel,
            expert: self.expert_parallel,
        };
        (self.model.shard(parallelism).held - self.offloaded).max(Bytes(0.0))
    }

    /// One request's KV cache on each GPU. Context parallelism removes only the copies that tensor parallelism makes.
    pub fn cache_held(&self, context: Tokens) -> Bytes {
        let held = |gpus| self.model.cache_held(context, self.kv_bytes_per_element, gpus);
        match self.context_parallel {
            1 => held(self.tensor_parallel),
            parts => {
                (held(self.tensor_parallel) / f64::from(parts)).max(held(1) / f64::from(self.tensor_parallel))
            }
        }
    }

    /// What each GPU holds besides the weights and the pool.
    pub fn working_memory(&self) -> Bytes {
        let activations = self.token_budget.0 * f64::from(self.model.hidden) * ACTIVATION_BYTES_PER_HIDDEN;
        let sampler = self.seats.unwrap_or(0.0) * f64::from(self.model.vocabulary) * SAMPLER_BYTES_PER_WORD;
        let without_graphs = if self.has_cuda_graphs { Bytes(0.0) } else { GRAPH_MEMORY };
        // The sampler runs when the activations have been freed.
        Bytes(sampler.max(activations / f64::from(self.tensor_parallel))) + WORKING_MEMORY - without_graphs
    }

    /// What each GPU holds besides the pool.
    pub fn overhead(&self) -> Bytes {
        self.weights() + self.working_memory()
    }

    /// Estimates the KV pool on `gpu` without any measurement. Negative where the model does not fit.
    pub fn estimated_pool(&self, gpu: &Gpu) -> Bytes {
        match self.kv_size {
            KvSize::Bytes(bytes) => bytes,
            KvSize::Share(share) => usable_memory(gpu).min(gpu.memory * share) - self.overhead(),
            KvSize::Static(share) => {
                usable_memory(gpu).min((gpu.memory - CONTEXT_MEMORY) * share) - self.weights()
            }
            KvSize::Blocks | KvSize::Unread => usable_memory(gpu) - self.overhead(),
        }
    }

    /// How many requests of length `context` fit in `pool`.
    pub fn requests_in(&self, pool: Bytes, context: Tokens) -> f64 {
        (pool / self.cache_held(context).max(Bytes(1.0))).max(0.0)
    }

    /// An upper bound: the requests that would fit if all that the weights leave of `gpu` were cache.
    pub fn most_requests(&self, gpu: &Gpu, context: Tokens) -> f64 {
        self.requests_in(usable_memory(gpu) - self.weights(), context)
    }

    /// Converts a pool's size from `tokens` to bytes. Engines count those tokens for requests of length `longest`.
    pub fn pool_of_tokens(&self, tokens: Tokens, longest: Tokens) -> Bytes {
        self.cache_held(longest) * (tokens / longest)
    }

    /// The KV pool under this ledger, given that it was `pool` under `measured`. `None` if the change is unknown.
    pub fn pool(&self, measured: &Self, pool: Pool) -> Option<Bytes> {
        let freed = measured.overhead() - self.overhead();
        match (measured.kv_size, self.kv_size, pool.gpu_memory) {
            (_, KvSize::Bytes(bytes), _) => Some(bytes),
            (_, KvSize::Blocks, _) => {
                Some(pool.bytes * (self.cache_held(pool.context) / measured.cache_held(pool.context)))
            }
            (KvSize::Share(was), KvSize::Share(share), Some(memory)) => {
                Some(pool.bytes + memory * (share - was) + freed)
            }
            (_, KvSize::Share(share), Some(memory)) => Some(memory * share - self.overhead()),
            (KvSize::Share(was), KvSize::Share(share), None) => {
                // The GPU's size is unknown, but the old share equals the pool plus the overhead, so scale that sum.
                let taken = pool.bytes + measured.overhead();
                Some(pool.bytes + taken * (share / was - 1.0) + freed)
            }
            (KvSize::Static(was), KvSize::Static(share), memory) => {
                let memory =
                    memory.map_or((pool.bytes + measured.weights()) / was, |all| all - CONTEXT_MEMORY);
                Some(pool.bytes + memory * (share - was) + measured.weights() - self.weights())
            }
            (_, KvSize::Static(share), Some(memory)) => {
                Some((memory - CONTEXT_MEMORY) * share - self.weights())
            }
            (_, KvSize::Share(_) | KvSize::Static(_), None) => None,
            (_, KvSize::Unread, _) => Some(pool.bytes),
        }
    }
}
