//! Detects that prefix caching is on, but cached blocks are evicted before they would be reused.

use crate::diagnose::proposals;
use crate::diagnose::rules::{Confidence, Evidence, Finding, NotFired, RECURRING, fires_at};
use crate::serving::Counter;
use crate::units::Seconds;
use crate::words::{duration, percent};

/// A person reads an answer and replies within minutes. A cache that keeps blocks longer loses few turns.
const NEXT_TURN: Seconds = Seconds(300.0);
/// A fall in the hit rate counts only if the rate was once this high. A lower one is not worth much.
const WAS_REUSED: f64 = 1.0 / 3.0;

/// The least prefill share. It is lower than `prefill-bound`'s, as this fix is free and can still gain 50% here.
pub const WORTH_CACHING: f64 = 1.0 / 3.0;

pub fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let total = evidence.total;
    let share = total.per(Counter::PrefillSeconds, Counter::CompletionSeconds).unwrap_or(0.0);
    let (sign, confidence) = (evicted_early(evidence).map(|sign| (sign, Confidence::Medium)))
        // Traffic that has turned to unique prompts looks the same.
        .or_else(|| hits_fell(evidence).map(|sign| (sign, Confidence::Low)))
        .ok_or("prefix caching is on, with no sign of eviction before reuse")?;
    let share = share.max(evidence.prefill_stall().unwrap_or(0.0));
    require!(share >= WORTH_CACHING, "prefill is only {} of a request's life", percent(share));

    // A larger pool does not help a sliding window's blocks, which are evicted first whatever its size.
    let keeps_all = evidence.server.model.is_none_or(|model| model.keeps_whole_context());
    let larger = [proposals::more_memory(evidence), proposals::fp8_cache(evidence)].into_iter().flatten();
    let larger =
        larger.map(|pool| pool.unmodelled("vLLM does not count the hits that a larger cache would have"));
    Ok(Finding {
        evidence: format!("{sign} Prefill takes about {} of a request's life.", percent(share)),
        threshold: fires_at(format!("prefill is {} of a request's life", percent(share)), WORTH_CACHING),
        windows: evidence.windows_where(|_| true),
        confidence,
        harm: share,
        candidates: if keeps_all { larger.collect() } else { Vec::new() },
        advice: evidence.spell(if keeps_all {
            "Add a tier in host memory with {kv_offload}, or spread the conversations over more replicas."
        } else {
            "This model's sliding-window or recurrent blocks are recycled first. Try a {engine} that has \
             {prefix_retention}."
        }),
    })
}

/// Only reuses that come before eviction are seen. If their mean gap is over a quarter of the time to eviction, the
/// gaps reach that limit, and so others lie beyond it: an even spread would give a half.
fn evicted_early(evidence: &Evidence) -> Option<String> {
    let total = evidence.total;
    let mean = |seconds, events| {
        total.per(seconds, events).filter(|_| total.counts[events] >= Some(RECURRING as f64)).map(Seconds)
    };
    let kept = mean(Counter::SecondsIdleBeforeEviction, Counter::Evictions)?;
    let reused = mean(Counter::SecondsBetweenReuses, Counter::Reuses)?;
    (reused > kept / 4.0).then(|| {
        format!(
            "Cached blocks are evicted after {}, and reuse comes after {}.",
            duration(kept),
            duration(reused)
        )
    })
}

fn hits_fell(evidence: &Evidence) -> Option<String> {
    let total = evidence.total;
    let (now, before) = total.prefix_hits().zip(total.lifetime_prefix_hits)?;
    let free = evidence.setup.kv_pool?.value * (1.0 - total.kv_usage.mean()?);
    let turnover = total.duration * (free / total.computed_prompt_tokens()?);
    let has_fallen = before >= WAS_REUSED && now < before / 2.0;
    let has_prompts = total.counts[Counter::FirstTokens]? >= RECURRING as f64;
    (has_fallen && turnover < NEXT_TURN && has_prompts).then(|| {
        let (now, before, turnover) = (percent(now), percent(before), duration(turnover));
        format!(
            "Prefix hits are {now}, against {before} since the start, \
             and the cache turns over every {turnover} (est)."
        )
    })
}
