//! From the text of `/metrics` to a [`Scrape`] of each server in it, or to the reason that there is none.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::names::{self, Meaning, NAMES, Series, Spelling};
use crate::engine::servers::{self, MOST_ENGINES, within};
use crate::engine::vllm::cache::CacheConfig;
use crate::exposition::{self, Labels, Line};
use crate::serving::{Adapters, Counter, EngineScrape, Scrape};

/// An engine writes 500 series, and a Ray head passes on those of a cluster.
const MOST_SERIES: usize = 500 * MOST_ENGINES;
/// The longest in real use holds the cache's settings, in about a kilobyte.
const LONGEST_LINE: usize = 1 << 20;
/// vLLM's histograms have about 20.
const MOST_BUCKETS: usize = 1000;

/// A line that we have a use for.
#[derive(Clone, Copy)]
struct Reading<'a> {
    series: Series,
    labels: Labels<'a>,
    engine: &'a str,
    /// `NaN` where there is no reading: none of ours is negative or infinite.
    value: f64,
}

pub fn parse(text: &str) -> Result<BTreeMap<String, Scrape>, String> {
    let split = servers::split(readings(text)?, &NAMES, |reading| (reading.series.key(), reading.labels))?;
    let mut scrapes = BTreeMap::new();
    for (name, readings) in split.servers {
        let scrape = Scrape::of(&readings, split.gauges_are_copies)?;
        if !scrape.engines.is_empty() {
            scrapes.insert(name, Scrape { ends_in_mid_line: !text.ends_with('\n'), ..scrape });
        }
    }
    if scrapes.is_empty() { Err(why_no_engine(text).into()) } else { Ok(scrapes) }
}

fn readings(text: &str) -> Result<Vec<Reading<'_>>, String> {
    let (mut readings, mut seen) = (Vec::new(), HashSet::new());
    for (index, line) in exposition::lines(text).enumerate() {
        within(index + 1, MOST_SERIES, "series")?;
        within(line.length(), LONGEST_LINE, "bytes in one line")?;
        // Prometheus too takes the first of a series that is repeated.
        readings.extend(Reading::of(line).filter(|reading| seen.insert((line.name, reading.labels))));
    }
    // Names without the prefix are vLLM's only where its gauge of running requests is spelled so alone.
    let mut running = readings.iter().filter(|reading| reading.series.meaning == Meaning::Running).peekable();
    if running.peek().is_none() || !running.all(|reading| reading.series.is_bare()) {
        readings.retain(|reading| !reading.series.is_bare());
    }
    Ok(readings)
}

impl<'a> Reading<'a> {
    fn of(line: Line<'a>) -> Option<Self> {
        let (series, mut engine) = (Series::named(line.name)?, "");
        let (labels, value) = line.parse_with(|name, value| {
            if name == NAMES.engine_label {
                engine = value;
            }
        })?;
        let value = if (0.0..f64::INFINITY).contains(&value) { value } else { f64::NAN };
        Some(Self { series, labels, engine, value })
    }
}

impl Scrape {
    fn of(readings: &[Reading], gauges_are_copies: bool) -> Result<Self, String> {
        type Spellings = BTreeMap<Spelling, EngineScrape>;
        let mut scrape = Self::default();
        let (mut engines, mut api_server) = (BTreeMap::<_, Spellings>::new(), Spellings::new());
        for reading @ &Reading { series, labels, engine, value } in readings {
            within(engines.len(), MOST_ENGINES, "engines")?;
            let spellings = match series.meaning {
                // With several processes, a restart of any moves the latest.
                Meaning::StartTime => {
                    scrape.started_at = latest(scrape.started_at, value);
                    continue;
                }
                Meaning::CacheConfig => {
                    scrape.cache.get_or_insert_with(|| CacheConfig::from_labels(labels));
                    continue;
                }
                _ if series.is_of_api_server() => &mut api_server,
                _ => engines.entry(engine).or_default(),
            };
            spellings.entry(series.spelling).or_default().note(reading, gauges_are_copies)?;
            if scrape.model_name.is_none() {
                scrape.model_name = labels.get(NAMES.model_label).map(String::from);
            }
        }
        for (name, spellings) in engines {
            let engine = scrape.engines.entry(name.to_owned()).or_default();
            spellings.into_values().for_each(|series| engine.fill_from(series));
        }
        if let Some(first) = scrape.engines.values_mut().next() {
            api_server.into_values().for_each(|series| first.fill_from(series));
        }
        Ok(scrape)
    }
}

fn latest(known: Option<f64>, time: f64) -> Option<f64> {
    known.into_iter().chain([time]).filter(|time| time.is_finite()).reduce(f64::max)
}

