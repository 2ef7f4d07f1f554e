//! Reads what an engine's load generator saves. They descend from one script, and differ as [`ResultFormat`] says.

mod load;
mod python_json;

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

pub use self::load::load_command;
use crate::secrets::redact_line;
use crate::serving::{
    BenchmarkResult, Latency, LatencySummary, SavedSettings, Schedule, Speculation, StatedLoad,
};
use crate::stats::NOISE_FLOOR;
use crate::units::{Seconds, Tokens, ratio};
use crate::words::lists;

/// At this gamma shape the gaps between arrivals vary by a thousandth, which stands for not at all.
const EVEN: f64 = 1e6;
/// No run has more tokens or seconds, and products of figures under it stay finite.
const LARGEST: f64 = 1e15;
/// In seconds: the client's clock counts nanoseconds.
const CLOCK_TICK: f64 = 1e-9;
/// Where the samples themselves were saved, their percentiles are kept in steps of 0.1.
const PERCENTILE_STEPS: u32 = 1000;

/// What is particular to the results of one engine's benchmark.
pub struct ResultFormat {
    /// A text with none of these keys is not a result, not even a damaged one.
    pub own_keys: &'static [&'static str],
    /// The values of `--backend` that name another engine, separated by spaces.
    pub other_engines: &'static str,
    /// What its keys call the end-to-end latency.
    pub end_to_end: &'static str,
    /// Sentences that say what to do if no request completed, if a total is missing, and if a latency is.
    pub without_requests: &'static str,
    pub without_total: &'static str,
    pub without_latency: &'static str,
    pub server: fn(&Saved) -> anyhow::Result<SavedServer>,
}

/// What a result says of the server.
pub struct SavedServer {
    pub model: Option<String>,
    pub speculation: Option<Speculation>,
    pub settings: Option<SavedSettings>,
}

/// One run as it was saved. The lists have an entry for each request, failed ones too, and their times are seconds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Saved {
    ttfts: Option<Vec<f64>>,
    itls: Option<Vec<Vec<f64>>>,
    latencies: Option<Vec<f64>>,
    output_lens: Option<Vec<f64>>,
    /// Named so that the answers are skipped, and not kept among `fields`.
    #[serde(rename = "generated_texts")]
    _answers: IgnoredAny,
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

impl ResultFormat {
    /// The last run in `text`, and how many it holds. `None` if it is another kind of text.
    pub fn parse(&self, text: &str) -> Option<anyhow::Result<(BenchmarkResult, usize)>> {
        self.own_keys.iter().any(|key| text.contains(key)).then(|| {
            let text = python_json::to_standard(text);
            // A benchmark may add a line for each run, and a sweep writes a list of them.
            let runs: Result<Vec<Saved>, _> = match text.trim_start().starts_with('[') {
                true => serde_json::from_str(&text),
                false => serde_json::Deserializer::from_str(&text).into_iter().collect(),
            };
            // The parser's own message may quote the file.
            let runs = runs.or_else(|error| {
                let (line, column) = (error.line(), error.column());
                let fault = if error.is_eof() { "cut off" } else { "damaged" };
                bail!(
                    "the benchmark result is {fault} at line {line}, column {column}. Give it as it was saved"
                )
            })?;
            Ok((runs.last().context("it holds no run")?.result(self)?, runs.len()))
        })
    }
}

