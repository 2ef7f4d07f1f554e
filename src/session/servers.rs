//! The servers that are being scraped, as of their latest scrapes. Shared by a measurement and a watch.

use std::collections::{BTreeMap, BTreeSet};

use super::server::{ScrapeEffect, TrackedServer};
use crate::observe::server::NO_SCRAPE;
use crate::sample::{ReadError, Sample, servers_at};
use crate::serving::{EngineScrape, Scrape};
use crate::source::live::FeedTask;
use crate::source::pace::POLL;
use crate::units::{Seconds, TokensPerSecond};

/// The slack on a window's length: half a poll, so that a scrape that comes a little early still ends it.
pub const JITTER: Seconds = Seconds(POLL.as_secs_f64() / 2.0);

/// Every server that has been scraped, with or without success.
#[derive(Debug, Default)]
pub struct Servers {
    pub by_name: BTreeMap<String, TrackedServer>,
}

/// The present load, summed over the servers that answered their latest scrape.
#[derive(Clone, Copy, Debug)]
pub struct CurrentLoad {
    pub throughput: Option<TokensPerSecond>,
    pub running: f64,
    pub waiting: f64,
}

impl Servers {
    /// Takes the `scrapes` that `sample` holds, and returns the effect of each.
    pub(super) fn push(
        &mut self,
        sample: &Sample,
        scrapes: &[(String, Result<Scrape, ReadError>)],
        window: Seconds,
    ) -> Vec<ScrapeEffect> {
        // Forget the servers that a router no longer lists.
        let listed: BTreeSet<_> = scrapes.iter().map(|(name, _)| name).collect();
        let known = servers_at(&self.by_name, &sample.target).map(|(name, _)| name);
        for name in known.filter(|name| !listed.contains(name)).cloned().collect::<Vec<_>>() {
            self.by_name.remove(&name);
        }
        let push = |(name, scrape): &(String, Result<Scrape, ReadError>)| {
            let server = self.by_name.entry(name.clone()).or_insert_with(|| TrackedServer::new(sample.time));
            server.push(sample.time, scrape.clone(), window)
        };
        scrapes.iter().map(push).collect()
    }

    pub fn any_has_answered(&self) -> bool {
        self.by_name.values().any(|server| server.latest().is_some())
    }

    /// Whether all `addresses` have been tried, and none has ever answered.
    pub fn are_unreachable(&self, addresses: usize) -> bool {
        self.by_name.len() == addresses && !self.any_has_answered()
    }

    /// The error of the first server that fails.
    pub fn failure(&self) -> &str {
        self.by_name.values().find_map(TrackedServer::failure).unwrap_or(NO_SCRAPE)
    }

    /// Whether the latest scrape of `target` was good.
    pub(super) fn is_answering(&self, target: &str) -> bool {
        servers_at(&self.by_name, target).any(|(_, server)| server.failure().is_none())
    }

    /// The task that reads the flags, the model and the GPUs of a new process at `target`.
    pub fn setup_task(&self, target: &str) -> FeedTask {
        let mut scrapes = servers_at(&self.by_name, target).filter_map(|(_, server)| server.latest());
        FeedTask::ReadSetup { model_label: scrapes.find_map(|scrape| scrape.model_name.clone()) }
    }

    pub fn load(&self) -> Option<CurrentLoad> {
        let answering = || self.by_name.values().filter(|server| server.failure().is_none());
        let total = |pick: fn(&EngineScrape) -> Option<f64>| {
            answering().filter_map(TrackedServer::latest).map(|scrape| scrape.total(pick)).sum()
        };
        answering().next().map(|_| CurrentLoad {
            throughput: answering().map(|server| server.throughput).sum(),
            running: total(|engine| engine.running),
            waiting: total(|engine| engine.waiting),
        })
    }
}
