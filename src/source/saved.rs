//! Tells what kind of file `--from`, `--baseline` or `compare` was given, by its content alone.

mod foreign;
pub mod scrapes;

use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind, IsTerminal, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;

use super::log::CAUGHT_UP;
use super::log::excerpt::{self, Excerpt, Wanted};
use super::recording;
pub use super::text::Deadline;
use super::text::{self, Pipe};
use crate::engine::{self, log_rows};
use crate::serving::BenchmarkResult;

/// A detailed result takes about 25 bytes a token, so this holds ten million tokens. Metrics are far smaller.
const LARGEST: ByteSize = ByteSize::mib(256);
/// Enough of a text's start to get past a pasted command, or the headers that `curl -i` prints.
const HEAD: u64 = 4096;

/// A measurement that was saved in a file.
pub enum Saved {
    /// The whole recording, still to be read with [`recording::read`].
    Recording(Box<dyn Read>),
    /// The last of the file's `runs`.
    Benchmark { result: Box<BenchmarkResult>, runs: usize },
    /// One reply of `/metrics`, or several in a row.
    Metrics(String),
    /// Any other text, which may be a log.
    Text(UnreadText),
}

/// A text of which only the start was read.
pub struct UnreadText {
    head: String,
    whole: Box<dyn Read>,
    deadline: Deadline,
}

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> anyhow::Result<Saved> {
    let deadline = Deadline::none();
    if path == Path::new("-") {
        ensure!(!io::stdin().is_terminal(), "it is a terminal. Pipe the file in, or give its name");
        tell(Pipe::new(|| Ok(io::stdin()), deadline.clone()), deadline)
    } else if fs::metadata(path)?.file_type().is_fifo() {
        let path = path.to_owned();
        tell(Pipe::new(move || File::open(path), deadline.clone()), deadline)
    } else {
        tell(File::open(path)?, deadline)
    }
}

/// `deadline` is that of `input`, and is set only for a log, which may be followed and never end.
pub fn tell(input: impl Read + 'static, deadline: Deadline) -> anyhow::Result<Saved> {
    let mut input = recording::unpacked(input)?;
    let first_line = recording::first_line(&mut input)?;
    if recording::is_header(&first_line) {
        return Ok(Saved::Recording(Box::new(Cursor::new(first_line).chain(input))));
    }
    if let Some(what) = foreign::binary(&first_line) {
        bail!(what);
    }
    deadline.set(Instant::now() + CAUGHT_UP);
    let mut rest =
        text::decode(Cursor::new(first_line).chain(input)).map_err(|_| anyhow::anyhow!(foreign::NOT_TEXT))?;
    let mut start = Vec::new();
    if let Err(error) = rest.by_ref().take(HEAD).read_to_end(&mut start) {
        // What came so far may be all of a log that is followed, or that is still being compressed.
        ensure!(matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::UnexpectedEof), error);
    }
    let head = String::from_utf8_lossy(&start).into_owned();
    let mut whole: Box<dyn Read> = Box::new(Cursor::new(start).chain(rest));
    let is_json = is_json_document(&head);
    if is_json || scrapes::are_in(&head) {
        deadline.lift();
        let text = text::read_all(whole, LARGEST).context("it is no recording or log")?;
        if !is_json {
            return Ok(Saved::Metrics(text));
        }
        if let Some(read) = engine::benchmark(&text) {
            return read.map(|(result, runs)| Saved::Benchmark { result: Box::new(result), runs });
        }
        whole = Box::new(Cursor::new(text));
    }
    Ok(Saved::Text(UnreadText { head, whole, deadline }))
}

/// Whether a text is JSON, and not a log in JSON lines or one whose lines start with a bracket.
fn is_json_document(head: &str) -> bool {
    let head = head.trim_start();
    let has_message = |row: &str| log_rows::unwrap_json(row).is_some();
    head.trim_start_matches('[').trim_start().starts_with('{') && !head.lines().any(has_message)
}

impl UnreadText {
    pub fn head(&self) -> &str {
        &self.head
    }

    /// Fails, with what the text seems to be, unless it has an engine's stats lines.
    pub fn read_as_log(self, wanted: Wanted) -> anyhow::Result<Excerpt> {
        let excerpt = excerpt::read(self.whole, &self.deadline, wanted)?;
        ensure!(excerpt.has_stats, foreign::text(&self.head, excerpt.has_start));
        Ok(excerpt)
    }
}
