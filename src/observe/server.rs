//! Folds the samples of one server.

use std::collections::BTreeMap;

use super::fleet::{Presence, Replica};
use super::histogram::Histogram;
use super::measured::Measured;
use super::stall::Stalls;
use super::surroundings::{Peers, Resolved, Scraped, Surroundings};
use super::timeline::Timeline;
use super::traffic::Traffic;
use super::window::Window;
use super::{Observation, Reception, Series};
use crate::sample::{ReadError, Sample, Source};
use crate::serving::{Latency, Scrape};
use crate::units::Seconds;

pub const NO_SCRAPE: &str = "it holds no scrape of vLLM's metrics";

/// A counter that five scrapes in a row lack is gone, as a server is that fails five.
const MOST_PASSED_OVER: u32 = 4;

#[derive(Debug, Default)]
pub struct ServerObserver {
    latest: Option<(Seconds, Scrape)>,
    /// The first good scrape, and the first of the process that runs now.
    first_seen: Option<(Seconds, Seconds)>,
    last_failure: Option<Seconds>,
    /// Scrapes since `latest` that were cut off, or in which a counter had no reading.
    passed_over: u32,
    pub(super) stalls: Stalls,
    timeline: Timeline<Window>,
    recoveries: Timeline<Window>,
    histograms: BTreeMap<Latency, Histogram>,
    pub(super) surroundings: Surroundings,
    pub(super) reception: Reception,
}

/// What is kept of a server that gave at least one good scrape.
#[derive(Debug)]
pub(super) struct Record {
    pub name: String,
    pub is_one_of_several: bool,
    pub first_seen: Seconds,
    /// Later than `first_seen` if it restarted.
    pub running_since: Seconds,
    pub last_seen: Seconds,
    /// Of a scrape.
    pub last_failure: Option<Seconds>,
    pub latest: Scrape,
    pub windows: Vec<Window>,
    /// The intervals that hold a restart, with what the new process had counted by their end.
    pub recoveries: Vec<Window>,
    pub histograms: BTreeMap<Latency, Histogram>,
    pub surroundings: Surroundings,
    pub reception: Reception,
}

impl ServerObserver {
    /// Takes any sample but a scrape.
    pub fn push(&mut self, sample: Sample) {
        match sample.reply {
            Ok(body) => self.surroundings.push(sample.time, sample.source, &sample.target, body),
            Err(error) => drop(self.reception.errors.insert(sample.source, error)),
        }
    }

    pub fn push_scrape(&mut self, time: Seconds, scrape: Result<Scrape, ReadError>) {
        match scrape {
            Ok(scrape) => self.answer(time, scrape),
            Err(error) => {
                self.last_failure = Some(time);
                self.reception.failed_scrapes += 1;
                self.reception.failures_in_a_row += 1;
                self.reception.errors.insert(Source::Metrics, error);
            }
        }
    }

    fn answer(&mut self, time: Seconds, scrape: Scrape) {
        self.reception.scrapes += 1;
        let failures = std::mem::take(&mut self.reception.failures_in_a_row);
        let (_, running_since) = self.first_seen.get_or_insert((time, time));
        match &self.latest {
            Some((then, _)) if time <= *then => return,
            Some((then, earlier)) if scrape.follows_restart_of(earlier) => {
                self.reception.restarted = true;
                *running_since = time;
                self.stalls = Stalls::default();
                self.recoveries.push(Window::new(None, &scrape, *then..time));
            }
            // The next whole scrape closes a longer interval, so no count is lost.
            Some((_, earlier)) if scrape.is_cut_short_of(earlier) && self.passed_over < MOST_PASSED_OVER => {
                self.passed_over += 1;
                return;
            }
            // Counted from a number that lacks digits, the interval would hold the server's whole life.
            Some((_, earlier)) if earlier.lacks_digits_of(&scrape) => {}
            Some((then, earlier)) => {
                // One scrape that hangs can take long by itself.
                if failures > 1 {
                    self.reception.longest_silence = self.reception.longest_silence.max(time - *then);
                }
                self.stalls.advance(earlier, &scrape, time - *then);
                self.timeline
                    .push(Window::new(Some(earlier), &scrape, *then..time).with_stalls(&self.stalls));
                add_latencies(&mut self.histograms, earlier, &scrape);
            }
            None => {}
        }
        (self.latest, self.passed_over) = (Some((time, scrape)), 0);
    }

