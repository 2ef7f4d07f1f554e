//! What SGLang does when a flag is left out. From `arg_groups/memory_hook.py`, and 0.5's `server_args.py`.

use super::flag::Generation;
use crate::serving::{Reservation, Version};
use crate::units::{Bytes, Tokens};

/// The oldest and the newest release whose flags and defaults were checked.
pub const OLDEST: Version = Version::new(5, 10);
pub const NEWEST: Version = Version::major(1);
/// The fewest seats by default. They grow to twice this with the pool.
pub const SEATS: f64 = 2048.0;
pub const SEATS_WITH_SPECULATION: f64 = 48.0;
pub const LORA_SLOTS: u32 = 8;
/// The most prompt tokens in a step where prompts are not chunked. A longer prompt has a step of its own.
pub const PREFILL_TOKENS: Tokens = Tokens(16384.0);
/// The host tier's size, in KV pools.
pub const HOST_POOLS: f64 = 2.0;

/// The limits that follow from a GPU's memory.
#[derive(Clone, Copy)]
pub struct Limits {
    pub chunk: Tokens,
    /// The largest decoding batch that has a CUDA graph.
    pub largest_graph: f64,
}

/// `gpus` is the value of `--tp-size`.
pub fn limits(generation: Generation, memory: Bytes, gpus: f64) -> Limits {
    let (chunk, [on_few, on_many]) = match (memory / Bytes::GIB, generation) {
        (..20.0, _) => (2048.0, [8.0, 8.0]),
        (..35.0, Generation::V0) => (2048.0, [24.0, 80.0]),
        (..60.0, Generation::V0) => (4096.0, [32.0, 160.0]),
        (..60.0, Generation::V1) => (4096.0, [128.0, 160.0]),
        (..160.0, _) => (8192.0, [256.0, 512.0]),
        _ => (16384.0, [512.0, 512.0]),
    };
    Limits { chunk: Tokens(chunk), largest_graph: if gpus < 4.0 { on_few } else { on_many } }
}

/// The share of `memory` for the weights and the pool. The rest is SGLang's own estimate of activations and graphs.
pub fn static_share(memory: Bytes, Limits { chunk, largest_graph }: Limits, gpus: f64) -> f64 {
    /// In MiB: a fixed part, and about as much for the graphs of some sixty sizes of prefill.
    const FIXED: f64 = 512.0 + 464.0;
    let kept = Bytes::MIB * (FIXED + 1.5 * chunk.0.max(2048.0) + 2.0 * largest_graph + 128.0 * gpus);
    let kept = if memory > Bytes::GIB * 60.0 { kept.max(Bytes::GIB * 10.0) } else { kept };
    ((1.0 - kept / memory) * 1e3).round().max(0.0) / 1e3
}

/// What admission keeps for answers at this `--schedule-conservativeness`.
pub fn reservation(conservativeness: f64) -> Reservation {
    let first_share = (0.7 * conservativeness).min(1.0);
    Reservation { first_share, least_share: 0.14 * first_share, steps: 600.0, longest_answer: Tokens(4096.0) }
}
