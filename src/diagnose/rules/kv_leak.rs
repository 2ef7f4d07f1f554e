use super::{Confidence, Evidence, Finding, NotFired, RECURRING, Rule, Scope, Windows, fires_at};
use crate::observe::window::Activity;
use crate::words::percent;

pub const RULE: Rule = Rule {
    title: "KV cache held by no request",
    meaning: "KV cache blocks stay in use after their requests end, so later requests and the prefix cache \
        have less.",
    fires: "The last three scrapes with no request in flight find 25% of the KV cache in use.",
    remedy: "Restart. If it leaks again, suspect a KV connector or a patched build.",
    scope: Scope::Engine,
    check,
};

/// The KV share that counts as leaked. It is far more than the few requests' blocks that a connector may hold.
const LOST: f64 = 0.25;

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    require!(!evidence.setup.checks_own_pool, "{} checks its idle pool itself", evidence.setup.engine());
    let empty: Vec<_> = evidence.windows.iter().filter(|window| window.kv_unowned.count() > 0.0).collect();
    require!(empty.len() >= RECURRING, "requests were in flight all the time");
    let is_held = |window: &&Activity| window.kv_unowned.mean() >= Some(LOST);
    let held: Vec<_> = empty.iter().rev().copied().take_while(is_held).collect();
    require!(held.len() >= RECURRING, "the KV cache empties when the requests end");
    let lost = Activity::total(held.iter().copied()).kv_unowned.mean().unwrap_or(LOST);
    Ok(Finding {
        evidence: format!("{} of the KV cache stays in use while no request is in flight.", percent(lost)),
        threshold: fires_at(format!("{} held", percent(lost)), LOST),
        windows: Windows { held: held.len(), of: empty.len() },
        confidence: Confidence::Medium,
        harm: lost,
        candidates: Vec::new(),
        advice: evidence.spell(
            "Restart {engine} to free it. If it leaks again, suspect a KV connector or a patched build.",
        ),
        symptoms: &[],
    })
}
