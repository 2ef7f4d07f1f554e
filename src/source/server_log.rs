//! vLLM's log, from a file or from standard input, cut down to the lines of its last start.

use std::io::{self, BufRead, ErrorKind};
use std::path::Path;

use anyhow::bail;

use super::text;
use crate::vllm::log;

/// The longest line that matters, the engine's config, is under 10 KB. A logged prompt is cut to this.
const LONGEST_LINE: usize = 1 << 20;

pub fn read(path: &Path) -> anyhow::Result<String> {
    let mut input = if path == Path::new("-") { text::standard_input() } else { text::open(path) }?;
    let mut stop = None;
    let lines = std::iter::from_fn(|| next_line(&mut input).map_err(|error| stop = Some(error)).ok()?);
    let essentials = log::essentials(lines);
    // A log that is followed has no end, and one that is still being packed is cut short.
    let is_end = |error: &io::Error| matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::UnexpectedEof);
    match stop {
        Some(error) if !is_end(&error) => Err(error.into()),
        _ if log::parse(&essentials).is_empty() => {
            bail!("it holds none of vLLM's start-up lines. Give the log from its start, with stderr (2>&1)")
        }
        _ => Ok(essentials),
    }
}

/// The next that is not empty. A progress bar ends its lines with a bare carriage return.
fn next_line(input: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    loop {
        let buffer = input.fill_buf()?;
        let Some(&first) = buffer.first() else { break };
        if matches!(first, b'\n' | b'\r') && !line.is_empty() {
            break;
        }
        let breaks = buffer.iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
        let end = memchr::memchr2(b'\n', b'\r', &buffer[breaks..]).map_or(buffer.len(), |end| breaks + end);
        line.extend_from_slice(&buffer[breaks..end.min(breaks + LONGEST_LINE - line.len())]);
        input.consume(end);
    }
    Ok((!line.is_empty()).then(|| String::from_utf8_lossy(&line).into_owned()))
}