impl Saved {
    fn result(&self, format: &ResultFormat) -> anyhow::Result<BenchmarkResult> {
        let required =
            |key| self.number(key)?.with_context(|| format!("it has no {key}. {}", format.without_total));
        let (duration, completed) = (required("duration")?, required("completed")?);
        ensure!(completed >= 1.0, "no request of this benchmark completed. {}", format.without_requests);
        ensure!(
            self.fields.contains_key("total_output_tokens") || self.fields.contains_key("mean_ttft_ms"),
            "this benchmark generated no tokens, as for embeddings or scores. Only generation is judged"
        );
        let (prompt, output) = (required("total_input_tokens")?, required("total_output_tokens")?);
        ensure!(duration > 0.0 && output >= completed, "its duration or its output tokens cannot be right");
        // `num_prompts` may be more than a dataset has, so it does not tell how many failed.
        let sent = self.output_lens.as_ref().map(|lengths| lengths.len() as f64);
        let failed = self.number("failed")?.or(sent.map(|sent| (sent - completed).max(0.0)));
        let SavedServer { model, speculation, settings } = (format.server)(self)?;
        let latencies = self.latencies(format, completed, output / completed - 1.0, speculation)?;
        ensure!(
            latencies[&Latency::EndToEnd].mean.0 <= duration * (1.0 + NOISE_FLOOR),
            "its mean request takes longer than the whole run. Give it as it was saved"
        );
        ensure!(
            latencies[&Latency::FirstToken].mean <= latencies[&Latency::EndToEnd].mean * (1.0 + NOISE_FLOOR),
            "its mean request ends before its first token. Give it as it was saved"
        );
        Ok(BenchmarkResult {
            kind: 0,
            model: model.as_deref().map(redact_line),
            // The backend names an API, and settings that the server gave say more.
            other_engine: self
                .text("backend")
                .filter(|name| lists(format.other_engines, name) && settings.is_none())
                .map(String::from),
            settings,
            schedule: self.schedule(completed, completed + failed.unwrap_or(0.0))?,
            duration: Seconds(duration),
            completed,
            failed,
            prompt_tokens: Tokens(prompt),
            output_tokens: Tokens(output),
            latencies,
            speculation,
        })
    }

    fn schedule(&self, completed: f64, requests: f64) -> anyhow::Result<Schedule> {
        if self.text("ramp_up_strategy").is_some() {
            return Ok(Schedule::Ramp);
        }
        if self.text("request_rate") == Some("trace") {
            return Ok(Schedule::Replayed);
        }
        ensure!(self.fields.contains_key("request_rate"), "it has no request_rate. Give it as it was saved");
        let positive = |key| anyhow::Ok(self.unbounded(key)?.filter(|number| *number > 0.0));
        let limit = |key| anyhow::Ok(positive(key)?.filter(|number| *number <= LARGEST));
        let (clients, rate) = (limit("max_concurrency")?, limit("request_rate")?);
        // A timed trace leaves the rate at `inf`, which otherwise has all requests in flight at the start.
        let were_spread = self.number("max_concurrent_requests")?.is_some_and(|peak| peak < completed / 2.0);
        if clients.is_none() && rate.is_none() && were_spread {
            return Ok(Schedule::Replayed);
        }
        let burstiness = positive("burstiness")?.map_or(1.0, |shape| shape.min(EVEN));
        Ok(Schedule::Stated(StatedLoad { clients, rate, burstiness, requests }))
    }

    /// `later_tokens` is a mean answer's length after its first token.
    fn latencies(
        &self,
        format: &ResultFormat,
        completed: f64,
        later_tokens: f64,
        speculation: Option<Speculation>,
    ) -> anyhow::Result<BTreeMap<Latency, LatencySummary>> {
        let lacks = |what| format!("it has no {what}. {}", format.without_latency);
        let of_requests = |list| self.of_completed(list).filter(|times| times.len() as f64 == completed);
        let gaps = self.of_completed(&self.itls).map(|each| each.into_iter().flatten().copied().collect());
        let first_token = self.summary("ttft", of_requests(&self.ttfts).map(copied))?;
        let first_token = first_token.with_context(|| lacks("time to the first token"))?;
        let (per_request, chunks) = (self.summary("tpot", None)?, self.summary("itl", gaps)?);
        let whole = self.summary(format.end_to_end, of_requests(&self.latencies).map(copied))?;

        // A chunk of the stream may hold several tokens, and a mean of the requests' means overweights short answers.
        // Each can only overstate the time per token, so the lesser is used where the end-to-end time is missing.
        let by_whole =
            whole.as_ref().and_then(|whole| ratio((whole.mean - first_token.mean).0, later_tokens));
        let by_means = chunks.iter().chain(&per_request).map(|each| each.mean.0).reduce(f64::min);
        let per_token = (by_whole.filter(|time| *time > 0.0).or(by_means))
            .or((later_tokens == 0.0).then_some(0.0))
            .map(Seconds)
            .with_context(|| lacks("time between tokens"))?;
        let mut between = chunks.unwrap_or_default();
        // As for a live server, the time of a step that speculates is shared among its tokens.
        let tokens_per_step = speculation.map_or(1.0, |step| 1.0 + step.accepted);
        between.percentiles.iter_mut().for_each(|(_, time)| *time = *time / tokens_per_step);
        between.deviation = between.deviation.map(|deviation| deviation / tokens_per_step);
        let summed =
            LatencySummary { mean: first_token.mean + per_token * later_tokens, ..Default::default() };
        let always = [
            (Latency::FirstToken, first_token),
            (Latency::BetweenTokens, LatencySummary { mean: per_token, ..between }),
            (Latency::EndToEnd, whole.unwrap_or(summed)),
        ];
        Ok(always.into_iter().chain(per_request.map(|each| (Latency::PerOutputToken, each))).collect())
    }

