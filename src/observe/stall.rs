//! Stalls: time in which an engine had requests in flight and made no progress.

use std::collections::BTreeMap;

use crate::serving::{Counter, EngineScrape, Scrape};
use crate::units::Seconds;

/// A step with a full token budget takes less than this, even on the slowest GPUs.
pub const LONGEST_STEP: Seconds = Seconds(7.5);

/// How long each engine has been stalled, as of the last scrape. It is kept apart from the windows, so that
/// a stall that spans several keeps its length.
#[derive(Clone, Debug, Default)]
pub struct Stalls(BTreeMap<String, Seconds>);

impl Stalls {
    pub(super) fn advance(&mut self, earlier: &Scrape, now: &Scrape, interval: Seconds) {
        let still = (now.engines.iter()).filter(|(name, now)| {
            earlier.engines.get(*name).is_some_and(|earlier| made_no_progress(earlier, now))
        });
        self.0 = still.map(|(name, _)| (name.clone(), self.of(name) + interval)).collect();
    }

    pub(super) fn of(&self, engine: &str) -> Seconds {
        self.0.get(engine).copied().unwrap_or_default()
    }
}

/// True if no token came and the KV cache did not grow. A long prefill gives no token, but does grow the cache.
fn made_no_progress(earlier: &EngineScrape, now: &EngineScrape) -> bool {
    let grown = now.counters.since(&earlier.counters);
    [earlier, now].iter().all(|scrape| scrape.in_flight() >= Some(1.0))
        && grown[Counter::OutputTokens] == Some(0.0)
        && grown[Counter::PromptTokens].is_none_or(|tokens| tokens == 0.0)
        && now.kv_usage <= earlier.kv_usage
}
