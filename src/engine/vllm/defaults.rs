//! What vLLM does when a flag is left out, which changes with the version.

use super::sources::VllmLaunch;
use crate::serving::{DefaultLimits, Release, ServerFacts, Version};
use crate::units::{Bytes, Tokens};

/// The oldest and the newest release whose flags and defaults were checked.
pub const OLDEST: Version = Version::new(6, 0);
pub const NEWEST: Version = Version::new(36, 0);
/// From this release an unset `--gpu-memory-utilization` takes all free memory, so any value shrinks the pool.
pub const EXTENSIBLE_CACHE_SINCE: Version = Version::new(34, 0);
pub const ASYNC_SCHEDULING_SINCE: Version = Version::new(14, 0);
/// The smallest default for `--max-num-seqs` in any version and on any GPU.
pub const FEWEST_SEATS: f64 = 256.0;
pub const LORA_SLOTS: u32 = 1;

/// From 0.15 each engine behind the port gets an API server.
pub fn api_servers(version: Version, engines: usize) -> u32 {
    if version >= Version::new(15, 0) { engines as u32 } else { 1 }
}

/// The share of a GPU's memory that vLLM takes when no flag sets it.
pub fn memory_share(release: Release, extensible: bool) -> f64 {
    match () {
        () if extensible => 1.0,
        () if release.is_before(Version::new(20, 0)) => 0.9,
        () => 0.92,
    }
}

/// The default seats and token budget. V0 has no fixed budget: it depends on context length and chunked prefill.
pub fn limits(version: Version, gpu_name: &str, memory: Bytes) -> DefaultLimits {
    let since = |minor, patch| version >= Version::new(minor, patch);
    let named = |part| gpu_name.to_lowercase().contains(part);
    let (seats, tokens) = if !since(8, 0) {
        return DefaultLimits { seats: 256.0, ..DefaultLimits::default() };
    } else if !since(8, 5) {
        (1024.0, if named("h100") || named("h200") { 8192.0 } else { 2048.0 })
    } else if memory < Bytes::GIB * 70.0 || (since(9, 0) && named("a100")) || (since(33, 0) && named("gb10"))
    {
        (256.0, 2048.0)
    } else if since(28, 0) && memory >= Bytes::GIB * 160.0 {
        (1024.0, 16384.0)
    } else {
        (1024.0, 8192.0)
    };
    DefaultLimits { seats, token_budget: Some(Tokens(tokens)), ..DefaultLimits::default() }
}

/// `None` where the release or the GPU was not read.
pub fn limits_of(server: ServerFacts) -> Option<DefaultLimits> {
    Some(limits(VllmLaunch::of(server.setup)?.version_for_defaults()?, &server.gpu?.name, server.gpu_memory?))
}

/// Whether naming this method stops vLLM from using Marlin. Later releases treat both names as one method.
pub fn rules_out_marlin(method: &str, release: Release) -> bool {
    let merged = match method {
        "awq" => Version::new(24, 0),
        "gptq" => Version::new(22, 0),
        _ => return false,
    };
    release.is_before(merged)
}

/// Whether this is data-centre Blackwell, whose kernels and defaults differ from desktop Blackwell's.
pub fn is_sm100(capability: f64) -> bool {
    capability.floor() == 10.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_follow_the_version_and_the_gpu() {
        let of = |minor, patch, name, gib| {
            let limits = limits(Version::new(minor, patch), name, Bytes::GIB * gib);
            (limits.seats, limits.token_budget.map(|tokens| tokens.0))
        };
        assert_eq!(of(7, 3, "NVIDIA H100", 80.0), (256.0, None));
        assert_eq!(of(8, 0, "NVIDIA L4", 22.0), (1024.0, Some(2048.0)));
        assert_eq!(of(8, 5, "NVIDIA A100", 80.0), (1024.0, Some(8192.0)));
        assert_eq!(of(9, 0, "NVIDIA A100", 80.0), (256.0, Some(2048.0)));
        assert_eq!(of(27, 0, "NVIDIA B200", 179.0), (1024.0, Some(8192.0)));
        assert_eq!(of(28, 0, "NVIDIA B200", 179.0), (1024.0, Some(16384.0)));
        assert_eq!(of(35, 0, "NVIDIA GB10", 119.0), (256.0, Some(2048.0)));
    }
}
