use super::slow_steps::{self, suspects};
use super::{Confidence, Evidence, Finding, NotFired, Rule, Scope};
use crate::diagnose::candidate::{Candidate, Price};
use crate::model::at_batch;
use crate::model::efficiency::Factors;
use crate::serving::{Change, Counter, Requests};
use crate::stats::NOISE_FLOOR;
use crate::words::{count, percent};

pub const RULE: Rule = Rule {
    title: "Speculation costs more than it saves",
    meaning: "Proposing and verifying drafts takes more time than the accepted ones save. That happens with \
        a large batch or a slow drafter, even at a high acceptance rate.",
    fires: "By the calibrated step model, a token takes over 5% longer than without drafts, beyond the \
        model's uncertainty. Unexplained time counts as the drafter's only if \
        `slow-steps` neither fires nor has a likely cause.",
    remedy: "Remove `{speculation}`. It may help again at a smaller batch or on repetitive text.",
    scope: Scope::Engine,
    check,
};

/// How many times as long a token takes as without drafts.
pub(super) fn slowdown(evidence: &Evidence, factors: &Factors) -> Option<f64> {
    let (model, load) = evidence.model.zip(evidence.load)?;
    let speed = |requests: Requests| at_batch(&model.config, &requests, load.batch, Some(factors)).throughput;
    Some(speed(load.requests.without_speculation()) / speed(load.requests))
}

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let accepted =
        evidence.total.per(Counter::AcceptedTokens, Counter::DraftTokens).ok_or("no token was drafted")?;
    let (model, load) =
        evidence.model.zip(evidence.load).ok_or("the step model does not cover this server")?;
    let slowdown = |factors: &Factors| slowdown(evidence, factors).unwrap_or(1.0);
    let (likely, (fall, _)) = (slowdown(&model.factors.mean), model.factors.spread_of(slowdown, 1.0));
    require!(likely >= 1.0, "drafts save about {} of a token's time", percent(1.0 - likely));
    require!(likely > 1.0 + NOISE_FLOOR && likely - fall > 1.0, "drafts cost about what they save");

    // A model that is slow for another reason looks the same as a slow drafter.
    let blames_drafter = slowdown(&Factors::default()) <= 1.0;
    if blames_drafter {
        let has_suspect = suspects::of(evidence).iter().any(|suspect| suspect.is_likely(evidence));
        require!(!has_suspect, "a setting may explain the time that would be the drafter's");
        require!(
            slow_steps::has_suspect(evidence).is_none(),
            "the steps are too slow to say what drafts cost"
        );
    }
    let (caveat, most) = match blames_drafter {
        true => (" That holds if the steps' unexplained time is the drafter's.", Confidence::Low),
        false => ("", evidence.trust_in_model()),
    };
    let windows = evidence.windows_where(|window| window.counts[Counter::DraftTokens] > Some(0.0));
    Ok(Finding {
        evidence: format!(
            "{} of drafts are accepted. With {} requests in a step, a token takes about {} longer than without them.{caveat}",
            percent(accepted),
            count(load.batch),
            percent(likely - 1.0),
        ),
        threshold: format!("{} longer (est; fires over {})", percent(likely - 1.0), percent(NOISE_FLOOR)),
        windows,
        confidence: Confidence::of(windows).min(most),
        harm: 1.0 - likely.recip(),
        candidates: vec![Candidate::new(Change::NoSpeculation, Price::LoneStreams)],
        advice: "Turn speculative decoding off.".into(),
        symptoms: &[],
    })
}
