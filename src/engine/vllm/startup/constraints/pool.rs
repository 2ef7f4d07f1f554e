//! What must fit the GPU's memory. From `v1/worker/` and `v1/core/`.

use super::{Constraint, Outcome};
use crate::engine::vllm::flag::Flag;
use crate::engine::vllm::startup::Kind::{Refused, Unsafe, Unsure};
use crate::engine::vllm::startup::Platform;
use crate::engine::vllm::startup::config::{Config, Memory};
use crate::engine::vllm::startup::flags::Flags;
use crate::engine::vllm::startup::memory::{Sizing, UNIFIED_SHARE};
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
fn the_share_is_free(config: &Config, _: Platform) -> Outcome {
    match config.sizing {
        Sizing::Share(share) if share > LARGEST_MEMORY_SHARE && !config.flags.setup.can_extend_cache() => {
            let name = Flag::GpuMemoryUtilization.name();
            Err(Refused
                .because(format!("the driver and CUDA keep some memory, so {name} {share} is never free")))
        }
        _ => Ok(()),
    }
}

fn the_weights_leave_a_pool(config: &Config, _: Platform) -> Outcome {
    let Some(memory) = config.memory else { return Ok(()) };
    Refused.unless(memory.pool > Bytes(0.0), || {
        format!("the weights ({} a GPU) would leave no memory for the KV cache", gib(memory.weights))
    })
}

fn the_pool_holds_the_longest_request(config: &Config, _: Platform) -> Outcome {
    let Some((needed, pool)) = config.memory.and_then(|memory| Some((memory.longest_request?, memory.pool)))
    else {
        return Ok(());
    };
    Refused.unless(needed <= pool, || {
        let flag = Flag::MaxModelLen.name();
        format!(
            "one request of {flag} needs {} of KV cache, and about {} would be left",
            gib(needed),
            gib(pool)
        )
    })
}

fn a_fixed_pool_fits(config: &Config, _: Platform) -> Outcome {
    let fixed = config.memory.filter(|_| config.sizing.is_fixed());
    let Some((free, pool)) = fixed.and_then(|memory| Some((memory.free?, memory.pool))) else {
        return Ok(());
    };
    Refused.unless(pool <= free + Bytes::MIB, || {
        format!("only about {} of each GPU is free for the KV cache", gib(free.max(Bytes(0.0))))
    })
}

fn offloaded_weights_can_return(config: &Config, _: Platform) -> Outcome {
    let is_counted = |memory: Memory| memory.longest_request.is_some() && memory.free.is_some();
    Unsure.unless(!config.flags.moves(Flag::CpuOffloadGb) || config.memory.is_some_and(is_counted), || {
        "the weights may not fit, as their size or the GPU's was not read".into()
    })
}

/// vLLM counts the host's memory as free, and takes it.
fn the_host_keeps_its_memory(config: &Config, _: Platform) -> Outcome {
    if !config.start.has_unified_memory {
        return Ok(());
    }
    let estimated = config.memory.and_then(|memory| memory.taken);
    let share = |sizing| if let Sizing::Share(share) = sizing { Some(share) } else { None };
    let taken = share(config.sizing).or(estimated.map(|(then, _)| then));
    let before = share(Sizing::of(Flags::of(config.flags.setup))).or(estimated.map(|(_, now)| now));
    Unsafe.unless(taken.is_none_or(|taken| taken <= before.unwrap_or(0.0).max(UNIFIED_SHARE)), || {
        let name = Flag::GpuMemoryUtilization.name();
        format!(
            "this GPU's memory is the host's, which needs a part of it. Stay within {name} {UNIFIED_SHARE}"
        )
    })
}
