//! The headline figures: what the whole server delivered, idle time included.

use std::collections::BTreeMap;

use super::histogram::Histogram;
use super::quantile::Quantile;
use super::window::Activity;
use crate::serving::{BenchmarkResult, Counter, Latency, Length, Quantity};
use crate::stats::Estimate;
use crate::units::{DollarsPerHour, Seconds, Watts, ratio};

/// Throughput, latency, request sizes and cost, each with its standard error.
#[derive(Clone, Debug)]
pub struct Measured {
    /// Output tokens per second.
    pub throughput: Option<Estimate>,
    pub prompt_tokens: Option<Estimate>,
    pub output_tokens: Option<Estimate>,
    /// The share of prompt tokens found in a cache.
    pub prefix_hits: Option<Estimate>,
    pub dollars_per_million_tokens: Option<Estimate>,
    pub joules_per_token: Option<Estimate>,
    mean_seconds: BTreeMap<Latency, Estimate>,
    histograms: BTreeMap<Quantity, Histogram>,
    /// The percentiles that a benchmark saved, in place of histograms.
    percentiles: BTreeMap<Latency, Vec<(f64, Seconds)>>,
    tokens_per_gap: f64,
    most_running: f64,
}

impl Measured {
    pub(super) fn new(
        windows: &[Activity],
        histograms: BTreeMap<Quantity, Histogram>,
        price: Option<DollarsPerHour>,
        power: Option<Watts>,
    ) -> Self {
        let estimate = |amount: Counter, whole: &dyn Fn(&Activity) -> Option<f64>| {
            let pairs: Vec<_> =
                windows.iter().filter_map(|window| window.counts[amount].zip(whole(window))).collect();
            Estimate::of_ratio(&pairs)
        };
        let mean = |amount, whole: Counter| estimate(amount, &|window| window.counts[whole]);
        let throughput = estimate(Counter::OutputTokens, &|window| Some(window.duration.0));
        let per_token = |per_second: Option<f64>| throughput?.inverse_times(per_second?);
        let means = [
            (Latency::FirstToken, mean(Counter::FirstTokenSeconds, Counter::FirstTokens)),
            (Latency::BetweenTokens, estimate(Counter::TokenGapSeconds, &Activity::later_tokens)),
            (Latency::PerOutputToken, mean(Counter::SecondsPerOutputToken, Counter::Completions)),
            (Latency::EndToEnd, mean(Counter::CompletionSeconds, Counter::Completions)),
        ];
        let hits = |window: &Activity| {
            let tokens = window.counts[Counter::PromptTokens]?;
            Some((tokens * window.prefix_hits()?, tokens))
        };
        let total = Activity::total(windows);
        Self {
            throughput,
            prefix_hits: Estimate::of_ratio(&windows.iter().filter_map(hits).collect::<Vec<_>>()),
            prompt_tokens: estimate(Counter::PromptTokens, &Activity::prompts),
            output_tokens: mean(Counter::FinishedOutputTokens, Counter::Completions),
            dollars_per_million_tokens: per_token(
                price.map(DollarsPerHour::per_million_tokens_at_one_a_second),
            ),
            joules_per_token: per_token(power.map(|power| power.0)),
            mean_seconds: means.into_iter().filter_map(|(latency, mean)| Some((latency, mean?))).collect(),
            histograms,
            percentiles: BTreeMap::new(),
            tokens_per_gap: total.tokens_per_gap(),
            most_running: total.running.peak().unwrap_or(0.0).max(1.0),
        }
    }

    /// The figures of a benchmark that did `total`. It has no windows to compare, so the errors come from the spread
    /// among its requests. The lengths have none: they are those of all its requests.
    pub(super) fn of_benchmark(
        result: &BenchmarkResult,
        total: &Activity,
        price: Option<DollarsPerHour>,
    ) -> Self {
        // A latency whose spread was not saved is taken to be exponential, which is about the widest.
        let error = |latency| {
            let summary = result.latencies.get(&latency)?;
            Some(summary.deviation.unwrap_or(summary.mean).0 / result.completed.sqrt())
        };
        let per_token = error(Latency::PerOutputToken).or(error(Latency::BetweenTokens)).unwrap_or(0.0);
        let streaming = per_token * result.later_tokens() / result.completed;
        let whole = error(Latency::FirstToken).unwrap_or(0.0).hypot(streaming);
        let mut measured = Self::new(&[*total], BTreeMap::new(), price, None);
        for (latency, mean) in &mut measured.mean_seconds {
            mean.error = match latency {
                Latency::FirstToken => error(*latency).unwrap_or(mean.error),
                Latency::BetweenTokens | Latency::PerOutputToken => per_token,
                Latency::EndToEnd => whole,
            };
        }
        // By Little's law, throughput is as uncertain as the latency.
        let share = measured.mean(Latency::EndToEnd).and_then(|mean| ratio(whole, mean.value)).unwrap_or(0.0);
        let with = |estimate: Option<Estimate>, share: f64| {
            estimate.map(|it| Estimate { error: it.value * share, ..it })
        };
        Self {
            throughput: with(measured.throughput, share),
            dollars_per_million_tokens: with(measured.dollars_per_million_tokens, share),
            prompt_tokens: with(measured.prompt_tokens, 0.0),
            output_tokens: with(measured.output_tokens, 0.0),
            percentiles: result
                .latencies
                .iter()
                .map(|(latency, it)| (*latency, it.percentiles.clone()))
                .collect(),
            ..measured
        }
    }

    pub fn mean(&self, latency: Latency) -> Option<Estimate> {
        self.mean_seconds.get(&latency).copied()
    }

    /// The upper edges and cumulative counts of the requests that ended. Empty where the histogram was not read.
    pub fn lengths(&self, length: Length) -> &[(f64, f64)] {
        self.histograms.get(&Quantity::Length(length)).map_or(&[], Histogram::buckets)
    }

    /// A latency quantile. The inter-token one is per token, as the mean is, although the engine records once a step.
    pub fn quantile(&self, latency: Latency, share: f64) -> Option<Quantile> {
        if let Some(saved) = self.percentiles.get(&latency) {
            return Quantile::among(saved, share);
        }
        // All requests in a step see the same gap, so there the steps are the independent draws.
        let (tokens, alike) = match latency {
            Latency::BetweenTokens => (self.tokens_per_gap, self.most_running),
            Latency::FirstToken | Latency::PerOutputToken | Latency::EndToEnd => (1.0, 1.0),
        };
        let mean = self.mean(latency).map(|mean| mean.times(tokens));
        Some(
            self.histograms
                .get(&Quantity::Latency(latency))?
                .quantile(share, mean, alike)?
                .divided_by(tokens),
        )
    }
}
