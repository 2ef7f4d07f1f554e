//! One scrape of a server's metrics, reduced to the series that are used, whatever its engine calls them.

use std::collections::BTreeMap;

use super::benchmark::Speculation;
use super::counters::{Counter, Counters};
use crate::units::{Bytes, Tokens};

/// A latency that engines keep a histogram of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Latency {
    FirstToken,
    /// Every gap between two tokens.
    BetweenTokens,
    /// Each request's mean time per output token after its first.
    PerOutputToken,
    EndToEnd,
}

impl Latency {
    pub const ALL: [Self; 4] = [Self::FirstToken, Self::BetweenTokens, Self::PerOutputToken, Self::EndToEnd];

    /// The field's short name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::FirstToken => "ttft",
            Self::BetweenTokens => "itl",
            Self::PerOutputToken => "tpot",
            Self::EndToEnd => "e2e",
        }
    }

    pub fn includes_queue(self) -> bool {
        matches!(self, Self::FirstToken | Self::EndToEnd)
    }
}

/// A request's length in tokens that engines keep a histogram of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Length {
    Prompt,
    /// The part of a prompt that no cache had.
    ComputedPrompt,
    Output,
}

/// What a histogram counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quantity {
    Latency(Latency),
    Length(Length),
}

/// A cumulative histogram: each bucket's upper edge in seconds or tokens, with the count at or under it.
pub type Buckets = Vec<(f64, f64)>;

/// The settings that an engine exports with its metrics, by label. Only the engine's folder reads them.
pub type SettingLabels = BTreeMap<&'static str, String>;

/// One engine's gauges, counters and histograms at one moment.
#[derive(Clone, Debug, Default)]
pub struct EngineScrape {
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    /// Requests that wait for something other than capacity: a LoRA slot, a KV transfer, a grammar.
    pub deferred: Option<f64>,
    pub kv_usage: Option<f64>,
    pub asleep: bool,
    pub adapters: Option<Adapters>,
    /// What drafts gave of late, for an engine that does not count them.
    pub speculation: Option<Speculation>,
    /// The tokens that the counters add to a mean prompt, by rounding it up to whole blocks.
    pub prompt_padding: Tokens,
    pub counters: Counters,
    pub histograms: BTreeMap<Quantity, Buckets>,
}

/// How many LoRA adapters a batch can hold, and how many the requests in flight ask for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adapters {
    pub slots: f64,
    pub wanted: f64,
    /// When the engine last updated these figures.
    pub stated_at: f64,
}

/// One process that times the requests of all of a server's engines. Its counters are stored with the first engine.
///
/// The engines of such a server write their gauges only now and then, and not after each step.
#[derive(Clone, Copy, Debug)]
pub struct FrontEnd {
    /// The requests that it has not answered. That may leave out those whose stream has begun.
    pub unanswered: f64,
    /// The requests that have had a first token and no end, where `unanswered` leaves them out. It is a difference of
    /// counters, and drifts with each request that ends in an unusual way.
    pub streaming: f64,
}

/// One server's metrics at one moment.
#[derive(Clone, Debug, Default)]
pub struct Scrape {
    /// The index in `engine::KINDS` of the kind of engine that wrote this scrape.
    pub kind: usize,
    pub engines: BTreeMap<String, EngineScrape>,
    pub model_name: Option<String>,
    pub front_end: Option<FrontEnd>,
    pub settings: Option<SettingLabels>,
    /// Settings that may appear or change while the server runs, and so are no sign of a restart.
    pub late_settings: SettingLabels,
    /// The host memory that extends one engine's prefix cache. It is no part of `settings`, as it appears only after the
    /// first step.
    pub kv_offload: Option<Bytes>,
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
    /// Whether this scrape looks truncated: it lacks digits, engines or counters that `other` has.
    pub fn is_cut_short_of(&self, other: &Self) -> bool {
        self.lacks_digits_of(other)
            || other.engines.keys().any(|name| !self.engines.contains_key(name))
            || self.beside(other).any(|(own, others)| own.or(others) != *own)
    }

    /// Whether this reply ends in mid-line although `other` did not, so that its last number may be truncated.
    pub fn lacks_digits_of(&self, other: &Self) -> bool {
        self.ends_in_mid_line && !other.ends_in_mid_line
    }

    /// Whether both replies end in a line feed, or neither does.
    pub fn ends_like(&self, other: &Self) -> bool {
        self.ends_in_mid_line == other.ends_in_mid_line
    }

    /// Pairs the present and the earlier counters of each engine that is in both scrapes.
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

    /// Whether the server restarted. With several API servers there is no start time, so a fallen counter counts too.
    pub fn follows_restart_of(&self, earlier: &Self) -> bool {
        let fallen = self.beside(earlier).map(|(now, before)| now.fallen_since(before)).max().unwrap_or(0);
        let is_another =
            differ(&self.started_at, &earlier.started_at) || differ(&self.settings, &earlier.settings);
        // A truncated reply lowers at most one counter, so one fall means a restart only if the reply is whole.
        fallen > 1 || fallen == 1 && !self.is_cut_short_of(earlier) || is_another && self.ends_like(earlier)
    }
}

fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
    one.is_some() && other.is_some() && one != other
}
