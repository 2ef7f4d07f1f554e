//! The lines of a log's newest start.

use std::path::Path;
use std::time::Instant;

use anyhow::bail;

use super::blocks::{self, CAUGHT_UP};
use crate::engine::KINDS;
use crate::serving::{EngineBody, LogFilter};
use crate::source::text::{self, Deadline};

/// What was kept of a log.
pub struct ServerLog {
    pub essentials: String,
    /// The log is a pipe that we stopped reading before its end.
    pub is_followed: bool,
}

/// Looks for the start-up lines of every kind of engine at once.
pub(super) struct StartFilter([Box<dyn LogFilter>; KINDS.len()]);

impl StartFilter {
    pub fn new() -> Self {
        Self(KINDS.map(|kind| kind.log_filter()))
    }

    pub fn push(&mut self, row: &str) {
        self.0.iter_mut().for_each(|filter| filter.push(row));
    }

    pub fn has_start(&self) -> bool {
        self.0.iter().any(|filter| filter.has_start())
    }

    pub fn finish(self) -> Option<String> {
        KINDS
            .into_iter()
            .zip(self.0)
            .find_map(|(kind, mut filter)| kind.to_store(EngineBody::Log, &filter.finish()))
    }
}

pub fn read(path: &Path) -> anyhow::Result<ServerLog> {
    let deadline = Deadline::soon();
    let input = match path.to_str() {
        Some("-") => text::standard_input(deadline.clone())?,
        _ => text::open_until(path, deadline.clone())?,
    };
    deadline.set(Instant::now() + CAUGHT_UP);
    let mut filter = StartFilter::new();
    let is_followed = blocks::read(input, &deadline, |block| {
        if block.needs_each_row {
            block.rows().for_each(|row| filter.push(&row));
        }
        filter.has_start()
    })?;
    match filter.finish() {
        Some(essentials) => Ok(ServerLog { essentials, is_followed }),
        None if is_followed => bail!(
            "it has not ended, and has brought none of a server's start-up lines. Save it to a file from its start"
        ),
        None => {
            bail!(
                "it holds none of a server's start-up lines. Give the log from its start, with stderr (2>&1)"
            )
        }
    }
}
