//! Detects a very long prefill. A prompt is counted only when it ends, so it shows as unexplained KV cache growth.

use crate::diagnose::candidate::{Candidate, Price};
use crate::diagnose::proposals;
use crate::diagnose::rules::{
    Confidence, Evidence, Finding, NotFired, PERSISTENT, QueueReason, RECURRING, Windows, fires_at,
};
use crate::observe::window::Activity;
use crate::serving::{Change, Counter};
use crate::units::{Seconds, Tokens};
use crate::words::{count, counted, duration, percent, round_duration, rounded};

/// The shortest prefill that counts: enough scrapes to see the cache grow, and a pause that any user notices.
const LONG: Seconds = Seconds(5.0);
/// Ten tokens a second is about as fast as people read, so slower streams are felt.
const STALLED: Seconds = Seconds(0.1);
/// The chunk size to propose. It is over twice the size at which a step turns compute-bound, so little is lost.
const PIECE: Tokens = Tokens(1024.0);

/// A pool that is worked out from a log's few lines may be off by this factor.
const POOL_ERROR: f64 = 10.0;

/// A stretch in which no prompt ended, and the tokens that prompts added to the cache in it.
struct LongPrefill<'a> {
    windows: &'a [Activity],
    computed: Tokens,
    generated: Tokens,
}

pub fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let (read, budget) = (evidence.setup.kv_pool, evidence.setup.token_budget_or_smallest());
    let by_load = evidence.load.filter(|_| evidence.observation.basis.is_log()).and_then(|load| load.pool());
    let pool = read.map(|pool| pool.value).or(by_load).ok_or("the size of the KV cache is not known")?;
    let is_long = |prefill: &LongPrefill| match read {
        Some(_) => prefill.computed > budget * 2.0,
        None => prefill.computed > prefill.generated * POOL_ERROR,
    };
    let no_prompt_ends = |window: &Activity| {
        window.counts[Counter::Prefills].or(window.counts[Counter::PromptTokens]) == Some(0.0)
    };
    let prefills: Vec<_> =
        (evidence.windows.chunk_by(|one, next| no_prompt_ends(one) && no_prompt_ends(next)))
            .filter_map(|windows| LongPrefill::of(windows, pool))
            .filter(|prefill| is_long(prefill) && holds_others_up(evidence, prefill.windows))
            .collect();
    let during = Activity::total(prefills.iter().flat_map(|prefill| prefill.windows));
    let share = during.duration / evidence.total.duration;
    require!(share >= PERSISTENT, "long prompts seldom hold others up");
    let computed: Tokens = prefills.iter().map(|prefill| prefill.computed).sum();
    // If all prompts are that long, smaller chunks would not help: each would wait for the others' chunks.
    let has_prompts = evidence.total.counts[Counter::FirstTokens] >= Some(RECURRING as f64);
    let usual = evidence.total.prompt_length().filter(|_| has_prompts);
    require!(usual.is_none_or(|usual| usual < computed / prefills.len() as f64 / 2.0), "all are long");

    let harm = match during.step_time().filter(|step| *step >= STALLED) {
        Some(step) => format!("the streams beside it get a token every {}", duration(step)),
        None if are_stopped(&during) => "the streams beside it get no token".into(),
        None => format!("{} waiting behind it", counted(during.waiting.mean().unwrap_or(0.0), "request")),
    };
    let held = prefills.iter().map(|prefill| prefill.windows.len()).sum();
    let reading = format!("long prompts hold others up {} of the time", percent(share));
    Ok(Finding {
        evidence: format!(
            "A long prompt fills the steps for {}{}: {harm}.",
            round_duration(during.duration),
            read.map(|_| format!(", at about {} tok/s", count(rounded((computed / during.duration).0, 2))))
                .unwrap_or_default(),
        ),
        threshold: fires_at(reading, PERSISTENT),
        windows: Windows { held, of: evidence.windows.len() },
        confidence: Confidence::Medium,
        harm: share,
        candidates: smaller_pieces(evidence, budget).into_iter().collect(),
        advice: "Send very long prompts to a replica of their own.".into(),
        symptoms: &[],
    })
}

impl<'a> LongPrefill<'a> {
    fn of(windows: &'a [Activity], pool: Tokens) -> Option<Self> {
        let total = Activity::total(windows);
        let growth = pool * (windows.last()?.kv_usage.mean()? - windows.first()?.kv_usage.mean()?);
        let generated = Tokens(total.counts[Counter::OutputTokens]?);
        // Decoding grows the cache too, by whole blocks, which can be up to twice its tokens.
        (total.duration >= LONG && growth > generated * 2.0).then(|| Self {
            windows,
            computed: growth - generated,
            generated,
        })
    }
}

fn holds_others_up(evidence: &Evidence, windows: &[Activity]) -> bool {
    let queued =
        windows.iter().filter(|window| evidence.queue_reason(window) == Some(QueueReason::Step)).count();
    let total = Activity::total(windows);
    queued * 2 > windows.len()
        || are_stopped(&total)
        || (total.running.mean() > Some(1.0) && total.step_time() >= Some(STALLED))
}

/// Whether other requests run, and all steps were the prompt's own.
fn are_stopped(during: &Activity) -> bool {
    during.running.mean() > Some(1.0)
        && during.counts[Counter::PrefillSteps] > Some(0.0)
        && during.counts[Counter::OutputTokens] == Some(0.0)
}

/// Proposes chunks of at most half a step, to leave room for others. With recurrent state, at least a block.
fn smaller_pieces(evidence: &Evidence, budget: Tokens) -> Option<Candidate> {
    const UNMODELLED: &str = "it shortens the others' wait, and their lengths do not show until they end";
    if let Some(mixed) = proposals::mixed_steps(evidence) {
        // A stream then gets one token for each chunk.
        let smaller = (budget > PIECE * 2.0).then_some(Change::TokenBudget(PIECE * 2.0));
        return Some(smaller.into_iter().fold(mixed, Candidate::and).unmodelled(UNMODELLED));
    }
    let setup = evidence.setup;
    let smallest = setup.launch.smallest_prefill_chunk(evidence.server).unwrap_or_default();
    let piece = Tokens(PIECE.min(budget / 2.0).max(smallest).0.floor());
    (piece < budget && setup.prefill_chunk.is_none_or(|present| present.value > piece))
        .then(|| Candidate::new(Change::PrefillChunk(piece), Price::LongPrompts).unmodelled(UNMODELLED))
}
