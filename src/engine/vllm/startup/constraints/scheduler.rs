//! What must fit a step or the context. From `config/scheduler.py`, `config/vllm.py` and `engine/arg_utils.py`.

use super::{Constraint, Outcome, fits_a_step, within};
use crate::engine::vllm::flag::Flag;
use crate::engine::vllm::startup::Kind::Refused;
use crate::engine::vllm::startup::Platform;
use crate::engine::vllm::startup::config::{Config, Limit};
use crate::words::count;

/// The V0 engine chunks prompts by itself only where they can be longer than this.
const V0_CHUNKS_FROM: f64 = 32_768.0;

pub const ALL: &[Constraint] = &[
    seats_fit_a_step,
    active_seats_fit_the_seats,
    scheduled_tokens_fit_a_step,
    an_unchunked_prompt_fits_a_step,
    the_threshold_fits_the_context,
    drafts_fit_a_step_with_lora,
    the_drafter_fits_a_step,
    the_host_holds_the_adapters,
    the_model_has_the_context,
];

fn seats_fit_a_step(config: &Config, _: Platform) -> Outcome {
    let scheduler = &config.scheduler;
    fits_a_step(config, scheduler.seats_are_given.then_some(scheduler.seats.value), Flag::MaxNumSeqs.name())
}

fn active_seats_fit_the_seats(config: &Config, _: Platform) -> Outcome {
    within(
        config.scheduler.active_seats,
        Flag::MaxNumActiveSeqs.name(),
        config.scheduler.seats,
        Flag::MaxNumSeqs,
    )
}

/// The worker's buffers are sized by the larger limit.
fn scheduled_tokens_fit_a_step(config: &Config, _: Platform) -> Outcome {
    fits_a_step(config, config.scheduler.scheduled_tokens, Flag::MaxNumScheduledTokens.name())
}

fn an_unchunked_prompt_fits_a_step(config: &Config, on: Platform) -> Outcome {
    let scheduler = &config.scheduler;
    let chunks = scheduler.chunks.unwrap_or(on.since(8, 0) || scheduler.longest > Some(V0_CHUNKS_FROM));
    // A budget that is not given grows to the longest prompt.
    let longest = scheduler.longest.filter(|_| scheduler.budget_is_given && !chunks);
    fits_a_step(config, longest, "without chunked prefill, the context length")
}

fn the_threshold_fits_the_context(config: &Config, _: Platform) -> Outcome {
    let Some(value) = config.scheduler.longest else { return Ok(()) };
    let flag = Flag::LongPrefillTokenThreshold;
    within(config.scheduler.threshold, flag.name(), Limit { value, is_read: true }, Flag::MaxModelLen)
}

fn drafts_fit_a_step_with_lora(config: &Config, on: Platform) -> Outcome {
    let scheduler = &config.scheduler;
    let is_checked = scheduler.lora_slots.is_some() && scheduler.drafts > 0.0 && !on.since(36, 0);
    let tokens = is_checked.then_some(scheduler.seats.value * (1.0 + scheduler.drafts));
    fits_a_step(config, tokens, "with LoRA, the seats' tokens and drafts of")
}

fn the_drafter_fits_a_step(config: &Config, on: Platform) -> Outcome {
    let scheduler = &config.scheduler;
    let is_checked = scheduler.draft_slots > 0.0 && on.since(17, 0) && !on.since(28, 0);
    let tokens = scheduler.seats.value * scheduler.draft_slots + scheduler.scheduled_tokens.unwrap_or(1.0);
    fits_a_step(config, is_checked.then_some(tokens), "with the drafter's slots for each seat, a step of")
}

fn the_host_holds_the_adapters(config: &Config, _: Platform) -> Outcome {
    let Some(value) = config.scheduler.host_lora_slots else { return Ok(()) };
    within(
        config.scheduler.lora_slots,
        Flag::MaxLoras.name(),
        Limit { value, is_read: true },
        Flag::MaxCpuLoras,
    )
}

/// Rope scaling lifts the declared limit, which a server that runs past it shows.
fn the_model_has_the_context(config: &Config, _: Platform) -> Outcome {
    let Some(most) = config.start.model.and_then(|model| model.max_context).map(f64::from) else {
        return Ok(());
    };
    Refused.unless(config.scheduler.longest.is_none_or(|longest| longest <= most), || {
        format!("the model's context ends at {} tokens", count(most))
    })
}
