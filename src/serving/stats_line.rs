//! What an engine writes to its log while it serves.

use super::benchmark::Speculation;
use super::scrape::EngineScrape;
use crate::units::{Seconds, Tokens, TokensPerSecond};

/// One such line.
#[derive(Clone, Debug)]
pub struct StatsLine {
    pub engines: Engines,
    pub content: Stats,
}

/// The engines of a server that a line is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engines {
    Rank(u32),
    /// Its figures are the sum over this many.
    All(u32),
    /// The line names none, and belongs to the report before it.
    Unnamed,
}

/// What a line says.
#[derive(Clone, Debug)]
pub enum Stats {
    Report(Report),
    /// A step that only computed prompts, with the requests that it `found` there.
    Prefill {
        computed: Tokens,
        cached: Tokens,
        began: f64,
        found: Gauges,
    },
    /// The share of recent prompt tokens that were found in the GPU's cache.
    PrefixHits(f64),
    /// The draft tokens since the last report.
    Drafts {
        drafted: Tokens,
        accepted: Tokens,
    },
    /// What speculation did in a mean step.
    Speculation(Speculation),
    Preemptions(f64),
    /// The engine died of an error.
    Crash,
}

/// The periodic line: the throughput since the last one, and the gauges now.
#[derive(Clone, Debug)]
pub struct Report {
    pub cadence: Cadence,
    pub gauges: Gauges,
    pub output: TokensPerSecond,
    /// `None` where prompts have lines of their own.
    pub prompts: Option<PromptRate>,
    /// The shares of recent prompt tokens found on the GPU, and of the rest that were found outside it.
    pub prefix_hits: Option<f64>,
    pub offloaded_hits: Option<f64>,
    pub speculation: Option<Speculation>,
    /// Its last step ran without a CUDA graph.
    pub is_eager: bool,
    pub finished: Option<f64>,
    pub preemptions: Option<f64>,
}

/// When an engine reports, by default.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cadence {
    Every(Seconds),
    /// After this many decoding steps, and so never while it is idle.
    Steps(f64),
}

/// The prompt throughput.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PromptRate {
    /// With the tokens that a cache had.
    Whole(TokensPerSecond),
    Computed(TokensPerSecond),
}

/// An engine's requests and KV cache at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauges {
    pub running: f64,
    pub waiting: f64,
    /// Those of `waiting` that wait for something other than capacity.
    pub deferred: Option<f64>,
    pub kv_usage: Option<f64>,
}

impl Gauges {
    pub fn in_flight(self) -> f64 {
        self.running + self.waiting
    }
}

impl From<Gauges> for EngineScrape {
    fn from(Gauges { running, waiting, deferred, kv_usage }: Gauges) -> Self {
        Self { running: Some(running), waiting: Some(waiting), deferred, kv_usage, ..Self::default() }
    }
}

impl PromptRate {
    pub fn logged(self) -> TokensPerSecond {
        let (Self::Whole(rate) | Self::Computed(rate)) = self;
        rate
    }
}

impl Report {
    /// The time that it covers at the default cadence.
    pub fn usual_period(&self) -> Seconds {
        /// Rates are logged with two decimals, so 0 stands for anything under this.
        const LEAST_RATE: f64 = 0.005;
        let tokens_per_step = self.gauges.running * self.speculation.map_or(1.0, |step| 1.0 + step.accepted);
        match self.cadence {
            Cadence::Every(period) => period,
            Cadence::Steps(steps) => {
                Seconds(steps * tokens_per_step.max(1.0) / self.output.0.max(LEAST_RATE))
            }
        }
    }

    pub fn has_tokens(&self) -> bool {
        self.output.0 > 0.0 || self.prompts.is_some_and(|prompts| prompts.logged().0 > 0.0)
    }

    pub fn is_idle(&self) -> bool {
        self.gauges.in_flight() == 0.0 && !self.has_tokens()
    }
}

impl Stats {
    /// The requests that this line found, if it says.
    pub fn gauges(&self) -> Option<Gauges> {
        match self {
            Self::Report(Report { gauges, .. }) | Self::Prefill { found: gauges, .. } => Some(*gauges),
            _ => None,
        }
    }

    /// Whether this line shows requests at work.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Prefill { .. }) || self.gauges().is_some_and(|gauges| gauges.in_flight() > 0.0)
    }
}
