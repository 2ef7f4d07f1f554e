use super::{Confidence, Finding, NotFired, Rule, Scope};
use crate::diagnose::evidence::{Evidence, QueueReason};
use crate::diagnose::proposals;
use crate::words::{count, counted, percent};

pub const RULE: Rule = Rule {
    title: "Queue for KV cache",
    meaning: "Requests wait because the KV cache has no room for the next prompt. From 0.19 {engine} admits \
        a request only when its whole prompt fits, so with long prompts this happens well under 100% and \
        with hardly any preemption.",
    fires: "In a quarter of the windows or more, requests wait while the free KV cache is less than two mean \
        prompts with any state that a request keeps, and that wait is at least 5% of a request's life, \
        beyond chance as for `concurrency-limit`.",
    remedy: "The same as for `kv-pressure`: give the pool the GPU's unused memory, then halve the cache with \
        `{kv_type} fp8` or the weights with `{quantization} fp8`.",
    scope: Scope::Engine,
    check,
};

pub(super) fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let queue = evidence.queue(QueueReason::Kv);
    queue.require_harm("KV cache")?;
    let held = evidence.total.kv_capacity().map_or(1.0, f64::recip);
    let state = (evidence.state_share().filter(|state| *state > held / 2.0))
        .map(|_| " Each holds far more than its tokens need, as in a hybrid model.");
    Ok(Finding {
        evidence: format!(
            "{} waiting: {} running fill {} of the KV cache, and the next prompt does not fit.{}",
            counted(queue.waiting, "request"),
            count(queue.running),
            percent(queue.kv_usage.unwrap_or(1.0)),
            state.unwrap_or_default(),
        ),
        threshold: queue.threshold(),
        windows: queue.windows,
        confidence: Confidence::of(queue.windows),
        harm: queue.delay,
        candidates: proposals::more_kv(evidence),
        advice: proposals::NO_MORE_KV.into(),
    })
}
