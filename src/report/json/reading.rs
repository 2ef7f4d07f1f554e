//! The value of a figure in one run.

use serde::Serialize;

use crate::observe::figure::FigureValue;
use crate::observe::quantile::Quantile;
use crate::units::Seconds;

/// A number, or for a percentile the bucket of the engine's histogram that holds it and an estimate.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "reading"))]
#[serde(untagged)]
pub enum ReadingJson {
    Number(f64),
    Bucket {
        /// The bucket's lower edge.
        low: Seconds,
        /// Its upper edge. Null for the last bucket, which has none.
        high: Option<Seconds>,
        /// The percentile, with a range that holds that of a longer measurement 9 times in 10.
        #[cfg_attr(test, schemars(extend("optional" = true)))]
        estimate: EstimateJson,
    },
    Unread,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
pub struct EstimateJson {
    /// The range's lower end.
    low: Seconds,
    /// The best estimate.
    mid: Seconds,
    /// The range's upper end. Null if it reaches the last bucket.
    high: Option<Seconds>,
}

pub fn reading(value: Option<FigureValue>) -> ReadingJson {
    let finite = |time: Seconds| time.0.is_finite().then_some(time);
    match value {
        Some(FigureValue::Estimate(estimate)) => ReadingJson::Number(estimate.value),
        Some(FigureValue::Quantile(Quantile { estimate, range, bucket })) => ReadingJson::Bucket {
            low: bucket.low,
            high: finite(bucket.high),
            estimate: EstimateJson { low: range.low, mid: estimate, high: finite(range.high) },
        },
        None => ReadingJson::Unread,
    }
}
