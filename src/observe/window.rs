//! What happened between scrapes, in a bounded number of windows.

use std::ops::Range;

use super::front_end::{self, Counted};
use super::stall::{LONGEST_STEP, Stalls};
use super::timeline::Mergeable;
use crate::serving::{Counter, Counters, EngineScrape, Scrape};
use crate::stats::GaugeStats;
use crate::units::{Seconds, Tokens, ratio};

/// Two minutes of windows are kept whole. Beyond that, neighbours merge, so memory does not grow with the duration.
pub const MOST_WINDOWS: usize = 128;

/// What one engine, or the whole server, did over some time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub duration: Seconds,
    pub counts: Counters,
    pub running: GaugeStats,
    /// Requests whose prompt is being loaded from outside the GPU are in flight, but do not count as waiting.
    pub waiting: GaugeStats,
    pub in_flight: GaugeStats,
    /// The requests in flight at the end, less those at the start. With the finished ones, it gives the arrivals.
    pub in_flight_growth: f64,
    pub kv_usage: GaugeStats,
    /// 1 at a scrape that found a request running, else 0.
    pub occupied: GaugeStats,
    /// The gauges at the scrapes that found requests waiting for a seat or for KV cache.
    pub queue: QueueGauges,
    /// For one engine only: its longest stall up to any scrape, and its stall as of the last scrape.
    pub longest_stall: Seconds,
    pub last_stall: Seconds,
    /// The engine's total time in stalls that are longer than any step.
    pub stalled: Seconds,
    /// The use of the KV cache at the scrapes that found no request in flight.
    pub kv_unowned: GaugeStats,
    /// 1 at a scrape that found the engine put to sleep, else 0.
    pub asleep: GaugeStats,
    pub adapter_slots: GaugeStats,
    pub adapters_wanted: GaugeStats,
    /// The prefix cache's hit rate since the engine started, as of the last scrape.
    pub lifetime_prefix_hits: Option<f64>,
}

/// The gauges at the scrapes that found a queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueGauges {
    pub waiting: GaugeStats,
    pub running: GaugeStats,
    pub kv_usage: GaugeStats,
}

/// What a server and each of its engines did between two scrapes.
#[derive(Clone, Debug, Default)]
pub struct Window {
    /// With a restart inside the window, `end - start` is longer than the window's duration.
    pub start: Seconds,
    pub end: Seconds,
    pub server: Activity,
    /// Not a map, which would reserve room for eleven entries in each window of each replica.
    engines: Vec<(String, Activity)>,
}

impl Activity {
    fn new(duration: Seconds, counts: Counters, now: &EngineScrape) -> Self {
        let in_flight = now.in_flight();
        let blocked = now.waiting.map(|waiting| waiting - now.deferred.unwrap_or(0.0));
        let queue = blocked.filter(|blocked| *blocked > 0.0).map(|blocked| QueueGauges {
            waiting: GaugeStats::of(Some(blocked)),
            running: GaugeStats::of(now.running),
            kv_usage: GaugeStats::of(now.kv_usage),
        });
        // The engine counts a request as deferred both while it loads and while it lacks an adapter.
        let is_loading = counts[Counter::OffloadedHits] > Some(0.0)
            && now.adapters.is_none_or(|adapters| adapters.wanted <= adapters.slots);
        let waiting = if is_loading { blocked.map(|blocked| blocked.max(0.0)) } else { now.waiting };
        Self {
            duration,
            counts,
            running: GaugeStats::of(now.running),
            waiting: GaugeStats::of(waiting),
            in_flight: GaugeStats::of(in_flight),
            kv_usage: GaugeStats::of(now.kv_usage),
            occupied: GaugeStats::of(now.running.map(|running| running.min(1.0))),
            queue: queue.unwrap_or_default(),
            kv_unowned: GaugeStats::of(now.kv_usage.filter(|_| in_flight == Some(0.0))),
            asleep: GaugeStats::of(Some(f64::from(now.asleep))),
            adapter_slots: GaugeStats::of(now.adapters.map(|adapters| adapters.slots)),
            adapters_wanted: GaugeStats::of(now.adapters.map(|adapters| adapters.wanted)),
            lifetime_prefix_hits: Self { counts: now.counters, ..Self::default() }.prefix_hits(),
            ..Self::default()
        }
    }

