//! Everything that is known of a server after a measurement.

use std::collections::BTreeMap;

use super::application::Application;
use super::basis::Basis;
use super::deployment::Deployment;
use super::gaps::Gaps;
use super::gpu::{GpuUsage, Telemetry};
use super::host::HostLoad;
use super::measured::Measured;
use super::replica::{Presence, Replica};
use super::series::ActivitySeries;
use super::traffic::Traffic;
use super::window::Activity;
use crate::sample::{POD, ReadError, Source};
use crate::serving::{Counter, ServerFacts, Setup, ShellCommand, StatedLoad};
use crate::source::prometheus::INTERVALS_WANTED;
use crate::span::Span;
use crate::units::{Seconds, ratio};

/// One server, or a group of like replicas, over one measurement.
#[derive(Clone, Debug)]
pub struct Observation {
    /// The address that was scraped, or the first of them.
    pub target: String,
    pub basis: Basis,
    pub setup: Setup,
    pub deployment: Deployment,
    pub telemetry: Option<Telemetry>,
    pub host: Option<HostLoad>,
    pub measured: Measured,
    pub traffic: Option<Traffic>,
    /// The load that a benchmark was told to send, where that was a steady one.
    pub stated_load: Option<StatedLoad>,
    /// The users or agents that held a conversation with all its engines, if the user said so.
    pub sessions: Option<f64>,
    /// The activity of all engines together.
    pub server: ActivitySeries,
    /// The engines that ran for long enough to be judged.
    pub engines: Vec<ActivitySeries>,
    /// The engines that started too recently to be judged. They are still checked for failures, stalls and queues.
    pub new_engines: Vec<ActivitySeries>,
    /// The mean number of engines that were present during the measurement.
    pub mean_engines: f64,
    pub read_status: ReadStatus,
    /// The servers that this observation sums up.
    pub replicas: Vec<Replica>,
    /// The Unix time at which the last window ends.
    pub end: Seconds,
    /// Set if the application's spans were given.
    pub application: Option<Application>,
}

/// How many scrapes succeeded, and the failures and restarts among them.
#[derive(Clone, Debug, Default)]
pub struct ReadStatus {
    pub scrapes: usize,
    pub failed_scrapes: usize,
    pub restarted: bool,
    /// When the server or a replica restarted, in seconds of measured time.
    pub restarts: Vec<Seconds>,
    /// The longest run of failed scrapes between two good ones of the same process.
    pub longest_silence: Seconds,
    /// The scrapes that failed since the last good one.
    pub failures_in_a_row: usize,
    /// When a scrape last failed.
    pub last_failure: Option<Seconds>,
    /// The latest failure of each source.
    pub errors: BTreeMap<Source, ReadError>,
}

impl Observation {
    pub fn busiest_engine(&self) -> Option<&ActivitySeries> {
        let output = |engine: &&ActivitySeries| engine.total.counts[Counter::OutputTokens].unwrap_or(0.0);
        self.engines.iter().max_by(|one, other| output(one).total_cmp(&output(other)))
    }

    /// The name of its model, or else its address.
    pub fn model(&self) -> &str {
        self.setup.model.as_ref().unwrap_or(&self.target)
    }

    /// The replicas that still answered at the end.
    pub fn present_replicas(&self) -> impl Iterator<Item = &Replica> {
        self.replicas
            .iter()
            .filter(|replica| !matches!(replica.presence, Presence::Left | Presence::Silent(_)))
    }

    pub fn start(&self) -> Seconds {
        self.end - self.server.total.duration
    }

    pub fn gaps(&self) -> Gaps {
        match self.basis {
            Basis::Metrics => Gaps::of(&self.server, &self.engines, self.gpu_usage()),
            Basis::Benchmark | Basis::Log(_) | Basis::Saved(_) => Gaps::default(),
        }
    }

    pub fn add_spans(&mut self, spans: &[Span]) {
        self.application = Some(Application::of(spans, self.start(), &self.gaps()));
    }

    pub fn gpu_usage(&self) -> Option<&GpuUsage> {
        self.telemetry.as_ref()?.own.as_ref()
    }

