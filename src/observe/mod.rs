//! Folds samples into [`Observation`]s as they come. No clock, no I/O, and no raw scrape is kept.

pub mod application;
pub mod deployment;
pub mod fleet;
pub mod gaps;
pub mod gpu;
pub mod histogram;
pub mod host;
pub mod inference;
pub mod measured;
pub mod server;
pub mod spell;
pub mod stall;
mod surroundings;
mod timeline;
pub mod traffic;
pub mod window;

use std::collections::BTreeMap;

use self::application::Application;
use self::deployment::Deployment;
use self::fleet::{Presence, Replica};
use self::gpu::Telemetry;
use self::host::HostLoad;
use self::measured::Measured;
use self::traffic::Traffic;
use self::window::Activity;
use crate::sample::{POD, ReadError, Source};
use crate::serving::{Counter, ServerFacts, Setup, ShellCommand};
use crate::span::Span;
use crate::units::Seconds;

#[derive(Clone, Debug)]
pub struct Observation {
    /// The address that was scraped, or the first of them.
    pub target: String,
    pub setup: Setup,
    pub deployment: Deployment,
    pub telemetry: Option<Telemetry>,
    pub host: Option<HostLoad>,
    pub measured: Measured,
    pub traffic: Option<Traffic>,
    /// All engines together.
    pub server: Series,
    /// Those that ran for long enough to be judged.
    pub engines: Vec<Series>,
    /// Those that still run, but not yet for that long. A warm-up excuses no outage and no standing queue.
    pub newcomers: Vec<Series>,
    /// How many made up `server`, on average over its time.
    pub mean_engines: f64,
    pub reception: Reception,
    /// The servers that it is the sum of.
    pub replicas: Vec<Replica>,
    /// The Unix time at which the last window ends.
    pub end: Seconds,
    /// Where its spans were given.
    pub application: Option<Application>,
}

/// The windows of one engine or of the whole server, and their sum.
#[derive(Clone, Debug)]
pub struct Series {
    /// The replica's address or pod, and "engine N" where a server has several.
    pub name: String,
    pub windows: Vec<Activity>,
    pub total: Activity,
}

/// How well the reading went.
#[derive(Clone, Debug, Default)]
pub struct Reception {
    pub scrapes: usize,
    pub failed_scrapes: usize,
    pub restarted: bool,
    /// Where the server or a replica restarted, as the time that the windows before it take.
    pub restarts: Vec<Seconds>,
    /// The longest time between two good scrapes of one process in which others failed.
    pub longest_silence: Seconds,
    /// Since the last good one.
    pub failures_in_a_row: usize,
    /// The latest failure of each source.
    pub errors: BTreeMap<Source, ReadError>,
}

impl Series {
    pub fn new(name: String, windows: impl Iterator<Item = Activity>) -> Self {
        let windows: Vec<_> = windows.collect();
        Self { name, total: Activity::total(&windows), windows }
    }
}

impl Observation {
    pub fn busiest_engine(&self) -> Option<&Series> {
        let output = |engine: &&Series| engine.total.counts[Counter::OutputTokens].unwrap_or(0.0);
        self.engines.iter().max_by(|one, other| output(one).total_cmp(&output(other)))
    }

    /// Its address stands in for a model that it does not name.
    pub fn model(&self) -> &str {
        self.setup.model.as_ref().unwrap_or(&self.target)
    }

    /// Those that still answered at the end.
    pub fn present_replicas(&self) -> impl Iterator<Item = &Replica> {
        self.replicas
            .iter()
            .filter(|replica| !matches!(replica.presence, Presence::Left | Presence::Silent(_)))
    }

    pub fn start(&self) -> Seconds {
        self.end - self.server.total.duration
    }

    pub fn add_spans(&mut self, spans: &[Span]) {
        self.application = Some(Application::of(spans, self.start(), &gaps::Gaps::of(self)));
    }

    pub fn gpu_usage(&self) -> Option<&gpu::Usage> {
        self.telemetry.as_ref()?.own.as_ref()
    }

    /// What a restart of this server has to suit.
    pub fn facts(&self) -> ServerFacts<'_> {
        let (deployment, total) = (&self.deployment, &self.server.total);
        ServerFacts {
            setup: &self.setup,
            gpu: deployment.gpu(),
            gpu_memory: deployment.gpu_memory,
            has_unified_memory: deployment.has_unified_memory,
            model: deployment.model(),
            checkpoint: deployment.checkpoint.as_ref().or(deployment.model()),
            lora_slots: self
                .engines
                .iter()
                .filter_map(|engine| engine.total.adapter_slots.peak())
                .reduce(f64::max),
            drafts: total.per(Counter::DraftTokens, Counter::TokenGaps).unwrap_or(0.0),
            is_running: true,
        }
    }

    /// A command that puts load on the server, where it has an address.
    pub fn load_command(&self) -> Option<ShellCommand> {
        let address = Some(&self.target).filter(|target| !target.starts_with(POD))?;
        let scheme = if address.contains("://") { "" } else { "http://" };
        self.setup.launch.load_command(&self.setup, &format!("{scheme}{address}"))
    }

    /// Why these figures cannot be trusted to stand for the server under load, if they cannot.
    pub fn doubt(&self) -> Option<Doubt> {
        let total = &self.server.total;
        let produced = |counter| total.counts[counter].is_some_and(|count| count > 0.0);
        if self.reception.restarted {
            Some(Doubt::Restarted)
        } else if self.server.windows.len() < FEWEST_WINDOWS {
            Some(Doubt::TooShort)
        } else if !total.has_traffic() {
            Some(Doubt::Idle)
        } else if total.counts[Counter::OutputTokens].is_none() || total.running.mean().is_none() {
            Some(Doubt::SeriesMissing)
        } else if !produced(Counter::OutputTokens) && !produced(Counter::PromptTokens) {
            Some(Doubt::NoProgress)
        } else {
            None
        }
    }
}

impl Reception {
    /// Even where a third of the scrapes fail, five in a row seldom do.
    pub fn server_is_gone(&self) -> bool {
        self.failures_in_a_row >= 5
    }
}

/// Even where a third of the scrapes fail, fifteen in a row do so less than once in half a year.
pub const OUTAGE: Seconds = Seconds(15.0);
/// The fewest in which something can be seen to recur.
const FEWEST_WINDOWS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Restarted,
    TooShort,
    Idle,
    SeriesMissing,
    /// Requests were present and no token came out.
    NoProgress,
}
