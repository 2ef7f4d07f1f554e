//! One engine's series. They move with its steps, and each of its ranks repeats some of them.

use std::collections::BTreeMap;

use super::names::{Level, Meaning};
use super::{Rank, Reading};
use crate::serving::{Adapters, Counter, Counters, EngineScrape, Speculation};
use crate::units::{Tokens, ratio};

/// The counters that have no series until their first event.
const FROM_ZERO: [Counter; 6] = [
    Counter::Preemptions,
    Counter::Errors,
    Counter::QueueSeconds,
    Counter::PrefillSeconds,
    Counter::PrefillSteps,
    Counter::Verifications,
];

/// The tokens in the largest page that an attention backend asks for.
const LARGEST_PAGE: f64 = 256.0;

/// The series of an engine's lowest rank, which is the one that has them all.
#[derive(Default)]
pub struct Scheduler {
    pub first_rank: Rank,
    levels: BTreeMap<Level, f64>,
    counters: Counters,
    prefills_ended: Option<f64>,
    decoded: Option<f64>,
    /// Prompt tokens at each attempt, in whole pages.
    attempted: Prompts,
    /// Prompt tokens at a request's first attempt, exactly. 0.5 does not count them.
    once: Option<Prompts>,
}

#[derive(Clone, Copy, Default)]
struct Prompts {
    computed: f64,
    on_gpu: f64,
    offloaded: f64,
}

impl Scheduler {
    pub fn of(readings: &[&Reading]) -> Self {
        let first_rank = readings.iter().map(|reading| reading.rank).min().unwrap_or_default();
        let mut scheduler = Self { first_rank, ..Self::default() };
        readings
            .iter()
            .filter(|reading| reading.rank == first_rank)
            .for_each(|reading| scheduler.add(reading));
        scheduler
    }

    fn add(&mut self, reading: &Reading) {
        let (value, mode) = (reading.value, || reading.labels.get("mode").unwrap_or_default());
        match reading.series.meaning {
            Meaning::Gauge(_) if value.is_nan() => {}
            Meaning::Gauge(level) => {
                let known = self.levels.entry(level).or_default();
                *known = if level == Level::Deferred { *known + value } else { known.max(value) };
            }
            Meaning::Count(counter) => self.counters.add(counter, value, true),
            Meaning::Passes => {
                self.counters.add(Counter::Steps, value, mode().starts_with("decode"));
                self.counters.add(Counter::EagerSteps, value, mode() == "decode_none");
                self.counters.add(Counter::PrefillSteps, value, mode().starts_with("prefill"));
            }
            Meaning::Tokens => {
                let decoded = self.decoded.get_or_insert_default();
                match &*mode() {
                    "decode" => *decoded += value,
                    "prefill_compute" => self.attempted.computed += value,
                    "prefill_cache" => self.attempted.on_gpu += value,
                    _ => {}
                }
            }
            Meaning::PromptTokensOnce => {
                let once = self.once.get_or_insert_default();
                match &*mode() {
                    "input" => once.computed += value,
                    "device_hit" => once.on_gpu += value,
                    _ => once.offloaded += value,
                }
            }
            Meaning::StageSeconds | Meaning::StageCount if !reading.has("stage", "prefill_forward") => {}
            Meaning::StageSeconds => self.counters.add(Counter::PrefillSeconds, value, true),
            Meaning::StageCount => *self.prefills_ended.get_or_insert_default() += value,
            _ => {}
        }
    }

    pub fn level(&self, level: Level) -> Option<f64> {
        self.levels.get(&level).copied()
    }

    /// Whether it has the series that came with 1.0.
    pub fn is_recent(&self) -> bool {
        self.once.is_some()
    }

    pub fn has_hits(&self) -> bool {
        self.attempted.on_gpu > 0.0
    }

