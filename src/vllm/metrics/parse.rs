//! From the text of `/metrics` to a [`Scrape`], or to the reason that it is none.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::names::{self, MODEL_LABEL, Meaning, Series, Spelling};
use super::{Adapters, Counter, EngineScrape, Scrape};
use crate::exposition::{self, Labels, Line};
use crate::vllm::cache::CacheConfig;

/// An engine writes 500 series, and a Ray head passes on those of a cluster.
const MOST_SERIES: usize = 500 * MOST_ENGINES;
/// The longest in real use holds the cache's settings, in about a kilobyte.
const LONGEST_LINE: usize = 1 << 20;
/// Twice as many as the largest reply has room for, with all their series.
const MOST_ENGINES: usize = 2000;
/// vLLM's histograms have about 20.
const MOST_BUCKETS: usize = 1000;

/// The values of the labels that tell one engine from another.
type EngineKey<'a> = [&'a str; 4];
type Readings<'a> = BTreeMap<EngineKey<'a>, BTreeMap<Spelling, EngineScrape>>;

impl Scrape {
    /// The error says why the reply cannot be diagnosed, and the next step.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut scrape = Self::default();
        let (mut engines, mut api_servers) = (Readings::new(), Readings::new());
        let mut seen = HashSet::new();
        for (index, line) in exposition::lines(text).enumerate() {
            within(index + 1, MOST_SERIES, "series")?;
            within(line.length(), LONGEST_LINE, "bytes in one line")?;
            within(engines.len().max(api_servers.len()), MOST_ENGINES, "engines")?;
            let Some(series) = names::series(line.name) else { continue };
            let Some((key, labels, value)) = parse_line(line) else { continue };
            // Prometheus too takes the first of a series that is repeated.
            if !seen.insert((line.name, labels)) {
                continue;
            }
            let (readings, meaning, spelling) = match series {
                Series::OfEngine(meaning, spelling) => (&mut engines, meaning, spelling),
                Series::OfApiServer(meaning, spelling) => (&mut api_servers, meaning, spelling),
                Series::StartTime => {
                    scrape.started_at = Some(value).filter(|time| time.is_finite());
                    continue;
                }
                Series::CacheConfig => {
                    scrape.cache.get_or_insert_with(|| CacheConfig::from_labels(labels));
                    continue;
                }
            };
            readings.entry(key).or_default().entry(spelling).or_default().note(meaning, labels, value)?;
            if scrape.model_name.is_none() {
                scrape.model_name = labels.get(MODEL_LABEL).map(String::from);
            }
        }
        for (key, spellings) in engines {
            let engine = scrape.engines.entry(key.concat()).or_default();
            spellings.into_values().for_each(|series| engine.fill_from(series));
        }
        for (key, spellings) in api_servers {
            let process = key.concat();
            if let Some((_, first)) = scrape.engines.iter_mut().find(|(name, _)| name.ends_with(&process)) {
                spellings.into_values().for_each(|series| first.fill_from(series));
            }
        }
        if scrape.engines.is_empty() { Err(why_no_engine(text).into()) } else { Ok(scrape) }
    }
}

fn within(amount: usize, limit: usize, what: &str) -> Result<(), String> {
    if amount > limit {
        Err(format!("it sends over {limit} {what}, which vLLM never does. Check --url"))
    } else {
        Ok(())
    }
}

/// The value is `NaN` where there is no reading: none of ours is negative or infinite.
fn parse_line(line: Line<'_>) -> Option<(EngineKey<'_>, Labels<'_>, f64)> {
    let mut key = EngineKey::default();
    let (labels, value) = line.parse_with(|name, value| match name {
        "engine" => key[0] = value,
        "ReplicaId" => key[1] = value,
        "WorkerId" => key[2] = value,
        "pod" => key[3] = value,
        _ => {}
    })?;
    Some((key, labels, if (0.0..f64::INFINITY).contains(&value) { value } else { f64::NAN }))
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
    fn note(&mut self, meaning: Meaning, labels: Labels<'_>, value: f64) -> Result<(), String> {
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
            Meaning::Running => self.running = Some(value),
            Meaning::Waiting => self.waiting = Some(value),
            Meaning::KvUsage => self.kv_usage = Some(value.min(1.0)),
            Meaning::Deferred if labelled("reason", "deferred") => self.deferred = Some(value),
            Meaning::Deferred => {}
            Meaning::Sleep => self.asleep |= labelled("sleep_state", "awake") && value == 0.0,
            // Every set of adapters that there ever was stays listed, with its last moment as the value.
            Meaning::Adapters if self.adapters.is_some_and(|known| known.stated_at > value) => {}
            Meaning::Adapters => self.adapters = Adapters::from_labels(labels, value),
            Meaning::Bucket(latency) => {
                let buckets = self.latencies.entry(latency).or_default();
                let edge = labels.get("le").and_then(|edge| edge.parse().ok()).filter(|edge| *edge >= 0.0);
                buckets.extend(edge.map(|edge| (edge, value)));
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
