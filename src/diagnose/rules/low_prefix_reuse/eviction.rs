//! Detects that prefix caching is on, but cached blocks are evicted before they would be reused.

use crate::calibrate::{TrafficModel, Unknown};
use crate::diagnose::candidate::Candidate;
use crate::diagnose::cause::Cause;
use crate::diagnose::proposals::{self, admission, offload};
use crate::diagnose::rules::{Confidence, Evidence, Finding, NotFired, RECURRING, fires_at};
use crate::serving::Counter;
use crate::units::{Bytes, Seconds, Tokens};
use crate::words::{count, counted, duration, gib, percent, rounded};

/// A person reads an answer and replies within minutes. A cache that keeps blocks longer loses few turns.
const NEXT_TURN: Seconds = Seconds(300.0);
/// A fall in the hit rate counts only if the rate was once this high. A lower one is not worth much.
const WAS_REUSED: f64 = 1.0 / 3.0;
/// A cache needs this many times the live conversations: ended ones stay in it until they are the oldest, and the
/// others' total length varies.
const CACHE_MARGIN: f64 = 1.5;
/// Where the conversations' number is not known, a fix doubles the cache, and so the time for which it keeps a block.
const BLIND_GROWTH: f64 = 2.0;
/// Requests that compute their history again hold their seat and their blocks for longer, so that others queue.
const QUEUES: &[Cause] =
    &[Cause::WeightsOverflow, Cause::KvPressure, Cause::KvBacklog, Cause::ConcurrencyLimit];

/// The least prefill share. It is lower than `prefill-bound`'s, as this fix is free and can still gain 50% here.
pub const WORTH_CACHING: f64 = 1.0 / 3.0;

/// What shows that blocks are evicted before their reuse.
struct Sign {
    text: String,
    confidence: Confidence,
    /// The tokens of all this engine's conversations, where their number was given.
    working_set: Option<Tokens>,
}

pub fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let share = prefill_share(evidence);
    require!(share >= WORTH_CACHING, "prefill is only {} of a request's life", percent(share));
    let sign = (outgrown(evidence).or_else(|| evicted_early(evidence)).or_else(|| hits_fell(evidence)))
        .ok_or("prefix caching is on, with no sign of eviction before reuse")?;

    // A larger pool does not help a sliding window's blocks, which are evicted first whatever its size.
    let keeps_all = evidence.server.model.is_none_or(|model| model.keeps_whole_context());
    let wanted = match sign.working_set {
        Some(tokens) => offload::host_bytes(evidence, tokens * CACHE_MARGIN),
        None => offload::present_cache(evidence).map(|cache| cache * BLIND_GROWTH),
    };
    let obstacle = wanted.filter(|_| keeps_all).and_then(|wanted| host_obstacle(evidence, wanted));
    let explains_queues = sign.confidence > Confidence::Low && evidence.setup.offloaded_weights.is_none();
    Ok(Finding {
        evidence: format!(
            "{} Prefill takes about {} of a request's life.{}",
            sign.text,
            percent(share),
            obstacle.as_deref().unwrap_or_default(),
        ),
        threshold: fires_at(format!("prefill is {} of a request's life", percent(share)), WORTH_CACHING),
        windows: evidence.windows_where(|_| true),
        confidence: sign.confidence,
        harm: share,
        candidates: if keeps_all { candidates(evidence, wanted, &sign) } else { Vec::new() },
        advice: evidence.spell(match (keeps_all, obstacle) {
            (true, None) => {
                "Add a tier in host memory with {kv_offload}, or spread the conversations over more replicas."
            }
            (true, Some(_)) => "Spread the conversations over more replicas, and keep each on one.",
            (false, _) => {
                "This model's sliding-window or recurrent blocks are recycled first. Try [[a {engine} that has \
                 {prefix_retention}, or ]]a tier in host memory with {kv_offload}."
            }
        }),
        symptoms: if explains_queues { QUEUES } else { &[] },
    })
}

/// Whether the prompts that take so much of the time might be evicted conversations, which the metrics do not show.
pub fn is_suspected(evidence: &Evidence) -> bool {
    prefill_share(evidence) >= WORTH_CACHING
        && TrafficModel::of(evidence.observation)
            .is_some_and(|traffic| traffic.unknowns.contains(&Unknown::Eviction))
}

/// The share of a request's life that goes to prefill: its own, or that of the others in its steps.
fn prefill_share(evidence: &Evidence) -> f64 {
    let own = evidence.total.per(Counter::PrefillSeconds, Counter::CompletionSeconds);
    own.into_iter().chain(evidence.prefill_stall()).fold(0.0, f64::max)
}

