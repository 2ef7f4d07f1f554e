//! The time per token, which no line states. By Little's law it is the running requests over their throughput.
//!
//! A line counts the running requests at one moment, and tokens over seconds. If a request ran for only two of those
//! seconds, the quotient is five times too long. So it is taken only from reports that cannot hide much idle time.

use crate::serving::{Cadence, Gauges, Report, Stats};
use crate::units::{Seconds, ratio};

/// A mean from this many sightings of a request has a relative error of a third.
const ENOUGH_SIGHTINGS: f64 = 9.0;
/// An engine that was found empty more often than this has bursts, and a few lines in a row may each meet one by chance.
const SELDOM_EMPTY: f64 = 0.25;
/// With bursts that fill 60% of the time, so many lines in a row all meet one only once in twenty.
const LONG_RUN: usize = 6;
/// Hardly any KV pool has fewer tokens, so a pool that fills faster than the output would fill this one takes a prompt.
const SMALLEST_POOL: f64 = 10_000.0;
/// What a gauge that is logged to a tenth of a percent can move by rounding, with a block for the new tokens.
const KV_ROUNDING: f64 = 0.003;
/// A report by steps that is this many times as slow as most holds a pause, unless a prefill explains it.
const OUTLIER: f64 = 4.0;

/// One engine's report, with what came between the one before and it.
pub struct Interval<'a> {
    /// The place of its window in the stretch.
    pub window: usize,
    pub report: &'a Report,
    /// The gauges at its start, if the report before it is there.
    pub before: Option<Gauges>,
    /// In proportion to its length, among the intervals of its window.
    pub weight: f64,
    /// A prefill in it found no request running.
    pub was_empty: bool,
}

/// The seconds that requests spent on tokens, and those tokens. Both are in proportion to the intervals' weights.
#[derive(Clone, Copy, Default)]
pub struct TokenTime {
    seconds: f64,
    tokens: f64,
}

impl TokenTime {
    pub fn add(&mut self, interval: &Interval) {
        self.seconds += interval.weight * interval.running();
        self.tokens += interval.weight * interval.report.output.0;
    }

    pub fn mean(self) -> Option<Seconds> {
        ratio(self.seconds, self.tokens).map(Seconds)
    }
}

/// The intervals of one engine, from its lines in each window and whether the window follows a gap.
pub fn intervals<'a>(
    windows: impl Iterator<Item = (&'a [Stats], bool)>,
    follows_idle: bool,
) -> Vec<Interval<'a>> {
    let (mut intervals, mut before, mut was_empty) = (Vec::new(), None, false);
    for (window, (lines, follows_gap)) in windows.enumerate() {
        if follows_gap {
            before = (window == 0 && follows_idle).then(Gauges::default);
        }
        for line in lines {
            match line {
                Stats::Report(report) => {
                    let weight = report.usual_period().0;
                    intervals.push(Interval { window, report, before, weight, was_empty });
                    (before, was_empty) = (Some(report.gauges), false);
                }
                Stats::Prefill { found, .. } => was_empty |= found.running == 0.0,
                _ => {}
            }
        }
    }
    intervals
}

/// Those of one engine's `intervals` that tell the time per token. `has_prefills` if the log has such lines.
pub fn telling<'a, 'b>(intervals: &'a [Interval<'b>], has_prefills: bool) -> Vec<&'a Interval<'b>> {
    let is_occupied = |interval: &Interval| interval.report.gauges.running > 0.0;
    let empty = intervals.iter().filter(|interval| !is_occupied(interval)).count();
    let has_bursts = empty as f64 > SELDOM_EMPTY * intervals.len() as f64;
    let mut telling = Vec::new();
    for run in intervals.chunk_by(|one, next| is_occupied(one) && is_occupied(next)) {
        let sightings = run.iter().map(|interval| interval.report.gauges.in_flight()).sum::<f64>();
        let is_well_sampled = sightings >= ENOUGH_SIGHTINGS && (!has_bursts || run.len() >= LONG_RUN);
        telling.extend(run.iter().filter(|interval| interval.tells(is_well_sampled)));
    }
    let mut times: Vec<_> = telling.iter().map(|interval| interval.time_per_token()).collect();
    times.sort_by(f64::total_cmp);
    let most = times.get(times.len().saturating_sub(1) / 2).map_or(0.0, |median| median * OUTLIER);
    let may_hide_pause = |it: &Interval| !has_prefills && matches!(it.report.cadence, Cadence::Steps(_));
    telling.retain(|interval| !may_hide_pause(interval) || interval.time_per_token() <= most);
    telling
}

impl Interval<'_> {
    /// The mean of the running requests at its two ends.
    fn running(&self) -> f64 {
        let now = self.report.gauges.running;
        self.before.map_or(now, |before| before.running.midpoint(now))
    }

    fn time_per_token(&self) -> f64 {
        self.running() / self.report.output.0
    }

    /// `is_well_sampled` if so many requests were seen around it that the engine was seldom empty.
    fn tells(&self, is_well_sampled: bool) -> bool {
        let Report { gauges, output, prompts, .. } = self.report;
        let was_empty = self.was_empty || self.before.is_some_and(|before| before.running == 0.0);
        if was_empty || gauges.running == 0.0 || output.0 == 0.0 {
            return false;
        }
        match prompts.map(|rate| rate.logged().0) {
            // Such an engine's prefills say whenever it was empty.
            None => true,
            // No request began, so each that runs now ran throughout.
            Some(0.0) => !self.holds_unfinished_prompt(),
            Some(_) => {
                self.before.is_some_and(|before| is_well_sampled || before.waiting.min(gauges.waiting) > 0.0)
            }
        }
    }

    /// A prompt is counted when it ends. Until then it shows only in the KV cache.
    fn holds_unfinished_prompt(&self) -> bool {
        let growth = || Some(self.report.gauges.kv_usage? - self.before?.kv_usage?);
        growth()
            .is_some_and(|growth| growth > KV_ROUNDING + self.report.output.0 * self.weight / SMALLEST_POOL)
    }
}
