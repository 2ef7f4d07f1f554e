//! Gives each engine its counts and fresh gauges, on a server whose requests are timed by one [`FrontEnd`].
//!
//! [`FrontEnd`]: crate::serving::FrontEnd

use crate::serving::Counter::{self, *};
use crate::serving::{Counters, EngineScrape, Scrape};
use crate::units::{Seconds, ratio};

/// The front end's counters, each with the engines' counter in proportion to which they share it.
const SHARED: [(Counter, Counter); 7] = [
    (FirstTokens, Prefills),
    (FirstTokenSeconds, Prefills),
    (Finished, OutputTokens),
    (FinishedOutputTokens, OutputTokens),
    (Completions, OutputTokens),
    (CompletionSeconds, OutputTokens),
    (SecondsPerOutputToken, OutputTokens),
];

/// The two sides count up to a token a request differently, and an answer has some hundred.
const MISCOUNT: f64 = 1.01;

/// The front end also counts the requests of engines on other hosts. One host of several has half of them, or fewer.
const ONE_HOST_OF_SEVERAL: f64 = 0.6;

/// What one engine counted in a window.
pub struct Counted<'a> {
    pub counts: Counters,
    pub earlier: Option<&'a EngineScrape>,
    pub now: &'a EngineScrape,
}

/// Completes the counts of `engines`, which are all of one server's.
pub fn complete(engines: &mut [Counted], duration: Seconds) {
    let (lifetime, count) = (sum_of(engines, |it| it.now.counters), engines.len() as f64);
    // Requests can have ended with more tokens than their engines counted only if those leave some out.
    let sees_all = lifetime[Prefills] >= lifetime[Finished];
    let mixes_steps =
        sees_all && lifetime[FinishedOutputTokens] > lifetime[OutputTokens].map(|tokens| tokens * MISCOUNT);
    if mixes_steps {
        engines.iter_mut().for_each(add_mixed_steps);
    }
    let total = sum_of(engines, |it| it.counts);
    let seen = lifetime[Prefills].zip(lifetime[FirstTokens]).and_then(|(own, all)| ratio(own, all));
    let seen = seen.filter(|share| *share < ONE_HOST_OF_SEVERAL).unwrap_or(1.0);
    for engine in &mut *engines {
        for (counter, by) in SHARED {
            let share = engine.counts[by]
                .zip(total[by])
                .and_then(|(own, all)| ratio(own, all))
                .unwrap_or(count.recip());
            engine.counts.set(counter, total[counter].map(|all| all * share * seen));
        }
        if holds_only_probes(&engine.counts, engine.now) {
            engine.counts = without_work(engine.counts);
        }
        add_gaps(&mut engine.counts, engine.now);
        remove_padding(&mut engine.counts, engine.now);
    }
    add_gap_seconds(engines, time_per_token(&total), &lifetime, duration);
}

fn sum_of(engines: &[Counted], part: fn(&Counted) -> Counters) -> Counters {
    engines.iter().fold(Counters::default(), |sum, it| sum.plus(&part(it)))
}

/// Where streams go on in the steps of prompts, an engine counts neither those steps nor their tokens as decoding.
fn add_mixed_steps(Counted { counts, now, .. }: &mut Counted) {
    let by_steps = later_tokens(counts).zip(counts[Steps]).and_then(|(tokens, steps)| ratio(tokens, steps));
    let streams = by_steps.or(now.running.map(|running| running - 1.0)).filter(|streams| *streams > 0.0);
    if let Some((streams, steps)) = streams.zip(counts[PrefillSteps]) {
        counts.add(OutputTokens, streams * steps, true);
        counts.add(Steps, steps, true);
    }
}

/// Whether all that an engine ran was health checks. Each has a prompt of one token, and the front end does not time it.
fn holds_only_probes(counts: &Counters, now: &EngineScrape) -> bool {
    let block = 2.0 * now.prompt_padding.0 + 1.0;
    counts[FirstTokens] == Some(0.0)
        && later_tokens(counts) == Some(0.0)
        && counts[Prefills].zip(counts[PromptTokens]).is_some_and(|(probes, tokens)| tokens <= probes * block)
}

fn without_work(mut counts: Counters) -> Counters {
    for counter in [
        Prefills,
        PrefillSteps,
        PrefillSeconds,
        QueueSeconds,
        Steps,
        OutputTokens,
        PromptTokens,
        ComputedPromptTokens,
    ] {
        counts.set(counter, counts[counter].map(|_| 0.0));
    }
    counts
}

/// The gaps between tokens and the drafts, from the tokens after each request's first.
fn add_gaps(counts: &mut Counters, now: &EngineScrape) {
    let Some(later) = later_tokens(counts) else { return };
    let by_gauge = now.speculation.map_or(later, |step| later / (1.0 + step.accepted));
    let gaps = counts[Verifications].filter(|count| *count > 0.0).map_or(by_gauge, |count| count.min(later));
    counts.set(TokenGaps, Some(gaps));
    if let Some(step) = now.speculation {
        counts.set(AcceptedTokens, Some(later - gaps));
        counts.set(DraftTokens, Some(gaps * step.drafted));
    }
}

fn later_tokens(counts: &Counters) -> Option<f64> {
    Some((counts[OutputTokens]? - counts[Prefills]?).max(0.0))
}

