//! What vLLM's argument parser takes. From `engine/arg_utils.py`.

use super::{Constraint, EngineArgs, Flag, Platform};
use crate::engine::flags::Dialect;
use crate::engine::obstacles;
use crate::engine::vllm::cache;
use crate::serving::Severity::Refused;
use crate::serving::{DTYPES, Obstacle};

pub const ALL: &[Constraint] = &[flags_exist, graph_sizes_agree];

fn flags_exist(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let mut added = args.flags.assigned().filter(|(flag, _)| !args.flags.was_given(*flag));
    added.find_map(|(flag, _)| on.lacks(flag.name(), flag.since(), flag.gone()))
}

fn graph_sizes_agree(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    Some(Refused.because(args.graph_conflict.as_ref()?))
}

/// Checks one flag's value. This runs before the constraints, which assume valid values.
pub fn invalid_value(flag: Flag, value: &str) -> Option<Obstacle> {
    let takes = |is_valid, what| obstacles::takes(flag.name(), value, is_valid, what);
    let one_of = |choices: &[&str]| obstacles::one_of(flag.name(), value, choices);
    match flag {
        Flag::MaxModelLen if matches!(value, "auto" | "-1") => None,
        // Sizes take a suffix such as `8k`, and counts of requests or GPUs do not.
        Flag::MaxModelLen
        | Flag::MaxNumBatchedTokens
        | Flag::MaxNumScheduledTokens
        | Flag::KvCacheMemoryBytes => takes(
            Flag::parse_number(value).is_some_and(|size| size >= 1.0 && size.fract() == 0.0),
            "a whole number from 1",
        ),
        Flag::MaxNumSeqs
        | Flag::MaxNumActiveSeqs
        | Flag::TensorParallelSize
        | Flag::DataParallelSize
        | Flag::DecodeContextParallelSize
        | Flag::ApiServerCount
        | Flag::MaxLoras
        | Flag::MaxCpuLoras
        | Flag::MaxCudagraphCaptureSize => {
            takes(value.parse::<u16>().is_ok_and(|count| count >= 1), "a whole number from 1")
        }
        Flag::LongPrefillTokenThreshold => takes(value.parse::<u32>().is_ok(), "a whole number"),
        Flag::GpuMemoryUtilization => takes(
            value.parse().is_ok_and(|share: f64| share > 0.0 && share <= 1.0),
            "a share above 0 and at most 1",
        ),
        Flag::KvOffloadingSize => {
            takes(value.parse().is_ok_and(|gib: f64| gib > 0.0 && gib.is_finite()), "a number of GiB above 0")
        }
        Flag::KvOffloadingBackend => one_of(&[cache::NATIVE_OFFLOAD, "lmcache"]),
        Flag::OptimizationLevel => takes(matches!(value, "0" | "1" | "2" | "3"), "0 to 3"),
        Flag::Dtype => one_of(&DTYPES),
        Flag::PerformanceMode => one_of(&["balanced", "interactivity", "throughput"]),
        Flag::KvCacheDtype => Refused.unless(cache::type_since(value).is_some(), || {
            format!("no version that was checked has a KV cache type {value}. Try auto or fp8")
        }),
        _ => None,
    }
}
