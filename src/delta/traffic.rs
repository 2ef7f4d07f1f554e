//! Whether two measurements saw the same traffic. If they did not, their difference is not the server's.

use super::noise::CAPACITY_TOLERANCE;
use crate::observe::Observation;
use crate::observe::traffic::{Traffic, TrafficPattern};
use crate::stats::Estimate;

/// Think time moves the requests in flight by a few percent when the server's speed changes.
const COUNT_TOLERANCE: f64 = 0.1;
/// Unchanged traffic moves the mean lengths by over a tenth from one window to the next, and a
/// window soon after a restart holds more than its share of short answers.
const LENGTH_TOLERANCE: f64 = 0.25;
/// Ten points of hit rate take a tenth off the prefill, which is more than noise where prefill dominates.
const HIT_TOLERANCE: f64 = 0.1;

/// One of the two measurements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
}

/// How the traffic differed, with its figure before and after.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrafficShift {
    MidWindow(Side),
    InFlight(f64, f64),
    ArrivalRate(f64, f64),
    PromptLength(f64, f64),
    OutputLength(f64, f64),
    PrefixHits(f64, f64),
}

pub fn shift(before: &Observation, after: &Observation) -> Option<TrafficShift> {
    let length = |old: Option<Estimate>, new: Option<Estimate>, shift: fn(f64, f64) -> TrafficShift| {
        old.zip(new)
            .filter(|(old, new)| old.differs_from(*new, LENGTH_TOLERANCE))
            .map(|(old, new)| shift(old.value, new.value))
    };
    let (old, new) = (&before.measured, &after.measured);
    (before.traffic.zip(after.traffic).and_then(|(old, new)| volume(old, new)))
        .or(length(old.prompt_tokens, new.prompt_tokens, TrafficShift::PromptLength))
        .or(length(old.output_tokens, new.output_tokens, TrafficShift::OutputLength))
        .or_else(|| prefix_hits(before, after))
}

fn volume(old: Traffic, new: Traffic) -> Option<TrafficShift> {
    use TrafficPattern::*;
    // The tolerance is at least half a request, so one more client among a few still counts as a change.
    let alike = |one: f64, other: f64| (one - other).abs() <= (COUNT_TOLERANCE * one.max(other)).max(0.5);
    let in_flight = TrafficShift::InFlight(old.in_flight, new.in_flight);
    match (old.kind, new.kind) {
        (Shifted, _) => Some(TrafficShift::MidWindow(Side::Before)),
        (_, Shifted) => Some(TrafficShift::MidWindow(Side::After)),
        (Draining, Draining) => None,
        (Clients, Clients) => (!alike(old.in_flight, new.in_flight)).then_some(in_flight),
        (Arrivals | Overload, Arrivals | Overload) => arrival_rate(old, new),
        // The kinds overlap: clients that think look like arrivals once the queue is gone.
        _ => {
            let same_rate =
                old.arrivals.is_some() && new.arrivals.is_some() && arrival_rate(old, new).is_none();
            let paced = [old.kind, new.kind].iter().any(|kind| matches!(kind, Arrivals | Overload | Bursts));
            (!(alike(old.in_flight, new.in_flight) || alike(old.peak, new.peak) || (paced && same_rate)))
                .then_some(in_flight)
        }
    }
}

fn arrival_rate(old: Traffic, new: Traffic) -> Option<TrafficShift> {
    // A count of independent arrivals is uncertain by its square root.
    let rate = |traffic: Traffic| {
        let value = traffic.arrivals_per_second?;
        Some(Estimate { value, error: value / traffic.arrivals?.max(1.0).sqrt() })
    };
    let (old, new) = (rate(old)?, rate(new)?);
    old.differs_from(new, COUNT_TOLERANCE).then_some(TrafficShift::ArrivalRate(old.value, new.value))
}

/// Detects a change in the prefix hit rate. The same benchmark seed twice hits the cache and fakes a gain.
fn prefix_hits(before: &Observation, after: &Observation) -> Option<TrafficShift> {
    let (old, new) = (before.measured.prefix_hits?, after.measured.prefix_hits?);
    let caching = |run: &Observation| run.setup.prefix_caching.map(|on| on.value);
    let pool_growth =
        before.setup.kv_pool.zip(after.setup.kv_pool).map_or(0.0, |(old, new)| new.value / old.value - 1.0);
    // A larger pool keeps prefixes for longer.
    let explained = caching(before) != caching(after)
        || pool_growth * (new.value - old.value).signum() > CAPACITY_TOLERANCE;
    let moved = (new.value - old.value).abs() > HIT_TOLERANCE && old.differs_from(new, 0.0);
    (moved && !explained).then_some(TrafficShift::PrefixHits(old.value, new.value))
}
