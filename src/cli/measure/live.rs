//! Polling live servers: one measurement, and the wait before the next.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::tee::Tee;
use crate::cli::args::ServerArgs;
use crate::cli::console::{Console, Key};
use crate::cli::inputs::Given;
use crate::cli::{feeds, output};
use crate::observe::fleet::Fleet;
use crate::observe::server::ServerObserver;
use crate::report::fleet;
use crate::report::rounds::{self, Glimpse};
use crate::sample::{Sample, Source, servers_at, target_of};
use crate::serving::Scrape;
use crate::session::wait::{Event, Pulse, Wait, Waits};
use crate::source::live::{Feed, Task};
use crate::source::pace::POLL;
use crate::units::{Seconds, Tokens};
use crate::words::counted;

pub struct Poller {
    console: Console,
    /// The servers, then the exporters.
    feeds: Vec<Feed>,
    given: Given,
    duration: Seconds,
    /// Each server's last good scrape, to tell a restart by.
    latest: BTreeMap<String, Scrape>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Complete,
    Quit,
    /// Every server restarted or went away.
    Lost,
}

/// A measurement under way.
struct Progress {
    tee: Tee,
    /// The servers whose last scrape is still to come.
    unfinished: BTreeSet<String>,
    /// Of the servers whose latest scrape was good.
    glimpses: BTreeMap<String, Glimpse>,
    /// At the first good scrape.
    started: Option<Instant>,
}

impl Poller {
    pub fn new(args: &ServerArgs, given: Given, interactive: bool) -> anyhow::Result<Self> {
        let feeds = feeds::all(args)?;
        let duration = args.window();
        Ok(Self { console: Console::open(interactive)?, feeds, given, duration, latest: BTreeMap::new() })
    }

    pub fn servers(&self) -> impl Iterator<Item = String> {
        self.feeds.iter().filter(|feed| feed.is_server()).map(Feed::target)
    }

    /// With `stop_if_lost`, a restart ends the measurement early, for the caller to begin another.
    pub async fn measure(
        &mut self,
        record: Option<&Path>,
        stop_if_lost: bool,
    ) -> anyhow::Result<(Fleet, Ending)> {
        let unfinished: BTreeSet<_> = self.servers().collect();
        let (first, count) = (unfinished.first().cloned().unwrap_or_default(), unfinished.len());
        let whom = if count == 1 { first.clone() } else { counted(count as f64, "replica") };
        self.console.status(&format!("Reading {whom}"));
        let mut progress =
            Progress { tee: Tee::new(record), unfinished, glimpses: BTreeMap::new(), started: None };
        let ending = self.poll(&mut progress, &whom, stop_if_lost).await;
        self.console.clear_status();
        let ending = ending?;
        if ending == Ending::Quit && progress.started.is_none() {
            return Err(anyhow!("stopped before anything was measured"));
        } else if ending == Ending::Complete {
            self.feeds.iter().filter_map(Feed::overdue).for_each(|failure| progress.tee.push(failure));
        }

        let observer = progress.tee.observer;
        // Forgetting the last scrape makes the wait that follows take the server for a new one.
        self.latest = (observer.servers().iter())
            .filter(|(_, server)| !(ending == Ending::Lost && server.reception().restarted))
            .filter_map(|(name, server)| Some((name.clone(), server.latest()?.1.clone())))
            .collect();
        let others = if count == 1 { String::new() } else { format!(" or the {} more", count - 1) };
        let fleet =
            observer.finish().map_err(|reason| anyhow!("cannot read vLLM at {first}{others}: {reason}"))?;
        Ok((fleet, ending))
    }

    /// Each feed keeps its own pace, so that one that hangs holds up no other.
    async fn poll(
        &mut self,
        progress: &mut Progress,
        whom: &str,
        stop_if_lost: bool,
    ) -> anyhow::Result<Ending> {
        let duration = Duration::from_secs_f64(self.duration.0);
        let mut reads: FuturesUnordered<_> = self.feeds.iter_mut().map(|feed| feed.run(Task::Poll)).collect();
        // Set when a server has given its last scrape. Any other that keeps pace gives its own by then.
        let mut deadline = None;
        let mut shown = Instant::now();
        loop {
            let (feed, samples) = tokio::select! {
                read = reads.next() => match read {
                    Some(read) => read,
                    None => return Ok(Ending::Complete),
                },
                () = sleep_until(deadline.unwrap_or(shown)), if deadline.is_some() => return Ok(Ending::Complete),
                () = self.console.quit() => return Ok(Ending::Quit),
            };
            let time = samples.first().map(|sample| sample.time).unwrap_or_default();
            let task = progress.take(samples);
            let Some(started) = progress.started else {
                if !progress.glimpses.is_empty() {
                    self.console.clear_status();
                    progress.begin(self.given.samples(time))?;
                    if !std::io::stderr().is_terminal() {
                        output::aside(format!("Measuring {whom} for {:.0} s.", self.duration.0));
                    }
                } else if progress.tee.observer.servers().len() == progress.unfinished.len() {
                    return Ok(Ending::Lost);
                }
                reads.push(feed.run(task));
                continue;
            };

            if stop_if_lost && progress.is_lost() {
                return Ok(Ending::Lost);
            } else if started.elapsed() + POLL / 2 < duration {
                reads.push(feed.run(task));
            } else if progress.unfinished.remove(&feed.target())
                && progress.glimpses.contains_key(&feed.target())
            {
                deadline = Some(started + duration + POLL / 2);
            }
            if shown.elapsed() >= POLL / 2 {
                shown = Instant::now();
                let elapsed = Seconds(started.elapsed().as_secs_f64());
                self.console.status(&rounds::measuring(elapsed, self.duration, progress.glimpse()));
            }
        }
    }