    /// Whether the requests that ended have left no token in a pool with room for them, as with no prefix cache.
    pub fn keeps_nothing(&self) -> bool {
        // A cache is emptied only for a full pool, and keeps nothing of a request shorter than a page.
        let has_served = || {
            let (used, pool) = (self.level(Level::UsedTokens)?, self.level(Level::PoolTokens)?);
            let prompt = ratio(self.attempted.computed, self.counters[Counter::Prefills]?)?;
            let page = self.level(Level::PageTokens).unwrap_or(LARGEST_PAGE);
            Some(self.attempted.computed > pool && used < pool / 2.0 && prompt > 2.0 * page)
        };
        self.level(Level::EvictableTokens) == Some(0.0) && has_served() == Some(true)
    }

    pub fn scrape(&self) -> EngineScrape {
        let deferred = self.level(Level::Deferred);
        let page = self.level(Level::PageTokens).filter(|_| !self.is_recent()).unwrap_or(1.0).max(1.0);
        EngineScrape {
            running: self.level(Level::Running),
            waiting: self.level(Level::Waiting).map(|waiting| waiting + deferred.unwrap_or(0.0)),
            deferred,
            kv_usage: self.kv_usage().map(|usage| usage.min(1.0)),
            adapters: self.adapters(),
            counters: self.counters().without_unread(),
            speculation: self.speculation(),
            prompt_padding: Tokens((page - 1.0) / 2.0),
            ..EngineScrape::default()
        }
    }

    fn counters(&self) -> Counters {
        let mut counters = self.counters;
        // Until a prefill has ended, and in releases that do not time it, those that began are counted.
        let prefills = self.prefills_ended.or(counters[Counter::Prefills]).unwrap_or(0.0);
        // 0.5 learns a step late that a request has ended, so its decoded tokens make up for the first ones.
        let first_tokens = if self.is_recent() { prefills } else { 0.0 };
        let Prompts { computed, on_gpu, offloaded } = self.once.unwrap_or(self.attempted);
        for (counter, value) in [
            (Counter::Prefills, prefills),
            (Counter::OutputTokens, self.decoded.unwrap_or(0.0) + first_tokens),
            (Counter::PromptTokens, computed + on_gpu + offloaded),
            (Counter::ComputedPromptTokens, computed),
        ] {
            counters.set(counter, Some(value));
        }
        counters.set(Counter::OffloadedHits, self.once.and(self.level(Level::HostTokens)).map(|_| offloaded));
        FROM_ZERO.into_iter().for_each(|counter| counters.add(counter, 0.0, true));
        counters
    }

    /// Whether it counts tokens as they are made. Early releases of 0.5 count them only when a request ends.
    pub fn counts_steps(&self) -> bool {
        self.decoded.is_some()
    }

    /// The use of the fullest pool, from an exact gauge if one agrees with the rounded one.
    fn kv_usage(&self) -> Option<f64> {
        const ROUNDING: f64 = 0.0051;
        let rounded = self.level(Level::Usage)?;
        let by_tokens = self
            .level(Level::UsedTokens)
            .zip(self.level(Level::PoolTokens))
            .and_then(|(used, pool)| ratio(used, pool));
        let mut exact = self.level(Level::PoolUsage).into_iter().chain(by_tokens);
        Some(exact.find(|usage| *usage > 0.0 && (usage - rounded).abs() <= ROUNDING).unwrap_or(rounded))
    }

    /// It does not say which adapters the waiting requests ask for.
    fn adapters(&self) -> Option<Adapters> {
        let slots = self.level(Level::AdapterSlots).filter(|slots| *slots > 0.0)?;
        Some(Adapters { slots, wanted: self.level(Level::AdaptersRunning)?, stated_at: 0.0 })
    }

    /// What a request's steps gave since the last report.
    fn speculation(&self) -> Option<Speculation> {
        let given = self.level(Level::TokensPerStep).filter(|tokens| *tokens >= 1.0)?;
        // Where the tokens of a step have no gauge, the share is of all of them: the drafts, and the one that is sure.
        let verified = (self.level(Level::VerifiedTokens).filter(|tokens| *tokens > 0.0))
            .or_else(|| ratio(given, self.level(Level::AcceptedShare)?).map(f64::round))?;
        Some(Speculation { drafted: (verified - 1.0).max(given - 1.0), accepted: given - 1.0 })
    }
}
