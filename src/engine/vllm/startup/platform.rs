//! What decides whether flags start, beside the flags: the release, the GPU and the environment.

use crate::catalog::{Gpu, Precision};
use crate::engine::vllm::defaults::{NEWEST, OLDEST};
use crate::engine::vllm::edited_flags::Flags;
use crate::serving::{Obstacle, ServerFacts, Severity, Version};

pub const LORA_UPDATING: &str = "VLLM_ALLOW_RUNTIME_LORA_UPDATING";
/// The capabilities tried for an unread GPU: Ampere or later. The report asks the user to rule out older ones.
const UNREAD_CAPABILITIES: [f64; 5] = [8.0, 8.9, 9.0, 10.0, 12.0];

/// One possible combination of release, GPU and environment.
#[derive(Clone, Copy)]
pub struct Platform {
    pub version: Version,
    pub chip: Chip,
    pub updates_lora: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Chip {
    Nvidia { capability: f64 },
    Amd { has_fp8: bool },
}

impl Chip {
    fn of(gpu: &Gpu) -> Self {
        match gpu.compute_capability {
            Some(capability) => Self::Nvidia { capability },
            None => Self::Amd { has_fp8: gpu.peak(Precision::Fp8) > gpu.peak(Precision::Bits16) },
        }
    }
}

impl Platform {
    pub fn since(self, minor: u32, patch: u32) -> bool {
        self.version >= Version::new(minor, patch)
    }

    /// Refuses `what` outside the releases that have it.
    pub fn lacks(self, what: &str, since: Option<Version>, gone: Option<Version>) -> Option<Obstacle> {
        let reason = match (since, gone) {
            (Some(since), _) if self.version < since => format!("{what} came with vLLM {since}"),
            (_, Some(gone)) if self.version >= gone => format!("{what} went with vLLM {gone}"),
            _ => return None,
        };
        Some(Severity::Refused.because(reason))
    }

    /// All the platforms that agree with what was read, the newest version first.
    pub fn possible(server: ServerFacts, flags: Flags) -> Vec<Self> {
        let earliest = flags.earliest_version().unwrap_or(OLDEST);
        let versions: Vec<_> = match flags.launch.release.version() {
            Some(version) => vec![version],
            None => releases().filter(|version| *version >= earliest).collect(),
        };
        let chips = match server.gpu {
            Some(gpu) => vec![Chip::of(gpu)],
            None => UNREAD_CAPABILITIES.map(|capability| Chip::Nvidia { capability }).to_vec(),
        };
        let updating = match flags.is_enabled_by_variable(LORA_UPDATING) {
            Some(is_set) => vec![is_set],
            None if has_lora(server) => vec![false, true],
            None => vec![false],
        };
        let mut platforms = Vec::new();
        for &version in versions.iter().rev() {
            for &chip in &chips {
                platforms.extend(updating.iter().map(|&updates_lora| Self { version, chip, updates_lora }));
            }
        }
        platforms
    }
}

pub fn has_lora(server: ServerFacts) -> bool {
    server.setup.lora_slots.is_some() || server.lora_slots.is_some()
}

/// The releases to try. Patches 0 to 2 are enough: no constraint here changed in a later patch.
fn releases() -> impl Iterator<Item = Version> {
    let all = (0..).flat_map(|minor| [0, 1, 2].map(|patch| Version::new(minor, patch)));
    all.take_while(|version| *version <= NEWEST)
}
