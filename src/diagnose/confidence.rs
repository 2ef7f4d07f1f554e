//! How sure a finding is.

use serde::Serialize;

use crate::units::ratio;

/// In how many of the windows with traffic a condition held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    pub held: usize,
    pub of: usize,
}

impl Windows {
    pub fn share(self) -> f64 {
        ratio(self.held as f64, self.of as f64).unwrap_or(0.0)
    }
}

/// How far a finding can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Low,
    Medium,
    High,
}

impl Confidence {
    /// High if the condition held most of the time, and in enough windows to rule out chance. Otherwise medium.
    pub fn of(windows: Windows) -> Self {
        /// Something that holds half of the time holds in ten windows in a row once in a thousand tries.
        const ENOUGH_WINDOWS: usize = 10;
        if windows.share() > 0.5 && windows.held >= ENOUGH_WINDOWS { Self::High } else { Self::Medium }
    }
}
