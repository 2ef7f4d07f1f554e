//! What recurrent layers need. From `model_executor/models/config.py`, `config/vllm.py` and
//! `config/compilation.py`.

use super::{Checked, Constraint, fits_a_step};
use crate::engine::vllm::flag::Flag;
use crate::engine::vllm::startup::args::EngineArgs;
use crate::engine::vllm::startup::platform::Platform;
use crate::serving::Severity::{Refused, Unsure};
use crate::words::count;

pub const ALL: &[Constraint] =
    &[state_can_be_cached, the_threshold_holds_a_block, a_step_holds_a_block, each_seat_has_a_block];

fn state_can_be_cached(args: &EngineArgs, on: Platform) -> Checked {
    let Some(state) = args.state.as_ref().filter(|state| state.caches_prefixes) else { return Ok(()) };
    if state.is_aligned && on.since(15, 0) {
        let needs = |holds, what: &str| {
            Refused.unless(holds, || format!("prefix caching of recurrent layers needs {what}"))
        };
        needs(args.scheduler.chunks != Some(false), "chunked prefill")?;
        needs(args.scheduler.drafts == 0.0 || on.since(17, 0), "0.17 beside speculation")?;
    }
    Unsure.unless(on.since(28, 0) || !args.flags.moves(Flag::EnablePrefixCaching), || {
        "before 0.28 prefix caching of recurrent layers is experimental".into()
    })
}

fn the_threshold_holds_a_block(args: &EngineArgs, on: Platform) -> Checked {
    let state = args.state.as_ref().filter(|state| state.is_aligned && on.since(15, 0) && !on.since(27, 0));
    let Some((state, threshold)) = state.zip(args.scheduler.threshold) else { return Ok(()) };
    let reason = |block| {
        format!(
            "from 0.15 to 0.26 {} must hold this model's block{block}",
            Flag::LongPrefillTokenThreshold.name()
        )
    };
    match state.block_size {
        Some(block) => {
            Refused.unless(threshold >= block.0, || reason(format!(" of {} tokens", count(block.0))))
        }
        None => Unsure.unless(!args.flags.moves(Flag::LongPrefillTokenThreshold), || {
            reason(", whose size was not read".into())
        }),
    }
}

fn a_step_holds_a_block(args: &EngineArgs, on: Platform) -> Checked {
    let state = args.state.as_ref().filter(|state| state.is_aligned && on.since(17, 0) && !on.since(27, 0));
    let block = state.and_then(|state| state.block_size);
    fits_a_step(args, block.map(|block| block.0), "from 0.17 to 0.26 this model's block of")
}

fn each_seat_has_a_block(args: &EngineArgs, on: Platform) -> Checked {
    let blocks = args.state.as_ref().and_then(|state| state.blocks_for_seats).filter(|_| on.since(20, 0));
    let (Some(blocks), seats) = (blocks, args.scheduler.seats.value) else { return Ok(()) };
    Refused.unless(seats <= blocks, || {
        format!(
            "each of {} seats needs one of the {} Mamba cache blocks",
            count(seats),
            count(blocks.max(0.0))
        )
    })
}
