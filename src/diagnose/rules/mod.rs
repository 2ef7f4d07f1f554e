//! One file per cause: its condition, evidence, candidate fixes and explanation.

/// Returns from a rule with the reason why it does not fire, unless the condition holds.
macro_rules! require {
    ($holds:expr, $($reason:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($reason)+));
        }
    };
}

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
pub mod slow_steps;
pub mod speculation_waste;
pub mod under_batching;
pub mod weights_overflow;

use super::candidate::Candidate;
use super::cause::Cause;
use super::confidence::{Confidence, Windows};
use super::evidence::{Evidence, PERSISTENT, Queue, QueueReason};
use crate::stats::NOTABLE_WAIT;
use crate::words::percent;

/// The check for one cause, with its text.
pub struct Rule {
    pub title: &'static str,
    /// What is going on, when the rule fires, and what to do: the text of `profile explain` and the manual.
    /// They name an engine's flags by the fields of `Spelling`, as in `{seats}`.
    pub meaning: &'static str,
    pub fires: &'static str,
    pub remedy: &'static str,
    pub scope: Scope,
    pub check: fn(&Evidence) -> Result<Finding, NotFired>,
}

/// Where a rule is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Checked in each engine, and reported for the one that it harms most.
    Engine,
    /// Checked in each engine. Its replicas are named, unless it is found in all.
    Replica,
    /// Checked once, with the busiest engine standing for all engines.
    Server,
}

/// The fewest times that something must happen for it not to be taken for chance.
const RECURRING: usize = 3;

/// Why a rule did not fire.
pub type NotFired = String;

/// What a rule that fired has to say.
#[derive(Clone, Debug)]
pub struct Finding {
    /// What was measured, in sentences for the user.
    pub evidence: String,
    /// The reading that made the rule fire, beside the level from which it fires.
    pub threshold: String,
    pub windows: Windows,
    pub confidence: Confidence,
    /// The harm as a share, usually of a request's latency. It ranks causes within a layer.
    pub harm: f64,
    /// The candidate fixes, the cheapest first.
    pub candidates: Vec<Candidate>,
    /// What helps when no flag does.
    pub advice: String,
    /// Causes that this finding explains, beside those that its cause always silences. They may be of earlier layers.
    pub symptoms: &'static [Cause],
}

/// The text of `Finding::threshold`: what was read, and the share from which the rule fires.
fn fires_at(reading: String, least: f64) -> String {
    format!("{reading} (fires at {})", percent(least))
}

/// The `Finding::threshold` of a wait that a benchmark's totals bound from below.
fn waits_at_least(delay: f64) -> String {
    fires_at(format!("the wait is at least {} of a request's life", percent(delay)), NOTABLE_WAIT)
}

impl Windows {
    /// Whether the condition held in a large enough share of the windows, and too often to be chance.
    fn recur(self) -> bool {
        self.share() >= PERSISTENT && self.held >= RECURRING
    }
}

impl Queue {
    /// Succeeds only if the queue is frequent, long, and not explained by chance.
    fn require_harm(&self, awaited: &str) -> Result<(), NotFired> {
        let (windows @ Windows { held, of }, delay) = (self.windows, percent(self.delay));
        require!(held > 0, "no request waited for {awaited}");
        require!(windows.share() >= PERSISTENT, "a wait for {awaited} in only {held} of {of} windows");
        require!(self.delay >= NOTABLE_WAIT, "the wait for {awaited} is only {delay} of a request's life");
        require!(
            !self.may_be_chance,
            "the wait for {awaited} may be a chance spell; a longer --duration would tell"
        );
        Ok(())
    }

    /// The finding of a rule that fires on this queue.
    fn finding(&self, evidence: String, candidates: Vec<Candidate>, advice: impl Into<String>) -> Finding {
        let wait = format!("the wait is {} of a request's life", percent(self.delay));
        Finding {
            evidence,
            threshold: fires_at(wait, NOTABLE_WAIT),
            windows: self.windows,
            confidence: Confidence::of(self.windows),
            harm: self.delay,
            candidates,
            advice: advice.into(),
            symptoms: &[],
        }
    }
}
