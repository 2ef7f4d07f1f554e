//! Each figure before and after, and whether it moved by more than noise.

use serde::Serialize;

use super::noise::TrafficNoise;
use crate::observe::Observation;
use crate::observe::figure::{Figure, FigureValue};
use crate::observe::window::Activity;
use crate::serving::{Counter, Latency};
use crate::stats::{Estimate, NOISE_FLOOR};
use crate::units::ratio;

/// A request enters the end-to-end histogram when it ends. In a window shorter than this many mean
/// latencies, most of them began before it, and the short ones are over-represented.
const LATENCIES_PER_WINDOW: f64 = 3.0;
/// The percentile that is compared.
pub const TAIL: f64 = 0.95;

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
    let change = |figure: Figure| FigureChange {
        figure,
        before: figure.read(&before.measured),
        after: figure.read(&after.measured),
        movement: movement(figure, before, after),
    };
    let latencies = [
        Mean(FirstToken),
        Quantile(FirstToken, TAIL),
        Mean(BetweenTokens),
        Quantile(BetweenTokens, TAIL),
        Mean(EndToEnd),
    ];
    [Throughput].into_iter().chain(latencies).chain([Cost, Energy]).map(change).collect()
}

/// `None` if a run lacks the figure.
pub fn movement(figure: Figure, before: &Observation, after: &Observation) -> Option<Movement> {
    use {Figure::*, Latency::*};
    let (old, new) = (estimate(figure, before)?, estimate(figure, after)?);
    let rose = new.value > old.value;
    let noise = TrafficNoise::between(before, after, rose);
    let way = if rose == (figure == Throughput) { Movement::Better } else { Movement::Worse };
    let mut is_significant = is_beyond(old, new, noise.in_figure(figure));
    if let (FigureValue::Quantile(old), FigureValue::Quantile(new)) =
        (figure.read(&before.measured)?, figure.read(&after.measured)?)
    {
        is_significant &= new.range.low >= old.range.high || new.range.high <= old.range.low;
    }
    if figure == Mean(EndToEnd) {
        let is_long_enough = are_long_enough((before, old), (after, new));
        is_significant = (is_significant && is_long_enough) || parts_rose(noise);
        if !is_significant && !is_long_enough {
            return Some(Movement::WindowTooShort);
        }
    }
    if !is_significant {
        return Some(Movement::WithinNoise);
    }
    let is_first_token = matches!(figure, Mean(FirstToken) | Quantile(FirstToken, _));
    // If a chance queue explains the change in time to first token, it counts only if end-to-end latency agrees.
    if is_first_token && noise.explains_first_token() {
        let whole = movement(Mean(EndToEnd), before, after);
        return whole
            .filter(|whole| [way, Movement::WindowTooShort].contains(whole))
            .or(Some(Movement::WithinNoise));
    }
    Some(way)
}

/// How the time in the server for each token moved, in logs. With answers of the same length, that is how the
/// end-to-end latency did, which a log lacks.
pub fn wait_per_token(before: &Observation, after: &Observation) -> Option<Movement> {
    let read = |run: &Observation| {
        let pair = |window: &Activity| {
            let queued = window.waiting.mean()? * window.duration.0;
            Some((window.counts[Counter::TokenGapSeconds]? + queued, window.counts[Counter::OutputTokens]?))
        };
        let pairs: Vec<_> = run.server.windows.iter().filter_map(pair).collect();
        Estimate::of_ratio(&pairs).filter(|_| run.basis.is_log())
    };
    let (old, new) = (read(before)?, read(after)?);
    let noise = TrafficNoise::between(before, after, new.value > old.value);
    let way = if new.value > old.value { Movement::Worse } else { Movement::Better };
    is_beyond(old, new, noise.in_figure(Figure::Mean(Latency::EndToEnd))).then_some(way)
}

/// A percentile is taken to be at least as uncertain as its mean, since one from a benchmark has no range.
fn estimate(figure: Figure, run: &Observation) -> Option<Estimate> {
    match (figure, figure.read(&run.measured)?) {
        (_, FigureValue::Estimate(estimate)) => Some(estimate),
        (Figure::Quantile(latency, _), FigureValue::Quantile(quantile)) => {
            let share = run.measured.mean(latency).and_then(|mean| ratio(mean.error, mean.value));
            Some(Estimate { value: 1.0, error: share.unwrap_or(0.0) }.times(quantile.estimate.0))
        }
        _ => None,
    }
}

/// Whether the two differ by more than their errors, the factor that the traffic `explained`, and a restart do.
fn is_beyond(one: Estimate, other: Estimate, explained: f64) -> bool {
    one.differs_from(other, explained * (1.0 + NOISE_FLOOR) - 1.0)
}

/// Whether an answer of one length takes longer in `high` than in `low`. Most of the noise in end-to-end latency is
/// that of the answers' lengths. Its parts, the first token and the gaps after it, are free of that, and are recorded
/// without waiting for a request to end.
fn parts_rose(noise: TrafficNoise) -> bool {
    let runs = [noise.low, noise.high];
    let both = Activity::total(runs.map(|run| &run.server.total));
    let parts = |run: &Observation| {
        let gaps = (both.output_length()?.0 - 1.0).max(0.0);
        Some((
            run.measured.mean(Latency::FirstToken)?,
            run.measured.mean(Latency::BetweenTokens)?.times(gaps),
        ))
    };
    let [Some((low_first, low_rest)), Some((high_first, high_rest))] = runs.map(parts) else { return false };
    // A busy spell lengthens both parts, so their errors add up.
    let [low, high] = [(low_first, low_rest), (high_first, high_rest)]
        .map(|(first, rest)| Estimate { value: first.value + rest.value, error: first.error + rest.error });
    let by_steps = high_first.value >= low_first.value
        && high_rest.value - low_rest.value > NOISE_FLOOR * low.value
        && is_beyond(low_rest, high_rest, noise.in_step_time());
    // The wait in a queue depends on the lengths of the answers ahead, so it has their noise.
    let by_both = !noise.has_queue()
        && high.value > low.value
        && is_beyond(low, high, noise.in_step_time().max(noise.in_first_token()));
    by_steps || by_both
}

/// Whether two runs lasted long enough for their mean end-to-end latencies to be compared.
fn are_long_enough(one: (&Observation, Estimate), other: (&Observation, Estimate)) -> bool {
    let is_long_enough = |(run, latency): (&Observation, Estimate)| {
        run.server.total.duration.0 >= LATENCIES_PER_WINDOW * latency.value
    };
    let (faster, slower) = if one.1.value < other.1.value { (one, other) } else { (other, one) };
    // A short window understates latency, so the slower run may be short if its latency is over twice the other's.
    is_long_enough(faster) && (is_long_enough(slower) || slower.1.value > 2.0 * faster.1.value)
}
