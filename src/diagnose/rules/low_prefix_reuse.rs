mod eviction;

use self::eviction::WORTH_CACHING;
use super::{Confidence, Evidence, Finding, NotFired, Rule, Scope, prefill_bound};
use crate::diagnose::candidate::{Candidate, Price};
use crate::serving::Change;
use crate::words::percent;

pub const RULE: Rule = Rule {
    title: "Prompts are computed again",
    meaning: "Shared prefixes are computed again, because prefix caching is off or blocks are evicted before \
        the next turn. KV usage does not show eviction. A hit rate that was always low is no fault.",
    fires: "Caching is off, and `prefill-bound` fires or prefill takes a third of the time between tokens. \
        Or it is on, prefill takes a third of the latency, and either hits have halved while the cache turns \
        over within 5 minutes, or `{kv_metrics}` shows early eviction.",
    remedy: "Add `{prefix_caching}`, which is free. Against eviction, enlarge the KV cache, add \
        `{kv_offload}`, or route each conversation to one replica.",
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