/// The GPU's unused memory, then the host's, and last an fp8 cache.
fn candidates(evidence: &Evidence, wanted: Option<Bytes>, sign: &Sign) -> Vec<Candidate> {
    let on_host = wanted.and_then(|wanted| offload::host_cache(evidence, wanted));
    let others = [on_host, proposals::fp8_cache(evidence)].into_iter().flatten();
    let others = others.flat_map(|cache| admission::and_unused_memory(evidence, cache));
    let caches = proposals::more_memory(evidence).into_iter().chain(others);
    match sign.working_set {
        Some(_) => caches.flat_map(|cache| admission::filling(evidence, cache)).collect(),
        None => (caches
            .map(|cache| cache.unmodelled("the hits of a larger cache are not known. Give --sessions")))
        .collect(),
    }
}

/// A sentence that says why host memory is not advised, if it cannot be.
fn host_obstacle(evidence: &Evidence, wanted: Bytes) -> Option<String> {
    match offload::host_cache(evidence, wanted) {
        Some(cache) => Some(format!(" Host memory cannot keep them: {}.", cache.obstacle(evidence.server)?)),
        None => offload::host_room(evidence).filter(|room| *room < wanted).map(|room| {
            format!(" Keeping them takes {} of host memory, and {} can be spared.", gib(wanted), gib(room))
        }),
    }
}

/// More conversations are open than the caches hold, and most of what is computed looks like their history.
fn outgrown(evidence: &Evidence) -> Option<Sign> {
    /// A turn's new tokens are taken from the shortest prompts. Conversations grow, so those are at most half the mean.
    const MOST_FRESH: f64 = 0.5;
    /// With no hit at all, not even a system prompt's, only the lengths speak for conversations. Those of unique
    /// prompts seldom reach down to a quarter of their mean.
    const MOST_FRESH_WITHOUT_HITS: f64 = 0.25;
    let (total, observation) = (evidence.total, evidence.observation);
    let conversations =
        observation.sessions? * (total.in_flight.mean()? / observation.server.total.in_flight.mean()?);
    let length = total.prompt_length()? + total.output_length()?;
    let on_host =
        (evidence.setup.kv_offload.zip(offload::host_bytes(evidence, length))).map(|(all, one)| all / one);
    let capacity = total.kv_capacity()?.max(on_host.unwrap_or(0.0));
    if conversations * CACHE_MARGIN <= capacity || total.counts[Counter::FirstTokens]? < RECURRING as f64 {
        return None;
    }
    let (hits, fresh) = (total.prefix_hits()?, TrafficModel::of(observation)?.likeliest.fresh.mean());
    let computed = total.prompt_length()?.0 * (1.0 - hits);
    (fresh / computed <= if hits > 0.0 { MOST_FRESH } else { MOST_FRESH_WITHOUT_HITS }).then(|| Sign {
        text: format!(
            "{} of about {} tokens share a cache that holds about {}, so they are evicted between turns. A turn \
             computes {} tokens, of which about {} are new.",
            counted(conversations, "conversation"),
            count(rounded(length.0, 2)),
            count(rounded(capacity, 2)),
            count(rounded(computed, 2)),
            count(rounded(fresh, 1)),
        ),
        // Unique prompts of very different lengths look the same.
        confidence: Confidence::Medium,
        working_set: Some(length * conversations),
    })
}

/// Only reuses that come before eviction are seen. If their mean gap is over a quarter of the time to eviction, the
/// gaps reach that limit, and so others lie beyond it: an even spread would give a half.
fn evicted_early(evidence: &Evidence) -> Option<Sign> {
    let total = evidence.total;
    let mean = |seconds, events| {
        total.per(seconds, events).filter(|_| total.counts[events] >= Some(RECURRING as f64)).map(Seconds)
    };
    let kept = mean(Counter::SecondsIdleBeforeEviction, Counter::Evictions)?;
    let reused = mean(Counter::SecondsBetweenReuses, Counter::Reuses)?;
    // These series are the GPU's. What it evicts may still be found in host memory.
    let is_lost =
        total.offloaded_hits().is_none_or(|found| Some(found) < total.prefix_hits().map(|hits| 1.0 - hits));
    (reused > kept / 4.0 && is_lost).then(|| Sign {
        text: format!(
            "Cached blocks are evicted after {}, and reuse comes after {}.",
            duration(kept),
            duration(reused)
        ),
        confidence: Confidence::Medium,
        working_set: None,
    })
}

fn hits_fell(evidence: &Evidence) -> Option<Sign> {
    let total = evidence.total;
    let (now, before) = total.prefix_hits().zip(total.lifetime_prefix_hits)?;
    let free = evidence.setup.kv_pool?.value * (1.0 - total.kv_usage.mean()?);
    let turnover = total.duration * (free / total.computed_prompt_tokens()?);
    let has_fallen = before >= WAS_REUSED && now < before / 2.0;
    let has_prompts = total.counts[Counter::FirstTokens]? >= RECURRING as f64;
    (has_fallen && turnover < NEXT_TURN && has_prompts).then(|| {
        let (now, before, turnover) = (percent(now), percent(before), duration(turnover));
        Sign {
            text: format!(
                "Prefix hits are {now}, against {before} since the start, \
                 and the cache turns over every {turnover} (est)."
            ),
            // Traffic that has turned to unique prompts looks the same.
            confidence: Confidence::Low,
            working_set: None,
        }
    })
}
