//! A forecast: the output of `forecast`, and a part of each fix and delta.

use serde::Serialize;
use serde_json::{Value, json};

use super::common::{SCHEMA, SchemaVersion};
use crate::forecast::Forecast;
use crate::forecast::range::Range;
use crate::observe::figure::Figure::{Cost, Mean, Quantile, Throughput};
use crate::report::workload;
use crate::serving::Latency::{BetweenTokens, EndToEnd, FirstToken};
use crate::serving::Obstacle;
use crate::units::TokensPerSecond;

/// The output of `forecast`, and a fix's forecast. All figures are estimates, and all are null where
/// `unknown_because` is not.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "forecast"))]
pub struct ForecastJson {
    schema: SchemaVersion,
    /// Throughput.
    output_tokens_per_s: Option<RangeJson>,
    /// Mean time between tokens.
    itl_mean_s: Option<RangeJson>,
    /// Mean time to the first token. Null also where the queue keeps growing.
    ttft_mean_s: Option<RangeJson>,
    /// The median time to the first token.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    ttft_p50_s: Option<RangeJson>,
    /// Its 95th percentile.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    ttft_p95_s: Option<RangeJson>,
    /// Its 99th percentile.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    ttft_p99_s: Option<RangeJson>,
    /// The 95th percentile of all gaps between tokens.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    itl_p95_s: Option<RangeJson>,
    /// Their 99th percentile.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    itl_p99_s: Option<RangeJson>,
    /// Mean time from a request to its last token. Null also where the queue keeps growing.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    e2e_mean_s: Option<RangeJson>,
    /// Its 95th percentile.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    e2e_p95_s: Option<RangeJson>,
    /// Its 99th percentile.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    e2e_p99_s: Option<RangeJson>,
    /// The share of prompt tokens found in a cache, on the GPU or on the host. Null also where none would be.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    prefix_hit_share: Option<RangeJson>,
    /// The most throughput that the datasheet allows after the changes. The forecast never exceeds it.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    ceiling_output_tokens_per_s: Option<TokensPerSecond>,
    /// Cost.
    usd_per_million_output_tokens: Option<RangeJson>,
    /// KV cache in use.
    kv_usage_share: Option<f64>,
    /// Requests would arrive faster than they end.
    queue_keeps_growing: Option<bool>,
    /// Each `--slo` that it would miss.
    missed_targets: Option<Vec<String>>,
    /// Each other `--slo` that it would miss at the worse end of its range.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    doubtful_targets: Option<Vec<String>>,
    /// What was read of the measured traffic, and then what had to be assumed of it, in words.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    assumptions: Option<Vec<String>>,
    /// Why there is no forecast.
    unknown_because: Option<String>,
    /// Only from `forecast`: why the server may not start with the flags, or would not act on them.
    #[serde(skip_serializing_if = "Option::is_none")]
    obstacle: Option<Option<String>>,
}

/// Meant to hold the outcome 9 times in 10.
#[derive(Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "range"))]
pub struct RangeJson {
    /// The lower end.
    low: f64,
    /// The best estimate.
    mid: f64,
    /// The upper end.
    high: f64,
}

impl RangeJson {
    pub fn new([low, mid, high]: [f64; 3]) -> Self {
        Self { low, mid, high }
    }
}

impl From<Range> for RangeJson {
    fn from(range: Range) -> Self {
        Self { low: range.low(), mid: range.mid, high: range.high() }
    }
}

impl ForecastJson {
    pub fn of(forecast: Result<&Forecast, &String>) -> Self {
        let known = forecast.ok();
        let range = |figure| known?.get(figure).map(RangeJson::from);
        Self {
            schema: SCHEMA,
            output_tokens_per_s: range(Throughput),
            itl_mean_s: range(Mean(BetweenTokens)),
            ttft_mean_s: range(Mean(FirstToken)),
            ttft_p50_s: range(Quantile(FirstToken, 0.5)),
            ttft_p95_s: range(Quantile(FirstToken, 0.95)),
            ttft_p99_s: range(Quantile(FirstToken, 0.99)),
            itl_p95_s: range(Quantile(BetweenTokens, 0.95)),
            itl_p99_s: range(Quantile(BetweenTokens, 0.99)),
            e2e_mean_s: range(Mean(EndToEnd)),
            e2e_p95_s: range(Quantile(EndToEnd, 0.95)),
            e2e_p99_s: range(Quantile(EndToEnd, 0.99)),
            prefix_hit_share: known.and_then(|known| known.prefix_hits).map(RangeJson::from),
            ceiling_output_tokens_per_s: known.and_then(|known| known.ceiling),
            usd_per_million_output_tokens: range(Cost),
            kv_usage_share: known.and_then(|known| known.kv_usage),
            queue_keeps_growing: known.map(|known| known.overloaded),
            missed_targets: known.map(|known| known.missed.iter().map(ToString::to_string).collect()),
            doubtful_targets: known.map(|known| known.doubtful.iter().map(ToString::to_string).collect()),
            assumptions: known.map(|known| workload::all(&known.traffic)),
            unknown_because: forecast.err().cloned(),
            obstacle: None,
        }
    }
}

pub fn forecast(forecast: &Result<Forecast, String>, obstacle: Option<&Obstacle>) -> Value {
    let obstacle = Some(obstacle.map(ToString::to_string));
    json!(ForecastJson { obstacle, ..ForecastJson::of(forecast.as_ref()) })
}
