//! The series of the process that takes the requests. They cover all engines, and most move when a request ends.

use super::Reading;
use super::names::Meaning;
use super::scheduler::Scheduler;
use crate::engine::series::add_bucket;
use crate::serving::Counter::*;
use crate::serving::{Counter, Counters, FrontEnd, Latency, Quantity, Scrape};

/// The counters that have no series until their first event.
const FROM_ZERO: [Counter; 6] =
    [Finished, FinishedOutputTokens, Replies, ServerErrorReplies, ClientErrorReplies, Rejections];
/// The same of the histograms, unless a collector has dropped them.
const OF_HISTOGRAMS: [Counter; 6] =
    [FirstTokens, FirstTokenSeconds, TimedTokens, TimedTokenSeconds, Completions, CompletionSeconds];
/// The paths that ask for tokens start with one of these.
const INFERENCE_PATHS: [&str; 6] =
    ["/v1/", "/generate", "/encode", "/api/", "/invocations", "/vertex_generate"];

/// Adds the front end's series to the first engine of `scrape`.
pub fn add(scrape: &mut Scrape, readings: &[&Reading], schedulers: &[Scheduler]) -> Result<(), String> {
    let Some(first) = scrape.engines.values_mut().next() else { return Ok(()) };
    let (mut counters, mut aborted, mut open) = (Counters::default(), 0.0, 0.0);
    for reading in readings {
        let value = reading.value;
        match reading.series.meaning {
            Meaning::OfRequests(counter) => counters.add(counter, value, true),
            Meaning::CpuSeconds if reading.has("component", "tokenizer") => {
                counters.add(ApiServerCpuSeconds, value, true)
            }
            Meaning::Responses if is_of_inference(reading) => {
                let status = reading.labels.get("status_code").unwrap_or_default();
                counters.add(Replies, value, true);
                counters.add(ServerErrorReplies, value, status.starts_with('5'));
                counters.add(ClientErrorReplies, value, status.starts_with('4'));
                counters.add(Rejections, value, status == "503");
            }
            _ if value.is_nan() => {}
            Meaning::Bucket(quantity) => {
                add_bucket(first.histograms.entry(quantity).or_default(), reading.labels, value)?
            }
            Meaning::Aborts => aborted += value,
            Meaning::OpenRequests if is_of_inference(reading) => open += value,
            _ => {}
        }
    }
    // It sees an unstreamed answer only every 50 tokens, and gives each of them the mean gap.
    let requests = |is_streaming| -> f64 {
        let is_count = |it: &&&Reading| it.series.meaning == Meaning::OfRequests(Finished);
        readings
            .iter()
            .filter(is_count)
            .filter(|it| it.has("is_streaming", is_streaming))
            .map(|it| it.value)
            .sum()
    };
    if requests("false") > requests("true") + 1.0 {
        first.histograms.remove(&Quantity::Latency(Latency::BetweenTokens));
    }
    let has_histograms = counters[FirstTokens].is_some() || counters[Finished].is_none();
    let from_zero = FROM_ZERO.into_iter().chain(OF_HISTOGRAMS.into_iter().filter(|_| has_histograms));
    from_zero.for_each(|counter| counters.add(counter, 0.0, true));
    if !schedulers.iter().any(Scheduler::counts_steps) {
        count_at_the_end(&mut first.counters, &counters);
    }
    counters.set(PrefixHits, None);
    first.counters = first.counters.or(&counters.without_unread());

    // Before 1.0 a streamed reply is open only until it begins.
    let streaming = counters[FirstTokens]
        .zip(counters[Completions])
        .filter(|_| !schedulers.iter().any(Scheduler::is_recent))
        .map_or(0.0, |(began, ended)| began - ended - aborted);
    scrape.front_end = Some(FrontEnd { unanswered: open, streaming });
    Ok(())
}

/// Takes the tokens from the requests that have ended, for a scheduler that counts none.
fn count_at_the_end(engine: &mut Counters, requests: &Counters) {
    let prompts = requests[PromptTokens].unwrap_or(0.0);
    engine.set(OutputTokens, requests[FinishedOutputTokens]);
    engine.set(PromptTokens, Some(prompts));
    engine.set(ComputedPromptTokens, Some(prompts - requests[PrefixHits].unwrap_or(0.0)));
    engine.set(Prefills, requests[Finished]);
    *engine = engine.without_unread();
}

/// Probes and scanners send no POST to these paths.
fn is_of_inference(reading: &Reading) -> bool {
    // Prometheus renames the label where a service's port has that name too.
    let path = reading
        .labels
        .get("exported_endpoint")
        .or_else(|| reading.labels.get("endpoint"))
        .unwrap_or_default();
    reading.has("method", "POST") && INFERENCE_PATHS.iter().any(|start| path.starts_with(start))
}