    fn then(self, next: &Self) -> Self {
        Self {
            duration: self.duration + next.duration,
            counts: self.counts.plus(&next.counts),
            running: self.running.plus(next.running),
            waiting: self.waiting.plus(next.waiting),
            in_flight: self.in_flight.plus(next.in_flight),
            in_flight_growth: self.in_flight_growth + next.in_flight_growth,
            kv_usage: self.kv_usage.plus(next.kv_usage),
            occupied: self.occupied.plus(next.occupied),
            queue: QueueGauges {
                waiting: self.queue.waiting.plus(next.queue.waiting),
                running: self.queue.running.plus(next.queue.running),
                kv_usage: self.queue.kv_usage.plus(next.queue.kv_usage),
            },
            longest_stall: self.longest_stall.max(next.longest_stall),
            last_stall: next.last_stall,
            stalled: self.stalled + next.stalled,
            kv_unowned: self.kv_unowned.plus(next.kv_unowned),
            asleep: self.asleep.plus(next.asleep),
            adapter_slots: self.adapter_slots.plus(next.adapter_slots),
            adapters_wanted: self.adapters_wanted.plus(next.adapters_wanted),
            lifetime_prefix_hits: next.lifetime_prefix_hits,
        }
    }

    pub fn total<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        parts.into_iter().fold(Self::default(), Self::then)
    }

    /// What several servers did at the same time.
    pub(super) fn together(duration: Seconds, parts: impl Iterator<Item = Self> + Clone) -> Self {
        let all = |level: fn(&Self) -> GaugeStats| parts.clone().map(move |part| level(&part));
        Self {
            duration,
            counts: parts.clone().fold(Counters::default(), |sum, part| sum.plus(&part.counts)),
            running: GaugeStats::stacked(all(|part| part.running)),
            waiting: GaugeStats::stacked(all(|part| part.waiting)),
            in_flight: GaugeStats::stacked(all(|part| part.in_flight)),
            in_flight_growth: parts.clone().map(|part| part.in_flight_growth).sum(),
            kv_usage: all(|part| part.kv_usage).sum(),
            occupied: all(|part| part.occupied)
                .reduce(|most, level| if level.mean() > most.mean() { level } else { most })
                .unwrap_or_default(),
            queue: QueueGauges {
                waiting: GaugeStats::stacked(all(|part| part.queue.waiting)),
                running: GaugeStats::stacked(all(|part| part.queue.running)),
                kv_usage: all(|part| part.queue.kv_usage).sum(),
            },
            // The other fields describe one engine, and cannot be summed.
            ..Self::default()
        }
    }

    pub fn per_second(&self, counter: Counter) -> Option<f64> {
        ratio(self.counts[counter]?, self.duration.0)
    }

    pub fn per(&self, amount: Counter, whole: Counter) -> Option<f64> {
        ratio(self.counts[amount]?, self.counts[whole]?)
    }

    pub fn has_traffic(&self) -> bool {
        self.in_flight.peak() > Some(0.0) || self.has_tokens()
    }

    pub fn was_always_queued(&self) -> bool {
        self.queue.waiting.count() >= self.in_flight.count()
    }

    pub fn has_tokens(&self) -> bool {
        self.counts[Counter::OutputTokens] > Some(0.0) || self.counts[Counter::PromptTokens] > Some(0.0)
    }

    /// The prompt tokens that were not found in a cache. Before 0.16 only the hit rate tells.
    pub fn computed_prompt_tokens(&self) -> Option<Tokens> {
        let by_hit_rate = || {
            let share = |hits| self.per(hits, Counter::PrefixQueries).unwrap_or(0.0);
            let hits = share(Counter::PrefixHits) + share(Counter::OffloadedHits);
            Some(self.counts[Counter::PromptTokens]? * (1.0 - hits.min(1.0)))
        };
        self.counts[Counter::ComputedPromptTokens].or_else(by_hit_rate).map(Tokens)
    }

    /// The share of prompt tokens found in a cache, on the GPU or outside it.
    pub fn prefix_hits(&self) -> Option<f64> {
        self.counts[Counter::ComputedPromptTokens].or(self.counts[Counter::PrefixQueries])?;
        Some((1.0 - ratio(self.computed_prompt_tokens()?.0, self.counts[Counter::PromptTokens]?)?).max(0.0))
    }

    /// The part of [`Self::prefix_hits`] that was found outside the GPU.
    pub fn offloaded_hits(&self) -> Option<f64> {
        Some(self.per(Counter::OffloadedHits, Counter::PromptTokens)?.min(self.prefix_hits()?))
    }

    pub fn prompt_length(&self) -> Option<Tokens> {
        ratio(self.counts[Counter::PromptTokens]?, self.prompts()?).map(Tokens)
    }

    /// The requests whose prompt is among the counted prompt tokens.
    pub fn prompts(&self) -> Option<f64> {
        self.counts[Counter::Prefills].or(self.counts[Counter::FirstTokens])
    }

    pub fn output_length(&self) -> Option<Tokens> {
        self.per(Counter::FinishedOutputTokens, Counter::Completions).map(Tokens)
    }

    /// Output tokens after each request's first: the divisor of the time between tokens.
    pub fn later_tokens(&self) -> Option<f64> {
        Some(self.counts[Counter::TokenGaps]? + self.counts[Counter::AcceptedTokens].unwrap_or(0.0))
    }

    /// The tokens that one step gives a request. It is above 1 with speculation.
    pub fn tokens_per_gap(&self) -> f64 {
        1.0 + self.per(Counter::AcceptedTokens, Counter::TokenGaps).unwrap_or(0.0)
    }

    /// The mean time between two steps of a decoding request.
    pub fn step_time(&self) -> Option<Seconds> {
        self.per(Counter::TokenGapSeconds, Counter::TokenGaps).map(Seconds)
    }

    pub fn time_per_token(&self) -> Option<Seconds> {
        Some(self.step_time()? / self.tokens_per_gap())
    }

    pub fn time_to_first_token(&self) -> Option<Seconds> {
        self.per(Counter::FirstTokenSeconds, Counter::FirstTokens).map(Seconds)
    }

    /// A mean request's time in the API server, and waiting for the step that runs when it arrives.
    pub fn time_outside_engine(&self) -> Option<Seconds> {
        let mean = |counter| self.per(counter, Counter::Completions).map(Seconds);
        let inference = mean(Counter::InferenceSeconds).filter(|time| time.0 > 0.0)?;
        Some(mean(Counter::CompletionSeconds)? - mean(Counter::QueueSeconds)? - inference)
    }

    /// What a mean first token takes beyond the queue and the prefill, on a server whose front end times it. The two
    /// sides count a request at different moments, so the lesser of two ways to take the mean is used.
    pub fn time_before_scheduler(&self) -> Option<Seconds> {
        let inside = self.counts[Counter::QueueSeconds]?
            + self.counts[Counter::PrefillSeconds].filter(|time| *time > 0.0)?;
        let requests = self.counts[Counter::Prefills]?.min(self.counts[Counter::FirstTokens]?);
        Some(self.time_to_first_token()? - Seconds(ratio(inside, requests)?))
    }

    /// Tokens are counted, but the histograms of latencies and lengths are missing.
    pub fn lacks_histograms(&self) -> bool {
        self.counts[Counter::OutputTokens].is_some() && self.counts[Counter::FirstTokens].is_none()
    }

    /// The mean running requests. Under one, the counters are used too: the gauge misses requests between scrapes.
    pub fn mean_running(&self) -> Option<f64> {
        let gauge = self.running.mean()?;
        Some(if gauge < 1.0 { gauge.max(self.decoding().unwrap_or(0.0)) } else { gauge })
    }

    /// The share of the time spent in steps. Above 1 where several API servers each count the same steps.
    pub fn stepping_share(&self) -> Option<f64> {
        Some(self.per_second(Counter::Steps)? * self.step_time()?.0)
    }

    /// The time that requests spent in steps, summed over the requests.
    pub fn seconds_in_steps(&self) -> Option<f64> {
        Some(self.counts[Counter::TokenGapSeconds]? + self.counts[Counter::PrefillSeconds].unwrap_or(0.0))
    }

    /// The time in which the engine had work, by the counters alone.
    pub fn busy_time(&self) -> Option<Seconds> {
        let first_tokens = self.per(Counter::FirstTokens, Counter::Steps).unwrap_or(0.0);
        let batch = self.per(Counter::TokenGaps, Counter::Steps)? + first_tokens;
        Some(Seconds(self.seconds_in_steps()? / batch.max(1.0)))
    }

    /// The tokens in a mean step. The iteration histogram cannot tell: it counts a prompt when it ends.
    pub fn tokens_per_step(&self) -> Option<Tokens> {
        let drafts = self.counts[Counter::DraftTokens].unwrap_or(0.0);
        let tokens = self.computed_prompt_tokens()?.0 + self.counts[Counter::TokenGaps]? + drafts;
        ratio(tokens * self.step_time()?.0, self.duration.0 * self.occupied.mean()?).map(Tokens)
    }

    /// How many requests like the running ones the KV pool holds.
    pub fn kv_capacity(&self) -> Option<f64> {
        ratio(self.running.mean()?, self.kv_usage.mean()?).filter(|requests| *requests > 0.0)
    }

    /// The mean number of requests that were decoding, by Little's law.
    pub fn decoding(&self) -> Option<f64> {
        self.per_second(Counter::TokenGapSeconds).filter(|decoding| *decoding > 0.0)
    }

    /// Whether every seat was taken while requests waited. A scrape can fall between a request's
    /// end and its successor's admission, so it may miss those that end within a few steps.
    pub fn queue_is_at(&self, seats: f64, total: &Self) -> bool {
        const STEPS_TO_REFILL: f64 = 4.0;
        /// Where the requests that end are not counted, their answers are taken to be short ones.
        const SHORT_ANSWER: f64 = 100.0;
        let uncounted = if total.counts[Counter::Finished].is_none() { SHORT_ANSWER.recip() } else { 0.0 };
        let ending_per_step = total.per(Counter::Finished, Counter::TokenGaps).unwrap_or(uncounted) * seats;
        let readings = self.queue.running.count();
        // A mean over several readings is seldom whole, so it gets half a seat for rounding.
        let allowance = (STEPS_TO_REFILL * ending_per_step).round() + if readings > 1.0 { 0.5 } else { 0.0 };
        self.queue.running.mean().is_some_and(|running| running >= seats - allowance.min(seats / 4.0))
    }

    /// Whether the KV pool had no room for the next request while requests waited.
    /// `entry_share` is the share of the pool that a mean request takes at its start, where that is known.
    pub fn queue_lacks_kv(&self, entry_share: Option<f64>) -> bool {
        /// The request that blocks a queue tends to be a long one, so it is taken as this many times the mean.
        const LONG_PROMPT: f64 = 2.0;
        /// The share of the pool that stays free: V0 keeps 1% back, and the last blocks are never all in use at once.
        const NEVER_USED: f64 = 0.02;
        let (Some(usage), Some(running)) = (self.queue.kv_usage.mean(), self.queue.running.mean()) else {
            return false;
        };
        let held_by_one = ratio(usage, running).unwrap_or(0.0);
        1.0 - usage < (LONG_PROMPT * held_by_one.min(entry_share.unwrap_or(1.0))).max(NEVER_USED)
    }
}

