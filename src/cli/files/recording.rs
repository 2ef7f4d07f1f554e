//! The file of `--record`, for one round.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::rounds;
use crate::cli::output;
use crate::sample::Sample;
use crate::source::recording::Writer;

/// Where a round's samples are written, if anywhere.
pub enum RoundRecording {
    Off,
    /// Samples are buffered until a server answers, so that a mistyped address does not displace a recording.
    Held(PathBuf, Vec<Sample>),
    Open(PathBuf, Writer),
}

impl RoundRecording {
    pub fn new(path: Option<&Path>) -> Self {
        path.map_or(Self::Off, |path| Self::Held(path.to_owned(), Vec::new()))
    }

    /// Creates the file and writes the buffered samples. Only the first call does anything.
    pub fn open(&mut self) -> anyhow::Result<()> {
        if let Self::Held(path, held) = self {
            let (path, held) = (path.clone(), std::mem::take(held));
            rounds::set_aside(&path)?;
            let writer = Writer::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
            *self = Self::Open(path, writer);
            held.into_iter().for_each(|sample| drop(self.pass(sample)));
        }
        Ok(())
    }

    /// Writes the sample and hands it back. A full disk ends the recording, not the measurement.
    pub fn pass(&mut self, sample: Sample) -> Sample {
        match self {
            Self::Off => {}
            Self::Held(_, held) => held.push(sample.clone()),
            Self::Open(path, writer) => {
                if let Err(error) = writer.write(&sample) {
                    output::note(format!("The recording {} ends here: {error}.", path.display()));
                    *self = Self::Off;
                }
            }
        }
        sample
    }
}
