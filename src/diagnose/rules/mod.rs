//! One file per cause: its condition, evidence, candidate fixes and explanation.

pub mod concurrency_limit;
pub mod config_headroom;
pub mod engine_stalled;
pub mod failing_requests;
pub mod gpu_throttled;
pub mod host_overhead;
pub mod idle_gaps;
pub mod interconnect_bound;
pub mod kv_backlog;
pub mod kv_leak;
pub mod kv_pressure;
pub mod lora_slots;
pub mod low_prefix_reuse;
pub mod missed_target;
pub mod prefill_bound;
pub mod regression;
pub mod replica_imbalance;
pub mod slow_kernel;
pub mod slow_replica;
pub mod speculation_waste;
pub mod under_batching;
pub mod weights_overflow;

use serde::Serialize;

use super::evidence::{Evidence, PERSISTENT, Queue, Windows};
use super::levers::Candidate;
use crate::stats::NOISE_FLOOR;
use crate::words::percent;

pub struct Rule {
    pub title: &'static str,
    /// What is going on, when the rule fires, and what to do: the text of `explain` and the manual.
    pub meaning: &'static str,
    pub fires: &'static str,
    pub remedy: &'static str,
    pub scope: Scope,
    pub check: fn(&Evidence) -> Result<Finding, Quiet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Checked in each engine, and reported for the one that it harms most.
    Engine,
    /// Checked in each engine. Its replicas are named, unless it is found in all.
    Replica,
    /// Checked once, with the busiest engine standing for them all.
    Server,
}

/// Once is an event and twice may be chance.
const RECURRING: usize = 3;

/// Why a rule did not fire.
pub type Quiet = String;

#[derive(Clone, Debug)]
pub struct Finding {
    pub evidence: String,
    pub threshold: String,
    pub windows: Windows,
    pub confidence: Confidence,
    /// The share of a request's life that this cause takes. It ranks causes within a layer.
    pub harm: f64,
    /// The cheapest first.
    pub candidates: Vec<Candidate>,
    /// What helps when no flag does.
    pub advice: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Low,
    Medium,
    High,
}

impl Confidence {
    /// High for what held most of the time, over enough windows that this is no accident.
    fn of(windows: Windows) -> Self {
        /// Ten heads in a row come once in a thousand tries.
        const ENOUGH_WINDOWS: usize = 10;
        if windows.share() > 0.5 && windows.held >= ENOUGH_WINDOWS { Self::High } else { Self::Medium }
    }
}

fn require(holds: bool, otherwise: impl FnOnce() -> Quiet) -> Result<(), Quiet> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

impl Queue {
    /// A wait under the noise floor is no harm: no restart could be seen to mend it.
    fn require_harm(&self, awaited: &str) -> Result<(), Quiet> {
        let Windows { held, of } = self.windows;
        require(held > 0, || format!("no request waited for {awaited}"))?;
        require(self.windows.share() >= PERSISTENT, || {
            format!("a wait for {awaited} in only {held} of {of} windows")
        })?;
        require(self.delay >= NOISE_FLOOR, || {
            format!("the wait for {awaited} is only {} of a request's life", percent(self.delay))
        })?;
        require(!self.may_be_chance, || {
            format!("the wait for {awaited} may be a chance spell; a longer --duration would tell")
        })
    }

    fn threshold(&self) -> String {
        format!("the wait is {} of a request's life (fires at {})", percent(self.delay), percent(NOISE_FLOOR))
    }
}