impl Window {
    /// The window from an `earlier` scrape to the one `now`. Without `earlier`, the process is new and counts from 0.
    pub fn new<'a>(
        earlier: Option<&'a Scrape>,
        now: &'a Scrape,
        Range { start, end }: Range<Seconds>,
    ) -> Self {
        let duration = end - start;
        let counted = |(name, now): (&'a String, &'a EngineScrape)| {
            let earlier = earlier.map_or(Some(None), |earlier| earlier.engines.get(name).map(Some))?;
            let counts = earlier.map_or(now.counters, |then| now.counters.since(&then.counters));
            Some((name, Counted { counts, earlier, now }))
        };
        let (names, mut counted): (Vec<_>, Vec<_>) = now.engines.iter().filter_map(counted).unzip();
        if now.front_end.is_some() {
            front_end::complete(&mut counted, duration);
        }
        let mut engines = Vec::with_capacity(now.engines.len());
        engines.extend(names.into_iter().zip(counted).map(|(name, Counted { counts, earlier, now })| {
            let was_in_flight = earlier.map_or(Some(0.0), EngineScrape::in_flight);
            let in_flight_growth = now.in_flight().zip(was_in_flight).map_or(0.0, |(now, then)| now - then);
            (name.clone(), Activity { in_flight_growth, ..Activity::new(duration, counts, now) })
        }));
        let sum = |pick: fn(&EngineScrape) -> Option<f64>| {
            now.engines.values().filter_map(pick).reduce(|a, b| a + b)
        };
        let together = EngineScrape {
            running: sum(|engine| engine.running),
            waiting: sum(|engine| engine.waiting),
            deferred: sum(|engine| engine.deferred),
            kv_usage: sum(|engine| engine.kv_usage).map(|usage| usage / now.engines.len() as f64),
            ..EngineScrape::default()
        };
        let counts = engines.iter().fold(Counters::default(), |sum, (_, engine)| sum.plus(&engine.counts));
        let in_flight_growth = engines.iter().map(|(_, engine)| engine.in_flight_growth).sum();
        let server = Activity { in_flight_growth, ..Activity::new(duration, counts, &together) };
        Self { start, end, server, engines }
    }

    pub(super) fn with_stalls(mut self, stalls: &Stalls) -> Self {
        for (name, engine) in &mut self.engines {
            let counted = |stall: Seconds| if stall > LONGEST_STEP { stall } else { Seconds(0.0) };
            let stall = stalls.of(name);
            engine.stalled = counted(stall) - counted(stall - engine.duration);
            (engine.longest_stall, engine.last_stall) = (stall, stall);
        }
        self
    }

    pub(super) fn within_last(&self, time: Seconds) -> Self {
        Self { start: self.start.max(self.end - time), ..self.clone() }
    }

    pub(super) fn engine(&self, name: &str) -> Option<&Activity> {
        self.engines.iter().find(|(known, _)| known == name).map(|(_, activity)| activity)
    }

    /// The part of this window between two times, with the counts prorated. It has the gauges only if the window covers
    /// the midpoint, because blending two readings would hide how they vary.
    pub(super) fn part(&self, from: Seconds, to: Seconds) -> Activity {
        let share = ((to.min(self.end) - from.max(self.start)) / (self.end - self.start)).max(0.0);
        let middle = (from + to) / 2.0;
        let gauges =
            if self.start < middle && middle <= self.end { self.server } else { Activity::default() };
        let (counts, in_flight_growth) =
            (self.server.counts.times(share), self.server.in_flight_growth * share);
        Activity { duration: to - from, counts, in_flight_growth, ..gauges }
    }
}

