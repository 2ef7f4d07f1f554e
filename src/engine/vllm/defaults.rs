//! What vLLM does when a flag is left out, which changes with the version.

use crate::catalog::Gpu;
use crate::serving::Version;
use crate::units::{Bytes, Tokens};

/// From here on an unset `--gpu-memory-utilization` takes all free memory, so any value shrinks the pool.
pub const EXTENSIBLE_CACHE_SINCE: Version = Version::new(34, 0);
pub const ASYNC_SCHEDULING_SINCE: Version = Version::new(14, 0);
/// The smallest default token budget of any version and GPU.
pub const SMALLEST_TOKEN_BUDGET: Tokens = Tokens(2048.0);
/// The smallest default of any version and GPU.
pub const FEWEST_SEATS: f64 = 256.0;
pub const LORA_SLOTS: u32 = 1;

/// From 0.15 each engine behind the port gets an API server.
pub fn api_servers(version: Version, engines: usize) -> u32 {
    if version >= Version::new(15, 0) { engines as u32 } else { 1 }
}

/// The share of a GPU's memory that vLLM takes when no flag says.
pub fn memory_share(version: Option<Version>, extensible: bool) -> f64 {
    match version {
        _ if extensible => 1.0,
        Some(version) if version < Version::new(20, 0) => 0.9,
        _ => 0.92,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub seats: f64,
    /// `None` under the V0 engine, where it follows the context length and chunked prefill.
    pub token_budget: Option<Tokens>,
}

pub fn limits(version: Version, gpu_name: &str, memory: Bytes) -> Limits {
    let since = |minor, patch| version >= Version::new(minor, patch);
    let named = |part| gpu_name.to_lowercase().contains(part);
    let (seats, tokens) = if !since(8, 0) {
        return Limits { seats: 256.0, token_budget: None };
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
    Limits { seats, token_budget: Some(Tokens(tokens)) }
}

/// Whether naming this method keeps vLLM from Marlin, which needs Ampere or later. Later releases take
/// either name for the same method.
pub fn rules_out_marlin(method: &str, gpu: Option<&Gpu>, version: Option<Version>) -> bool {
    let merged = match method {
        "awq" => Version::new(24, 0),
        "gptq" => Version::new(22, 0),
        _ => return false,
    };
    version.is_some_and(|version| version < merged) && gpu.and_then(|gpu| gpu.compute_capability) >= Some(8.0)
}

/// Blackwell for data centres, which has other kernels and defaults than that for desktops.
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
