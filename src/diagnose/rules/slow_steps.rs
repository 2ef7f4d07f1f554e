pub(in crate::diagnose) mod suspects;

use self::suspects::Suspect;
use super::prefill_bound::long_prompt;
use super::{Cause, Confidence, Evidence, Finding, NotFired, RECURRING, Rule, Scope, Windows};
use crate::ceiling::pace::{Pace, Standing, Timing};
use crate::observe::window::Activity;
use crate::serving::Counter;
use crate::stats::NOTABLE_WAIT;
use crate::units::{Seconds, Tokens};
use crate::words::{count, duration, span};

pub const RULE: Rule = Rule {
    title: "The steps are too slow",
    meaning: "A token or a prompt takes far longer than on a well-run server with this GPU, model and load. The \
        usual causes are a batch, drafts included, past the largest CUDA graph, eager mode, float32, offloaded \
        weights, GGUF or bitsandbytes, LoRA, and tensor parallelism across nodes.",
    fires: "Most tokens, or the prompts, take 3 times as long as expected, or 4 times with over 8 requests in a \
        step. With a usual cause in evidence, twice as long is enough. An unread GPU or model is taken to be the \
        slowest that it can be.",
    remedy: "Raise `{largest_graph}`, remove `{eager}` or `{weight_offload}`, or set `{dtype} auto`. Replace a GGUF \
        file, merge a LoRA adapter, or keep each tensor-parallel group in one node. With none of these, take a trace.",
    scope: Scope::Server,
    check,
};

/// A first token that is late by less is not felt, and may be the time of an image, which is not modelled.
const FELT: Seconds = Seconds(0.5);

/// What is too slow, and what may be why, the likeliest first.
struct Slowness {
    text: String,
    timing: Timing,
    least: Standing,
    windows: Windows,
    harm: f64,
    suspects: Vec<Suspect>,
}

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let (pace, Slowness { text, timing, least, windows, harm, suspects }) = find(evidence)?;
    let is_glimpse = evidence.total.counts[Counter::FirstTokens].is_none() && windows.of < RECURRING;
    let most = match () {
        () if is_glimpse => Confidence::Low,
        () if suspects.is_empty() || !pace.assumed.is_nothing() => Confidence::Medium,
        () => Confidence::High,
    };
    let doubt =
        is_glimpse.then(|| "So short a time may also hold a long prompt, or a request's start.".into());
    let sentences: Vec<_> =
        [text, suspects::described(&suspects, evidence)].into_iter().chain(doubt).collect();
    let is_far = timing.standing() == Standing::FarTooSlow;
    Ok(Finding {
        evidence: sentences.join(" "),
        threshold: format!(
            "{} (fires over {}, est)",
            duration(timing.measured),
            duration(timing.threshold(least))
        ),
        windows,
        confidence: Confidence::of(windows).min(most),
        harm,
        candidates: suspects.first().and_then(|first| first.candidate()).into_iter().collect(),
        advice: suspects.first().map_or_else(|| without_suspect(evidence), |first| first.advice(evidence)),
        symptoms: if is_far { &[Cause::KvPressure, Cause::KvBacklog, Cause::ConcurrencyLimit] } else { &[] },
    })
}

/// Whether the rule fires and names a suspect. `None` if it does not fire.
pub fn has_suspect(evidence: &Evidence) -> Option<bool> {
    find(evidence).ok().map(|(_, slowness)| !slowness.suspects.is_empty())
}

fn find(evidence: &Evidence) -> Result<(Pace, Slowness), NotFired> {
    let pace = evidence.pace.ok_or("no well-run server is known to compare it with")?;
    let slowness = tokens(evidence, pace).or_else(|reason| prompts(evidence, pace).ok_or(reason))?;
    Ok((pace, slowness))
}

fn tokens(evidence: &Evidence, pace: Pace) -> Result<Slowness, NotFired> {
    let (timing, suspects) = (pace.token, suspects::of(evidence));
    let least = least_standing(evidence, pace, &suspects);
    let (measured, threshold) = (duration(timing.measured), timing.threshold(least));
    require!(timing.measured > threshold, "a token takes {measured} (fires over {})", duration(threshold));

    // One long pause raises the mean too, but leaves most tokens as fast as they were.
    let is_slow = |window: &Activity| window.time_per_token().is_none_or(|time| time > threshold);
    let output = |window: &Activity| window.counts[Counter::OutputTokens].unwrap_or(0.0);
    let slow: f64 = evidence.windows.iter().filter(|window| is_slow(window)).map(output).sum();
    require!(slow > output(evidence.total) / 2.0, "most tokens come at a usual pace");
    require!(!has_unfinished_prefill(evidence), "the steps carry a long prompt");
    Ok(Slowness {
        text: format!("A token takes {measured}, {}.", beside_well_run(timing, pace)),
        timing,
        least,
        windows: evidence.windows_where(is_slow),
        harm: 1.0 - timing.slowness().recip(),
        suspects,
    })
}