impl Mergeable for Window {
    const MOST_KEPT: usize = MOST_WINDOWS;

    fn merge(&mut self, next: &Self) {
        self.end = next.end;
        self.server = self.server.then(&next.server);
        for (name, activity) in &next.engines {
            match self.engines.iter_mut().find(|(known, _)| known == name) {
                Some((_, merged)) => *merged = merged.then(activity),
                None => self.engines.push((name.clone(), *activity)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::timeline::Timeline;

    #[test]
    fn offloaded_prompts_are_hits_and_their_loading_is_no_queue() {
        let second = |offloaded: u32| {
            let scrape = Scrape::parse(&format!(
                "vllm:num_requests_running 4\nvllm:num_requests_waiting 3\n\
                 vllm:num_requests_waiting_by_reason{{reason=\"deferred\"}} 2\nvllm:prompt_tokens_total 1000\n\
                 vllm:prefix_cache_queries_total 1000\nvllm:prefix_cache_hits_total 250\n\
                 vllm:external_prefix_cache_hits_total {offloaded}\n"
            ));
            Window::new(None, &scrape.unwrap(), Seconds(0.0)..Seconds(1.0)).server
        };
        let loading = second(500);
        assert_eq!((loading.prefix_hits(), loading.offloaded_hits()), (Some(0.75), Some(0.5)));
        assert_eq!((loading.waiting.mean(), loading.in_flight.mean()), (Some(1.0), Some(7.0)));
        assert_eq!(second(0).waiting.mean(), Some(3.0));
    }

    #[test]
    fn a_day_fits_in_a_bounded_number_of_even_windows_and_loses_nothing() {
        let scrape = |tokens| Scrape::parse(&format!("vllm:generation_tokens_total {tokens}")).unwrap();
        let second = Window::new(Some(&scrape(0)), &scrape(7), Seconds(0.0)..Seconds(1.0));
        let mut timeline = Timeline::default();
        (0..86_400).for_each(|_| timeline.push(second.clone()));
        let windows = timeline.entries;
        assert_eq!(windows.len(), 85);
        assert!(windows[..84].iter().all(|window| window.server.duration == Seconds(1024.0)));
        let total = Activity::total(windows.iter().map(|window| &window.server));
        assert_eq!(total.counts[Counter::OutputTokens], Some(7.0 * 86_400.0));
    }
}
