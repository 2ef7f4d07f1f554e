//! What a load generator saved of one run: totals and latencies as its client saw them.

use std::collections::BTreeMap;

use super::scrape::Latency;
use crate::units::{Seconds, Tokens};

/// One run of a benchmark. Its totals cover the completed requests, of which there is at least one.
#[derive(Clone, Debug)]
pub struct BenchmarkResult {
    /// The index in `engine::KINDS` of the kind of engine whose benchmark wrote this.
    pub kind: usize,
    pub model: Option<String>,
    pub settings: Option<SavedSettings>,
    /// The engine that the client was set up for, if that is not of this kind.
    pub other_engine: Option<String>,
    pub schedule: Schedule,
    pub duration: Seconds,
    pub completed: f64,
    pub failed: Option<f64>,
    pub prompt_tokens: Tokens,
    pub output_tokens: Tokens,
    /// It always has the first token, the time between tokens, and end to end.
    pub latencies: BTreeMap<Latency, LatencySummary>,
    pub speculation: Option<Speculation>,
}

/// The server's settings, as a benchmark saved them beside its figures.
#[derive(Clone, Debug)]
pub struct SavedSettings {
    /// The body of a `server_info` sample, which holds no secret.
    pub server_info: String,
    pub engines: usize,
}

/// When a benchmark sent its requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schedule {
    Stated(StatedLoad),
    /// The rate rose during the run.
    Ramp,
    /// The requests had their own times, from a trace.
    Replayed,
}

/// The load that a benchmark was told to send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StatedLoad {
    /// The most requests in flight. `None` is no limit.
    pub clients: Option<f64>,
    /// Requests a second. `None` is as fast as `clients` allows.
    pub rate: Option<f64>,
    /// The shape of the gamma distribution of the gaps between arrivals: 1 is random, less is bursty, and more is
    /// even. It is always finite.
    pub burstiness: f64,
    pub requests: f64,
}

/// One latency over a whole run.
#[derive(Clone, Debug, Default)]
pub struct LatencySummary {
    pub mean: Seconds,
    pub deviation: Option<Seconds>,
    /// Shares of the samples in rising order, each with the time that it lies under.
    pub percentiles: Vec<(f64, Seconds)>,
}

/// What speculation did for a request in a mean step.
#[derive(Clone, Copy, Debug)]
pub struct Speculation {
    pub drafted: f64,
    pub accepted: f64,
}

impl BenchmarkResult {
    pub fn mean(&self, latency: Latency) -> Option<Seconds> {
        self.latencies.get(&latency).map(|summary| summary.mean)
    }

    /// Output tokens after each request's first.
    pub fn later_tokens(&self) -> f64 {
        self.output_tokens.0 - self.completed
    }
}
