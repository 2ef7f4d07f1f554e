//! Why flags must not be used.

use std::fmt;

/// What keeps a server from starting with some flags, or from doing what they say.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub severity: Severity,
    pub reason: String,
    engine: &'static str,
}

/// How bad an obstacle is, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Refused,
    /// The server would take memory that the host needs.
    Unsafe,
    /// The server would start, but not do what the flag says.
    Futile,
    /// The server may not start: that depends on something that was not read.
    Unsure,
}

impl Severity {
    pub fn because(self, reason: impl Into<String>) -> Obstacle {
        Obstacle { severity: self, reason: reason.into(), engine: "the server" }
    }

    pub fn unless(self, holds: bool, reason: impl FnOnce() -> String) -> Option<Obstacle> {
        (!holds).then(|| self.because(reason()))
    }
}

impl Obstacle {
    /// This obstacle, as that of the engine of this name.
    pub fn of(self, engine: &'static str) -> Self {
        Self { engine, ..self }
    }

    /// Whether the flags must not be used, whatever was left unread.
    pub fn forbids(&self) -> bool {
        matches!(self.severity, Severity::Refused | Severity::Unsafe)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { engine, reason, .. } = self;
        match self.severity {
            Severity::Refused => write!(f, "{engine} would not start: {reason}"),
            Severity::Unsafe => write!(f, "the host could freeze: {reason}"),
            Severity::Futile => write!(f, "it would not work as meant: {reason}"),
            Severity::Unsure => write!(f, "{engine} may not start: {reason}"),
        }
    }
}

impl std::error::Error for Obstacle {}