    /// Returns false if the user quit.
    pub async fn wait(&mut self, wait: Wait, replicas: impl IntoIterator<Item = String>) -> bool {
        let targets = replicas.into_iter().map(|replica| target_of(&replica).to_owned());
        let mut waits = Waits::new(wait, targets, self.duration);
        let awaited = self.feeds.iter_mut().filter(|feed| feed.is_server() && waits.includes(&feed.target()));
        let mut reads: FuturesUnordered<_> = awaited.map(|feed| feed.run(Task::Scrape)).collect();
        let mut restarted = false;
        while !waits.is_over() {
            self.console.status(&fleet::waiting(&waits));
            tokio::select! {
                Some((feed, samples)) = reads.next() => {
                    for sample in samples {
                        let event = event(&mut self.latest, &sample);
                        restarted |= matches!(event, Event::Answer(pulse) if pulse.restarted);
                        waits.step(&sample.target, event);
                    }
                    reads.push(feed.run(Task::Scrape));
                }
                key = self.console.key() => match key {
                    Key::Enter => waits.enter(),
                    Key::Quit => break,
                },
            }
        }
        self.console.clear_status();
        if restarted {
            self.given.server_restarted();
        }
        waits.is_over()
    }
}

fn event(latest: &mut BTreeMap<String, Scrape>, sample: &Sample) -> Event {
    let pulses = crate::engine::scrapes(sample).into_iter().flatten().map(|(name, scrape)| {
        let pulse = Pulse::between(latest.get(&name), &scrape, sample.time);
        latest.insert(name, scrape);
        pulse
    });
    pulses.reduce(Pulse::plus).map_or(Event::Silence, Event::Answer)
}

impl Progress {
    fn begin(&mut self, given: impl Iterator<Item = Sample>) -> anyhow::Result<()> {
        self.started = Some(Instant::now());
        given.for_each(|sample| self.tee.push(sample));
        self.tee.open_recording()
    }

    /// Returns what their feed is to do next.
    fn take(&mut self, samples: Vec<Sample>) -> Task {
        let mut task = Task::Poll;
        for sample in samples {
            match sample.source {
                Source::Metrics => task = self.take_scrape(sample),
                _ => self.tee.push(sample),
            }
        }
        task
    }

    fn take_scrape(&mut self, sample: Sample) -> Task {
        let (target, time) = (sample.target.clone(), sample.time);
        let before = self.answering(&target).and_then(|servers| output_so_far(&servers));
        let was_answering = self.glimpses.remove(&target).is_some();
        self.tee.push(sample);
        let Some(servers) = self.answering(&target) else { return Task::Poll };
        let scrapes = || servers.iter().filter_map(|server| Some(&server.latest()?.1));
        let growth =
            before.zip(output_so_far(&servers)).filter(|(before, now)| now.0 > before.0 && now.1 >= before.1);
        let glimpse = Glimpse {
            throughput: growth.map(|(before, now)| (now.1 - before.1) / (now.0 - before.0)),
            running: scrapes().map(|scrape| scrape.total(|engine| engine.running)).sum(),
            waiting: scrapes().map(|scrape| scrape.total(|engine| engine.waiting)).sum(),
        };
        // A true restart has a silence before it. Behind a load balancer every scrape looks like one.
        let is_new = servers.iter().any(|server| server.running_since() == Some(time)) && !was_answering;
        let model_label = scrapes().find_map(|scrape| scrape.model_name.clone());
        self.glimpses.insert(target, glimpse);
        if is_new { Task::Introduce { model_label } } else { Task::Poll }
    }

    /// The servers in the last reply of `target`, if that was a good one.
    fn answering<'a>(&'a self, target: &'a str) -> Option<Vec<&'a ServerObserver>> {
        let servers = || servers_at(self.tee.observer.servers(), target).map(|(_, server)| server);
        let heard_at = |server: &ServerObserver| server.latest().map(|(time, _)| *time);
        let answers = |server: &&ServerObserver| server.reception().failures_in_a_row == 0;
        let last = servers().filter(answers).filter_map(heard_at).reduce(Seconds::max)?;
        Some(servers().filter(|server| heard_at(server) == Some(last)).collect())
    }

    fn is_lost(&self) -> bool {
        let servers = self.tee.observer.servers();
        servers.len() >= self.unfinished.len()
            && servers
                .values()
                .map(ServerObserver::reception)
                .all(|seen| seen.restarted || seen.server_is_gone())
    }

    fn glimpse(&self) -> Option<Glimpse> {
        self.glimpses.values().copied().reduce(|all, one| Glimpse {
            throughput: all.throughput.zip(one.throughput).map(|(all, one)| all + one),
            running: all.running + one.running,
            waiting: all.waiting + one.waiting,
        })
    }
}

fn output_so_far(servers: &[&ServerObserver]) -> Option<(Seconds, Tokens)> {
    let tokens: Option<Tokens> = servers.iter().map(|server| server.latest()?.1.output_tokens()).sum();
    Some((servers.first()?.latest()?.0, tokens?))
}
