//! One live measurement: when it starts, what each feed reads next, and when it is over.

use std::collections::BTreeSet;

use super::servers::{JITTER, Servers};
use super::wait::LastScrapes;
use crate::engine;
use crate::observe::fleet::{Fleet, Observer};
use crate::sample::{Sample, Source};
use crate::source::live::FeedTask;
use crate::units::Seconds;

/// A measurement under way. Its times are on any one clock that the caller chooses.
#[derive(Default)]
pub struct LiveMeasurement {
    pub servers: Servers,
    /// The time of the first good scrape.
    pub started: Option<Seconds>,
    /// When to stop waiting for the other servers' last scrapes. It is set once one server has given its last.
    pub deadline: Option<Seconds>,
    observer: Observer,
    duration: Seconds,
    ends_if_lost: bool,
    /// The addresses whose last scrape is still to come.
    unfinished: BTreeSet<String>,
}

/// How a measurement ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Complete,
    Quit,
    /// No server answered, or every one restarted or went away.
    Lost,
}

/// What to do after a feed's read.
pub enum AfterRead {
    Run(FeedTask),
    FeedDone,
    Lost,
}

impl LiveMeasurement {
    /// With `ends_if_lost`, a restart ends the measurement early, for the caller to begin another.
    pub fn new(targets: impl Iterator<Item = String>, duration: Seconds, ends_if_lost: bool) -> Self {
        Self { duration, ends_if_lost, unfinished: targets.collect(), ..Self::default() }
    }

    /// Takes what the feed of `target` has just read.
    pub fn take(&mut self, target: &str, samples: Vec<Sample>, now: Seconds) -> AfterRead {
        // Reread the setup only after a silence, as in a true restart: behind a load balancer any scrape looks new.
        let was_answering = self.servers.is_answering(target);
        let is_new_process = samples.into_iter().fold(false, |is_new, sample| self.push(sample) | is_new);
        let task =
            if is_new_process && !was_answering { self.servers.setup_task(target) } else { FeedTask::Poll };
        let Some(started) = self.started else {
            self.started = self.servers.any_has_answered().then_some(now);
            let is_lost = self.servers.are_unreachable(self.unfinished.len());
            return if is_lost { AfterRead::Lost } else { AfterRead::Run(task) };
        };
        if self.ends_if_lost && self.is_lost() {
            return AfterRead::Lost;
        } else if now - started + JITTER < self.duration {
            return AfterRead::Run(task);
        } else if self.unfinished.remove(target) && self.servers.is_answering(target) {
            self.deadline = Some(started + self.duration + JITTER);
        }
        AfterRead::FeedDone
    }

    /// Returns whether the sample is the first scrape of a process.
    pub fn push(&mut self, sample: Sample) -> bool {
        if sample.source != Source::Metrics {
            self.observer.push(sample);
            return false;
        }
        let scrapes = engine::scrapes_among(&sample, self.observer.servers());
        let effects = self.servers.push(&sample, &scrapes, self.duration);
        scrapes.into_iter().for_each(|(name, scrape)| self.observer.push_scrape(&name, sample.time, scrape));
        effects.iter().any(|effect| effect.is_new_process)
    }

    fn is_lost(&self) -> bool {
        let mut scraped = self.observer.servers().values().map(|server| server.read_status());
        scraped.len() >= self.unfinished.len() && scraped.all(|seen| seen.restarted || seen.server_is_gone())
    }

    /// Returns the last scrapes, by which the next wait detects a restart, and what was measured.
    pub fn finish(self, ending: Ending) -> (LastScrapes, Result<Fleet, String>) {
        // Omit a restarted server's last scrape, so that the wait treats it as new and skips its warm-up.
        let last = (self.observer.servers().iter())
            .filter(|(_, server)| !(ending == Ending::Lost && server.read_status().restarted))
            .filter_map(|(name, server)| Some((name.clone(), server.latest()?.1.clone())));
        (last.collect(), self.observer.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measurement(targets: &[&str], ends_if_lost: bool) -> LiveMeasurement {
        LiveMeasurement::new(targets.iter().map(|target| target.to_string()), Seconds(10.0), ends_if_lost)
    }

    /// Feeds in one scrape, which fails if `tokens` is `None`.
    fn read(
        measurement: &mut LiveMeasurement,
        target: &str,
        second: f64,
        tokens: Option<u32>,
    ) -> &'static str {
        let reply =
            tokens.map(|count| format!("vllm:generation_tokens_total {count}\n")).ok_or("refused".into());
        let sample = Sample { time: Seconds(second), source: Source::Metrics, target: target.into(), reply };
        match measurement.take(target, vec![sample], Seconds(second)) {
            AfterRead::Run(FeedTask::ReadSetup { .. }) => "setup",
            AfterRead::Run(_) => "poll",
            AfterRead::FeedDone => "done",
            AfterRead::Lost => "lost",
        }
    }

    #[test]
    fn it_runs_from_the_first_answer_and_waits_only_briefly_for_a_server_that_hangs() {
        let mut both = measurement(&["a", "b"], false);
        assert_eq!((read(&mut both, "b", 0.0, None), both.started), ("poll", None));
        assert_eq!(read(&mut both, "a", 3.0, Some(0)), "setup");
        assert_eq!((read(&mut both, "a", 12.0, Some(900)), both.deadline), ("poll", None));
        assert_eq!((read(&mut both, "a", 12.9, Some(990)), both.deadline), ("done", Some(Seconds(13.5))));
    }

    #[test]
    fn it_is_lost_once_every_address_has_failed_at_the_start() {
        let mut both = measurement(&["a", "b"], false);
        assert_eq!(
            ["a", "a", "b"].map(|target| read(&mut both, target, 0.0, None)),
            ["poll", "poll", "lost"]
        );
    }

    #[test]
    fn a_process_is_read_anew_only_after_a_silence() {
        let after_restart = |ends_if_lost, between| {
            let mut one = measurement(&["a"], ends_if_lost);
            read(&mut one, "a", 0.0, Some(500));
            read(&mut one, "a", 1.0, between);
            read(&mut one, "a", 2.0, Some(7))
        };
        assert_eq!(after_restart(false, None), "setup");
        assert_eq!(after_restart(false, Some(600)), "poll");
        assert_eq!(after_restart(true, None), "lost");
    }
}
