//! One server of a fleet.

use super::gpu::UnderLoad;
use super::window::Activity;
use crate::sample::ReadError;
use crate::serving::Setup;
use crate::units::Seconds;

/// What is kept of each server that an observation adds up.
#[derive(Clone, Debug)]
pub struct Replica {
    pub name: String,
    pub presence: Presence,
    /// What each engine did since its last start, by name.
    pub engines: Vec<(String, Activity)>,
    pub restarts: usize,
    pub longest_silence: Seconds,
    /// The replica's slowest GPU, if its GPUs can be told from the other replicas'.
    pub slowest_gpu: Option<UnderLoad>,
    /// The replica's own setup, with the command line and the process that a group's setup lacks.
    pub setup: Setup,
}

impl Replica {
    pub fn has_engine(&self, name: &str) -> bool {
        self.engines.iter().any(|(own, _)| own == name)
    }
}

/// For which part of the measurement a replica answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Presence {
    Throughout,
    Joined,
    Restarted,
    /// It is no longer scraped, as after a scale-down.
    Left,
    /// It is scraped and fails, for this reason.
    Silent(ReadError),
}