    /// The last good scrape, and when it was taken.
    pub fn latest(&self) -> Option<&(Seconds, Scrape)> {
        self.latest.as_ref()
    }

    /// Whether it gave two good scrapes or more.
    pub(super) fn has_an_interval(&self) -> bool {
        self.reception.scrapes > 1
    }

    pub fn reception(&self) -> &Reception {
        &self.reception
    }

    /// Without one good scrape there is no record, only the reason.
    pub(super) fn finish(mut self, name: String, is_one_of_several: bool) -> Result<Record, ReadError> {
        let Some(((last_seen, latest), (first_seen, running_since))) = self.latest.zip(self.first_seen)
        else {
            return Err(self.reception.errors.remove(&Source::Metrics).unwrap_or_else(|| NO_SCRAPE.into()));
        };
        Ok(Record {
            name,
            is_one_of_several,
            first_seen,
            running_since,
            last_seen,
            last_failure: self.last_failure,
            latest,
            windows: self.timeline.entries,
            recoveries: self.recoveries.entries,
            histograms: self.histograms,
            surroundings: self.surroundings,
            reception: self.reception,
        })
    }
}

fn add_latencies(histograms: &mut BTreeMap<Latency, Histogram>, earlier: &Scrape, now: &Scrape) {
    for (name, engine) in &now.engines {
        for (latency, buckets) in &engine.latencies {
            if let Some(before) = earlier.engines.get(name).and_then(|engine| engine.latencies.get(latency)) {
                histograms.entry(*latency).or_default().add_change(before, buckets);
            }
        }
    }
}

impl Record {
    /// The server by itself, from `since` on.
    pub fn observation(&self, since: Seconds, peers: Peers, presence: Presence) -> Observation {
        let windows = || self.windows.iter().filter(|window| window.end > since);
        let server = Series::new(self.name.clone(), windows().map(|window| window.server));
        let engines: Vec<_> = (self.latest.engines.keys())
            .map(|key| {
                let name = match (self.latest.engines.len(), self.is_one_of_several) {
                    (1, _) => self.name.clone(),
                    (_, true) => format!("{} engine {key}", self.name),
                    (_, false) => format!("engine {key}"),
                };
                Series::new(name, windows().filter_map(|window| window.engine(key).copied()))
            })
            .collect();
        let scraped = Scraped {
            latest: self.latest.clone(),
            end: self.last_seen,
            server: &server,
            engines: &engines,
            peers,
        };
        let resolved = self.surroundings.clone().resolve(scraped);
        let replica = Replica {
            name: self.name.clone(),
            presence,
            engines: engines.iter().map(|engine| (engine.name.clone(), engine.total)).collect(),
            restarts: self.recoveries.len(),
            longest_silence: self.reception.longest_silence,
            slowest_gpu: resolved.telemetry.as_ref().and_then(|all| all.own.as_ref()?.slowest),
            setup: resolved.setup.clone(),
        };
        let measured_until = |time: Seconds| {
            let part = |window: &Window| (time - window.start).max(Seconds(0.0)).min(window.server.duration);
            windows().map(part).sum()
        };
        let restarts = self.recoveries.iter().filter(|recovery| recovery.end > since);
        let reception = Reception {
            restarts: restarts.map(|recovery| measured_until(recovery.start)).collect(),
            ..self.reception.clone()
        };
        Observation::new(resolved, server, engines, self.histograms.clone(), reception, vec![replica])
    }
}

impl Observation {
    pub(super) fn new(
        resolved: Resolved,
        server: Series,
        engines: Vec<Series>,
        histograms: BTreeMap<Latency, Histogram>,
        reception: Reception,
        replicas: Vec<Replica>,
    ) -> Self {
        let Resolved { setup, deployment, telemetry, host, power, end } = resolved;
        let price = deployment.price.map(|price| price.value);
        Self {
            target: server.name.clone(),
            measured: Measured::new(&server.windows, histograms, price, power),
            traffic: Traffic::of(&server.windows),
            mean_engines: engines.len() as f64,
            reception,
            setup,
            deployment,
            telemetry,
            host,
            server,
            engines,
            newcomers: Vec::new(),
            replicas,
            end,
            application: None,
        }
    }
}
