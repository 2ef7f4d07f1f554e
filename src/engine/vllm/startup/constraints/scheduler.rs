//! What must fit a step or the context. From `config/scheduler.py`, `config/vllm.py` and `engine/arg_utils.py`.

use super::{Checked, Constraint, fits_a_step, within};
use crate::engine::vllm::flag::Flag;
use crate::engine::vllm::startup::args::{Cap, EngineArgs};
use crate::engine::vllm::startup::platform::Platform;
use crate::serving::Severity::Refused;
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

fn seats_fit_a_step(args: &EngineArgs, _: Platform) -> Checked {
    let scheduler = &args.scheduler;
    fits_a_step(args, scheduler.seats_are_given.then_some(scheduler.seats.value), Flag::MaxNumSeqs.name())
}

fn active_seats_fit_the_seats(args: &EngineArgs, _: Platform) -> Checked {
    within(args.scheduler.active_seats, Flag::MaxNumActiveSeqs.name(), args.scheduler.seats, Flag::MaxNumSeqs)
}

/// The worker's buffers are sized by the larger limit.
fn scheduled_tokens_fit_a_step(args: &EngineArgs, _: Platform) -> Checked {
    fits_a_step(args, args.scheduler.scheduled_tokens, Flag::MaxNumScheduledTokens.name())
}

fn an_unchunked_prompt_fits_a_step(args: &EngineArgs, on: Platform) -> Checked {
    let scheduler = &args.scheduler;
    let chunks = scheduler.chunks.unwrap_or(on.since(8, 0) || scheduler.longest > Some(V0_CHUNKS_FROM));
    // A budget that is not given grows to the longest prompt.
    let longest = scheduler.longest.filter(|_| scheduler.budget_is_given && !chunks);
    fits_a_step(args, longest, "without chunked prefill, the context length")
}

fn the_threshold_fits_the_context(args: &EngineArgs, _: Platform) -> Checked {
    let Some(value) = args.scheduler.longest else { return Ok(()) };
    let flag = Flag::LongPrefillTokenThreshold;
    within(args.scheduler.threshold, flag.name(), Cap { value, is_read: true }, Flag::MaxModelLen)
}

fn drafts_fit_a_step_with_lora(args: &EngineArgs, on: Platform) -> Checked {
    let scheduler = &args.scheduler;
    let is_checked = scheduler.lora_slots.is_some() && scheduler.drafts > 0.0 && !on.since(36, 0);
    let tokens = is_checked.then_some(scheduler.seats.value * (1.0 + scheduler.drafts));
    fits_a_step(args, tokens, "with LoRA, the seats' tokens and drafts of")
}

fn the_drafter_fits_a_step(args: &EngineArgs, on: Platform) -> Checked {
    let scheduler = &args.scheduler;
    let is_checked = scheduler.draft_slots > 0.0 && on.since(17, 0) && !on.since(28, 0);
    let tokens = scheduler.seats.value * scheduler.draft_slots + scheduler.scheduled_tokens.unwrap_or(1.0);
    fits_a_step(args, is_checked.then_some(tokens), "with the drafter's slots for each seat, a step of")
}

fn the_host_holds_the_adapters(args: &EngineArgs, _: Platform) -> Checked {
    let Some(value) = args.scheduler.host_lora_slots else { return Ok(()) };
    within(args.scheduler.lora_slots, Flag::MaxLoras.name(), Cap { value, is_read: true }, Flag::MaxCpuLoras)
}

/// Rope scaling lifts the declared limit, which a server that runs past it shows.
fn the_model_has_the_context(args: &EngineArgs, _: Platform) -> Checked {
    let Some(most) = args.server.model.and_then(|model| model.max_context).map(f64::from) else {
        return Ok(());
    };
    Refused.unless(args.scheduler.longest.is_none_or(|longest| longest <= most), || {
        format!("the model's context ends at {} tokens", count(most))
    })
}
