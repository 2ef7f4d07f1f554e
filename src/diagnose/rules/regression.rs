use super::{Confidence, Evidence, Finding, NotFired, Rule, Scope};

pub const RULE: Rule = Rule {
    title: "Worse than before",
    meaning: "Under the same traffic, the server does worse than in the last round or the `--baseline`.",
    fires: "The comparison is `worse` or `mixed`, and no other bottleneck is found.",
    remedy: "Undo what changed. `profile trace` on each run shows which kernels got slower.",
    scope: Scope::Server,
    check,
};

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    require!(evidence.expectations.has_regressed, "it did not fall behind an earlier run");
    Ok(Finding {
        evidence: "The server fell behind the earlier run, and no other cause is found.".into(),
        threshold: "a loss beyond the noise of the two runs".into(),
        windows: evidence.whole_server().windows_where(|_| true),
        confidence: Confidence::High,
        harm: 0.0,
        candidates: Vec::new(),
        advice: evidence.spell("Undo what changed since then: a flag, {version}, the model or the machine."),
        symptoms: &[],
    })
}