fn why_no_engine(text: &str) -> &'static str {
    let has = |test: fn(&str) -> bool| exposition::lines(text).any(|line| test(line.name));
    if has(|name| name.starts_with("sglang")) {
        "it is an SGLang server, and only vLLM is supported"
    } else if text.trim_start().starts_with('<') {
        "it answers with a web page, not metrics. Give --url the address of vLLM itself"
    } else if has(names::is_of_vllm) {
        "it has no engine metrics. If this is vLLM, start it without --disable-log-stats"
    } else {
        "it has no vLLM metrics. Check --url, and that vLLM runs without --disable-log-stats"
    }
}

impl EngineScrape {
    /// Series that differ in a label of no known meaning are parts of one sum, or copies of one gauge.
    /// A process that has not yet written its copy gives 0, so the highest is the reading.
    fn note(&mut self, reading: &Reading, gauges_are_copies: bool) -> Result<(), String> {
        let &Reading { series: Series { meaning, .. }, labels, value, .. } = reading;
        let highest = |known: Option<f64>| Some(known.map_or(value, |known| known.max(value)));
        let requests =
            |known: Option<f64>| match gauges_are_copies || labels.get(NAMES.process_label).is_some() {
                true => highest(known),
                false => Some(known.unwrap_or(0.0) + value),
            };
        let labelled = |name, wanted| labels.get(name).is_some_and(|found| found == wanted);
        match meaning {
            Meaning::Reply => {
                // Probes and scanners ask for other things, and their failures are nobody's requests.
                let is_request = labelled("method", "POST") && !labelled("handler", "none");
                let failed = |status| is_request && labelled("status", status);
                self.counters.add(Counter::Replies, value, is_request);
                self.counters.add(Counter::ServerErrorReplies, value, failed("5xx"));
                self.counters.add(Counter::ClientErrorReplies, value, failed("4xx"));
            }
            Meaning::Count(Counter::Finished) => {
                self.counters.add(Counter::Finished, value, true);
                self.counters.add(Counter::Errors, value, labelled("finished_reason", "error"));
            }
            Meaning::Count(Counter::ComputedPromptTokens) if !labelled("source", "local_compute") => {}
            Meaning::Count(counter) => self.counters.add(counter, value, true),
            _ if value.is_nan() => {}
            Meaning::Running => self.running = requests(self.running),
            Meaning::Waiting => self.waiting = requests(self.waiting),
            Meaning::KvUsage => self.kv_usage = highest(self.kv_usage).map(|usage| usage.min(1.0)),
            Meaning::Deferred if labelled("reason", "deferred") => self.deferred = requests(self.deferred),
            Meaning::Deferred | Meaning::StartTime | Meaning::CacheConfig => {}
            Meaning::Sleep => self.asleep |= labelled("sleep_state", "awake") && value == 0.0,
            // Every set of adapters that there ever was stays listed, with its last moment as the value.
            Meaning::Adapters if self.adapters.is_some_and(|known| known.stated_at > value) => {}
            Meaning::Adapters => self.adapters = Adapters::from_labels(labels, value),
            Meaning::Bucket(latency) => {
                let buckets = self.latencies.entry(latency).or_default();
                let edge = labels.get("le").and_then(|edge| edge.parse().ok()).filter(|edge| *edge >= 0.0);
                match buckets.iter_mut().find(|bucket| Some(bucket.0) == edge) {
                    Some(bucket) => bucket.1 += value,
                    None => buckets.extend(edge.map(|edge| (edge, value))),
                }
                within(buckets.len(), MOST_BUCKETS, "buckets in one histogram")?;
            }
        }
        Ok(())
    }

    fn fill_from(&mut self, other: Self) {
        self.running = self.running.or(other.running);
        self.waiting = self.waiting.or(other.waiting);
        self.deferred = self.deferred.or(other.deferred);
        self.kv_usage = self.kv_usage.or(other.kv_usage);
        self.asleep |= other.asleep;
        self.adapters = self.adapters.or(other.adapters);
        self.counters = self.counters.or(&other.counters.without_unread());
        for (latency, buckets) in other.latencies {
            self.latencies.entry(latency).or_insert(buckets);
        }
    }
}

impl Adapters {
    fn from_labels(labels: Labels<'_>, stated_at: f64) -> Option<Self> {
        let lists = [labels.get("running_lora_adapters")?, labels.get("waiting_lora_adapters")?];
        let wanted: BTreeSet<_> = lists.iter().flat_map(|list| list.split_terminator(',')).collect();
        Some(Self { slots: labels.get("max_lora")?.parse().ok()?, wanted: wanted.len() as f64, stated_at })
    }
}
