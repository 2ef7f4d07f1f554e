//! Polling live servers: one measurement, and the wait before the next.

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until};

use crate::cli::args::ServerArgs;
use crate::cli::console::{Console, Key, REDRAW};
use crate::cli::files::recording::RoundRecording;
use crate::cli::inputs::UserInputs;
use crate::cli::{feeds, output};
use crate::observe::fleet::Fleet;
use crate::report::rounds;
use crate::session::measurement::{AfterRead, Ending, LiveMeasurement};
use crate::session::wait::{GroupWait, LastScrapes};
use crate::source::live::{Feed, FeedTask};
use crate::units::Seconds;
use crate::words::counted;

/// Reads the servers and the terminal for as many rounds as there are.
pub struct Poller {
    console: Console,
    feeds: Vec<Feed>,
    inputs: UserInputs,
    duration: Seconds,
    last_scrapes: LastScrapes,
}

impl Poller {
    pub async fn new(args: &ServerArgs, inputs: UserInputs, interactive: bool) -> anyhow::Result<Self> {
        let servers = feeds::servers(args).await?.with_context(|| {
            format!("nothing listens at {}. Start the server, or give --url", feeds::default_addresses())
        })?;
        let (feeds, console) = (feeds::all(&servers, args)?, Console::open(interactive)?);
        Ok(Self { console, feeds, inputs, duration: args.window(), last_scrapes: LastScrapes::new() })
    }

    pub fn servers(&self) -> impl Iterator<Item = String> {
        self.feeds.iter().filter(|feed| feed.is_server()).map(Feed::target)
    }

    /// The name of the servers' engine, if they all have the same.
    pub fn engine(&self) -> &'static str {
        let names = self.feeds.iter().filter_map(Feed::engine);
        names.reduce(|one, other| if one == other { one } else { "the server" }).unwrap_or_default()
    }

    /// Measures once. The inner error says why no server was read, and a loop can go on after it.
    pub async fn measure(
        &mut self,
        record: Option<&Path>,
        ends_if_lost: bool,
    ) -> anyhow::Result<(anyhow::Result<Fleet>, Ending)> {
        let (first, count) = (self.servers().min().unwrap_or_default(), self.servers().count());
        let whom = if count == 1 { first.clone() } else { counted(count as f64, "replica") };
        self.console.status(&format!("Reading {whom}"));
        let mut measurement = LiveMeasurement::new(self.servers(), self.duration, ends_if_lost);
        let mut recording = RoundRecording::new(record);
        let ending = self.poll(&mut measurement, &mut recording, &whom).await;
        self.console.clear_status();
        let ending = ending?;
        if ending == Ending::Quit && measurement.started.is_none() {
            return Ok((Err(anyhow!("stopped before anything was measured")), ending));
        }
        for failure in self.feeds.iter().filter_map(Feed::overdue).filter(|_| ending == Ending::Complete) {
            measurement.push(recording.pass(failure));
        }

        let fleet;
        (self.last_scrapes, fleet) = measurement.finish(ending);
        let others = if count == 1 { String::new() } else { format!(" or the {} more", count - 1) };
        Ok((fleet.map_err(|reason| anyhow!("cannot read the server at {first}{others}: {reason}")), ending))
    }

    /// Each feed keeps its own pace, so that one that hangs holds up no other.
    async fn poll(
        &mut self,
        measurement: &mut LiveMeasurement,
        recording: &mut RoundRecording,
        whom: &str,
    ) -> anyhow::Result<Ending> {
        let mut reads: FuturesUnordered<_> =
            self.feeds.iter_mut().map(|feed| feed.run(FeedTask::Poll)).collect();
        let (clock, mut shown) = (Instant::now(), Instant::now());
        while !reads.is_empty() {
            let deadline = measurement.deadline.map(|time| clock + Duration::from_secs_f64(time.0));
            let (feed, samples) = tokio::select! {
                Some(read) = reads.next() => read,
                () = sleep_until(deadline.unwrap_or(clock)), if deadline.is_some() => break,
                () = self.console.quit() => return Ok(Ending::Quit),
            };
            let (now, started) = (Seconds(clock.elapsed().as_secs_f64()), measurement.started);
            let time = samples.first().map(|sample| sample.time).unwrap_or_default();
            let samples = samples.into_iter().map(|sample| recording.pass(sample)).collect();
            match measurement.take(&feed.target(), samples, now) {
                AfterRead::Run(task) => reads.push(feed.run(task)),
                AfterRead::FeedDone => {}
                AfterRead::Lost => return Ok(Ending::Lost),
            }

            if started.is_none() && measurement.started.is_some() {
                self.console.clear_status();
                for sample in self.inputs.samples(time) {
                    measurement.push(recording.pass(sample));
                }
                recording.open()?;
                if !std::io::stderr().is_terminal() {
                    output::note(format!("Measuring {whom} for {:.0} s.", self.duration.0));
                }
            } else if let Some(started) = started.filter(|_| shown.elapsed() >= REDRAW) {
                shown = Instant::now();
                let load = measurement.servers.load();
                self.console.status(&rounds::measuring(now - started, self.duration, load));
            }
        }
        Ok(Ending::Complete)
    }

    /// Returns false if the user quit.
    pub async fn wait(&mut self, mut wait: GroupWait) -> bool {
        let engine = self.engine();
        let awaited = self.feeds.iter_mut().filter(|feed| feed.is_server() && wait.includes(&feed.target()));
        let mut reads: FuturesUnordered<_> = awaited.map(|feed| feed.run(FeedTask::Scrape)).collect();
        while !wait.is_over() {
            self.console.status(&rounds::waiting(&wait, engine));
            tokio::select! {
                Some((feed, samples)) = reads.next() => {
                    samples.iter().for_each(|sample| wait.push(sample, &mut self.last_scrapes));
                    reads.push(feed.run(FeedTask::Scrape));
                }
                key = self.console.key() => match key {
                    Key::Enter => wait.enter(),
                    Key::Quit => break,
                },
            }
        }
        self.console.clear_status();
        if wait.saw_restart {
            self.inputs.server_restarted();
        }
        wait.is_over()
    }
}
