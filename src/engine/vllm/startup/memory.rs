//! How vLLM divides a GPU's memory among the weights, its own work and the KV pool.

use super::flags::Flags;
use crate::catalog::Model;
use crate::engine::vllm::defaults;
use crate::engine::vllm::flag::Flag;
use crate::engine::vllm::setup::Setup;
use crate::units::{Bytes, Tokens};

/// What vLLM needs on a GPU besides weights and cache: its CUDA context, activations and graphs.
/// Servers' start-up logs put it between 1 and 5 GiB; a model that leaves less than this cannot start.
pub const WORKING_MEMORY: Bytes = Bytes(1.5 * Bytes::GIB.0);
/// The most of unified memory that vLLM should take. The rest is for the system, vLLM's own host processes
/// and the compilers that they start, none of which vLLM counts.
pub const UNIFIED_SHARE: f64 = 0.8;

/// A token's activations, in bytes per hidden unit: chiefly the MLP's three 16-bit buffers, each
/// about four times the hidden size, beside the residual stream and attention's own.
const ACTIVATION_BYTES_PER_HIDDEN: f64 = 32.0;

/// What decides the size of the KV pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizing {
    /// What is left of this share of the GPU's memory.
    Share(f64),
    Bytes(Bytes),
    /// As many tokens as were measured, whatever each of them takes.
    Blocks,
    /// The pool stays as it is.
    Unread,
}

/// What one engine puts on each of its GPUs.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub model: &'a Model,
    pub tensor_parallel: u32,
    pub context_parallel: u32,
    pub kv_bytes_per_element: f64,
    pub token_budget: Tokens,
    pub offloaded: Bytes,
    pub sizing: Sizing,
}

/// The pool that was measured, on each GPU.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub bytes: Bytes,
    /// One GPU's memory, where it and the model are known, so that bytes can be moved between uses.
    pub gpu_memory: Option<Bytes>,
    /// The length of the request by which blocks are turned into bytes.
    pub context: Tokens,
}

impl Sizing {
    pub const FLAGS: [Flag; 3] =
        [Flag::NumGpuBlocksOverride, Flag::KvCacheMemoryBytes, Flag::GpuMemoryUtilization];

    pub fn of(flags: Flags) -> Self {
        let setup = flags.setup;
        let is_read = setup.cache.block_size.is_some()
            || setup.arguments.is_some()
            || Self::FLAGS.into_iter().any(|flag| flags.moves(flag));
        let share = (flags
            .number_or(Flag::GpuMemoryUtilization, setup.memory_share.map(|share| share.value)))
        .or(is_read.then(|| defaults::memory_share(setup.version, setup.can_extend_cache())));
        let blocks = flags.number_or(Flag::NumGpuBlocksOverride, setup.cache.fixed_blocks);
        match flags.number_or(Flag::KvCacheMemoryBytes, setup.cache.fixed_bytes.map(|bytes| bytes.0)) {
            _ if blocks.is_some() => Self::Blocks,
            Some(bytes) => Self::Bytes(Bytes(bytes)),
            None => share.map_or(Self::Unread, Self::Share),
        }
    }

    pub fn is_fixed(self) -> bool {
        matches!(self, Self::Bytes(_) | Self::Blocks)
    }
}

impl Layout<'_> {
    pub fn weights(&self) -> Bytes {
        (self.model.weight_bytes() / f64::from(self.tensor_parallel) - self.offloaded).max(Bytes(0.0))
    }

    /// By one request. Context parallelism divides what tensor parallelism would copy, and no more.
    pub fn cache_held(&self, context: Tokens) -> Bytes {
        let held = |gpus| self.model.cache_held(context, self.kv_bytes_per_element, gpus);
        match self.context_parallel {
            1 => held(self.tensor_parallel),
            parts => {
                (held(self.tensor_parallel) / f64::from(parts)).max(held(1) / f64::from(self.tensor_parallel))
            }
        }
    }

    /// What each GPU holds besides the pool.
    pub fn overhead(&self) -> Bytes {
        let activations = self.token_budget.0 * f64::from(self.model.hidden) * ACTIVATION_BYTES_PER_HIDDEN;
        self.weights() + Bytes(activations / f64::from(self.tensor_parallel)) + WORKING_MEMORY
    }

    /// The bytes of the pool that `setup` counts in tokens of requests of length `longest`, as vLLM does.
    pub fn counted_pool(&self, setup: &Setup, longest: Tokens) -> Option<Bytes> {
        setup.kv_pool.map(|pool| self.cache_held(longest) * (pool.value / longest))
    }

    /// This layout's pool, given the one that `measured` had. `None` where it changes by an unknown amount.
    pub fn pool(&self, measured: &Self, pool: Pool) -> Option<Bytes> {
        let freed = measured.overhead() - self.overhead();
        match (measured.sizing, self.sizing, pool.gpu_memory) {
            (_, Sizing::Bytes(bytes), _) => Some(bytes),
            (_, Sizing::Blocks, _) => {
                Some(pool.bytes * (self.cache_held(pool.context) / measured.cache_held(pool.context)))
            }
            (Sizing::Share(was), Sizing::Share(share), Some(memory)) => {
                Some(pool.bytes + memory * (share - was) + freed)
            }
            (_, Sizing::Share(share), Some(memory)) => Some(memory * share - self.overhead()),
            (Sizing::Share(was), Sizing::Share(share), None) => {
                // The pool is what the rest leaves of the share, and so that share is the two together.
                let taken = pool.bytes + measured.overhead();
                Some(pool.bytes + taken * (share / was - 1.0) + freed)
            }
            (Sizing::Bytes(_) | Sizing::Blocks | Sizing::Unread, Sizing::Share(_), None) => None,
            (_, Sizing::Unread, _) => Some(pool.bytes),
        }
    }
}
