//! The terminal's alternate screen, which the live view is drawn on.

use std::io::{Write, stdout};

use crossterm::cursor::MoveTo;
use crossterm::queue;
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType};

use crate::cli::output;
use crate::report::watch::WatchEntry;
use crate::report::watch::view::{self, RecentEntries};
use crate::session::watch::Watch;

/// For a terminal that does not report its size.
const USUAL_HEIGHT: u16 = 24;

pub struct Screen {
    history: RecentEntries,
    /// All of the view but the bottom line, cached until it changes.
    body: Option<Vec<String>>,
}

impl Screen {
    pub fn open() -> Self {
        let _ = crossterm::execute!(stdout(), terminal::EnterAlternateScreen);
        Self { history: RecentEntries::default(), body: None }
    }

    pub fn add(&mut self, change: &WatchEntry) {
        self.history.push(change);
        self.refresh();
    }

    pub fn amend(&mut self, error: String) {
        self.history.capture_failed(error);
        self.refresh();
    }

    pub fn refresh(&mut self) {
        self.body = None;
    }

    /// Redraws the whole screen each time, which also repairs it after a resize or Ctrl-Z.
    pub fn draw(&mut self, watch: &Watch) {
        let height = terminal::size().ok().map(|(_, rows)| rows).filter(|rows| *rows > 0);
        let height = usize::from(height.unwrap_or(USUAL_HEIGHT));
        self.body.take_if(|body| body.len() + 1 != height);
        let body = self.body.get_or_insert_with(|| view::screen(watch, &self.history, height));
        let coloured = anstream::AutoStream::choice(&stdout()) != anstream::ColorChoice::Never;

        // A narrow terminal cuts the lines off, as wrapping them would scroll the verdict away.
        let mut frame = Vec::new();
        let _ = queue!(frame, terminal::DisableLineWrap);
        for (row, line) in (0..).zip(body.iter().chain([&view::progress_line(watch)])) {
            let line = if coloured { line.clone() } else { anstream::adapter::strip_str(line).to_string() };
            let _ = queue!(frame, MoveTo(0, row), Clear(ClearType::CurrentLine), Print(line));
        }
        let _ = queue!(frame, terminal::EnableLineWrap);
        // Ignore a failed write: another frame follows.
        let _ = stdout().write_all(&frame).and_then(|()| stdout().flush());
    }
}

/// Prints the recent changes to the normal screen on exit, because they name the captures.
impl Drop for Screen {
    fn drop(&mut self) {
        let _ = crossterm::execute!(stdout(), terminal::LeaveAlternateScreen);
        let _ = output::text(&self.history.document());
    }
}
