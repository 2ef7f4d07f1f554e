//! Saves the minutes around an incident as a recording.

mod buffer;
mod folder;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bytesize::ByteSize;

use self::buffer::RingBuffer;
pub use self::folder::captures;
use self::folder::{CaptureFile, CaptureFolder};
use super::recording;
use crate::sample::Sample;
use crate::units::Seconds;

/// The time kept before an incident, as a baseline. An alarm comes two windows late, so those are kept too.
const BEFORE: Seconds = Seconds(90.0);
const LONGEST_BUFFER: Seconds = Seconds(600.0);
/// The time saved after an incident. It exceeds `BEFORE`, so that `diagnose` on the capture names a lasting fault.
const AFTER: Seconds = Seconds(180.0);
/// Ten minutes of one server take about a megabyte. A large fleet gets fewer minutes, not more memory.
const LARGEST_BUFFER: ByteSize = ByteSize::mb(16);

/// Keeps the last minutes in memory, and writes a capture when asked.
pub struct Recorder {
    folder: CaptureFolder,
    buffer: RingBuffer,
    /// The capture that is being written, and the time at which it ends.
    open: Option<(CaptureFile, Seconds)>,
}

impl Recorder {
    pub fn new(folder: &Path, limit: ByteSize, window: Seconds) -> anyhow::Result<Self> {
        let buffer_bytes = LARGEST_BUFFER.as_u64().min(limit.as_u64() / 2) as usize;
        Ok(Self {
            folder: CaptureFolder::open(folder, limit)
                .with_context(|| format!("cannot write to {}", folder.display()))?,
            buffer: RingBuffer::new((BEFORE + window * 2.0).min(LONGEST_BUFFER), buffer_bytes),
            open: None,
        })
    }

    /// Adds a sample. An error ends the open capture, which stays readable. A later capture is still attempted.
    pub fn push(&mut self, sample: &Sample) -> anyhow::Result<()> {
        let added = self.buffer.push(sample);
        self.append(added)?;
        if self.open.as_ref().is_some_and(|(_, end)| sample.time >= *end) { self.close() } else { Ok(()) }
    }

    /// Saves what led up to `time`, and goes on saving. An incident during a capture prolongs that one.
    pub fn capture<'a>(
        &mut self,
        time: Seconds,
        label: &str,
        facts: impl Iterator<Item = &'a Sample>,
    ) -> anyhow::Result<PathBuf> {
        let capture = match self.open.take() {
            Some((capture, _)) => capture,
            None => self.begin(time, label, facts).context("cannot save a capture")?,
        };
        Ok(self.open.insert((capture, time + AFTER)).0.path.clone())
    }

    /// Ends the open capture and clears the buffer, so that no later capture holds the samples so far.
    pub fn cut(&mut self) -> anyhow::Result<()> {
        let closed = self.close();
        self.buffer.clear();
        closed
    }

    fn begin<'a>(
        &self,
        time: Seconds,
        label: &str,
        facts: impl Iterator<Item = &'a Sample>,
    ) -> io::Result<CaptureFile> {
        let mut head = recording::header()?;
        for fact in facts {
            // A setup sample may be weeks old but still applies, so it is dated to the start of the buffer.
            let fact = Sample { time: self.buffer.start().unwrap_or(time), ..fact.clone() };
            head.extend(recording::line(&fact)?);
        }
        let head = zstd::bulk::compress(&head, zstd::DEFAULT_COMPRESSION_LEVEL)?;

        let mut capture = self.folder.create(time.timestamp(), label)?;
        let mut frames = [head.as_slice()].into_iter().chain(self.buffer.frames());
        if let Err(error) = frames.try_for_each(|frame| self.folder.append(&mut capture, frame)) {
            // Delete the partial file: it ends before the incident, and the disk needs the space.
            let _ = std::fs::remove_file(&capture.path);
            return Err(error);
        }
        Ok(capture)
    }

    fn close(&mut self) -> anyhow::Result<()> {
        let added = self.buffer.close_frame();
        self.append(added)?;
        self.open = None;
        Ok(())
    }

    fn append(&mut self, bytes: io::Result<Vec<u8>>) -> anyhow::Result<()> {
        if let Some((mut capture, end)) = self.open.take() {
            (bytes.and_then(|bytes| self.folder.append(&mut capture, &bytes)))
                .with_context(|| format!("{} ends early", capture.path.display()))?;
            self.open = Some((capture, end));
        }
        Ok(())
    }
}
