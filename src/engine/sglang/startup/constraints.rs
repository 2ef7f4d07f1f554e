//! Which of SGLang's flags go together, and with which model and GPU. From `arg_groups/` and `layers/quantization/`.

use super::Constraint;
use crate::catalog::is_float32;
use crate::engine::obstacles;
use crate::engine::sglang::edited_flags::{FP8, Flags};
use crate::engine::sglang::flag::Flag::*;
use crate::serving::Severity::{Futile, Refused, Unsure};
use crate::serving::{Obstacle, ServerFacts};
use crate::units::Tokens;

pub const ALL: &[Constraint] = &[
    the_gpus_divide_the_heads,
    the_groups_divide_the_gpus,
    other_hosts_keep_their_ranks,
    a_chunk_is_whole_pages,
    steps_can_be_mixed,
    the_model_has_the_context,
    the_method_suits_the_checkpoint,
    fp8_has_a_kernel,
    the_host_tier_has_a_cache,
    the_host_tier_is_larger,
    the_seats_are_reached,
    workers_need_no_key,
];

fn the_gpus_divide_the_heads(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    obstacles::undivided_heads(server.model?, flags.gpus_per_engine())
}

fn the_groups_divide_the_gpus(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let (gpus, experts) = (flags.gpus(), flags.number(EpSize).unwrap_or(1.0));
    let divides = |parts: f64, what: &str| {
        Refused.unless(gpus % parts == 0.0, || {
            format!("{} {gpus} must be a multiple of the {parts} {what}", TpSize.name())
        })
    };
    let is_nested = flags.number(AttnDpSize) > Some(1.0) && flags.number(DpSize) > Some(1.0);
    (divides(flags.attention_groups(), "attention groups").or_else(|| divides(experts, "expert groups")))
        .or_else(|| {
            Refused.unless(!is_nested, || format!("{} does not go with {}", DpSize.name(), AttnDpSize.name()))
        })
        .or_else(|| {
            Futile.unless(experts == 1.0 || server.model?.has_experts(), || {
                format!("{} needs a model with experts", EpSize.name())
            })
        })
}

fn other_hosts_keep_their_ranks(_: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let moves = [TpSize, DpSize].into_iter().any(|flag| flags.moves(flag)) && !flags.moves(Nnodes);
    Unsure.unless(!moves || flags.number(Nnodes) <= Some(1.0), || {
        format!("{} places the ranks, and would have to change with their number", Nnodes.name())
    })
}

fn a_chunk_is_whole_pages(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let page = flags.number_or(PageSize, flags.setup.kv_block.map(|page| page.0))?;
    let chunk = flags.number(ChunkedPrefillSize).and(flags.token_budget(server.gpu_memory))?;
    Refused.unless(chunk.0 % page == 0.0, || {
        format!("{} must be a multiple of the page size, {page}", ChunkedPrefillSize.name())
    })
}

fn steps_can_be_mixed(_: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let name = flags.is_on(EnableMixedChunk).then_some(EnableMixedChunk.name())?;
    Futile.unless(flags.chunks_prompts(), || format!("{name} needs a {}", ChunkedPrefillSize.name())).or_else(
        || {
            Unsure.unless(flags.text(SpeculativeAlgorithm).is_none(), || {
                format!("most kinds of speculation turn {name} off")
            })
        },
    )
}

fn the_model_has_the_context(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    const OVERRIDE: &str = "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN";
    let (asked, own) = (flags.number(ContextLength)?, server.model?.max_context?);
    Refused.unless(asked <= own.into() || flags.is_enabled_by_variable(OVERRIDE) == Some(true), || {
        format!("{} is over the model's own {own} tokens", ContextLength.name())
    })
}

fn the_method_suits_the_checkpoint(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let method = flags.changed(Quantization)??;
    obstacles::unsuited_method(server.checkpoint, method, method == "fp8" || method == "bitsandbytes")
}

/// Without fp8 units, Marlin runs fp8 weights, and FlashInfer reads an fp8 cache. Triton has no such type there.
fn fp8_has_a_kernel(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let is = |flag, value: &str| flags.text(flag).is_some_and(|own| own == value);
    let (weights, cache) = (is(Quantization, "fp8"), is(KvCacheDtype, FP8));
    if (weights || cache) && flags.text(Dtype).as_deref().is_some_and(is_float32) {
        return Some(Refused.because(format!("fp8 needs a 16-bit {}", Dtype.name())));
    }
    let (name, capability) = (&server.gpu?.name, server.gpu?.compute_capability?);
    // Of the backends for such a GPU, only Triton has attention sinks.
    let by_triton = is(AttentionBackend, "triton") || server.model.is_some_and(|model| model.attention_sinks);
    (Refused.unless(!weights || capability >= 8.0, || {
        format!("there is no kernel for fp8 weights on the {name}")
    }))
    .or_else(|| {
        Unsure.unless(!cache || capability >= if by_triton { 8.9 } else { 8.0 }, || {
            format!("this attention backend may not read an {FP8} cache on the {name}")
        })
    })
}

fn the_host_tier_has_a_cache(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    flags.switch(EnableHierarchicalCache).filter(|is_on| *is_on)?;
    let name = EnableHierarchicalCache.name();
    let conflict = [DisableRadixCache, EnableLmcache].into_iter().find(|flag| flags.is_on(*flag));
    let is_hybrid = server.model.is_some_and(|model| !model.keeps_whole_context());
    (conflict.map(|flag| Refused.because(format!("{name} does not go with {}", flag.name()))))
        .or_else(|| obstacles::shared_host_memory(server))
        .or_else(|| {
            Unsure.unless(!is_hybrid, || {
                format!("{name} supports only some sliding-window and recurrent layers")
            })
        })
}

fn the_host_tier_is_larger(_: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let pool = flags.setup.kv_pool_bytes? * f64::from(flags.gpus_per_engine());
    Futile.unless(flags.kv_offload()? > pool, || {
        "the host tier holds a copy of the KV pool, and must be larger".into()
    })
}

/// The server lowers the seats to half the pool's tokens, and to the recurrent states that it has room for.
fn the_seats_are_reached(_: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let (asked, setup) = (flags.changed(MaxRunningRequests).and(flags.seats())?, flags.setup);
    let (present, given) = (setup.seats?.value, flags.with(&[]).seats());
    let is_held_down = given.is_some_and(|given| given > present)
        || setup.kv_pool.is_some_and(|pool| Tokens(asked) > pool.value / 2.0);
    Futile.unless(
        asked <= present || !is_held_down || flags.moves(MemFractionStatic) || flags.moves(MaxTotalTokens),
        || format!("its memory for requests holds it under {}", MaxRunningRequests.name()),
    )
}

fn workers_need_no_key(_: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let has_key = flags.launch.operator.command.iter().flatten().any(|word| word.starts_with("--api-key"));
    Refused.unless(flags.number(TokenizerWorkerNum) <= Some(1.0) || !has_key, || {
        format!("{} does not go with an API key", TokenizerWorkerNum.name())
    })
}