fn prompts(evidence: &Evidence, pace: Pace) -> Option<Slowness> {
    let (timing, total) = (pace.prompt?, evidence.total);
    let mut suspects = suspects::of(evidence);
    suspects.retain(|suspect| suspect.slows_prompts());
    let least = least_standing(evidence, pace, &suspects);
    // The time to the first token holds that of the API server and the network too.
    let is_in_engine = total.counts[Counter::PrefillSeconds] > Some(0.0);
    let delay = timing.measured - timing.expected;
    let harm = delay.0 * total.per_second(Counter::FirstTokens)? / total.in_flight.mean()?.max(f64::EPSILON);
    let fires = timing.standing() >= least && delay >= FELT && harm >= NOTABLE_WAIT;
    let (tokens, time) = (count(evidence.load?.requests.computed_prompt.0), duration(timing.measured));
    (fires && (is_in_engine || !suspects.is_empty())).then(|| Slowness {
        text: format!("A prompt of {tokens} tokens takes {time}, {}.", beside_well_run(timing, pace)),
        timing,
        least,
        windows: evidence.windows_where(|_| true),
        harm: harm.min(1.0),
        suspects,
    })
}

/// One well-run server in twenty is slow, so that is enough only with a likely cause, or beside the slowest of all.
fn least_standing(evidence: &Evidence, pace: Pace, suspects: &[Suspect]) -> Standing {
    let is_enough =
        pace.assumed.gpu || pace.assumed.model || suspects.iter().any(|suspect| suspect.is_likely(evidence));
    if is_enough { Standing::Slow } else { Standing::FarTooSlow }
}

/// A prompt is counted when it ends. Until then it shows only as growth of the KV cache that no token explains.
fn has_unfinished_prefill(evidence: &Evidence) -> bool {
    let unexplained = || {
        let (load, counts) = (evidence.load?, &evidence.total.counts);
        let by_load = load.pool().filter(|_| !evidence.observation.basis.is_log());
        let pool = evidence.setup.kv_pool.map(|pool| pool.value).or(by_load)?;
        let usage = |window: Option<&Activity>| window?.kv_usage.mean();
        let growth = pool * (usage(evidence.windows.last())? - usage(evidence.windows.first())?);
        let counted = Tokens(counts[Counter::OutputTokens]? + counts[Counter::PromptTokens]?);
        // The cache grows by whole blocks, which can be twice its tokens, or one for each request.
        Some(growth > counted * 2.0 + evidence.setup.kv_block.unwrap_or(Tokens(16.0)) * load.running)
    };
    unexplained().unwrap_or(false) || long_prompt::check(evidence).is_ok()
}

fn beside_well_run(timing: Timing, pace: Pace) -> String {
    let [shortest, longest] = timing.usual().map(duration);
    match pace.assumed.is_nothing() {
        true => format!("where a well-run server takes {} (est)", span(&shortest, &longest)),
        false => format!("where a well-run server takes under {longest}{} (est)", pace.assumed.scope()),
    }
}

fn without_suspect(evidence: &Evidence) -> String {
    let (setup, server) = (evidence.setup, evidence.server);
    let steps = [
        (
            !setup.knows_flags,
            "Give {engine}'s flags with --command or --server-log: they show the usual causes.",
        ),
        (server.gpu.is_none(), "Check that {engine} runs on a GPU at all."),
        (
            evidence.observation.gpu_usage().is_none(),
            "Check the GPU's clock, and that no other process uses it.",
        ),
        (
            server.drafts > 0.0,
            "A slow drafter would look the same: a start without {speculation} would tell.",
        ),
        (
            setup.tensor_parallel.is_some_and(|size| size.value > 1),
            "A slow link would look the same: `nvidia-smi topo -m` shows how the GPUs are joined.",
        ),
        (true, "A trace shows which kernels take the time."),
    ];
    let steps: Vec<_> =
        steps.into_iter().filter(|(applies, _)| *applies).map(|(_, step)| evidence.spell(step)).collect();
    steps.join(" ")
}
