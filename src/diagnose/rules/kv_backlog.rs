mod by_totals;

use super::{Evidence, Finding, NotFired, QueueReason, Rule, Scope};
use crate::diagnose::proposals;
use crate::words::{count, counted, percent};

pub const RULE: Rule = Rule {
    title: "Queue for KV cache",
    meaning: "Requests wait because the next prompt does not fit the KV cache. From 0.19 {engine} admits \
        only whole prompts, so this can happen well under 100% and without preemptions.",
    fires: "As `concurrency-limit`, while the free KV cache is less than two mean prompts and their \
        recurrent state. In a benchmark result, 5% of the requests in flight do not fit the KV cache, and those \
        that decode fill two thirds of it.",
    remedy: "Give the cache the GPU's unused memory. Then use `{kv_type} fp8` or `{quantization} fp8`, which \
        can cost accuracy.",
    scope: Scope::Engine,
    check,
};

pub(super) fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    if evidence.has_totals_only() {
        return by_totals::check(evidence);
    }
    let queue = evidence.queue(QueueReason::Kv);
    queue.require_harm("KV cache")?;
    let held = evidence.total.kv_capacity().map_or(1.0, f64::recip);
    let state = (evidence.state_share().filter(|state| *state > held / 2.0))
        .map(|_| " Each holds far more than its tokens need, as in a hybrid model.");
    let text = format!(
        "{} waiting: {} running fill {} of the KV cache, and the next prompt does not fit.{}",
        counted(queue.waiting, "request"),
        count(queue.running),
        percent(queue.kv_usage.unwrap_or(1.0)),
        state.unwrap_or_default(),
    );
    Ok(queue.finding(text, proposals::more_kv(evidence), proposals::no_more_kv(evidence)))
}
