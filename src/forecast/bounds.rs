//! The values that the scheduler's limits can take while the other flags stay, given or not.

use serde_json::Value;

use crate::observe::Observation;
use crate::units::Tokens;
use crate::vllm::arguments::OFF;
use crate::vllm::defaults::{self, Limits, SMALLEST_TOKEN_BUDGET};
use crate::vllm::flag::Flag;
use crate::vllm::version::Version;

/// The smallest default of any version and GPU.
const FEWEST_SEATS: f64 = 256.0;
const V1_SINCE: Version = Version::new(8, 0);
/// The V0 engine chunks prompts by itself only where they can be longer than this.
const V0_CHUNKS_FROM: Tokens = Tokens(32_768.0);

pub(super) fn default_limits(observation: &Observation) -> Option<Limits> {
    let deployment = &observation.deployment;
    Some(defaults::limits(observation.setup.version?, deployment.gpu_name.as_ref()?, deployment.gpu_memory?))
}

/// The highest value of `flag` with which vLLM is sure to start.
pub fn most(observation: &Observation, flag: Flag) -> Option<f64> {
    let (given, default) = (observation.setup.upper_bound(flag), default_limits(observation));
    match flag {
        Flag::MaxNumSeqs => Some((given? / tokens_kept_per_seat(observation)).floor()),
        Flag::MaxNumActiveSeqs => {
            let seats = default.map_or(FEWEST_SEATS, |limits| limits.seats);
            given.or(Some(seats.min(most(observation, Flag::MaxNumScheduledTokens)?)))
        }
        Flag::MaxNumScheduledTokens => {
            given.or(Some(default.and_then(|limits| limits.token_budget).unwrap_or(SMALLEST_TOKEN_BUDGET).0))
        }
        _ => given,
    }
}

/// Without chunked prefill, the longest request must fit one step.
pub fn least_token_budget(observation: &Observation) -> Option<Tokens> {
    let (setup, longest) = (&observation.setup, observation.setup.max_model_len?.value);
    let by_default = setup.version.is_none_or(|version| version >= V1_SINCE) || longest > V0_CHUNKS_FROM;
    let chunks = setup.text(Flag::EnableChunkedPrefill).map_or(by_default, |given| given.value != OFF);
    (!chunks).then_some(longest)
}

/// With LoRA, the token budget must hold every seat's drafts too.
fn tokens_kept_per_seat(observation: &Observation) -> f64 {
    let setup = &observation.setup;
    let drafts = || {
        let config: Value = serde_json::from_str(&setup.text(Flag::SpeculativeConfig)?.value).ok()?;
        config["num_speculative_tokens"].as_u64()
    };
    1.0 + setup.lora_slots.and_then(|_| drafts()).unwrap_or(0) as f64
}
