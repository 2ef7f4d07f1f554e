//! Folds the samples of one server.

use std::collections::BTreeMap;

use super::context::{Peers, ScrapedMetrics, ServerContext};
use super::front_end;
use super::histogram::Histogram;
use super::observation::{Observation, ReadStatus};
use super::replica::{Presence, Replica};
use super::series::ActivitySeries;
use super::stall::Stalls;
use super::timeline::Timeline;
use super::window::Window;
use crate::sample::{ReadError, Sample, Source};
use crate::serving::{Quantity, Scrape};
use crate::units::Seconds;

pub const NO_SCRAPE: &str = "it holds no scrape of a server's metrics";

/// The most incomplete scrapes in a row to skip. A counter that five in a row lack is taken to be gone.
const MOST_SKIPPED: u32 = 4;

/// Takes the samples of one server as they come.
#[derive(Debug, Default)]
pub struct ServerObserver {
    latest: Option<(Seconds, Scrape)>,
    /// The times of the first good scrape, and of the first scrape of the process that runs now.
    first_seen: Option<(Seconds, Seconds)>,
    /// Scrapes since `latest` that were cut off, or in which a counter had no reading.
    skipped: u32,
    pub(super) stalls: Stalls,
    timeline: Timeline<Window>,
    restart_windows: Timeline<Window>,
    histograms: BTreeMap<Quantity, Histogram>,
    pub(super) context: ServerContext,
    pub(super) read_status: ReadStatus,
}

/// What is kept of a server that gave at least one good scrape.
#[derive(Debug)]
pub(super) struct ServerRecord {
    pub name: String,
    pub is_one_of_several: bool,
    pub first_seen: Seconds,
    /// The first scrape of the present process. It is later than `first_seen` if the server restarted.
    pub running_since: Seconds,
    pub last_seen: Seconds,
    pub latest: Scrape,
    pub windows: Vec<Window>,
    /// The intervals that hold a restart, with what the new process had counted by their end.
    pub restart_windows: Vec<Window>,
    pub histograms: BTreeMap<Quantity, Histogram>,
    pub context: ServerContext,
    pub read_status: ReadStatus,
}

impl ServerObserver {
    /// Takes any sample but a scrape or an exporter's.
    pub fn push(&mut self, sample: Sample) {
        match sample.reply {
            Ok(body) => self.context.push(sample.time, sample.source, &sample.target, body),
            Err(error) => drop(self.read_status.errors.insert(sample.source, error)),
        }
    }

    pub fn push_scrape(&mut self, time: Seconds, scrape: Result<Scrape, ReadError>) {
        match scrape {
            Ok(scrape) => self.push_good_scrape(time, scrape),
            Err(error) => {
                self.read_status.last_failure = Some(time);
                self.read_status.failed_scrapes += 1;
                self.read_status.failures_in_a_row += 1;
                self.read_status.errors.insert(Source::Metrics, error);
            }
        }
    }

    fn push_good_scrape(&mut self, time: Seconds, mut scrape: Scrape) {
        self.read_status.scrapes += 1;
        let failures = std::mem::take(&mut self.read_status.failures_in_a_row);
        let (_, running_since) = self.first_seen.get_or_insert((time, time));
        match &self.latest {
            // Saved scrapes that show no work took no time that is known.
            Some((then, _)) if time <= *then && !self.context.basis.is_totals() => return,
            Some((then, earlier)) if scrape.follows_restart_of(earlier) => {
                self.read_status.restarted = true;
                *running_since = time;
                self.stalls = Stalls::default();
                self.restart_windows.push(Window::new(None, &scrape, *then..time));
            }
            // Skip a truncated scrape. The next whole one closes a longer interval, so no count is lost.
            Some((_, earlier)) if scrape.is_cut_short_of(earlier) && self.skipped < MOST_SKIPPED => {
                self.skipped += 1;
                return;
            }
            // The earlier scrape was cut off inside a number, so the difference would be far too large.
            Some((_, earlier)) if earlier.lacks_digits_of(&scrape) => {}
            Some((then, earlier)) => {
                // A single scrape that hangs can take long too, and is no outage.
                if failures > 1 {
                    self.read_status.longest_silence = self.read_status.longest_silence.max(time - *then);
                }
                if !self.context.basis.is_totals() {
                    front_end::refresh_gauges(&mut scrape, earlier);
                }
                self.stalls.advance(earlier, &scrape, time - *then);
                self.timeline
                    .push(Window::new(Some(earlier), &scrape, *then..time).with_stalls(&self.stalls));
                add_histograms(&mut self.histograms, earlier, &scrape);
            }
            None => {}
        }
        (self.latest, self.skipped) = (Some((time, scrape)), 0);
    }

