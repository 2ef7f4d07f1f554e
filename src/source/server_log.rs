//! A server's log, from a file or from standard input, cut down to the lines of its newest start.

mod backlog;

use std::io::{self, BufRead, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};

use self::backlog::{Backlog, Sign};
use super::text::{self, Deadline};
use crate::engine;
use crate::serving::EngineBody;

/// The longest line that matters, the engine's config, is under 10 KB. A logged prompt is cut to this.
const LONGEST_LINE: usize = 1 << 20;
/// `kubectl logs -f` never ends, so it is closed once it has brought no old lines for this long. The time is long
/// enough to see one of the stats lines that a busy server writes every 10 s.
pub const CAUGHT_UP: Duration = Duration::from_secs(15);
/// A rotated log of some hundred megabytes takes this long over a slow link.
const LONGEST_BACKLOG: Duration = Duration::from_secs(300);

/// What was kept of a log.
pub struct ServerLog {
    pub essentials: String,
    /// The log is a pipe that we stopped reading before its end.
    pub is_followed: bool,
}

pub fn read(path: &Path) -> anyhow::Result<ServerLog> {
    let (began, deadline) = (Instant::now(), Deadline::default());
    let mut input = match path.to_str() {
        Some("-") => text::standard_input(deadline.clone())?,
        _ => text::open_until(path, deadline.clone())?,
    };
    deadline.postpone_to(Instant::now() + CAUGHT_UP);
    let (mut filters, mut backlog) = (engine::KINDS.map(|kind| kind.log_filter()), Backlog::default());
    let mut last_old_line = Duration::ZERO;
    let is_followed = loop {
        let line = match next_line(&mut input) {
            Ok(Some(line)) => line,
            Ok(None) => break false,
            // A log that is still being compressed ends early.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => break false,
            Err(error) if error.kind() == ErrorKind::TimedOut => break true,
            Err(error) => return Err(error.into()),
        };
        filters.iter_mut().for_each(|filter| filter.push(&line));
        let has_start = filters.iter().any(|filter| filter.has_start());
        let now = began.elapsed();
        // Volume alone could be any endless output, so it extends the wait only once a start-up line was seen.
        if backlog.sign(&line, now).is_some_and(|sign| sign == Sign::FastClock || has_start) {
            last_old_line = now;
            deadline.postpone_to(began + now.min(LONGEST_BACKLOG) + CAUGHT_UP);
        }
    };
    ensure!(
        !is_followed || last_old_line < LONGEST_BACKLOG,
        "it still brings old lines after {} s, so its newest start is not known. Save it to a file",
        LONGEST_BACKLOG.as_secs()
    );
    let mut of_kinds = engine::KINDS.into_iter().zip(filters);
    match of_kinds.find_map(|(kind, mut filter)| kind.to_store(EngineBody::Log, &filter.finish())) {
        Some(essentials) => Ok(ServerLog { essentials, is_followed }),
        None if is_followed => bail!(
            "it has not ended, and has brought none of vLLM's start-up lines. Save it to a file from its start"
        ),
        None => {
            bail!("it holds none of vLLM's start-up lines. Give the log from its start, with stderr (2>&1)")
        }
    }
}

/// The next line that is not empty. A bare carriage return ends a line too, as in a progress bar.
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
