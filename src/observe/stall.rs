//! Time in which an engine held requests and did nothing for them.

use std::collections::BTreeMap;

use crate::serving::{Counter, EngineScrape, Scrape};
use crate::units::Seconds;

/// A full token budget on the slowest GPUs takes less than this.
pub const LONGEST_STEP: Seconds = Seconds(7.5);

/// For how long each engine has stood still, as of the last scrape. Kept apart from the windows, so that a
/// stall is whole however they cut it.
#[derive(Clone, Debug, Default)]
pub struct Stalls(BTreeMap<String, Seconds>);

impl Stalls {
    pub(super) fn advance(&mut self, earlier: &Scrape, now: &Scrape, interval: Seconds) {
        let still = (now.engines.iter()).filter(|(name, now)| {
            earlier.engines.get(*name).is_some_and(|earlier| stands_still(earlier, now))
        });
        self.0 = still.map(|(name, _)| (name.clone(), self.of(name) + interval)).collect();
    }

    pub(super) fn of(&self, engine: &str) -> Seconds {
        self.0.get(engine).copied().unwrap_or_default()
    }
}

/// A long prompt gives no token either, but it makes the KV cache grow.
fn stands_still(earlier: &EngineScrape, now: &EngineScrape) -> bool {
    let grown = now.counters.since(&earlier.counters);
    [earlier, now].iter().all(|scrape| scrape.in_flight() >= Some(1.0))
        && grown[Counter::OutputTokens] == Some(0.0)
        && grown[Counter::PromptTokens].is_none_or(|tokens| tokens == 0.0)
        && now.kv_usage <= earlier.kv_usage
}
