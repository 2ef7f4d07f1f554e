//! Turns one saved reply of `/metrics`, or two, into an observation of one window.
//!
//! A reply has gauges for one moment. Where that found a queue they are kept, as they say what it waits for. Otherwise
//! the means that Little's law gives stand in for them, and the KV cache stays unread.

use std::collections::BTreeMap;

use super::basis::{Basis, SavedPeriod};
use super::fleet::{Fleet, Observer};
use super::histogram::Histogram;
use super::window::{Activity, Window};
use crate::sample::Sample;
use crate::serving::{Counter, EngineScrape, Latency, Quantity, Scrape};
use crate::source::saved::scrapes::Reply;
use crate::stats::Estimate;
use crate::units::{Seconds, ratio};
use crate::words::round_duration;

/// Steps count as alike while a mean token takes under this many times as long as a step with a small batch. The time
/// that the engine was busy may then seem as many times too long.
const ALIKE: f64 = 2.0;

/// How long after the first reply the second may have been saved.
#[derive(Clone, Copy, Default)]
pub struct Apart {
    pub typed: Option<Seconds>,
    pub by_file_times: Option<Seconds>,
}

/// `described` is what the user said of the server. Two replies may come in either order.
pub fn observe(
    reply: Reply,
    other: Option<Reply>,
    apart: Apart,
    described: impl Iterator<Item = Sample>,
) -> Result<Fleet, String> {
    let is_since_start = other.is_none();
    let mut pairs = match other {
        Some(other) => in_order(reply, other)?,
        None => reply.into_iter().map(|(name, scrape)| (name, at_start(&scrape), scrape)).collect(),
    };
    pairs.iter_mut().for_each(|(_, first, last)| forget_misleading_steps(first, last));
    let totals = pairs.iter().flat_map(|(_, first, last)| totals_of(first, last));
    let busy = totals.filter_map(|total| total.busy_time()).fold(Seconds(0.0), Seconds::max);
    let is_possible = |time: &Seconds| time.0 >= 1.0 && busy <= *time * ALIKE;
    let (period, duration) = match apart {
        _ if is_since_start => (SavedPeriod::SinceStart, busy),
        Apart { typed: Some(time), .. } if is_possible(&time) => (SavedPeriod::Typed, time),
        Apart { typed: Some(_), .. } => {
            return Err(format!(
                "the engine worked for about {} between them. Check --duration",
                round_duration(busy)
            ));
        }
        Apart { by_file_times: Some(time), .. } if is_possible(&time) => (SavedPeriod::FileTimes, time),
        _ => (SavedPeriod::WhileBusy, busy),
    };

    let mut observer = Observer::of(Basis::Saved(period));
    for (name, first, mut last) in pairs {
        let totals = totals_of(&first, &last);
        last.engines.values_mut().zip(totals).for_each(|(engine, total)| use_means(engine, &total, duration));
        observer.push_scrape(&name, Seconds(0.0), Ok(first));
        observer.push_scrape(&name, duration, Ok(last));
    }
    described.for_each(|sample| observer.push(sample));
    observer.finish()
}

/// Each server that is in both replies, with its earlier and its later scrape.
fn in_order(one: Reply, other: Reply) -> Result<Vec<(String, Scrape, Scrape)>, String> {
    let mut others = BTreeMap::from_iter(other);
    let mut pairs = Vec::new();
    for (name, first) in one {
        let Some(last) = others.remove(&name) else { continue };
        let (first, last) = if last.follows_restart_of(&first) { (last, first) } else { (first, last) };
        if last.follows_restart_of(&first) || (last.kind, &last.model_name) != (first.kind, &first.model_name)
        {
            return Err(
                "they are of different servers, or it restarted between them. Give each by itself".into()
            );
        }
        if last.is_cut_short_of(&first) {
            return Err("the later one lacks series that the earlier has. Save both whole".into());
        }
        pairs.push((name, with_series_of(first, &last), last));
    }
    if pairs.is_empty() {
        Err("they have no server in common. Give each by itself".into())
    } else {
        Ok(pairs)
    }
}

/// The scrape that the server would have given before its first request.
fn at_start(later: &Scrape) -> Scrape {
    with_series_of(Scrape { engines: BTreeMap::new(), ..later.clone() }, later)
}

/// Some series appear only with their first event, and were 0 until then.
fn with_series_of(mut earlier: Scrape, later: &Scrape) -> Scrape {
    for (name, later) in &later.engines {
        let engine = earlier.engines.entry(name.clone()).or_default();
        engine.counters = engine.counters.or(&later.counters.times(0.0));
        for (quantity, buckets) in &later.histograms {
            let empty = || buckets.iter().map(|(edge, _)| (*edge, 0.0)).collect();
            engine.histograms.entry(*quantity).or_insert_with(empty);
        }
    }
    earlier
}

/// What each engine of `last` counted since `first`.
fn totals_of(first: &Scrape, last: &Scrape) -> Vec<Activity> {
    let window = Window::new(Some(first), last, Seconds(0.0)..Seconds(0.0));
    last.engines.keys().map(|name| window.engine(name).copied().unwrap_or_default()).collect()
}

/// Hours of lone requests and minutes of full batches have the mean batch of the first and the mean gap of the second,
/// which looks like a slow server. Without the count of steps, nothing is derived from a mean batch.
fn forget_misleading_steps(first: &mut Scrape, last: &mut Scrape) {
    let gaps = Quantity::Latency(Latency::BetweenTokens);
    let mut histogram = Histogram::default();
    for (earlier, now) in first.engines.values().zip(last.engines.values()) {
        if let Some((earlier, now)) = earlier.histograms.get(&gaps).zip(now.histograms.get(&gaps)) {
            histogram.add_change(earlier, now);
        }
    }
    let total = Activity::total(&totals_of(first, last));
    let are_unlike = || {
        // Half of the steps have at most twice the mean batch, and they gave at least this share of the gaps.
        let share = total.per(Counter::Steps, Counter::TokenGaps)?.min(1.0) / 2.0;
        let mean = total.step_time()?;
        let small = histogram.quantile(share, Some(Estimate { value: mean.0, error: 0.0 }), 1.0)?;
        Some(mean > small.estimate * ALIKE)
    };
    // Several API servers, which export no start time, each count every step. Data parallelism has them by default.
    let are_counted_again = last.started_at.is_none() && last.engines.len() > 1 && last.front_end.is_none();
    if are_counted_again || are_unlike() == Some(true) {
        let engines = first.engines.values_mut().chain(last.engines.values_mut());
        engines.for_each(|engine| engine.counters.set(Counter::Steps, None));
    }
}

fn use_means(engine: &mut EngineScrape, total: &Activity, duration: Seconds) {
    let mean = |seconds: Option<f64>| ratio(seconds?, duration.0);
    let has_queue = engine.waiting > engine.deferred.or(Some(0.0)) && engine.kv_usage.is_some();
    if let Some(running) = mean(total.seconds_in_steps()).filter(|_| !has_queue) {
        (engine.running, engine.waiting) = (Some(running), mean(total.counts[Counter::QueueSeconds]));
        (engine.deferred, engine.kv_usage) = (None, None);
    }
}