    /// The last good scrape, and when it was taken.
    pub fn latest(&self) -> Option<&(Seconds, Scrape)> {
        self.latest.as_ref()
    }

    pub fn read_status(&self) -> &ReadStatus {
        &self.read_status
    }

    /// Builds the server's record. If no scrape succeeded, the error says why.
    pub(super) fn finish(mut self, name: String, is_one_of_several: bool) -> Result<ServerRecord, ReadError> {
        let Some(((last_seen, latest), (first_seen, running_since))) = self.latest.zip(self.first_seen)
        else {
            return Err(self.read_status.errors.remove(&Source::Metrics).unwrap_or_else(|| NO_SCRAPE.into()));
        };
        Ok(ServerRecord {
            name,
            is_one_of_several,
            first_seen,
            running_since,
            last_seen,
            latest,
            windows: self.timeline.entries,
            restart_windows: self.restart_windows.entries,
            histograms: self.histograms,
            context: self.context,
            read_status: self.read_status,
        })
    }
}

fn add_histograms(histograms: &mut BTreeMap<Quantity, Histogram>, earlier: &Scrape, now: &Scrape) {
    for (name, engine) in &now.engines {
        for (quantity, buckets) in &engine.histograms {
            if let Some(before) = earlier.engines.get(name).and_then(|engine| engine.histograms.get(quantity))
            {
                histograms.entry(*quantity).or_default().add_change(before, buckets);
            }
        }
    }
}

impl ServerRecord {
    /// The observation of this server alone, from `since` on.
    pub fn observation(&self, since: Seconds, peers: Peers, presence: Presence) -> Observation {
        let windows =
            || self.windows.iter().filter(|window| window.end > since || self.context.basis.is_totals());
        let server = ActivitySeries::new(self.name.clone(), windows().map(|window| window.server));
        let engines: Vec<_> = (self.latest.engines.keys())
            .map(|key| {
                let name = match (self.latest.engines.len(), self.is_one_of_several) {
                    (1, _) => self.name.clone(),
                    (_, true) => format!("{} engine {key}", self.name),
                    (_, false) => format!("engine {key}"),
                };
                ActivitySeries::new(name, windows().filter_map(|window| window.engine(key).copied()))
            })
            .collect();
        let measured_until = |time: Seconds| {
            let part = |window: &Window| (time - window.start).max(Seconds(0.0)).min(window.server.duration);
            windows().map(part).sum()
        };
        let restarts = self.restart_windows.iter().filter(|restart| restart.end > since);
        let read_status = ReadStatus {
            restarts: restarts.map(|restart| measured_until(restart.start)).collect(),
            ..self.read_status.clone()
        };
        let (latest, histograms) = (&self.latest, self.histograms.clone());
        let scraped =
            ScrapedMetrics { latest, end: self.last_seen, server, engines, histograms, read_status };
        let mut observation = self.context.clone().observe(scraped, peers);
        observation.replicas = vec![Replica {
            name: self.name.clone(),
            presence,
            engines: observation.engines.iter().map(|engine| (engine.name.clone(), engine.total)).collect(),
            restarts: self.restart_windows.len(),
            longest_silence: self.read_status.longest_silence,
            slowest_gpu: observation.gpu_usage().and_then(|usage| usage.slowest),
            setup: observation.setup.clone(),
        }];
        observation
    }
}
