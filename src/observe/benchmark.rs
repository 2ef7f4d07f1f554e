//! Turns a benchmark's result into an observation of one window, which holds the run's totals.
//!
//! A result has no gauges. The means that Little's law gives stand in for the requests in flight and the running
//! ones, as one reading each. The queue, the KV cache, preemptions and the GPUs stay unread.

use std::collections::BTreeMap;

use super::context::{Peers, ScrapedMetrics, ServerContext};
use super::fleet::Fleet;
use super::measured::Measured;
use super::observation::{Observation, ReadStatus};
use super::replica::{Presence, Replica};
use super::series::ActivitySeries;
use super::traffic::{Traffic, TrafficPattern};
use super::window::Activity;
use crate::sample::{Sample, Source};
use crate::serving::{BenchmarkResult, Counter, Counters, Latency, Schedule, Scrape, StatedLoad};
use crate::stats::{BEYOND_CHANCE, GaugeStats, NOISE_FLOOR};
use crate::units::Seconds;

/// The server's name, as a result does not hold its address.
const NAME: &str = "benchmark";

/// `described` is what the user said of the server.
pub fn observe(result: &BenchmarkResult, described: impl Iterator<Item = Sample>) -> Fleet {
    let (mut context, saved) = (ServerContext::described_by(described), result.settings.as_ref());
    if let Some(saved) = saved {
        context.push(Seconds::default(), Source::ServerInfo, NAME, saved.server_info.clone());
    }
    // One engine's benchmark can load another's server. Only its own kind gives it the settings.
    let kind = context.typed_kind().filter(|_| saved.is_none()).unwrap_or(result.kind);
    let count = context.engines(saved.map(|saved| saved.engines));
    let series = |name, engines| ActivitySeries::new(name, [activity(result, engines)].into_iter());
    let name = |number| if count == 1 { NAME.into() } else { format!("engine {number}") };
    let scraped = ScrapedMetrics {
        latest: &Scrape { kind, model_name: result.model.clone(), ..Scrape::default() },
        end: result.duration,
        server: series(NAME.into(), 1),
        engines: (0..count).map(|number| series(name(number), count)).collect(),
        histograms: BTreeMap::new(),
        read_status: ReadStatus::default(),
    };
    let seen = context.observe(scraped, Peers::NONE);
    let traffic = traffic(result, &seen.server.total);
    let price = seen.deployment.price.map(|price| price.value);
    let replica = Replica {
        name: NAME.into(),
        presence: Presence::Throughout,
        // How the engines shared the load does not show, so they are not listed one by one.
        engines: vec![(NAME.into(), seen.server.total)],
        restarts: 0,
        longest_silence: Seconds(0.0),
        slowest_gpu: None,
        setup: seen.setup.clone(),
    };
    let observation = Observation {
        measured: Measured::of_benchmark(result, &seen.server.total, price),
        traffic: Some(traffic),
        stated_load: if let Schedule::Stated(load) = result.schedule { Some(load) } else { None },
        replicas: vec![replica],
        ..seen
    };
    Fleet { groups: vec![observation], caveats: Default::default() }
}

/// What one of `engines` did, if they shared the load evenly.
fn activity(result: &BenchmarkResult, engines: usize) -> Activity {
    let counts = counters(result).times(1.0 / engines as f64);
    let present = |seconds: Counter| Some(counts[seconds]? / result.duration.0);
    let in_flight = present(Counter::CompletionSeconds);
    Activity {
        duration: result.duration,
        counts,
        in_flight: GaugeStats::of(in_flight),
        running: GaugeStats::of(present(Counter::TokenGapSeconds)),
        occupied: GaugeStats::of(in_flight.map(|mean| occupied(result.schedule, mean))),
        ..Activity::default()
    }
}

