//! Diagnosis without end: samples in, and news out when something changes. Its only time is the samples'.

pub mod server;
pub mod standing;
mod steady;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use self::server::{Server, Turn};
use self::standing::{Ruling, Standing};
use self::window::Window;
use super::Session;
use crate::sample::{Sample, Source, servers_at, target_of};
use crate::serving::Scrape;
use crate::targets::Target;
use crate::units::Seconds;

/// Half the time between two scrapes, so that one that comes a little early still ends its window.
const JITTER: Seconds = Seconds(0.5);

pub struct Watch {
    /// Keeps no survey, so that each window is judged by itself.
    session: Session,
    pub duration: Seconds,
    servers: BTreeMap<String, Server>,
    /// What is read once and holds for as long as its server runs.
    facts: BTreeMap<(String, Source), Sample>,
    /// What the user said, which goes before a fact.
    given: Vec<Sample>,
    window: Window,
    /// By model.
    standings: BTreeMap<String, Standing>,
    has_judged: bool,
    now: Seconds,
}

#[derive(Debug)]
pub enum News {
    Verdict(Ruling),
    Server { name: String, turn: Turn },
}

/// What one sample brought about.
#[derive(Debug, Default)]
pub struct Step {
    pub news: Vec<News>,
    /// The sample's server has a process whose flags and GPUs have not been read.
    pub is_new_process: bool,
    /// No server goes on as it was, so what came before cannot be judged together with what follows.
    pub is_break: bool,
    pub ends_window: bool,
}

impl Watch {
    pub fn new(duration: Seconds, targets: Vec<Target>) -> Self {
        Self {
            session: Session::new(targets),
            duration,
            servers: BTreeMap::new(),
            facts: BTreeMap::new(),
            given: Vec::new(),
            window: Window::default(),
            standings: BTreeMap::new(),
            has_judged: false,
            now: Seconds::default(),
        }
    }

    /// In place of what the user said before.
    pub fn tell(&mut self, given: impl Iterator<Item = Sample>) {
        self.given = given.collect();
    }

    pub fn push(&mut self, sample: &Sample) -> Step {
        let is_left_out = self.window.is_empty()
            || (self.servers.contains_key(&sample.target) && !self.window.has(&sample.target));
        match (sample.source, &sample.reply) {
            (Source::Metrics, _) => return self.push_metrics(sample),
            (Source::Unknown, _) => {}
            // A driver that fails does so once, when it is opened, and that is a fact.
            (Source::Dcgm | Source::Host, _) | (Source::Nvml | Source::Amdgpu, Ok(_)) => {
                if !is_left_out {
                    self.window.push(sample);
                }
            }
            _ => drop(self.facts.insert((sample.target.clone(), sample.source), sample.clone())),
        }
        Step::default()
    }

    fn push_metrics(&mut self, sample: &Sample) -> Step {
        let scrapes = crate::engine::scrapes_among(sample, &self.servers);
        // A router no longer lists a server that was taken out.
        let listed: BTreeSet<_> = scrapes.iter().map(|(name, _)| name).collect();
        let known = servers_at(&self.servers, &sample.target).map(|(name, _)| name);
        for name in known.filter(|name| !listed.contains(name)).cloned().collect::<Vec<_>>() {
            self.servers.remove(&name);
        }
        let mut step = Step::default();
        self.now = sample.time;
        let mut admitted = false;
        for (name, scrape) in scrapes {
            admitted |= self.push_scrape(&name, scrape, &mut step);
        }
        step.ends_window =
            admitted && self.elapsed().is_some_and(|elapsed| elapsed + JITTER >= self.duration);
        if step.ends_window {
            step.news.extend(self.judge());
        }
        step
    }

    /// Returns whether it went into the window as a good scrape.
    fn push_scrape(&mut self, name: &str, scrape: Result<Scrape, String>, step: &mut Step) -> bool {
        let time = self.now;
        let server = self.servers.entry(name.to_owned()).or_insert_with(|| Server::new(time));
        let last_heard = server.heard_at();
        let reaction = server.take(time, scrape.clone(), self.duration);
        let is_settled = server.is_settled();
        let has_restarted = reaction.turn == Some(Turn::Restarted);
        step.is_new_process |= reaction.is_new_process;
        step.news.extend(reaction.turn.map(|turn| News::Server { name: name.to_owned(), turn }));

        if has_restarted {
            self.facts.retain(|(target, _), fact| target != target_of(name) || fact.time > last_heard);
        }
        if (has_restarted || !is_settled) && self.window.has(name) {
            self.window.dismiss(name);
            if self.window.is_empty() {
                step.is_break = true;
                self.window = Window::default();
                self.standings.clear();
            }
        }
        let is_admitted = is_settled && scrape.is_ok();
        match scrape {
            Ok(scrape) if is_settled => self.window.admit(name, time, scrape),
            Err(error) if self.window.has(name) => self.window.fail(name, time, error),
            _ => {}
        }
        is_admitted
    }

    /// A recording that is shorter than a window still gets its verdict.
    pub fn finish(&mut self) -> Vec<News> {
        if self.has_judged { Vec::new() } else { self.judge() }
    }

    fn judge(&mut self) -> Vec<News> {
        let facts = self.facts.values().chain(&self.given);
        let Some(fleet) = self.window.close(self.now, facts, |name| self.servers.contains_key(name)) else {
            return Vec::new();
        };
        self.has_judged = true;
        let (mut earlier, mut news) = (std::mem::take(&mut self.standings), Vec::new());
        for round in self.session.judge_each(fleet).rounds() {
            let model = round.observation.model();
            let is_present = round.observation.replicas.iter().any(|replica| self.window.has(&replica.name));
            // Where a model's replicas differ, the group that most needs attention speaks for it.
            if !is_present || self.standings.contains_key(model) {
                continue;
            }
            let round = Rc::new(round.clone());
            let (standing, ruling) = match earlier.remove(model) {
                Some(mut standing) => {
                    let ruling = standing.see(round);
                    (standing, ruling)
                }
                None => {
                    let (standing, ruling) = Standing::new(round);
                    (standing, Some(ruling))
                }
            };
            self.standings.insert(model.to_owned(), standing);
            news.extend(ruling.map(News::Verdict));
        }
        news
    }

    /// The time of the last scrape.
    pub fn now(&self) -> Seconds {
        self.now
    }

    /// Of the window under way. There is none while every server is down or warming up.
    pub fn elapsed(&self) -> Option<Seconds> {
        self.window.start().map(|start| self.now - start)
    }

    pub fn servers(&self) -> &BTreeMap<String, Server> {
        &self.servers
    }

    pub fn has_made_contact(&self) -> bool {
        self.servers.values().any(|server| server.latest().is_some())
    }

    /// By need of attention.
    pub fn standings(&self) -> Vec<&Standing> {
        let mut standings: Vec<_> = self.standings.values().collect();
        standings.sort_by_key(|standing| std::cmp::Reverse(standing.gravity()));
        standings
    }

    /// All that a recording needs beside the scrapes, for its ceiling and its restart command.
    pub fn facts(&self) -> impl Iterator<Item = &Sample> {
        self.facts.values().chain(&self.given)
    }
}