fn remove_padding(counts: &mut Counters, now: &EngineScrape) {
    let padding = (now.prompt_padding.0 * counts[Prefills].unwrap_or(0.0))
        .min(counts[ComputedPromptTokens].unwrap_or(0.0));
    for counter in [PromptTokens, ComputedPromptTokens] {
        counts.set(counter, counts[counter].map(|tokens| tokens - padding));
    }
}

fn time_per_token(counts: &Counters) -> Option<f64> {
    ratio(counts[TimedTokenSeconds]?, counts[TimedTokens]?)
}

/// The time that each engine's requests spent between tokens. The front end gives its mean where it `timed` any token,
/// but it sees an unstreamed answer only every few dozen. An engine that was busy throughout held its batch all the time.
fn add_gap_seconds(engines: &mut [Counted], timed: Option<f64>, lifetime: &Counters, duration: Seconds) {
    let by_requests = || {
        let decoding = lifetime[CompletionSeconds]? - lifetime[QueueSeconds]? - lifetime[PrefillSeconds]?;
        ratio(decoding, lifetime[FinishedOutputTokens]? - lifetime[Finished]?).filter(|time| *time > 0.0)
    };
    let usual = timed.or_else(|| time_per_token(lifetime)).or_else(by_requests);
    let own = |Counted { counts, earlier, now }: &Counted| {
        let was_busy = earlier.is_some_and(|then| then.running > Some(0.0)) && now.running > Some(0.0);
        let by_batch = batch(counts).filter(|_| was_busy && duration.0 > 0.0).map(|batch| batch * duration.0);
        let later = later_tokens(counts)?;
        by_batch.or(usual.map(|time| time * later)).or((later == 0.0).then_some(0.0))
    };
    let estimated: f64 = engines.iter().filter_map(own).sum();
    let later: f64 = engines.iter().filter_map(|engine| later_tokens(&engine.counts)).sum();
    let scale = timed.and_then(|time| ratio(time * later, estimated)).unwrap_or(1.0);
    for engine in engines {
        let seconds = own(engine).map(|seconds| seconds * scale);
        engine.counts.set(TokenGapSeconds, seconds);
        engine.counts.set(TokenGaps, seconds.and(engine.counts[TokenGaps]));
    }
}

/// The requests in a mean step that decoded.
fn batch(counts: &Counters) -> Option<f64> {
    ratio(counts[TokenGaps]?, counts[Steps]?)
}

/// Mends the gauges of `now` by what the counters did since `earlier`.
///
/// An engine writes its gauges after a prefill, without the newcomers, and after every few dozen decoding steps. When its
/// last request ends, it may not write them for half a minute.
pub fn refresh_gauges(now: &mut Scrape, earlier: &Scrape) {
    let Some(front_end) = now.front_end else { return };
    let open = front_end.unanswered.max(front_end.streaming);
    let counts = |name: &String, engine: &EngineScrape| {
        let mut counts = engine.counters.since(&earlier.engines.get(name)?.counters);
        add_gaps(&mut counts, engine);
        Some(counts)
            .filter(|counts| [OutputTokens, PromptTokens].iter().any(|counter| counts[*counter] > Some(0.0)))
    };
    let at_work = now.engines.iter().filter(|(name, engine)| counts(name, engine).is_some());
    let elsewhere: f64 = at_work.filter_map(|(_, engine)| engine.in_flight()).sum();
    for (name, engine) in &mut now.engines {
        let Some(running) = engine.running else { continue };
        match counts(name, engine) {
            None if open <= elsewhere => {
                (engine.running, engine.waiting, engine.deferred) = (Some(0.0), Some(0.0), None);
                engine.kv_usage = engine.kv_usage.map(|_| 0.0);
            }
            // It wrote these gauges when it had become empty.
            None if running == 0.0 && engine.kv_usage == Some(0.0) => {}
            // What stands still holds at least the requests that it was last known to.
            None => {
                engine.running =
                    earlier.engines.get(name).and_then(|then| then.running).map(|then| then.max(running))
            }
            Some(_) if open <= 0.0 && engine.in_flight() == Some(0.0) => {}
            Some(counts) => engine.running = Some(with_newcomers(running, &counts)),
        }
    }
    // An empty engine that hangs in its first step never writes its gauges again.
    let is_empty = now.engines.values().all(|engine| engine.in_flight() == Some(0.0));
    if let Some(first) = now.engines.values_mut().next().filter(|_| is_empty && front_end.unanswered >= 1.0) {
        let others = Some(front_end.unanswered - 1.0);
        (first.running, first.waiting, first.deferred) = (Some(1.0), others, others);
    }
}

/// The gauge may lack the requests of one prefill, and the decoding steps show how many of those are still there.
fn with_newcomers(running: f64, counts: &Counters) -> f64 {
    let prefilled =
        counts[Prefills].zip(counts[PrefillSteps]).and_then(|(requests, steps)| ratio(requests, steps));
    let most = prefilled.map(|requests| running + requests.ceil().max(1.0));
    [most, batch(counts).map(f64::round)]
        .into_iter()
        .flatten()
        .reduce(f64::min)
        .unwrap_or(running)
        .max(running)
}
