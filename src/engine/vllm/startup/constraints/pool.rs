//! What must fit the GPU's memory. From `v1/worker/` and `v1/core/`.

use super::{Constraint, EngineArgs, Flag, Platform};
use crate::engine::vllm::startup::args::MemoryUse;
use crate::model::memory::UNIFIED_SHARE;
use crate::serving::Severity::{Refused, Unsafe, Unsure};
use crate::serving::{KvSize, Obstacle};
use crate::units::Bytes;
use crate::words::gib;

/// The driver and a CUDA context take over a hundredth of a GPU before vLLM checks that its share is free.
const LARGEST_MEMORY_SHARE: f64 = 0.99;

pub const ALL: &[Constraint] = &[
    the_share_is_free,
    the_weights_leave_a_pool,
    the_pool_holds_the_longest_request,
    a_fixed_pool_fits,
    offloaded_weights_can_return,
    the_host_keeps_its_memory,
];

/// Without the extensible cache, all of the share must be free before the CUDA context is made.
fn the_share_is_free(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let KvSize::Share(share) = args.flags.kv_size() else { return None };
    Refused.unless(share <= LARGEST_MEMORY_SHARE || args.flags.launch.can_extend_cache(), || {
        let name = Flag::GpuMemoryUtilization.name();
        format!("the driver and CUDA keep some memory, so {name} {share} is never free")
    })
}

fn the_weights_leave_a_pool(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let memory = args.memory?;
    Refused.unless(memory.pool > Bytes(0.0), || {
        format!("the weights ({} a GPU) would leave no memory for the KV cache", gib(memory.weights))
    })
}

fn the_pool_holds_the_longest_request(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let (needed, pool) = (args.memory?.longest_request?, args.memory?.pool);
    Refused.unless(needed <= pool, || {
        let (flag, needed, pool) = (Flag::MaxModelLen.name(), gib(needed), gib(pool));
        format!("one request of {flag} needs {needed} of KV cache, and about {pool} would be left")
    })
}

fn a_fixed_pool_fits(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let (free, pool) = (args.memory?.free?, args.memory?.pool);
    Refused.unless(!args.flags.kv_size().is_fixed() || pool <= free + Bytes::MIB, || {
        format!("only about {} of each GPU is free for the KV cache", gib(free.max(Bytes(0.0))))
    })
}

fn offloaded_weights_can_return(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let is_counted = |memory: MemoryUse| memory.longest_request.is_some() && memory.free.is_some();
    Unsure.unless(!args.flags.moves(Flag::CpuOffloadGb) || args.memory.is_some_and(is_counted), || {
        "the weights may not fit, as their size or the GPU's was not read".into()
    })
}

/// With unified memory, vLLM counts the host's memory as free and takes it.
fn the_host_keeps_its_memory(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    if !args.server.has_unified_memory {
        return None;
    }
    let estimated = args.memory.and_then(|memory| memory.taken);
    let share = |kv_size| if let KvSize::Share(share) = kv_size { Some(share) } else { None };
    let taken = share(args.flags.kv_size()).or(estimated.map(|(then, _)| then));
    let before = share(args.flags.setup.kv_size).or(estimated.map(|(_, now)| now));
    Unsafe.unless(taken.is_none_or(|taken| taken <= before.unwrap_or(0.0).max(UNIFIED_SHARE)), || {
        let name = Flag::GpuMemoryUtilization.name();
        format!(
            "this GPU's memory is the host's, which needs a part of it. Stay within {name} {UNIFIED_SHARE}"
        )
    })
}
