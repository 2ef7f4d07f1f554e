use super::{Confidence, Finding, Quiet, Rule, Scope, require};
use crate::diagnose::evidence::Evidence;
use crate::diagnose::levers::{Candidate, Price};
use crate::engine::vllm::flag::Flag;
use crate::model::step::Workload;
use crate::model::typical::{Factors, Pace};
use crate::serving::Counter;
use crate::stats::NOISE_FLOOR;
use crate::words::{count, percent};

pub const RULE: Rule = Rule {
    title: "Speculation costs more than it saves",
    meaning: "Each step proposes and verifies draft tokens. That is nearly free while the GPU waits for memory, \
        and full price once a batch fills it with arithmetic, or when the drafter is slow. Here the longer steps \
        outweigh the accepted drafts. The acceptance rate alone does not tell: it can be high and still lose.",
    fires: "By the step model, calibrated on this server, a token takes over 5% longer than it would with no \
        drafts, and still longer when the model errs by a standard deviation.",
    remedy: "Remove `--speculative-config`. It may pay again at a smaller batch or on more repetitive text.",
    scope: Scope::Engine,
    check,
};

fn check(evidence: &Evidence) -> Result<Finding, Quiet> {
    let accepted =
        evidence.total.per(Counter::AcceptedTokens, Counter::DraftTokens).ok_or("no token was drafted")?;
    let (model, load) =
        evidence.model.zip(evidence.load).ok_or("the step model does not cover this server")?;
    let slowdown = |factors: &Factors| {
        let pace = Pace::new(&model.machine, factors);
        let speed = |workload| model.machine.throughput(&workload, load.batch, |step| pace.time(step));
        speed(Workload { drafts: 0.0, tokens_per_step: 1.0, ..load.workload }) / speed(load.workload)
    };
    let (likely, (fall, _)) = (slowdown(&model.belief.mean), model.belief.spread_of(slowdown, 1.0));
    require(likely >= 1.0, || format!("drafts save about {} of a token's time", percent(1.0 - likely)))?;
    require(likely > 1.0 + NOISE_FLOOR && likely - fall > 1.0, || "drafts cost about what they save".into())?;

    // A model that is slow for another reason looks the same as a slow drafter.
    let blames_drafter = slowdown(&Factors::default()) <= 1.0;
    let (caveat, most) = match blames_drafter {
        true => (" That holds if the steps' unexplained time is the drafter's.", Confidence::Low),
        false => ("", evidence.trust_in_model()),
    };
    let windows =
        evidence.windows_where(|window| window.counts[Counter::DraftTokens].is_some_and(|count| count > 0.0));
    let setup = evidence.setup;
    // Other flags than this one may have turned it on.
    let can_remove = setup.arguments.is_none() || setup.text(Flag::SpeculativeConfig).is_some();
    let removal = Candidate::new(setup.change(Flag::SpeculativeConfig, None), Price::LoneStreams);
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
        candidates: Some(removal).filter(|_| can_remove).into_iter().collect(),
        advice: "Turn speculative decoding off.".into(),
    })
}
