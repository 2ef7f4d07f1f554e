//! The stretch of time that is being measured, and the servers that are in it.

use std::collections::{BTreeMap, BTreeSet};

use crate::observe::fleet::{Fleet, Observer};
use crate::sample::Sample;
use crate::serving::Scrape;
use crate::units::Seconds;

/// The window that is still open.
#[derive(Debug, Default)]
pub struct OpenWindow {
    pub observer: Observer,
    pub start: Option<Seconds>,
    /// The servers in this window, each with its last good scrape, from which the next window starts without a gap.
    members: BTreeMap<String, (Seconds, Scrape)>,
    /// Servers left out until the next window, as their counters would add their warm-up or outage to this one.
    dismissed: BTreeSet<String>,
}

impl OpenWindow {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn has(&self, server: &str) -> bool {
        self.members.contains_key(server)
    }

    /// Adds a good scrape and makes its server a member, unless that server was dismissed.
    pub fn admit(&mut self, server: &str, time: Seconds, scrape: Scrape) {
        if !self.dismissed.contains(server) {
            self.start.get_or_insert(time);
            self.members.insert(server.to_owned(), (time, scrape.clone()));
            self.observer.push_scrape(server, time, Ok(scrape));
        }
    }

    pub fn dismiss(&mut self, server: &str) {
        self.dismissed.extend(self.members.remove_entry(server).map(|(name, _)| name));
    }

    /// Returns what was measured, and opens the next window.
    pub fn close<'a>(
        &mut self,
        time: Seconds,
        static_samples: impl Iterator<Item = &'a Sample>,
        is_server: impl Fn(&str) -> bool,
    ) -> Option<Fleet> {
        let Self { mut observer, members, start, .. } =
            std::mem::replace(self, Self { start: Some(time), ..Self::default() });
        // Carry over only servers scraped in this window: in a recording, a scaled-down replica just stops appearing.
        for (server, (time, scrape)) in members.into_iter().filter(|(_, (time, _))| Some(*time) > start) {
            self.admit(&server, time, scrape);
        }
        self.observer.continue_stalls_of(&observer);
        for sample in static_samples {
            // Skip the samples of a server that is not in this window: the observer would apply them to all servers.
            if observer.servers().contains_key(&sample.target) || !is_server(&sample.target) {
                observer.push(sample.clone());
            }
        }
        observer.finish().ok()
    }
}
