//! Whether vLLM would start with other flags, and do what they say. Every command asks [`Start::check`].

mod attention;
mod config;
mod constraints;
pub mod flags;
pub mod memory;
#[cfg(test)]
mod tests;

use std::fmt;

use self::config::Config;
pub use self::constraints::splits_heads;
use self::constraints::{Constraint, LORA_UPDATING};
use self::flags::Flags;
use super::flag::Setting;
use super::setup::Setup;
use crate::catalog::{Gpu, Model, Precision};
use crate::serving::Version;
use crate::units::{Bytes, Tokens};

/// What a GPU that was not read may be: Ampere or later. The report asks to rule out the older ones.
const UNREAD_CAPABILITIES: [f64; 5] = [8.0, 8.9, 9.0, 10.0, 12.0];

/// What is known of a server and of what it runs on.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub setup: &'a Setup,
    pub gpu: Option<&'a Gpu>,
    pub gpu_memory: Option<Bytes>,
    /// The GPU's memory is the host's.
    pub has_unified_memory: bool,
    /// As served.
    pub model: Option<&'a Model>,
    /// As stored.
    pub checkpoint: Option<&'a Model>,
    pub kv_bytes_per_element: Option<f64>,
    pub has_lora: bool,
    /// A server that runs disproves each constraint that its present flags seem to break.
    pub is_running: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub kind: Kind,
    pub reason: String,
}

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Refused,
    /// It would take memory that the host needs.
    Unsafe,
    /// It would start, and not do what the flag says.
    Futile,
    /// Something that decides was not read.
    Unsure,
}

/// One guess at what the flags do not tell.
#[derive(Clone, Copy)]
struct Platform {
    version: Version,
    chip: Chip,
    updates_lora: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Chip {
    Nvidia { capability: f64 },
    Amd { has_fp8: bool },
}

impl Start<'_> {
    /// The gravest obstacle to a start with `settings` changed.
    pub fn check(&self, settings: &[Setting]) -> Result<(), Obstacle> {
        let flags = Flags { setup: self.setup, settings };
        flags.validate()?;
        let present = self.is_running.then(|| Config::resolve(self, Flags::of(self.setup)));
        let (proposed, platforms) = (Config::resolve(self, flags), self.platforms());
        let obstacle = |constraint: &Constraint| {
            let explains_present =
                |on: &&Platform| present.as_ref().is_none_or(|present| constraint(present, **on).is_ok());
            let outcomes =
                platforms.iter().filter(explains_present).map(|on| (*on, constraint(&proposed, *on)));
            on_all_or_some(&outcomes.collect::<Vec<_>>())
        };
        constraints::all().filter_map(obstacle).min_by_key(|obstacle| obstacle.kind).map_or(Ok(()), Err)
    }

    /// The tokens between the places at which a prompt can be cut, where recurrent state sets them.
    pub fn state_block_size(&self) -> Option<Tokens> {
        Config::resolve(self, Flags::of(self.setup)).state.filter(|state| state.is_aligned)?.block_size
    }

    /// All that agree with what was read, the newest version first.
    fn platforms(&self) -> Vec<Platform> {
        let versions: Vec<_> = match self.setup.version {
            Some(version) => vec![version],
            None => {
                let earliest = Flags::of(self.setup).earliest_version().unwrap_or(Version::OLDEST);
                releases().filter(|version| *version >= earliest).collect()
            }
        };
        let chips = match self.gpu {
            Some(gpu) => vec![Chip::of(gpu)],
            None => UNREAD_CAPABILITIES.map(|capability| Chip::Nvidia { capability }).to_vec(),
        };
        let updating = match Flags::of(self.setup).is_enabled_by_variable(LORA_UPDATING) {
            Some(is_set) => vec![is_set],
            None if self.has_lora => vec![false, true],
            None => vec![false],
        };
        let mut platforms = Vec::new();
        for &version in versions.iter().rev() {
            for &chip in &chips {
                platforms.extend(updating.iter().map(|&updates_lora| Platform {
                    version,
                    chip,
                    updates_lora,
                }));
            }
        }
        platforms
    }
}

/// No constraint here changed after a release's second patch.
fn releases() -> impl Iterator<Item = Version> {
    let all = (0..).flat_map(|minor| [0, 1, 2].map(|patch| Version::new(minor, patch)));
    all.take_while(|version| *version <= Version::NEWEST)
}

/// An obstacle on only some of the platforms is no certainty, and names the reading that would settle it.
fn on_all_or_some(outcomes: &[(Platform, Result<(), Obstacle>)]) -> Option<Obstacle> {
    let (failed, obstacle) = outcomes.iter().find_map(|(on, outcome)| Some((on, outcome.as_ref().err()?)))?;
    let unread = |passed: &Platform| {
        let differences = [
            (passed.chip != failed.chip, "the GPU was not read. Give --gpu"),
            (passed.version != failed.version, "the version was not read. Give --server-log"),
            (passed.updates_lora != failed.updates_lora, "the server's environment was not read"),
        ];
        differences.into_iter().filter_map(|(differs, unread)| differs.then_some(unread)).collect::<Vec<_>>()
    };
    let passes = outcomes.iter().filter(|(_, outcome)| outcome.is_ok());
    Some(match passes.map(|(on, _)| unread(on)).min_by_key(Vec::len).as_deref() {
        Some([unread, ..]) => Kind::Unsure.because(format!("{}, and {unread}", obstacle.reason)),
        _ => obstacle.clone(),
    })
}

impl Kind {
    fn because(self, reason: impl Into<String>) -> Obstacle {
        Obstacle { kind: self, reason: reason.into() }
    }

    fn unless(self, holds: bool, reason: impl FnOnce() -> String) -> Result<(), Obstacle> {
        if holds { Ok(()) } else { Err(self.because(reason())) }
    }
}

impl Obstacle {
    /// Whether the flags must not be used, whatever was left unread.
    pub fn forbids(&self) -> bool {
        matches!(self.kind, Kind::Refused | Kind::Unsafe)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let consequence = match self.kind {
            Kind::Refused => "vLLM would not start",
            Kind::Unsafe => "the host could freeze",
            Kind::Futile => "it would not work as meant",
            Kind::Unsure => "vLLM may not start",
        };
        write!(f, "{consequence}: {}", self.reason)
    }
}

impl std::error::Error for Obstacle {}

impl Chip {
    fn of(gpu: &Gpu) -> Self {
        match gpu.compute_capability {
            Some(capability) => Self::Nvidia { capability },
            None => Self::Amd { has_fp8: gpu.peak(Precision::Fp8) > gpu.peak(Precision::Bits16) },
        }
    }
}

impl Platform {
    fn since(self, minor: u32, patch: u32) -> bool {
        self.version >= Version::new(minor, patch)
    }
}
