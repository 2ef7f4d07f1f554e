//! Standard output holds the report alone; all else goes to standard error.

use std::io::{ErrorKind, Write};

use anyhow::Context;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;

use super::args::{Format, OutputArgs};
use crate::report::document::{Document, harmless_json};
use crate::report::html::Page;

impl OutputArgs {
    pub fn print(
        self,
        document: impl FnOnce() -> Document,
        json: impl FnOnce() -> Value,
    ) -> anyhow::Result<()> {
        match self.format {
            Format::Text => text(&document()),
            Format::Markdown => write(document().to_markdown().as_bytes()),
            Format::Json => write(harmless_json(&format!("{:#}\n", json())).as_bytes()),
            Format::Html => write(Page::of(document()).to_html().as_bytes()),
        }
    }

    /// As `print`, for a report of rounds, whose HTML page also has pictures.
    pub fn print_with_page<'a>(
        self,
        document: impl FnOnce() -> Document,
        json: impl FnOnce() -> Value,
        page: impl FnOnce() -> Page<'a>,
    ) -> anyhow::Result<()> {
        match self.format {
            Format::Html => write(page().to_html().as_bytes()),
            _ => self.print(document, json),
        }
    }
}

pub fn text(document: &Document) -> anyhow::Result<()> {
    write(document.to_text().as_bytes())
}

/// A closed pipe, as after `| head`, is no error.
pub fn write(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the report"),
    }
}

/// Whether the reader of the stdout pipe has gone. It polls, and writes nothing.
pub fn is_stdout_closed() -> bool {
    let stdout = std::io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut polled, Some(&Timespec::default())).is_ok() && polled[0].revents().contains(PollFlags::ERR)
}

/// A line of progress, or a warning, on standard error.
pub fn note(remark: impl Into<String>) {
    // Ignore a failure: a lost note must not stop the report.
    let _ = anstream::stderr().write_all(Document::remark(remark).to_text().as_bytes());
}
