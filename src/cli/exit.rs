//! How a run ends.

/// A run that came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Ran = 0,
    CheckFailed = 1,
    CouldNotMeasure = 3,
}

/// A run that did not. Its message is one line, with the cause and the next step.
#[derive(Debug)]
pub enum Failure {
    Usage(anyhow::Error),
    CouldNotMeasure(anyhow::Error),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::CouldNotMeasure(error)
    }
}
