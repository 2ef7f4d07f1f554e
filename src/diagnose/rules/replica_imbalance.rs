use super::{Confidence, Evidence, Finding, NotFired, PERSISTENT, Rule, Scope, fires_at};
use crate::observe::window::Activity;
use crate::stats::{BEYOND_CHANCE, NOTABLE_WAIT};
use crate::words::{count, counted, percent};

pub const RULE: Rule = Rule {
    title: "Uneven replicas",
    meaning: "Requests queue at one engine while another has room. The fault is in the routing.",
    fires: "In a quarter of the windows, requests wait at one engine for 5% of their latency, and clearly \
        emptier engines have room for half of them.",
    remedy: "Route by the fewest requests in flight. Look for sticky sessions, a pinned `{rank_header}`, or \
        a few long connections through a layer 4 balancer.[[ Among the engines of one server, `{balancing}` does that.]]",
    scope: Scope::Engine,
    check,
};

const ADVICE: &str = "Route by the fewest requests in flight. Look for sticky sessions, a pinned rank or a few \
    long-lived connections.";
const WITHIN_A_SERVER: &str = "[[ Among the engines of one server, {balancing} routes so.]]";

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let (engines, total) = (&evidence.observation.engines, evidence.total);
    require!(engines.len() > 1, "there is one engine");
    let windows = evidence.windows_where(|window| window.waiting.mean() >= Some(1.0));
    let delay = evidence.queue_delay();
    require!(windows.share() >= PERSISTENT && delay >= NOTABLE_WAIT, "no engine has a lasting queue");

    let roomy: Vec<_> =
        engines.iter().filter_map(|other| Some((other, room(&other.total, total)?))).collect();
    let waiting = total.waiting.mean().unwrap_or(0.0);
    // The queues of all engines compete for the other engines' free capacity.
    let all_waiting = evidence.observation.server.total.waiting.mean().unwrap_or(waiting);
    let room: f64 = roomy.iter().map(|(_, room)| room).sum();
    let (emptiest, _) = (roomy.iter().max_by(|one, other| one.1.total_cmp(&other.1)))
        .filter(|_| room >= all_waiting / 2.0)
        .ok_or("the other engines have no room for its queue")?;
    let wait = format!("the wait is {} of a request's life there", percent(delay));
    Ok(Finding {
        evidence: format!(
            "{} waiting behind {} running, while {} runs {}.",
            counted(waiting, "request"),
            count(total.running.mean().unwrap_or(0.0)),
            emptiest.name,
            count(emptiest.total.running.mean().unwrap_or(0.0)),
        ),
        threshold: fires_at(wait, NOTABLE_WAIT),
        windows,
        confidence: Confidence::of(windows),
        harm: delay,
        candidates: Vec::new(),
        advice: ADVICE.to_owned()
            + &evidence.spell(if evidence.setup.data_parallel() > 1 { WITHIN_A_SERVER } else { "" }),
        symptoms: &[],
    })
}

/// How many of `full`'s requests `other` could take on. `full`'s running count is taken as an engine's capacity.
fn room(other: &Activity, full: &Activity) -> Option<f64> {
    let (held, crowd) = (other.in_flight.mean()?, full.in_flight.mean()?);
    // With random routing, two engines' request counts differ by about the square root of their sum.
    let is_emptier = crowd - held > BEYOND_CHANCE * (crowd + held).sqrt();
    let by_kv = full.kv_capacity().zip(other.kv_usage.mean()).map(|(capacity, used)| capacity * (1.0 - used));
    let room = (full.running.mean()? - held).min(by_kv.unwrap_or(f64::MAX));
    (is_emptier && room > 0.0 && other.asleep.peak() != Some(1.0)).then_some(room)
}
