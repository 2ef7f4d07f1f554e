//! Takes each sample, live or replayed, through the watch and on to the captures and the output.

use std::io::{self, ErrorKind, Write, stdout};

use anyhow::Context;
use jiff::tz::TimeZone;

use super::screen::Screen;
use crate::cli::args::{WatchArgs, WatchFormat};
use crate::cli::inputs::UserInputs;
use crate::cli::output;
use crate::report::document::harmless_json;
use crate::report::json;
use crate::report::watch::WatchEntry;
use crate::sample::Sample;
use crate::session::server::ServerEvent;
use crate::session::watch::verdict::VerdictChange;
use crate::session::watch::{Watch, WatchEvent};
use crate::source::capture::Recorder;
use crate::units::Seconds;

/// A watch with its outputs.
pub struct Watcher {
    pub watch: Watch,
    inputs: UserInputs,
    recorder: Option<Recorder>,
    format: WatchFormat,
    /// The live view. If there is one, changes are shown on it and not printed.
    pub screen: Option<Screen>,
    zone: TimeZone,
    /// Why the last line could not be written.
    write_error: Option<io::Error>,
}

impl Watcher {
    pub fn new(args: &WatchArgs, inputs: UserInputs) -> anyhow::Result<Self> {
        let duration = args.server.window();
        let recorder =
            args.capture_dir.as_ref().map(|path| Recorder::new(path, args.capture_limit, duration));
        let mut watch = Watch::new(duration, args.targets.all());
        watch.user_inputs = inputs.samples(Seconds::default()).collect();
        Ok(Self {
            watch,
            inputs,
            recorder: recorder.transpose()?,
            format: args.format,
            screen: None,
            zone: TimeZone::system(),
            write_error: None,
        })
    }

    pub fn draw(&mut self) {
        if let Some(screen) = &mut self.screen {
            screen.draw(&self.watch);
        }
    }

    pub fn is_pipe_closed(&self) -> bool {
        self.write_error.as_ref().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    }

    /// Returns whether the sample is the first of a process.
    pub fn take(&mut self, sample: &Sample) -> bool {
        let update = self.watch.push(sample);
        if update.is_break {
            self.record(Recorder::cut);
        }
        if update.is_measured {
            self.record(|recorder| recorder.push(sample));
        }
        if let Some(screen) = &mut self.screen
            && (update.ends_window || self.watch.verdicts().is_empty())
        {
            screen.refresh();
        }
        update.events.into_iter().for_each(|event| self.publish(event));
        update.is_new_process
    }

    pub fn end_replay(&mut self) {
        self.watch.finish().into_iter().for_each(|event| self.publish(event));
    }

    pub fn outcome(&mut self) -> anyhow::Result<()> {
        if self.is_pipe_closed() {
            return Ok(());
        }
        self.write_error.take().map_or(Ok(()), Err).context("cannot write the report")
    }

    fn publish(&mut self, event: WatchEvent) {
        let now = self.watch.now;
        let capture = match &event {
            WatchEvent::Verdict(VerdictChange { incident: Some(incident), .. }) => (self.recorder.as_mut())
                .map(|recorder| recorder.capture(now, incident, self.watch.static_samples())),
            WatchEvent::Server { event: ServerEvent::Restarted, .. } => {
                self.inputs.server_restarted();
                self.watch.user_inputs = self.inputs.samples(now).collect();
                None
            }
            _ => None,
        };
        let capture = capture.map(|saved| saved.map_err(|error| format!("{error:#}")));
        let time = now.timestamp().to_zoned_datetime(self.zone.clone());
        let change = WatchEntry { time, event, names_model: self.watch.verdicts().len() > 1, capture };
        let line = match (&mut self.screen, self.format) {
            (Some(screen), _) => return screen.add(&change),
            (None, WatchFormat::Text) => change.line(),
            (None, WatchFormat::Json) => harmless_json(&format!("{}\n", json::watch(&change))),
        };
        let was_writing = self.write_error.is_none();
        self.write_error = stdout().write_all(line.as_bytes()).err();
        // A full disk may get free space again, so the watch goes on.
        if let Some(error) = self.write_error.as_ref().filter(|_| was_writing && !self.is_pipe_closed()) {
            output::note(format!("Lines are being lost: {error}."));
        }
    }

    /// Runs `work` on the recorder and only reports an error: a full disk ends a capture, not the watch.
    fn record(&mut self, work: impl FnOnce(&mut Recorder) -> anyhow::Result<()>) {
        match (self.recorder.as_mut().map(work), &mut self.screen) {
            (Some(Err(error)), Some(screen)) => screen.amend(format!("{error:#}")),
            (Some(Err(error)), None) => output::note(format!("{error:#}.")),
            _ => {}
        }
    }
}

/// Completes the open capture, however the watch ends.
impl Drop for Watcher {
    fn drop(&mut self) {
        self.record(Recorder::cut);
    }
}
