//! Each figure before and after, and whether it moved by more than noise.

use serde::Serialize;

use super::noise::TrafficNoise;
use crate::observe::Observation;
use crate::observe::histogram::QuantileBounds;
use crate::serving::{Counter, Latency};
use crate::stats::{Estimate, NOISE_FLOOR};

/// A request enters the end-to-end histogram when it ends. In a window shorter than this many mean
/// latencies, most of them began before it, and the short ones are over-represented.
const LATENCIES_PER_WINDOW: f64 = 3.0;
const TAIL: f64 = 0.95;

/// A quantity that is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Throughput,
    Mean(Latency),
    P95(Latency),
    Cost,
    Energy,
}

/// A figure in one run. A percentile is known only to its histogram bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FigureValue {
    Estimate(Estimate),
    Bucket(QuantileBounds),
}

/// Which way a figure moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum Movement {
    Better,
    Worse,
    WithinNoise,
    WindowTooShort,
}

/// One figure in both runs.
#[derive(Clone, Copy, Debug)]
pub struct FigureChange {
    pub figure: Figure,
    pub before: Option<FigureValue>,
    pub after: Option<FigureValue>,
    /// `None` where a side is unread, or the traffic was not the same.
    pub movement: Option<Movement>,
}

pub fn between(before: &Observation, after: &Observation) -> Vec<FigureChange> {
    use {Figure::*, Latency::*};
    [
        Throughput,
        Mean(FirstToken),
        P95(FirstToken),
        Mean(BetweenTokens),
        P95(BetweenTokens),
        Mean(EndToEnd),
        Cost,
        Energy,
    ]
    .map(|figure| FigureChange {
        figure,
        before: figure.read(before),
        after: figure.read(after),
        movement: figure.movement(before, after),
    })
    .to_vec()
}

impl Figure {
    fn read(self, observation: &Observation) -> Option<FigureValue> {
        let measured = &observation.measured;
        let estimate = match self {
            Self::P95(latency) => return measured.quantile(latency, TAIL).map(FigureValue::Bucket),
            Self::Throughput => measured.throughput,
            Self::Mean(latency) => measured.mean(latency),
            Self::Cost => measured.dollars_per_million_tokens,
            Self::Energy => measured.joules_per_token,
        };
        estimate.map(FigureValue::Estimate)
    }

    fn movement(self, before: &Observation, after: &Observation) -> Option<Movement> {
        let rose = match (self, self.read(before)?, self.read(after)?) {
            (Self::Mean(Latency::EndToEnd), FigureValue::Estimate(old), FigureValue::Estimate(new)) => {
                let is_long_enough = |latency: Estimate, run: &Observation| {
                    run.server.total.duration.0 >= LATENCIES_PER_WINDOW * latency.value
                };
                // A short window understates a latency, so over twice the other run's still counts.
                let (shorter, its_run, longer) =
                    if old.value < new.value { (old, before, new) } else { (new, after, old) };
                let plain = is_long_enough(shorter, its_run) && longer.value > 2.0 * shorter.value;
                if !(plain || is_long_enough(old, before) && is_long_enough(new, after)) {
                    return Some(Movement::WindowTooShort);
                }
                self.rise((before, old), (after, new))
            }
            (_, FigureValue::Estimate(old), FigureValue::Estimate(new)) => {
                self.rise((before, old), (after, new))
            }
            (Self::P95(latency), ..) => {
                let (old, new) = (plausible_tail(before, latency)?, plausible_tail(after, latency)?);
                (new.low >= old.high || new.high <= old.low).then_some(new.low >= old.high)
            }
            _ => return None,
        };
        let is_first_token = matches!(self, Self::Mean(Latency::FirstToken) | Self::P95(Latency::FirstToken));
        Some(match rose {
            Some(rose) if is_first_token && is_chance_wait(before, after, rose) => {
                let whole = Self::Mean(Latency::EndToEnd).movement(before, after);
                whole.filter(|whole| *whole == Movement::WindowTooShort).unwrap_or(Movement::WithinNoise)
            }
            None => Movement::WithinNoise,
            Some(rose) if rose == (self == Self::Throughput) => Movement::Better,
            Some(_) => Movement::Worse,
        })
    }

    /// Whether it rose or fell, if it moved by more than its errors and the traffic's noise explain.
    fn rise(
        self,
        (before, old): (&Observation, Estimate),
        (after, new): (&Observation, Estimate),
    ) -> Option<bool> {
        let rose = new.value > old.value;
        let noise = TrafficNoise::between(before, after, rose);
        let explained = match self {
            Self::Throughput => noise.in_throughput(),
            Self::Cost | Self::Energy => noise.reversed().in_throughput(),
            Self::Mean(Latency::EndToEnd) => noise.in_end_to_end(),
            _ => noise.in_step_time(),
        };
        new.differs_from(old, explained * (1.0 + NOISE_FLOOR) - 1.0).then_some(rose)
    }
}

/// Where a chance queue explains the first token's change, it counts only if end-to-end latency agrees.
fn is_chance_wait(before: &Observation, after: &Observation, rose: bool) -> bool {
    let alike = if rose { Movement::Worse } else { Movement::Better };
    TrafficNoise::between(before, after, rose).explains_first_token()
        && Figure::Mean(Latency::EndToEnd).movement(before, after) != Some(alike)
}

/// The buckets that the true quantile may lie in: two standard errors of its rank either way.
/// All requests in a step see the same gap, so there the steps are the independent draws.
fn plausible_tail(observation: &Observation, latency: Latency) -> Option<QuantileBounds> {
    let total = &observation.server.total;
    let draws = match latency {
        Latency::BetweenTokens => total.counts[Counter::TokenGaps]? / total.running.peak()?.max(1.0),
        Latency::FirstToken | Latency::EndToEnd => total.counts[Counter::FirstTokens]?,
    };
    let slack = 2.0 * (TAIL * (1.0 - TAIL) / draws.max(1.0)).sqrt();
    let at = |share| observation.measured.quantile(latency, share);
    Some(QuantileBounds { low: at(TAIL - slack)?.low, high: at(TAIL + slack)?.high })
}
