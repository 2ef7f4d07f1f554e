mod by_totals;

use super::{Evidence, Finding, NotFired, QueueReason, Rule, Scope};
use crate::diagnose::proposals;
use crate::stats::NOISE_FLOOR;
use crate::words::{count, counted, percent};

pub const RULE: Rule = Rule {
    title: "Queue for KV cache",
    meaning: "Requests wait because the next prompt does not fit the KV cache. {admission}, so this can \
        happen well under 100% and without {preempt}ions.",
    fires: "As `concurrency-limit`, while the free KV cache is less than two mean prompts and their \
        recurrent state.[[ Or while the steps have room for prompts, and what `{reserve}` keeps for answers can fill \
        the rest.]] In a benchmark result, 5% of the requests in flight do not fit the KV cache, and those \
        that decode fill two thirds of it.",
    remedy: "Give the cache the GPU's unused memory. Then use `{kv_type} {fp8_cache}` or `{quantization} fp8`, which \
        can cost accuracy.[[ If answers end far under their `max_tokens`, lower that or `{reserve}`.]]",
    scope: Scope::Engine,
    check,
};

/// Under this use, what admission keeps for answers is more than twice the noise floor, and so worth naming.
const RESERVE_SHOWS: f64 = 1.0 - 2.0 * NOISE_FLOOR;

pub(super) fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    if evidence.has_totals_only() {
        return by_totals::check(evidence);
    }
    let queue = evidence.queue(QueueReason::Kv);
    queue.require_harm("KV cache")?;
    let held = evidence.total.kv_capacity().map_or(1.0, f64::recip);
    let state = (evidence.state_share().filter(|state| *state > held / 2.0))
        .map(|_| " Each holds far more than its tokens need, as in a hybrid model.");
    let is_reserved = evidence.setup.scheduling.reservation.is_some()
        && queue.kv_usage.is_some_and(|usage| usage < RESERVE_SHOWS);
    let why =
        if is_reserved { "admission keeps the rest for answers" } else { "the next prompt does not fit" };
    let text = format!(
        "{} waiting: {} running fill {} of the KV cache, and {why}.{}",
        counted(queue.waiting, "request"),
        count(queue.running),
        percent(queue.kv_usage.unwrap_or(1.0)),
        state.unwrap_or_default(),
    );
    let (mut candidates, mut advice) = (proposals::more_kv(evidence), proposals::no_more_kv(evidence));
    if is_reserved {
        candidates.extend(proposals::smaller_reserve(evidence));
        advice = evidence.spell("If answers end far under their max_tokens, have the clients ask for less. ")
            + &advice;
    }
    Ok(queue.finding(text, candidates, advice))
}