    /// An engine that was asleep through the last window.
    pub fn sleeping_engine(&self) -> Option<&ActivitySeries> {
        let is_asleep = |last: &Activity| last.asleep.mean() == Some(1.0) && !last.has_traffic();
        self.engines.iter().find(|engine| engine.windows.last().is_some_and(is_asleep))
    }

    /// The number of requests that a restart would cut off, if there are any.
    pub fn still_in_flight(&self) -> Option<f64> {
        let is_live =
            self.basis == Basis::Metrics && !self.read_status.server_is_gone() && !self.setup.is_past;
        Some(self.server.windows.last()?.in_flight.mean()?.round()).filter(|count| is_live && *count >= 1.0)
    }

    /// If there were too few scrapes: the time between them, and the duration that would give enough.
    pub fn sparse_scrapes(&self) -> Option<(Seconds, Seconds)> {
        /// Scrapes this far apart are Prometheus's or those of a slow server.
        const COARSE_SECONDS: f64 = 5.0;
        let total = &self.engines.first().filter(|_| self.basis == Basis::Metrics)?.total;
        let interval = ratio(total.duration.0, total.running.count()).filter(|gap| *gap >= COARSE_SECONDS)?;
        // Add the two intervals that are lost at the ends of any measurement.
        let are_few = self.server.windows.len() as f64 + 2.0 < INTERVALS_WANTED;
        are_few.then(|| (Seconds(interval.round()), Seconds(interval.round() * INTERVALS_WANTED)))
    }

    /// The facts that decide whether this server would start with other flags.
    pub fn facts(&self) -> ServerFacts<'_> {
        let (deployment, total) = (&self.deployment, &self.server.total);
        let slots = self.engines.iter().filter_map(|engine| engine.total.adapter_slots.peak());
        ServerFacts {
            setup: &self.setup,
            gpu: deployment.gpu(),
            gpu_memory: deployment.gpu_memory,
            has_unified_memory: deployment.has_unified_memory,
            model: deployment.model(),
            checkpoint: deployment.checkpoint.as_ref().or(deployment.model()),
            lora_slots: slots.reduce(f64::max),
            drafts: total.per(Counter::DraftTokens, Counter::TokenGaps).unwrap_or(0.0),
            is_running: true,
        }
    }

    /// The address that was scraped. A pod's name is none, and a file holds none.
    pub fn address(&self) -> Option<&str> {
        Some(&*self.target).filter(|target| self.basis == Basis::Metrics && !target.starts_with(POD))
    }

    /// A command that puts load on the server, where it has an address.
    pub fn load_command(&self) -> Option<ShellCommand> {
        let address = self.address()?;
        let scheme = if address.contains("://") { "" } else { "http://" };
        self.setup.launch.load_command(&self.setup, &format!("{scheme}{address}"))
    }

    /// Why these figures do not represent the server under load, if they do not.
    pub fn data_problem(&self) -> Option<DataProblem> {
        let total = &self.server.total;
        let produced = |counter| total.counts[counter].is_some_and(|count| count > 0.0);
        if self.read_status.restarted {
            Some(DataProblem::Restarted)
        } else if self.basis == Basis::Metrics && self.server.windows.len() < FEWEST_WINDOWS {
            Some(DataProblem::TooShort)
        } else if !total.has_traffic() {
            Some(DataProblem::Idle)
        } else if total.counts[Counter::OutputTokens].is_none() || total.running.mean().is_none() {
            Some(DataProblem::SeriesMissing)
        } else if !produced(Counter::OutputTokens) && !produced(Counter::PromptTokens) {
            Some(DataProblem::NoProgress)
        } else {
            None
        }
    }
}

impl ReadStatus {
    /// Whether five scrapes in a row failed, which seldom happens by chance even where a third of them fail.
    pub fn server_is_gone(&self) -> bool {
        self.failures_in_a_row >= 5
    }
}

/// A silence this long is an outage. If a third of scrapes fail, 15 in a row fail under twice a year by chance.
pub const OUTAGE: Seconds = Seconds(15.0);
/// The fewest windows in which something can be seen to recur.
const FEWEST_WINDOWS: usize = 3;

/// Why a measurement cannot be diagnosed or compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataProblem {
    Restarted,
    TooShort,
    Idle,
    SeriesMissing,
    /// Requests were present and no token came out.
    NoProgress,
}
