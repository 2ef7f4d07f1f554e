//! The size of one step, as an engine writes it into a profiler's trace.

use serde::{Deserialize, Serialize};

/// The tokens that one step of an engine worked on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepTokens {
    pub prompt: u32,
    pub output: u32,
}

impl StepTokens {
    pub fn total(self) -> u32 {
        self.prompt.saturating_add(self.output)
    }
}
