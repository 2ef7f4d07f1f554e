//! A forecast: the output of `forecast`, and a part of each fix and delta.

use serde::Serialize;
use serde_json::{Value, json};

use super::common::{SCHEMA, SchemaVersion};
use crate::forecast::Forecast;
use crate::forecast::range::Range;
use crate::serving::Obstacle;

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
    /// Cost.
    usd_per_million_output_tokens: Option<RangeJson>,
    /// KV cache in use.
    kv_usage_share: Option<f64>,
    /// Requests would arrive faster than they end.
    queue_keeps_growing: Option<bool>,
    /// Each `--slo` that it would miss.
    missed_targets: Option<Vec<String>>,
    /// Why there is no forecast.
    unknown_because: Option<String>,
    /// Only from `forecast`: why vLLM may not start with the flags, or would not act on them.
    #[serde(skip_serializing_if = "Option::is_none")]
    obstacle: Option<Option<String>>,
}

/// Meant to hold the outcome 9 times in 10.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "range"))]
struct RangeJson {
    /// The lower end.
    low: f64,
    /// The best estimate.
    mid: f64,
    /// The upper end.
    high: f64,
}

impl ForecastJson {
    pub fn of(forecast: Result<&Forecast, &String>) -> Self {
        let known = forecast.ok();
        let range = |range: Range| RangeJson { low: range.low(), mid: range.mid, high: range.high() };
        Self {
            schema: SCHEMA,
            output_tokens_per_s: known.map(|known| range(known.throughput)),
            itl_mean_s: known.map(|known| range(known.between_tokens)),
            ttft_mean_s: known.and_then(|known| known.first_token).map(range),
            usd_per_million_output_tokens: known
                .and_then(|known| known.dollars_per_million_tokens)
                .map(range),
            kv_usage_share: known.and_then(|known| known.kv_usage),
            queue_keeps_growing: known.map(|known| known.overloaded),
            missed_targets: known.map(|known| known.missed.iter().map(ToString::to_string).collect()),
            unknown_because: forecast.err().cloned(),
            obstacle: None,
        }
    }
}

pub fn forecast(forecast: &Result<Forecast, String>, obstacle: Option<&Obstacle>) -> Value {
    let obstacle = Some(obstacle.map(ToString::to_string));
    json!(ForecastJson { obstacle, ..ForecastJson::of(forecast.as_ref()) })
}
