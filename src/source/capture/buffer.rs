//! The last minutes of samples, held compressed.
//!
//! They are zstd frames of a recording's lines. Frames that follow each other are one stream to a reader,
//! so they go into a file as they are.

use std::collections::VecDeque;
use std::io::{self, Write};

use zstd::stream::{raw, zio};

use crate::sample::Sample;
use crate::source::recording;
use crate::units::Seconds;

/// The time that one frame covers. Shorter ones would waste space: a frame's first scrape compresses far worse.
const FRAME_TIME: Seconds = Seconds(30.0);
/// Old data is dropped a frame at a time, so a frame may take at most a quarter of the buffer.
const FEWEST_FRAMES: usize = 4;

pub struct RingBuffer {
    length: Seconds,
    most_bytes: usize,
    /// The finished frames, each with the time of its first sample.
    closed: VecDeque<(Seconds, Vec<u8>)>,
    open: Option<(Seconds, zio::Writer<Vec<u8>, raw::Encoder<'static>>)>,
    /// Kept between frames: freeing its megabyte and taking it again would fragment the heap.
    compressor: Option<raw::Encoder<'static>>,
}

impl RingBuffer {
    pub fn new(length: Seconds, most_bytes: usize) -> Self {
        Self { length, most_bytes, closed: VecDeque::new(), open: None, compressor: None }
    }

    /// Adds a sample. Returns the compressed bytes that were added, which hold the whole sample.
    pub fn push(&mut self, sample: &Sample) -> io::Result<Vec<u8>> {
        let is_full = self.open.as_ref().is_some_and(|(start, encoder)| {
            sample.time - *start >= FRAME_TIME || encoder.writer().len() >= self.most_bytes / FEWEST_FRAMES
        });
        let mut added = Vec::new();
        if is_full {
            added = self.close_frame()?;
            self.forget_before(sample.time - self.length);
        }
        let (_, encoder) = match &mut self.open {
            Some(open) => open,
            none => {
                let compressor = self.compressor.take().map_or_else(recording::compressor, Ok)?;
                none.insert((sample.time, zio::Writer::new(Vec::new(), compressor)))
            }
        };
        let before = encoder.writer().len();
        encoder.write_all(&recording::line(sample)?)?;
        encoder.flush()?;
        added.extend(&encoder.writer()[before..]);
        Ok(added)
    }

    /// Ends the open frame. Returns the compressed bytes that were added.
    pub fn close_frame(&mut self) -> io::Result<Vec<u8>> {
        let Some((start, mut encoder)) = self.open.take() else { return Ok(Vec::new()) };
        let before = encoder.writer().len();
        encoder.finish()?;
        let (mut frame, compressor) = encoder.into_inner();
        self.compressor = Some(compressor);
        frame.shrink_to_fit();
        let added = frame[before..].to_vec();
        self.closed.push_back((start, frame));
        Ok(added)
    }

    fn forget_before(&mut self, time: Seconds) {
        while self.closed.get(1).is_some_and(|(start, _)| *start <= time)
            || self.closed.iter().map(|(_, frame)| frame.len()).sum::<usize>() > self.most_bytes
        {
            self.closed.pop_front();
        }
    }

    pub fn clear(&mut self) {
        self.closed.clear();
        self.open = None;
    }

    pub fn start(&self) -> Option<Seconds> {
        self.closed.front().map(|(start, _)| *start).or(self.open.as_ref().map(|(start, _)| *start))
    }

    /// The frames, oldest first. The last may still be open, and is continued by the bytes that are added next.
    pub fn frames(&self) -> impl Iterator<Item = &[u8]> {
        let open = self.open.as_ref().map(|(_, encoder)| encoder.writer());
        self.closed.iter().map(|(_, frame)| frame).chain(open).map(Vec::as_slice)
    }
}
