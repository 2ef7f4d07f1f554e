//! How a run ends.

/// The process's exit code. Each variant's comment is its entry in docs/commands.md.
#[derive(Clone, Copy)]
#[cfg_attr(test, derive(clap::ValueEnum))]
pub enum Exit {
    /// It ran. For `check`: it [passed](watch.md)
    Ran = 0,
    /// `check` only: a bottleneck, a missed target or a regression
    CheckFailed = 1,
    /// Bad usage. For `forecast` and `ceiling`, also flags with which the server would not start
    BadUsage = 2,
    /// Could not measure: unreachable, of another engine or unreadable. For `check`, `forecast` and `plan`, also idle or too
    /// little evidence
    CouldNotMeasure = 3,
}

/// Why a run stopped early. Its message is one line, with the cause and the next step.
pub enum RunError {
    Usage(anyhow::Error),
    CouldNotMeasure(anyhow::Error),
}

impl From<anyhow::Error> for RunError {
    fn from(error: anyhow::Error) -> Self {
        Self::CouldNotMeasure(error)
    }
}
