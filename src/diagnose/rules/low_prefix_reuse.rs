mod eviction;

use self::eviction::WORTH_CACHING;
use super::{Confidence, Finding, NotFired, Rule, Scope, prefill_bound, require};
use crate::diagnose::candidate::{Candidate, Price};
use crate::diagnose::evidence::Evidence;
use crate::serving::Change;
use crate::words::percent;

pub const RULE: Rule = Rule {
    title: "Prompts are computed again",
    meaning: "Much of the time goes to prompts that start as earlier ones did: a system prompt, tool \
        definitions, the conversation so far. Either prefix caching is off, and then {engine} does not count \
        what they share, so the gain cannot be known in advance. Or their blocks are evicted before the next \
        turn comes, which KV usage does not show, as cached blocks count as free. A hit rate that was always \
        low only means that the prompts are unique, and that is no fault.",
    fires: "With caching off: `prefill-bound` fires, or prefill takes a third of the time between tokens. \
        With caching on: prefill takes a third of a request's life, and either the hit rate has fallen to \
        under half of what it was since the start while the cache turns over within five minutes, or \
        `{kv_metrics}` shows blocks evicted about as soon as others are reused.",
    remedy: "Add `{prefix_caching}`, which costs nothing when prompts share nothing. Against eviction, \
        enlarge the KV cache, add a tier in host memory with `{kv_offload}`, or route each conversation to \
        the same replica.",
    scope: Scope::Engine,
    check,
};

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let caching = evidence.setup.prefix_caching.ok_or("it is not known whether prefix caching is on")?;
    if caching.value {
        return eviction::check(evidence);
    }
    let candidate = Candidate::new(Change::PrefixCaching(true), Price::Nothing);
    require(candidate.starts(evidence.server), || "this version has no prefix cache for this model".into())?;
    let prefill =
        prefill_bound::stalling(evidence, WORTH_CACHING).or_else(|_| prefill_bound::queueing(evidence));
    let prefill = prefill
        .map_err(|_| format!("prefill is under {} of the time between tokens", percent(WORTH_CACHING)))?;
    Ok(Finding {
        evidence: format!(
            "{} Prefix caching is off, so whatever they share is computed each time.",
            prefill.evidence
        ),
        confidence: Confidence::Medium,
        candidates: vec![candidate],
        advice: "The prompts share too little to cache. Shorten them, or add a replica.".into(),
        ..prefill
    })
}
