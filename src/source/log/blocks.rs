//! Reads a log in blocks of whole rows, and says which are worth reading row by row.

use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant};

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::ensure;
use bytesize::ByteSize;
use memchr::{memchr2, memrchr2};

use super::backlog::{Backlog, Sign};
use crate::engine::KINDS;
use crate::source::text::Deadline;

/// `kubectl logs -f` never ends, so it is closed once it has brought no old lines for this long. The time is long
/// enough to see one of the stats lines that a busy server writes every 10 s.
pub const CAUGHT_UP: Duration = Duration::from_secs(15);
/// A rotated log of some hundred megabytes takes this long over a slow link.
const LONGEST_BACKLOG: Duration = Duration::from_secs(300);
/// The longest row that matters, the engine's config, is under 20 KB. A logged prompt is cut to this.
const LONGEST_ROW: usize = 1 << 20;
/// What a pipe holds on Linux. It also fits a core's cache, from which it is searched.
const BLOCK: usize = 64 << 10;
/// A log that was copied from a terminal may have any phrase wrapped, and is shorter than this.
const LONGEST_COPY: usize = 1 << 20;
/// A start-up line goes on for at most this much after its phrase, however it is wrapped.
const LONGEST_STARTUP_LINE: usize = 32 << 10;
/// journald writes a line that has colour codes as a list of bytes, in which no phrase can be found.
const LISTED_BYTES: &str = "\"MESSAGE\":[";
/// Input with no line of an engine in this much is not its log, and may be endless.
const MOST_FOREIGN: ByteSize = ByteSize::gib(1);

/// Whole rows of a log.
pub struct Block<'a> {
    pub text: &'a [u8],
    /// It may hold start-up lines or wrapped ones. In other blocks, a search for phrases finds all that matters.
    pub needs_each_row: bool,
}

impl Block<'_> {
    /// The rows that are not empty. A bare carriage return ends one too, as in a progress bar.
    pub fn rows(&self) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
        let rows = self.text.split(|byte| matches!(byte, b'\n' | b'\r'));
        rows.filter(|row| !row.is_empty()).map(String::from_utf8_lossy)
    }
}

/// Finds the first of several phrases, many bytes at a time.
pub fn searcher<'a>(phrases: impl IntoIterator<Item = &'a str>) -> anyhow::Result<AhoCorasick> {
    Ok(AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(phrases)?)
}

/// Gives each block to `take`, which says whether an engine's line has come so far. Returns whether the log is a pipe
/// that was left before its end. `deadline` is that of `input`.
pub fn read(
    input: impl Read,
    deadline: &Deadline,
    mut take: impl FnMut(Block) -> bool,
) -> anyhow::Result<bool> {
    let startup = searcher(KINDS.iter().flat_map(|kind| kind.log_filter().markers()).chain([LISTED_BYTES]))?;
    let (began, mut backlog, mut last_old_line) = (Instant::now(), Backlog::default(), Duration::ZERO);
    let (mut offset, mut each_row_until) = (0, LONGEST_COPY);
    let is_followed = split(input, |text| {
        if startup.is_match(text) {
            each_row_until = each_row_until.max(offset + text.len() + LONGEST_STARTUP_LINE);
        }
        let is_of_engine = take(Block { text, needs_each_row: offset < each_row_until });
        offset += text.len();
        ensure!(
            is_of_engine || (offset as u64) < MOST_FOREIGN.as_u64(),
            "its first {MOST_FOREIGN} hold no line of a server's log"
        );
        let now = began.elapsed();
        // Volume alone could be any endless output, so it extends the wait only once an engine's line was seen.
        if backlog.sign(text, now).is_some_and(|sign| sign == Sign::FastClock || is_of_engine) {
            last_old_line = now;
            deadline.set(began + now.min(LONGEST_BACKLOG) + CAUGHT_UP);
        }
        Ok(())
    })?;
    ensure!(
        !is_followed || last_old_line < LONGEST_BACKLOG,
        "it still brings old lines after {} s, so its end is not known. Save it to a file",
        LONGEST_BACKLOG.as_secs()
    );
    Ok(is_followed)
}

/// Cuts `input` after the last whole row of each read. Returns whether it ended by a timeout.
fn split(mut input: impl Read, mut take: impl FnMut(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<bool> {
    let (mut buffer, mut held, mut is_too_long) = (vec![0; LONGEST_ROW + BLOCK], 0, false);
    let is_followed = loop {
        let mut fresh = match input.read(&mut buffer[held..held + BLOCK]) {
            Ok(0) => break false,
            Ok(length) => held..held + length,
            // A log that is still being compressed ends early.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => break false,
            Err(error) if error.kind() == ErrorKind::TimedOut => break true,
            Err(error) => return Err(error.into()),
        };
        let mut start = 0;
        if is_too_long {
            let Some(end) = memchr2(b'\n', b'\r', &buffer[fresh.clone()]) else {
                // The rest of the row is dropped, but still counts towards the limit on foreign input.
                buffer[fresh.clone()].fill(b'\n');
                take(&buffer[fresh])?;
                continue;
            };
            (start, fresh.start) = (end, end);
        }
        let end = memrchr2(b'\n', b'\r', &buffer[fresh.clone()]).map(|end| fresh.start + end + 1);
        is_too_long = end.is_none() && fresh.end > LONGEST_ROW;
        let end = end.unwrap_or(if is_too_long { fresh.end } else { start });
        if end > start {
            take(&buffer[start..end])?;
            buffer.copy_within(end..fresh.end, 0);
        }
        held = fresh.end - end;
    };
    take(&buffer[..held])?;
    Ok(is_followed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_row_is_split_or_lost_but_the_end_of_one_that_is_too_long() {
        let lengths = [10, BLOCK - 5, 7, 3 * BLOCK, 1, 3 * LONGEST_ROW, 20, 30];
        let text = lengths.map(|length| "x".repeat(length)).join("\r\n");
        let mut read = Vec::new();
        let collect = |text: &[u8]| {
            read.extend(Block { text, needs_each_row: true }.rows().map(|row| row.len().min(LONGEST_ROW)));
            Ok(())
        };
        assert!(!split(text.as_bytes(), collect).unwrap());
        assert_eq!(read, lengths.map(|length| length.min(LONGEST_ROW)));
    }
}
