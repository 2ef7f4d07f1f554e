//! One scrape of a server's metrics, reduced to the series that are used, whatever its engine calls them.

use std::collections::BTreeMap;

use super::counters::{Counter, Counters};
use crate::units::Tokens;

/// A latency that engines keep a histogram of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Latency {
    FirstToken,
    BetweenTokens,
    EndToEnd,
}

/// Upper edges in seconds, each with the count at or under it.
pub type Buckets = Vec<(f64, f64)>;

/// The settings that an engine exports with its metrics, by label. Only the engine's folder reads them.
pub type SettingLabels = BTreeMap<&'static str, String>;

/// One engine's gauges, counters and histograms at one moment.
#[derive(Clone, Debug, Default)]
pub struct EngineScrape {
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    /// Waiting for something other than room: a LoRA slot, a KV transfer, a grammar.
    pub deferred: Option<f64>,
    pub kv_usage: Option<f64>,
    pub asleep: bool,
    pub adapters: Option<Adapters>,
    pub counters: Counters,
    pub latencies: BTreeMap<Latency, Buckets>,
}

/// The LoRA adapters that a batch can hold, and those that the requests in flight ask for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adapters {
    pub slots: f64,
    pub wanted: f64,
    /// When the engine last wrote them.
    pub stated_at: f64,
}

/// One server's metrics at one moment.
#[derive(Clone, Debug, Default)]
pub struct Scrape {
    /// The place in `engine::KINDS` of the kind of engine that wrote it.
    pub kind: usize,
    pub engines: BTreeMap<String, EngineScrape>,
    pub model_name: Option<String>,
    pub settings: Option<SettingLabels>,
    pub started_at: Option<f64>,
    /// The reply did not end with a line feed, so its last number may lack digits.
    pub ends_in_mid_line: bool,
}

impl EngineScrape {
    pub fn in_flight(&self) -> Option<f64> {
        Some(self.running? + self.waiting.unwrap_or(0.0))
    }
}

impl Scrape {
    /// Whether it lacks something that `other` has, as a reply does that was cut off on its way.
    pub fn is_cut_short_of(&self, other: &Self) -> bool {
        self.lacks_digits_of(other)
            || other.engines.keys().any(|name| !self.engines.contains_key(name))
            || self.beside(other).any(|(own, others)| own.or(others) != *own)
    }

    /// A sender that ends its other replies with a line feed did not end this one.
    pub fn lacks_digits_of(&self, other: &Self) -> bool {
        self.ends_in_mid_line && !other.ends_in_mid_line
    }

    /// Neither lacks digits of the other.
    pub fn ends_like(&self, other: &Self) -> bool {
        self.ends_in_mid_line == other.ends_in_mid_line
    }

    /// The counters of each engine that is in both.
    fn beside<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (&'a Counters, &'a Counters)> {
        (self.engines.iter())
            .filter_map(|(name, now)| Some((&now.counters, &earlier.engines.get(name)?.counters)))
    }

    pub fn total(&self, pick: impl Fn(&EngineScrape) -> Option<f64>) -> f64 {
        self.engines.values().filter_map(pick).fold(0.0, |sum, value| sum + value)
    }

    /// `None` if any engine has no reading.
    pub fn output_tokens(&self) -> Option<Tokens> {
        self.engines.values().map(|engine| engine.counters[Counter::OutputTokens].map(Tokens)).sum()
    }

    /// With several API servers there is no start time, so a counter that fell is a sign too.
    pub fn follows_restart_of(&self, earlier: &Self) -> bool {
        let fallen = self.beside(earlier).map(|(now, before)| now.fallen_since(before)).max().unwrap_or(0);
        let is_another =
            differ(&self.started_at, &earlier.started_at) || differ(&self.settings, &earlier.settings);
        // A cut within a number, or between the parts of a sum, changes the one figure that it runs through.
        fallen > 1 || fallen == 1 && !self.is_cut_short_of(earlier) || is_another && self.ends_like(earlier)
    }
}

fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
    one.is_some() && other.is_some() && one != other
}