    /// The entries of the requests that completed: a failed one has an output length of 0.
    fn of_completed<'a, T>(&self, list: &'a Option<Vec<T>>) -> Option<Vec<&'a T>> {
        let has_failed = |at: usize| self.output_lens.as_ref().and_then(|all| all.get(at)) == Some(&0.0);
        Some(list.as_ref()?.iter().enumerate().filter(|(at, _)| !has_failed(*at)).map(|(_, it)| it).collect())
    }

    /// One latency, from its samples if they were saved, and else from its figures. `None` if it was not measured,
    /// which is saved as 0.
    fn summary(&self, name: &str, samples: Option<Vec<f64>>) -> anyhow::Result<Option<LatencySummary>> {
        let are_times = |samples: &Vec<f64>| samples.iter().all(|time| (0.0..LARGEST).contains(time));
        if let Some(summary) = samples.filter(are_times).and_then(summarize) {
            return Ok(Some(summary));
        }
        let ending = format!("_{name}_ms");
        let time =
            |figure: &str| anyhow::Ok(self.number(&format!("{figure}{ending}"))?.map(|ms| Seconds(ms / 1e3)));
        let Some(mean) = time("mean")?.filter(|mean| mean.0 >= CLOCK_TICK) else { return Ok(None) };
        let mut percentiles = Vec::new();
        for figure in self.fields.keys().filter_map(|key| key.strip_suffix(&ending)) {
            let percent = figure.replace("median", "p50").strip_prefix('p').and_then(|it| it.parse().ok());
            if let Some(percent) = percent.filter(|percent: &f64| (0.0..=100.0).contains(percent)) {
                percentiles.extend(time(figure)?.map(|time| (percent / 100.0, time)));
            }
        }
        percentiles.sort_by(|one, other| one.0.total_cmp(&other.0));
        Ok(Some(LatencySummary { mean, deviation: time("std")?, percentiles }))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.fields.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn number(&self, key: &str) -> anyhow::Result<Option<f64>> {
        let number = self.unbounded(key)?;
        ensure!(number.is_none_or(|number| number <= LARGEST), "its {key} is too large");
        Ok(number)
    }

    /// A number that may be infinite. It may be in quotes, as `inf` is and all that `--metadata` adds.
    fn unbounded(&self, key: &str) -> anyhow::Result<Option<f64>> {
        let Some(value) = self.fields.get(key).filter(|value| !value.is_null()) else { return Ok(None) };
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        Ok(Some(
            number
                .filter(|number| *number >= 0.0)
                .with_context(|| format!("its {key} is not a number from 0 up"))?,
        ))
    }
}

fn copied(times: Vec<&f64>) -> Vec<f64> {
    times.into_iter().copied().collect()
}

/// Percentiles are interpolated between samples as NumPy does it, so that they equal the benchmark's own.
fn summarize(mut samples: Vec<f64>) -> Option<LatencySummary> {
    samples.sort_by(f64::total_cmp);
    let count = samples.len() as f64;
    let mean = ratio(samples.iter().sum(), count).filter(|mean| *mean > 0.0)?;
    let variance = samples.iter().map(|time| (time - mean).powi(2)).sum::<f64>() / count;
    let percentile = |step| {
        let share = f64::from(step) / f64::from(PERCENTILE_STEPS);
        let rank = share * (count - 1.0);
        let (below, above) = (samples[rank as usize], samples[rank.ceil() as usize]);
        (share, Seconds(below + (above - below) * rank.fract()))
    };
    Some(LatencySummary {
        mean: Seconds(mean),
        deviation: Some(Seconds(variance.sqrt())),
        percentiles: (0..=PERCENTILE_STEPS).map(percentile).collect(),
    })
}
