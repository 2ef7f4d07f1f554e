//! One request's speed, beside a well-run server's.

use serde::Serialize;

use super::forecast::RangeJson;
use crate::ceiling::pace::{self, Standing};
use crate::diagnose::Diagnosis;
use crate::observe::Observation;
use crate::report::document::SEPARATOR;
use crate::units::TokensPerSecond;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
pub struct SpeedJson {
    /// What one request gets while it decodes, in the busiest engine.
    tokens_per_s: TokensPerSecond,
    /// What a well-run server gives on this GPU and model under this load. Null unless both are known.
    well_run_tokens_per_s: Option<RangeJson>,
    /// False below that range, or below what the slowest GPU and model that it may be would give. Null if that
    /// cannot be told.
    is_normal: Option<bool>,
    /// The same in words, with what would tell.
    summary: String,
}

pub fn speed(observation: &Observation, diagnosis: &Diagnosis) -> Option<SpeedJson> {
    let range = diagnosis.pace.filter(|pace| pace.assumed.is_nothing()).map(|pace| {
        let [shortest, longest] = pace.token.usual();
        RangeJson::new([longest, pace.token.expected, shortest].map(|time| pace::speed(time).0))
    });
    Some(SpeedJson {
        tokens_per_s: pace::speed(pace::time_per_token(observation)?),
        well_run_tokens_per_s: range,
        is_normal: diagnosis
            .pace
            .and_then(|pace| pace.standing())
            .map(|standing| standing <= Standing::Usual),
        summary: crate::report::speed::parts(observation, diagnosis)?.join(SEPARATOR),
    })
}
