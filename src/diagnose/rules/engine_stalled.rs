use super::{Confidence, Evidence, Finding, NotFired, Rule, Scope, Windows};
use crate::observe::stall::LONGEST_STEP;
use crate::observe::window::Activity;
use crate::stats::NOTABLE_WAIT;
use crate::units::Seconds;
use crate::words::{counted, round_duration};

pub const RULE: Rule = Rule {
    title: "The engine makes no progress",
    meaning: "Requests are in flight, but no token comes out and the KV cache does not grow. The engine \
        hangs or is asleep. Its API server still answers, so a health check may pass.",
    fires: "A stall lasts 15 s. Or stalls of over 7.5 s add up to 15 s and 5% of the time. Or a sleeping \
        engine holds requests at the end.",
    remedy: "[[Wake it with `POST {wake_path}`. ]]For a hang, keep the log and a `py-spy dump` of the engine, \
        then restart. A first request can wait this long for kernels to compile.",
    scope: Scope::Engine,
    check,
};

/// A stall must last twice as long as the longest step.
const LONGER_THAN_ANY_STEP: Seconds = Seconds(2.0 * LONGEST_STEP.0);

const ASLEEP: &str = "Wake it with POST {wake_path}, or route no requests to it.";
const HANGING: &str = "Read {engine}'s log. If a request of your own hangs too, \
    keep a `py-spy dump` of the engine and restart.";
const PASSING: &str = "Read {engine}'s log for that time: look for a compilation, \
    a weight update, a profiler or a lost worker.";

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let last = evidence.windows.last().ok_or("nothing was measured")?;
    let (longest, trailing) = (evidence.total.longest_stall, evidence.total.last_stall);
    let asleep = last.asleep.mean() == Some(1.0) && trailing > Seconds(0.0);
    require!(longest > Seconds(0.0), "the engine does not stand still under requests");
    let stalled = evidence.total.stalled;
    let adds_up = stalled >= LONGER_THAN_ANY_STEP.max(evidence.total.duration * NOTABLE_WAIT);
    let (stall, least) = (round_duration(longest), round_duration(LONGER_THAN_ANY_STEP));
    require!(asleep || longest >= LONGER_THAN_ANY_STEP || adds_up, "it stood still for only {stall}");

    let still: Vec<_> =
        evidence.windows.iter().filter(|window| window.longest_stall > Seconds(0.0)).collect();
    let requests =
        counted(Activity::total(still.iter().copied()).in_flight.mean().unwrap_or(0.0).round(), "request");
    let standstill = format!(", and for {stall} no token came out and the KV cache stood still.");
    let threshold = |time| format!("{} without progress (fires at {least})", round_duration(time));
    let (what, threshold, advice) = if asleep {
        (" at an engine that was put to sleep.".into(), "any request at a sleeping engine".into(), ASLEEP)
    } else if longest < LONGER_THAN_ANY_STEP {
        let in_all = round_duration(stalled);
        let what = format!(", and no token came out for {in_all} in all, up to {stall} at a time.");
        (what, threshold(stalled), PASSING)
    } else if trailing < LONGER_THAN_ANY_STEP {
        (standstill + " Then it went on.", threshold(longest), PASSING)
    } else {
        (standstill, threshold(longest), HANGING)
    };
    Ok(Finding {
        evidence: format!("{requests} in flight{what}"),
        threshold,
        windows: Windows { held: still.len(), of: evidence.windows.len() },
        // Gauges are only as fresh as the engine's last report.
        confidence: if asleep { Confidence::High } else { Confidence::Medium },
        harm: 1.0,
        candidates: Vec::new(),
        advice: evidence.spell(advice),
        symptoms: &[],
    })
}
