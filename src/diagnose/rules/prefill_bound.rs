pub(super) mod long_prompt;

use super::{
    Confidence, Evidence, Finding, NotFired, PERSISTENT, QueueReason, RECURRING, Rule, Scope, Windows,
    fires_at,
};
use crate::ceiling::time_shares::TimeUse;
use crate::diagnose::proposals;
use crate::observe::window::Activity;
use crate::serving::Counter;
use crate::units::Tokens;
use crate::words::{count, counted, percent, rounded};

pub const RULE: Rule = Rule {
    title: "Prefill bound",
    meaning: "Prompts take most of the GPU's time, or a small token budget leaves them no room in a step. New \
        requests queue and streams stall. More KV cache or seats alone do not help.",
    fires: "Prompts take half of the time, and half of the time between tokens. Or requests wait behind full \
        steps in a quarter of the windows. Or for a quarter of the time, prompts of 5 s or more delay the \
        others.",
    remedy: "[[Cut a long prompt up with `{prefill_chunk}`|Let streams go on beside a long prompt with `{mixed_steps}`]], \
        raise a small `{token_budget}`, or use `{quantization} fp8` on a GPU with fp8 units. Otherwise shorten the prompts, put their shared part \
        first, or add a replica.",
    scope: Scope::Engine,
    check,
};

const MOST_OF_THE_TIME: f64 = 0.5;
/// The mean fill of steps that are all full, less the error of its estimate.
const FULL: f64 = 0.9;
const ADVICE: &str =
    "Shorten the prompts, put their shared part first so that it is cached, or add a replica.";

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    (long_prompt::check(evidence).or_else(|_| queueing(evidence)))
        .or_else(|_| stalling(evidence, MOST_OF_THE_TIME))
}

/// Fires when requests queue because the steps' token budget is full.
pub(super) fn queueing(evidence: &Evidence) -> Result<Finding, NotFired> {
    let queue = evidence.queue(QueueReason::Step);
    queue.require_harm("a place in a step")?;
    let own_steps = evidence.total.per(Counter::ComputedPromptTokens, Counter::PrefillSteps).map(Tokens);
    let tokens = own_steps.or(evidence.total.tokens_per_step()).ok_or("the tokens per step are not known")?;
    // While the budget causes a queue every step is full, so the mean fill is about the share of time queued.
    let budget = evidence.setup.token_budget.ok_or("the token budget is not known")?.value;
    // Prompts come in lumps, so they leave more of the steps part empty than streams do.
    let (fill, content) = if own_steps.is_some() || prefill_leads(evidence) {
        (MOST_OF_THE_TIME, "prompts")
    } else {
        (FULL, "streams")
    };
    require!(tokens / budget >= fill * queue.windows.share(), "the steps are not full");
    let (carried, budget) = (count(rounded(tokens.0, 2).min(budget.0)), count(budget.0));
    let text = format!(
        "{} waiting with seats and KV cache free: a step carries about {carried} of its {budget} tokens, mostly {content}.",
        counted(queue.waiting, "request"),
    );
    let mut candidates = proposals::larger_steps(evidence);
    candidates.extend(proposals::faster_arithmetic(evidence));
    Ok(queue.finding(text, candidates, ADVICE))
}

/// Whether more prompt tokens are computed than output tokens.
pub(super) fn prefill_leads(evidence: &Evidence) -> bool {
    evidence.load.is_some_and(|load| load.requests.prefill_per_token > 1.0)
}

/// Fires when decoding requests lose at least `share` of their time to other requests' prefill.
pub(super) fn stalling(evidence: &Evidence, share: f64) -> Result<Finding, NotFired> {
    let stall = evidence.prefill_stall().ok_or("the time that prefill takes is not known")?;
    require!(stall >= share, "prefill is about {} of the time between tokens", percent(stall));
    // Synchronized clients all prefill before any decodes, and a window's edge can cut the decoding off.
    let occupied = evidence.load.map_or(1.0, |load| load.occupied);
    require!(stall * occupied >= share, "prompts come in bursts, with the GPU idle in between");
    // The all-reduce and the host's gaps in a prompt's steps stall the streams too, and have their own causes.
    let time = evidence.time_shares().map_or(stall * occupied, |shares| shares.share(TimeUse::Prefill));
    require!(time >= share, "prefill itself is about {} of the time", percent(time));
    let shares_steps = |window: &Activity| {
        let tokens = window.computed_prompt_tokens().zip(window.counts[Counter::OutputTokens]);
        window.running.mean() > Some(1.0) && tokens.is_some_and(|(prompt, output)| prompt.0 > output)
    };
    let windows @ Windows { held, of } = evidence.windows_where(shares_steps);
    // A prompt is counted when it ends, so one that outlasts a window shows in only one of its windows.
    let prompts = evidence.total.counts[Counter::FirstTokens].unwrap_or(0.0);
    let is_common = windows.share() >= PERSISTENT || (held >= RECURRING && held as f64 >= prompts / 2.0);
    require!(is_common, "prompts stall others in only {held} of {of} windows");
    // Where prompts go first, a small budget causes no queue: it makes the streams wait for more steps.
    let larger = evidence.setup.scheduling.prefills_first.then(|| proposals::larger_steps(evidence));
    let rate = evidence.total.computed_prompt_tokens().unwrap_or_default() / evidence.total.duration;
    Ok(Finding {
        evidence: format!(
            "Streams stall behind {} prompt tok/s, which take about {} of the time.",
            count(rate.0),
            percent(time),
        ),
        threshold: fires_at(format!("prefill is about {} of the time", percent(time)), share),
        windows,
        // If the GPU or the model was not read, a slow link or a slow GPU would look the same.
        confidence: Confidence::of(windows).min(evidence.trust_in_model().max(Confidence::Medium)),
        harm: stall,
        candidates: larger.into_iter().flatten().chain(proposals::faster_arithmetic(evidence)).collect(),
        advice: ADVICE.into(),
        symptoms: &[],
    })
}
