//! What recurrent layers need. From `model_executor/models/config.py`, `config/vllm.py` and
//! `config/compilation.py`.

use super::{Constraint, EngineArgs, Flag, Platform, fits_a_step};
use crate::serving::Obstacle;
use crate::serving::Severity::{Refused, Unsure};
use crate::words::count;

pub const ALL: &[Constraint] =
    &[state_can_be_cached, the_threshold_holds_a_block, a_step_holds_a_block, each_seat_has_a_block];

fn state_can_be_cached(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let state = args.state.filter(|state| state.caches_prefixes)?;
    let is_aligned = state.is_aligned && on.since(15, 0);
    let needs = |what| Some(Refused.because(format!("prefix caching of recurrent layers needs {what}")));
    if is_aligned && args.flags.switch(Flag::EnableChunkedPrefill) == Some(false) {
        needs("chunked prefill")
    } else if is_aligned && args.scheduler.drafts != 0.0 && !on.since(17, 0) {
        needs("0.17 beside speculation")
    } else {
        Unsure.unless(on.since(28, 0) || !args.flags.moves(Flag::EnablePrefixCaching), || {
            "before 0.28 prefix caching of recurrent layers is experimental".into()
        })
    }
}

fn the_threshold_holds_a_block(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let state = args.state.filter(|state| state.is_aligned && on.since(15, 0) && !on.since(27, 0))?;
    let flag = Flag::LongPrefillTokenThreshold;
    let threshold = args.flags.number(flag)?;
    let rule = format!("from 0.15 to 0.26 {} must hold this model's block", flag.name());
    match state.block_size {
        Some(block) => {
            Refused.unless(threshold >= block.0, || format!("{rule} of {} tokens", count(block.0)))
        }
        None => Unsure.unless(!args.flags.moves(flag), || format!("{rule}, whose size was not read")),
    }
}

fn a_step_holds_a_block(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let state = args.state.filter(|state| state.is_aligned && on.since(17, 0) && !on.since(27, 0))?;
    fits_a_step(args, state.block_size?.0, "from 0.17 to 0.26 this model's block of")
}

fn each_seat_has_a_block(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let (blocks, seats) = (args.state?.blocks_for_seats?, args.scheduler.seats.value);
    Refused.unless(seats <= blocks || !on.since(20, 0), || {
        let (seats, blocks) = (count(seats), count(blocks.max(0.0)));
        format!("each of {seats} seats needs one of the {blocks} Mamba cache blocks")
    })
}
