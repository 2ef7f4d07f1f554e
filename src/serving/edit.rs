//! An edit to a command line, in its engine's own words.

use std::fmt;

/// The text form of a switch that is turned off. A switch that is on is the empty text.
pub const OFF: &str = "off";

/// One flag, with its value before and after. `None` is a flag that is not given.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub flag: String,
    pub from: Option<FlagValue>,
    pub to: Option<FlagValue>,
}

/// What a flag is set to.
#[derive(Clone, Debug, PartialEq)]
pub enum FlagValue {
    On,
    Off,
    Text(String),
}

impl FlagValue {
    pub fn new(text: impl ToString) -> Self {
        match text.to_string() {
            text if text.is_empty() => Self::On,
            text if text == OFF => Self::Off,
            text => Self::Text(text),
        }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::On => "",
            Self::Off => OFF,
            Self::Text(text) => text,
        }
    }

    pub fn number(&self) -> Option<f64> {
        self.as_str().parse().ok()
    }
}

impl fmt::Display for FlagValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
