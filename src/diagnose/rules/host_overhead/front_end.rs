//! Time that requests spend in the API server, which no gauge shows.

use crate::diagnose::candidate::{Candidate, Price};
use crate::diagnose::rules::{Confidence, Evidence, Finding, NotFired, PERSISTENT, RECURRING, fires_at};
use crate::observe::window::Activity;
use crate::serving::{Change, Counter};
use crate::units::Seconds;
use crate::words::{duration, percent};

/// The least wait that counts. An idle API server takes a tenth of it, which is still much of a very short request.
const NOTICEABLE: Seconds = Seconds(0.1);
/// Python's GIL limits a process to one core, and a queue forms well before that is fully used.
const FULL_CORE: f64 = 0.8;
/// A request that reaches the engine in mid-step is stamped as queued only when the steps under way end.
const STEPS_UNDER_WAY: f64 = 2.0;

pub fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let (server, host) = (evidence.whole_server(), evidence.observation.host);
    require!(server.total.counts[Counter::Completions] >= Some(RECURRING as f64), "few requests ended");
    require!(!evidence.setup.times_first_tokens_late, "this version does not time the API server");
    let (wait, share) = outside_scheduler(server.total).ok_or("the requests were not timed")?;
    require!(share >= PERSISTENT && wait >= NOTICEABLE, "the API server takes little time");

    let engines = evidence.observation.engines.iter();
    let by_metrics = engines.filter_map(|engine| engine.total.per_second(Counter::ApiServerCpuSeconds));
    let cores = host.and_then(|host| host.api_server_cores).or(by_metrics.reduce(f64::max));
    let has_spare_time = cores.is_some_and(|cores| cores < FULL_CORE);
    let is_starved = host.is_some_and(|host| host.throttled_periods >= Some(PERSISTENT));
    let cpu = cores.map(|cores| format!(" The API server uses {} of a core.", percent(cores)));
    let windows = server
        .windows_where(|window| outside_scheduler(window).is_some_and(|(_, share)| share >= PERSISTENT));
    let more = more_api_servers(evidence).filter(|_| !has_spare_time && !is_starved);
    let hindered = more.as_ref().and_then(|more| more.obstacle(evidence.server));
    Ok(Finding {
        evidence: format!(
            "A request spends {} in the API server, outside the scheduler and its gauges.{}",
            duration(wait),
            cpu.unwrap_or_default()
        ),
        threshold: fires_at(format!("{} of a request's life", percent(share)), PERSISTENT),
        windows,
        confidence: Confidence::of(windows),
        harm: share,
        candidates: more.into_iter().collect(),
        advice: if is_starved {
            "Raise the CPU limit: its quota keeps running out.".into()
        } else if has_spare_time {
            "It waits for something: look at media downloads, the tokenizer's threads and slow readers."
                .into()
        } else {
            let why =
                hindered.map(|obstacle| format!("More API servers would help, but {}. ", obstacle.reason));
            why.unwrap_or_default() + "Send smaller images or tokenized prompts, or add a replica."
        },
        symptoms: &[],
    })
}

/// A mean request's time outside the scheduler, and its share of the latency. All inputs cover the same requests.
fn outside_scheduler(activity: &Activity) -> Option<(Seconds, f64)> {
    let life = Seconds(activity.per(Counter::CompletionSeconds, Counter::Completions)?);
    let (outside, step) = match activity.time_outside_engine() {
        Some(outside) => (outside, activity.step_time()?),
        // Prompts have steps of their own there, which may be far longer than the mean gap between tokens.
        None => {
            let prefill = Seconds(activity.per(Counter::PrefillSeconds, Counter::Prefills)?);
            (activity.time_before_scheduler()?, activity.step_time()?.max(prefill))
        }
    };
    let wait = outside - step * STEPS_UNDER_WAY;
    Some((wait, wait / life))
}

/// Proposes twice the API servers, if the CPU quota has cores for them beside the engines.
fn more_api_servers(evidence: &Evidence) -> Option<Candidate> {
    let setup = evidence.setup;
    let wanted = 2 * setup.api_servers.map_or(1, |count| count.value);
    let quota = evidence.observation.host.and_then(|host| host.quota_cores);
    let has_cores = quota.is_none_or(|cores| cores >= f64::from(wanted) + setup.data_parallel() as f64);
    has_cores.then(|| {
        Candidate::new(Change::ApiServers(wanted), Price::HostCpu)
            .unmodelled("the step model does not cover the API server")
    })
}
