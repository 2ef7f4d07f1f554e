//! The terminal: keys and signals in, one live line out.

use std::io::{IsTerminal, Read, Write, stderr, stdin};
use std::time::Duration;

use anyhow::Context;
use crossterm::cursor::MoveToColumn;
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use crate::report::document::harmless;

/// The least time between two drawings. Half a poll, so that each round of scrapes is shown once.
pub const REDRAW: Duration = Duration::from_millis(500);

/// What the user asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Enter,
    /// `q`, the end of input, or a signal to stop.
    Quit,
}

/// Restores the terminal when it is dropped.
pub struct Console {
    keys: Option<mpsc::UnboundedReceiver<Key>>,
    signals: [Signal; 2],
    line_mode: Option<Termios>,
    shows_status: bool,
}

impl Console {
    pub fn open(read_keys: bool) -> anyhow::Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        Ok(Self {
            signals: [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?],
            line_mode: read_keys.then(take_single_keys).flatten(),
            keys: read_keys.then(forward_keys),
            shows_status: false,
        })
    }

    pub async fn key(&mut self) -> Key {
        let [interrupt, terminate] = &mut self.signals;
        let typed = async {
            match &mut self.keys {
                Some(keys) => keys.recv().await.unwrap_or(Key::Quit),
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            key = typed => key,
            _ = interrupt.recv() => Key::Quit,
            _ = terminate.recv() => Key::Quit,
        }
    }

    pub async fn quit(&mut self) {
        while self.key().await != Key::Quit {}
    }

    /// Replaces the status line. Does nothing if stderr is not a terminal.
    pub fn status(&mut self, line: &str) {
        if stderr().is_terminal() && (self.shows_status || !line.is_empty()) {
            // Cut the line to the terminal's width: a wrapped line could not be cleared.
            let columns =
                terminal::size().ok().map(|(columns, _)| usize::from(columns)).filter(|columns| *columns > 0);
            let line: String = harmless(line).chars().take(columns.unwrap_or(80) - 1).collect();
            let mut bytes = Vec::new();
            let _ = crossterm::queue!(bytes, MoveToColumn(0), Clear(ClearType::CurrentLine), Print(&line));
            let _ = stderr().write_all(&bytes);
            self.shows_status = !line.is_empty();
        }
    }

    pub fn clear_status(&mut self) {
        self.status("");
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.clear_status();
        if let Some(mode) = &self.line_mode {
            // Discard pending input, so that the rest of a paste that held a `q` does not reach the shell.
            let _ = termios::tcsetattr(stdin(), OptionalActions::Flush, mode);
        }
    }
}

/// Makes the terminal deliver single keys, and returns the mode to restore. Raw mode is not used: it would disable
/// Ctrl-Z, which someone with one terminal needs to restart the server.
fn take_single_keys() -> Option<Termios> {
    let original = termios::tcgetattr(stdin()).ok()?;
    let mut mode = original.clone();
    mode.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO);
    mode.special_codes[SpecialCodeIndex::VMIN] = 1;
    mode.special_codes[SpecialCodeIndex::VTIME] = 0;
    termios::tcsetattr(stdin(), OptionalActions::Now, &mode).ok().map(|()| original)
}

/// The channel closes at the end of input.
fn forward_keys() -> mpsc::UnboundedReceiver<Key> {
    const CTRL_D: u8 = 4;
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = stdin().read(&mut buffer) {
            let key = match buffer[..length].trim_ascii() {
                [b'q' | b'Q'] | [.., CTRL_D] => Key::Quit,
                [] if buffer[..length].contains(&b'\n') => Key::Enter,
                // Ignore other input, such as a restart command pasted into the wrong window.
                _ => continue,
            };
            if sender.send(key).is_err() {
                break;
            }
        }
    });
    receiver
}
