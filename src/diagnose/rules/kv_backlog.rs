use super::{Confidence, Finding, Quiet, Rule, Scope};
use crate::diagnose::evidence::{Blocker, Evidence};
use crate::diagnose::levers;
use crate::words::{count, counted, percent};

pub const RULE: Rule = Rule {
    title: "Queue for KV cache",
    meaning: "Requests wait because the KV cache has no room for the next prompt. From 0.19 vLLM admits a \
        request only when its whole prompt fits, so with long prompts this happens well under 100% and with \
        hardly any preemption.",
    fires: "In a quarter of the windows or more, requests wait while the free KV cache is less than two mean \
        prompts, and that wait is at least 5% of a request's life, beyond chance as for `concurrency-limit`.",
    remedy: "The same as for `kv-pressure`: give the pool the GPU's unused memory, then halve the cache with \
        `--kv-cache-dtype fp8` or the weights with `--quantization fp8`.",
    scope: Scope::Engine,
    check,
};

pub(super) fn check(evidence: &Evidence) -> Result<Finding, Quiet> {
    let queue = evidence.queue(Blocker::Kv);
    queue.require_harm("KV cache")?;
    Ok(Finding {
        evidence: format!(
            "{} waiting: {} running fill {} of the KV cache, and the next prompt does not fit.",
            counted(queue.waiting, "request"),
            count(queue.running),
            percent(queue.kv_usage.unwrap_or(1.0)),
        ),
        threshold: queue.threshold(),
        windows: queue.windows,
        confidence: Confidence::of(queue.windows),
        harm: queue.delay,
        candidates: levers::more_kv(evidence),
        advice: levers::NO_MORE_KV.into(),
    })
}
