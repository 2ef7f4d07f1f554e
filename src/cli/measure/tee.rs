//! Folds the samples of one round, and writes them down if asked.

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::cli::files::rounds;
use crate::cli::output;
use crate::observe::fleet::Observer;
use crate::sample::Sample;
use crate::source::recording::Writer;

pub struct Tee {
    pub observer: Observer,
    recording: Recording,
}

enum Recording {
    Off,
    /// Held back until a server answers, so that a mistyped address does not displace an earlier recording.
    Held(PathBuf, Vec<Sample>),
    Open(PathBuf, Writer),
}

impl Tee {
    pub fn new(record: Option<&Path>) -> Self {
        let recording = record.map_or(Recording::Off, |path| Recording::Held(path.to_owned(), Vec::new()));
        Self { observer: Observer::default(), recording }
    }

    /// Only the first call does anything.
    pub fn open_recording(&mut self) -> anyhow::Result<()> {
        if let Recording::Held(path, held) = &mut self.recording {
            let (path, held) = (path.clone(), std::mem::take(held));
            rounds::set_aside(&path)?;
            let writer = Writer::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
            self.recording = Recording::Open(path, writer);
            held.iter().for_each(|sample| self.record(sample));
        }
        Ok(())
    }

    pub fn push(&mut self, sample: Sample) {
        self.record(&sample);
        self.observer.push(sample);
    }

    /// A full disk ends the recording, not the measurement.
    fn record(&mut self, sample: &Sample) {
        match &mut self.recording {
            Recording::Off => {}
            Recording::Held(_, held) => held.push(sample.clone()),
            Recording::Open(path, writer) => {
                if let Err(error) = writer.write(sample) {
                    output::aside(format!("The recording {} ends here: {error}.", path.display()));
                    self.recording = Recording::Off;
                }
            }
        }
    }
}
