pub mod eviction;

use self::eviction::WORTH_CACHING;
use super::{Confidence, Evidence, Finding, NotFired, Rule, Scope, prefill_bound};
use crate::diagnose::candidate::{Candidate, Price};
use crate::serving::Change;
use crate::words::percent;

pub const RULE: Rule = Rule {
    title: "Prompts are computed again",
    meaning: "Shared prefixes are computed again, because prefix caching is off or blocks are evicted before \
        the next turn. KV usage does not show eviction, and a hit rate that was always low looks like unique \
        prompts. `--sessions` tells them apart.",
    fires: "Caching is off, and `prefill-bound` fires or prefill takes a third of the time between tokens. \
        Or it is on, prefill takes a third of the latency, and there is a sign of eviction: the `--sessions` \
        fill two thirds of the cache while the mean prompt computes twice what the shortest do, or \
        [[`{kv_metrics}` shows early eviction, or ]]hits have halved while the cache turns over within 5 minutes. \
        With any sign but the last, a queue for seats or KV cache counts as its symptom.",
    remedy: "{enable_caching} `{prefix_caching}`, which is free. Against eviction, give the cache the GPU's unused memory, \
        and host memory with `{kv_offload}`. Only then use `{kv_type} {fp8_cache}`, which can cost accuracy. Route \
        each conversation to one replica.",
    scope: Scope::Engine,
    check,
};

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let caching = evidence.setup.prefix_caching.ok_or("it is not known whether prefix caching is on")?;
    if caching.value {
        return eviction::check(evidence);
    }
    let candidate = Candidate::new(Change::PrefixCaching(true), Price::Nothing);
    require!(candidate.starts(evidence.server), "this version has no prefix cache for this model");
    require!(prefill_bound::prefill_leads(evidence), "prompts have fewer tokens than answers");
    let prefill =
        prefill_bound::stalling(evidence, WORTH_CACHING).or_else(|_| prefill_bound::queueing(evidence));
    let prefill = prefill
        .map_err(|_| format!("prefill is under {} of the time between tokens", percent(WORTH_CACHING)))?;
    Ok(Finding {
        evidence: prefill.evidence + " Prefix caching is off, so whatever they share is computed each time.",
        confidence: Confidence::Medium,
        candidates: vec![candidate],
        advice: "The prompts share too little to cache. Shorten them, or add a replica.".into(),
        ..prefill
    })
}
