//! Turns one saved reply of `/metrics`, or two, into an observation of one window.
//!
//! A reply has gauges for one moment. Where that found a queue they are kept, as they say what it waits for. Otherwise
//! the means that Little's law gives stand in for them, and the KV cache stays unread.

use std::collections::BTreeMap;

use super::basis::{Basis, SavedPeriod};
use super::fleet::{Fleet, Observer};
use super::window::Activity;
use crate::sample::Sample;
use crate::serving::{Counter, EngineScrape, Scrape};
use crate::source::saved::scrapes::Reply;
use crate::units::{Seconds, ratio};
use crate::words::round_duration;

/// The engine may seem busy for this many times the time that passed: requests that ended in it began before.
const BUSY_SLACK: f64 = 1.5;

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
    let pairs = match other {
        Some(other) => in_order(reply, other)?,
        None => reply.into_iter().map(|(name, scrape)| (name, at_start(&scrape), scrape)).collect(),
    };
    let totals =
        pairs.iter().flat_map(|(_, first, last)| last.engines.keys().map(|name| total(first, last, name)));
    let busy = totals.filter_map(|total| total.busy_time()).fold(Seconds(0.0), Seconds::max);
    let is_possible = |time: &Seconds| time.0 >= 1.0 && busy <= *time * BUSY_SLACK;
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
        let totals: Vec<_> = last.engines.keys().map(|name| total(&first, &last, name)).collect();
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

fn total(first: &Scrape, last: &Scrape, engine: &str) -> Activity {
    let counters = |scrape: &Scrape| scrape.engines.get(engine).map(|it| it.counters).unwrap_or_default();
    Activity { counts: counters(last).since(&counters(first)), ..Activity::default() }
}

fn use_means(engine: &mut EngineScrape, total: &Activity, duration: Seconds) {
    let mean = |seconds: Option<f64>| ratio(seconds?, duration.0);
    let has_queue = engine.waiting > engine.deferred.or(Some(0.0)) && engine.kv_usage.is_some();
    if let Some(running) = mean(total.seconds_in_steps()).filter(|_| !has_queue) {
        (engine.running, engine.waiting) = (Some(running), mean(total.counts[Counter::QueueSeconds]));
        (engine.deferred, engine.kv_usage) = (None, None);
    }
}
