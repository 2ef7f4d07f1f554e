use super::{Confidence, Finding, NotFired, Rule, Scope};
use crate::diagnose::candidate::Candidate;
use crate::diagnose::evidence::{Evidence, QueueReason};
use crate::diagnose::proposals;
use crate::stats::NOISE_FLOOR;
use crate::words::{count, counted, percent};

pub const RULE: Rule = Rule {
    title: "Concurrency limit",
    meaning: "{engine} runs at most `{seats}` requests at once. Every seat is taken and requests queue, \
        although the KV cache has room for more. A step reads the weights once whatever its batch, so each \
        empty place in it is throughput given away.",
    fires: "In a quarter of the windows or more, requests wait while the running ones sit at the cap and the \
        KV cache has room, and that wait is at least 5% of a request's life. It must be so by two standard \
        errors, unless the queue is longer than chance arrivals make one. A cap that was not read shows as a \
        plateau of running requests.",
    remedy: "Raise `{seats}` to the demand plus a quarter, within what the KV pool holds, and the CUDA \
        graphs with it where a full step would be past them. Throughput rises and the first token comes \
        sooner; each stream gets slower, because the steps are larger.",
    scope: Scope::Engine,
    check,
};

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let queue = evidence.queue(QueueReason::Seats);
    queue.require_harm("a seat")?;
    let seats = evidence.setup.seats.ok_or("the seat cap is not known")?;
    let free = queue.kv_usage.map(|usage| format!(" while {} of the KV cache is free", percent(1.0 - usage)));
    let demand = evidence.total.in_flight.peak().unwrap_or(0.0);
    let candidates = proposals::more_seats(evidence, demand * proposals::SEAT_MARGIN);
    let a_seat = if seats.value > 1.0 {
        format!("one of {} seats", count(seats.value))
    } else {
        "the only seat".into()
    };
    Ok(Finding {
        evidence: format!(
            "{} waiting for {a_seat}{}.",
            counted(queue.waiting, "request"),
            free.as_deref().unwrap_or_default()
        ),
        threshold: queue.threshold(),
        windows: queue.windows,
        confidence: Confidence::of(queue.windows).min(if free.is_some() {
            Confidence::High
        } else {
            Confidence::Medium
        }),
        harm: queue.delay,
        advice: advice(evidence, &candidates),
        candidates,
    })
}

/// For when none of `candidates` is chosen.
fn advice(evidence: &Evidence, candidates: &[Candidate]) -> String {
    let is_useless = |candidate| evidence.gain_from(candidate).is_some_and(|gain| gain <= 1.0 + NOISE_FLOOR);
    match candidates {
        [] => match proposals::seat_obstacle(evidence) {
            Some(obstacle) => format!("With more seats {obstacle}. Add a replica."),
            None => format!("More seats would not fit. {}", proposals::NO_MORE_KV),
        },
        _ if candidates.iter().all(is_useless) => {
            "More seats would gain nothing on this GPU. Add a replica.".into()
        }
        // They would break a target, or were tried in an earlier round.
        _ => "Add a replica.".into(),
    }
}