fn counters(result: &BenchmarkResult) -> Counters {
    use Counter::*;
    let (requests, later_tokens) = (result.completed, result.later_tokens());
    let seconds = |latency, count: f64| Some(result.mean(latency)?.0 * count);
    let gaps = later_tokens / result.speculation.map_or(1.0, |step| 1.0 + step.accepted);
    let totals = [
        (PromptTokens, Some(result.prompt_tokens.0)),
        (OutputTokens, Some(result.output_tokens.0)),
        (FinishedOutputTokens, Some(result.output_tokens.0)),
        (Finished, Some(requests)),
        (FirstTokens, Some(requests)),
        (FirstTokenSeconds, seconds(Latency::FirstToken, requests)),
        (TokenGaps, Some(gaps)),
        (TokenGapSeconds, seconds(Latency::BetweenTokens, later_tokens)),
        (Completions, Some(requests)),
        (CompletionSeconds, seconds(Latency::EndToEnd, requests)),
        (SecondsPerOutputToken, seconds(Latency::PerOutputToken, requests)),
        (DraftTokens, result.speculation.map(|step| step.drafted * gaps)),
        (AcceptedTokens, result.speculation.map(|step| step.accepted * gaps)),
        (Errors, result.failed),
        (Replies, result.failed.map(|failed| requests + failed)),
    ];
    let mut counts = Counters::default();
    for (counter, total) in totals {
        total.into_iter().for_each(|total| counts.add(counter, total, true));
    }
    counts
}

/// The share of the time with a request in flight. Random arrivals leave a server empty for `exp(-in_flight)` of the
/// time, and clients or even arrivals only as far as `in_flight` is under 1.
fn occupied(schedule: Schedule, in_flight: f64) -> f64 {
    let randomness = match schedule {
        Schedule::Stated(StatedLoad { rate: None, .. }) => 0.0,
        Schedule::Stated(load) => load.burstiness.recip().min(1.0),
        Schedule::Ramp | Schedule::Replayed => 1.0,
    };
    randomness * -(-in_flight).exp_m1() + (1.0 - randomness) * in_flight.min(1.0)
}

fn traffic(result: &BenchmarkResult, total: &Activity) -> Traffic {
    let (in_flight, rate) = (total.in_flight.mean().unwrap_or(0.0), result.completed / result.duration.0);
    let seen =
        |kind| Traffic { kind, in_flight, peak: in_flight, arrivals_per_second: Some(rate), cycles: 0 };
    let load = match result.schedule {
        Schedule::Stated(load) => load,
        Schedule::Ramp => return seen(TrafficPattern::Shifted),
        Schedule::Replayed => return seen(TrafficPattern::Arrivals),
    };
    // The limit on clients sets the load if the rate would keep more than that many in flight.
    let sets_load = |clients: &f64| load.rate.is_none_or(|asked| asked / rate * in_flight >= *clients);
    match (load.clients.filter(|clients| *clients < load.requests).filter(sets_load), load.rate) {
        (Some(clients), _) => Traffic { in_flight: clients, peak: clients, ..seen(TrafficPattern::Clients) },
        (None, None) => Traffic { peak: load.requests, ..seen(TrafficPattern::Draining) },
        (None, Some(asked)) => {
            let open = |kind| Traffic { arrivals_per_second: Some(asked), ..seen(kind) };
            backlog(result, total, load.requests, asked).map_or(open(TrafficPattern::Arrivals), |backlog| {
                Traffic { peak: in_flight + backlog / 2.0, ..open(TrafficPattern::Overload) }
            })
        }
    }
}

/// The requests that were queued when the last was sent, if the server did not keep up with `rate`.
///
/// Every run outlasts its sending by about one latency. In an overload the wait grows evenly, so the run is longer
/// still by the mean wait, and that wait is also part of the time to the first token.
fn backlog(result: &BenchmarkResult, total: &Activity, requests: f64, rate: f64) -> Option<f64> {
    let overrun = result.duration - Seconds(requests / rate) - result.mean(Latency::EndToEnd)?;
    let last_wait = overrun.min(result.mean(Latency::FirstToken)?) * 2.0;
    let backlog = last_wait.0 * result.completed / result.duration.0;
    // By chance alone the requests in flight vary by the square root of their number.
    let chance = BEYOND_CHANCE * total.decoding().unwrap_or(0.0).max(1.0).sqrt();
    (backlog > chance.max(NOISE_FLOOR * requests)).then_some(backlog)
}
