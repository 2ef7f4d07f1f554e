use super::{
    Confidence, Evidence, Finding, NotFired, PERSISTENT, QueueReason, RECURRING, Rule, Scope, Windows,
    fires_at,
};
use crate::diagnose::proposals;
use crate::observe::Basis;
use crate::serving::Counter;
use crate::units::ratio;
use crate::words::{count, counted, figure, percent, round_duration};

pub const RULE: Rule = Rule {
    title: "KV cache pressure",
    meaning: "The KV cache is full, so {engine} {preempt}s running requests and computes them again later. A \
        full cache with no {preempt}ions is no fault.",
    fires: "At least 1 request in 100 is {preempt}ed, in a quarter of the windows. In a log or saved \
        metrics, one every 4 s.",
    remedy: "Give the cache the GPU's unused memory. Then use `{kv_type} {fp8_cache}` or `{quantization} fp8`, which \
        can cost accuracy. A lower `{max_context}` frees nothing, and a lower `{seats}` delivers less.",
    scope: Scope::Engine,
    check,
};

/// The least preemptions per request. Rarer ones do not reach even the 99th percentile.
const PER_REQUEST: f64 = 0.01;

pub(super) fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let (total, verb) = (evidence.total, evidence.setup.launch.spelling().preempt);
    let noun = format!("{verb}ion");
    let preemptions =
        total.counts[Counter::Preemptions].ok_or(format!("the server does not report {noun}s"))?;
    require!(preemptions > 0.0, "no request was {verb}ed");
    let windows @ Windows { held, of } =
        evidence.windows_where(|window| window.counts[Counter::Preemptions] > Some(0.0));
    // Other sources do not show in which seconds they came, so there each is taken to have one of its own.
    let (is_scraped, seconds) = (evidence.observation.basis == Basis::Metrics, total.duration.0);
    require!(!is_scraped || windows.recur(), "{noun}s in only {held} of {of} windows");
    let are_many = preemptions >= (PERSISTENT * seconds).max(RECURRING as f64);
    require!(
        is_scraped || are_many,
        "only {} in {}",
        counted(preemptions, &noun),
        round_duration(total.duration)
    );
    let requests = total.counts[Counter::Finished].unwrap_or(0.0) + total.running.mean().unwrap_or(0.0);
    let per_request = ratio(preemptions, requests).unwrap_or(1.0);
    require!(per_request >= PER_REQUEST, "fewer than 1 request in 100 was {verb}ed");

    let full = total.kv_usage.mean().map(|usage| format!(" with the KV cache {} full", percent(usage)));
    let waiting = total.waiting.mean().filter(|waiting| *waiting >= 1.0);
    Ok(Finding {
        evidence: format!(
            "{} in {}{}{}.",
            counted(preemptions, &noun),
            round_duration(total.duration),
            full.unwrap_or_default(),
            waiting.map(|waiting| format!("; {} more wait for room", count(waiting))).unwrap_or_default(),
        ),
        threshold: match is_scraped {
            false => format!("{} a second (fires at {PERSISTENT})", figure(preemptions / seconds)),
            true => fires_at(format!("{noun}s in {} of windows", percent(windows.share())), PERSISTENT),
        },
        windows,
        confidence: Confidence::of(windows),
        harm: evidence.queue(QueueReason::Kv).delay,
        candidates: proposals::more_kv(evidence),
        advice: proposals::no_more_kv(evidence),
        symptoms: &[],
    })
}
