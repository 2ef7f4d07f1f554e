//! What must fit a step or the context. From `config/scheduler.py`, `config/vllm.py` and `engine/arg_utils.py`.

use super::{Cap, Constraint, EngineArgs, Flag, Platform, fits_a_step, within};
use crate::serving::Obstacle;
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

fn seats_fit_a_step(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    fits_a_step(args, args.flags.number(Flag::MaxNumSeqs)?, Flag::MaxNumSeqs.name())
}

fn active_seats_fit_the_seats(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let flag = Flag::MaxNumActiveSeqs;
    within(args.flags.number(flag)?, flag.name(), args.scheduler.seats, Flag::MaxNumSeqs)
}

/// The worker's buffers are sized by `--max-num-batched-tokens`, so the scheduled tokens must not exceed it.
fn scheduled_tokens_fit_a_step(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    fits_a_step(args, args.flags.number(Flag::MaxNumScheduledTokens)?, Flag::MaxNumScheduledTokens.name())
}

fn an_unchunked_prompt_fits_a_step(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    // A budget that is not given grows to the longest prompt.
    let longest = args.flags.number(Flag::MaxNumBatchedTokens).and(args.scheduler.longest)?;
    let by_default = on.since(8, 0) || longest > V0_CHUNKS_FROM;
    let chunks = args.flags.switch(Flag::EnableChunkedPrefill).unwrap_or(by_default);
    fits_a_step(args, longest, "without chunked prefill, the context length").filter(|_| !chunks)
}

fn the_threshold_fits_the_context(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let flag = Flag::LongPrefillTokenThreshold;
    let context = Cap { value: args.scheduler.longest?, is_read: true };
    within(args.flags.number(flag)?, flag.name(), context, Flag::MaxModelLen)
}

fn drafts_fit_a_step_with_lora(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let scheduler = &args.scheduler;
    let is_checked = scheduler.lora_slots.is_some() && scheduler.drafts > 0.0 && !on.since(36, 0);
    let tokens = is_checked.then_some(scheduler.seats.value * (1.0 + scheduler.drafts))?;
    fits_a_step(args, tokens, "with LoRA, the seats' tokens and drafts of")
}

fn the_drafter_fits_a_step(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let is_checked = args.scheduler.draft_slots > 0.0 && on.since(17, 0) && !on.since(28, 0);
    let slots = is_checked.then_some(args.scheduler.seats.value * args.scheduler.draft_slots)?;
    let tokens = slots + args.flags.number(Flag::MaxNumScheduledTokens).unwrap_or(1.0);
    fits_a_step(args, tokens, "with the drafter's slots for each seat, a step of")
}

fn the_host_holds_the_adapters(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let on_host = Cap { value: args.flags.number(Flag::MaxCpuLoras)?, is_read: true };
    within(args.scheduler.lora_slots?, Flag::MaxLoras.name(), on_host, Flag::MaxCpuLoras)
}

/// RoPE scaling can lift the declared limit. If the running server exceeds it already, this check is ignored.
fn the_model_has_the_context(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let (longest, most) = (args.scheduler.longest?, f64::from(args.server.model?.max_context?));
    Refused.unless(longest <= most, || format!("the model's context ends at {} tokens", count(most)))
}
