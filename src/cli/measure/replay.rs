//! One measurement out of a recording.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Context;

use crate::cli::inputs::UserInputs;
use crate::cli::output;
use crate::observe::fleet::{Fleet, Observer};
use crate::source::recording;
use crate::units::Seconds;
use crate::words::counted;

pub fn file(path: &Path, inputs: &UserInputs) -> anyhow::Result<Fleet> {
    let file = File::open(path).map_err(anyhow::Error::from);
    file.and_then(|file| observe(file, inputs)).with_context(|| format!("cannot read {}", path.display()))
}

pub fn observe(recording: impl Read, inputs: &UserInputs) -> anyhow::Result<Fleet> {
    let mut observer = Observer::default();
    let damaged = recording::read(recording, |sample| observer.push(sample))?;
    inputs.samples(Seconds::default()).for_each(|sample| observer.push(sample));
    let fleet = observer.finish().map_err(anyhow::Error::msg)?;
    mention_damage(damaged);
    Ok(fleet)
}

pub fn mention_damage(damaged: usize) {
    if damaged > 0 {
        output::note(format!(
            "The recording is damaged or cut off: {} left out.",
            counted(damaged as f64, "line")
        ));
    }
}
