//! From the text of `/metrics` to a [`Scrape`] of each server in it, or to the reason that there is none.

mod names;

use std::collections::{BTreeMap, BTreeSet};

pub use self::names::NAMES;
use self::names::{KnownSeries, Meaning, NameRank};
use crate::engine::series::{self, add_bucket, valid};
use crate::engine::servers::{self, MOST_ENGINES, within};
use crate::engine::vllm::cache;
use crate::exposition::{self, Labels, Line};
use crate::serving::{Adapters, Counter, EngineScrape, Scrape};

/// A line that we have a use for.
#[derive(Clone, Copy)]
struct Reading<'a> {
    series: KnownSeries,
    labels: Labels<'a>,
    engine: &'a str,
    value: f64,
}

pub fn parse(text: &str) -> Result<BTreeMap<String, Scrape>, String> {
    let split = servers::split(readings(text)?, &NAMES, |reading| (reading.series.key(), reading.labels))?;
    series::scrapes(
        text,
        split.servers,
        |all| scrape_of(all, split.gauges_are_copies),
        || why_no_engine(text),
    )
}

fn readings(text: &str) -> Result<Vec<Reading<'_>>, String> {
    let mut readings = series::read(text, |line| Reading::of(line).map(|it| ((line.name, it.labels), it)))?;
    // Unprefixed names count as vLLM's only if the running-requests gauge appears solely without a prefix.
    let mut running = readings.iter().filter(|reading| reading.series.meaning == Meaning::Running).peekable();
    if running.peek().is_none() || !running.all(|reading| reading.series.is_bare()) {
        readings.retain(|reading| !reading.series.is_bare());
    }
    Ok(readings)
}

impl<'a> Reading<'a> {
    fn of(line: Line<'a>) -> Option<Self> {
        let (series, mut engine) = (KnownSeries::named(line.name)?, "");
        let (labels, value) = line.parse_with(|name, value| {
            if name == NAMES.engine_label {
                engine = value;
            }
        })?;
        Some(Self { series, labels, engine, value: valid(value) })
    }
}

fn scrape_of(readings: &[Reading], gauges_are_copies: bool) -> Result<Scrape, String> {
    type ByRank = BTreeMap<NameRank, EngineScrape>;
    let mut scrape = Scrape::default();
    let (mut engines, mut api_server) = (BTreeMap::<_, ByRank>::new(), ByRank::new());
    for reading @ &Reading { series, labels, engine, value } in readings {
        within(engines.len(), MOST_ENGINES, "engines")?;
        let by_rank = match series.meaning {
            // With several processes, a restart of any one changes the latest start time.
            Meaning::StartTime => {
                scrape.started_at = latest(scrape.started_at, value);
                continue;
            }
            Meaning::CacheConfig => {
                scrape.settings.get_or_insert_with(|| cache::setting_labels(labels));
                continue;
            }
            Meaning::OffloadConfig => {
                scrape.kv_offload = scrape.kv_offload.or_else(|| cache::offloaded_bytes(labels));
                continue;
            }
            _ if series.is_of_api_server() => &mut api_server,
            _ => engines.entry(engine).or_default(),
        };
        add(by_rank.entry(series.rank).or_default(), reading, gauges_are_copies)?;
        if scrape.model_name.is_none() {
            scrape.model_name = labels.get(NAMES.model_label).map(String::from);
        }
    }
    for (name, by_rank) in engines {
        let engine = scrape.engines.entry(name.to_owned()).or_default();
        by_rank.into_values().for_each(|series| fill(engine, series));
    }
    if let Some(first) = scrape.engines.values_mut().next() {
        api_server.into_values().for_each(|series| fill(first, series));
    }
    Ok(scrape)
}

fn latest(known: Option<f64>, time: f64) -> Option<f64> {
    known.into_iter().chain([time]).filter(|time| time.is_finite()).reduce(f64::max)
}

fn why_no_engine(text: &str) -> &'static str {
    let has = |test: fn(&str) -> bool| exposition::lines(text).any(|line| test(line.name));
    if text.trim_start().starts_with('<') {
        "it answers with a web page, not metrics. Give --url the address of the server itself"
    } else if has(names::is_of_vllm) {
        "it has no engine metrics. If this is vLLM, start it without --disable-log-stats"
    } else {
        "it has no metrics of vLLM or SGLang. Check --url, and that vLLM runs without --disable-log-stats"
    }
}

/// Adds a reading. Series that differ only in an unknown label are summed, unless they are copies of one gauge. Of
/// copies the highest is taken, since a process that has not yet written its copy gives 0.
fn add(engine: &mut EngineScrape, reading: &Reading, gauges_are_copies: bool) -> Result<(), String> {
    let &Reading { series: KnownSeries { meaning, .. }, labels, value, .. } = reading;
    let highest = |known: Option<f64>| Some(known.map_or(value, |known| known.max(value)));
    let requests = |known: Option<f64>| match gauges_are_copies || labels.get(NAMES.process_label).is_some() {
        true => highest(known),
        false => Some(known.unwrap_or(0.0) + value),
    };
    let labelled = |name, wanted| labels.get(name).is_some_and(|found| found == wanted);
    match meaning {
        Meaning::Reply => {
            // Count only POSTs to a known handler: probes and scanners do not send inference requests.
            let is_request = labelled("method", "POST") && !labelled("handler", "none");
            let failed = |status| is_request && labelled("status", status);
            engine.counters.add(Counter::Replies, value, is_request);
            engine.counters.add(Counter::ServerErrorReplies, value, failed("5xx"));
            engine.counters.add(Counter::ClientErrorReplies, value, failed("4xx"));
        }
        Meaning::Count(Counter::Finished) => {
            engine.counters.add(Counter::Finished, value, true);
            engine.counters.add(Counter::Errors, value, labelled("finished_reason", "error"));
        }
        Meaning::Count(Counter::ComputedPromptTokens) if !labelled("source", "local_compute") => {}
        Meaning::Count(counter) => engine.counters.add(counter, value, true),
        _ if value.is_nan() => {}
        Meaning::Running => engine.running = requests(engine.running),
        Meaning::Waiting => engine.waiting = requests(engine.waiting),
        Meaning::KvUsage => engine.kv_usage = highest(engine.kv_usage).map(|usage| usage.min(1.0)),
        Meaning::Deferred if labelled("reason", "deferred") => engine.deferred = requests(engine.deferred),
        Meaning::Deferred | Meaning::StartTime | Meaning::CacheConfig | Meaning::OffloadConfig => {}
        Meaning::Sleep => engine.asleep |= labelled("sleep_state", "awake") && value == 0.0,
        // Every past set of adapters stays listed, with the time of its last use as the value.
        Meaning::Adapters if engine.adapters.is_some_and(|known| known.stated_at > value) => {}
        Meaning::Adapters => engine.adapters = adapters(labels, value),
        Meaning::Bucket(quantity) => {
            add_bucket(engine.histograms.entry(quantity).or_default(), labels, value)?
        }
    }
    Ok(())
}

/// Takes from `other` what `engine` lacks.
fn fill(engine: &mut EngineScrape, other: EngineScrape) {
    engine.running = engine.running.or(other.running);
    engine.waiting = engine.waiting.or(other.waiting);
    engine.deferred = engine.deferred.or(other.deferred);
    engine.kv_usage = engine.kv_usage.or(other.kv_usage);
    engine.asleep |= other.asleep;
    engine.adapters = engine.adapters.or(other.adapters);
    engine.counters = engine.counters.or(&other.counters.without_unread());
    for (quantity, buckets) in other.histograms {
        engine.histograms.entry(quantity).or_insert(buckets);
    }
}

fn adapters(labels: Labels<'_>, stated_at: f64) -> Option<Adapters> {
    let lists = [labels.get("running_lora_adapters")?, labels.get("waiting_lora_adapters")?];
    let wanted: BTreeSet<_> = lists.iter().flat_map(|list| list.split_terminator(',')).collect();
    Some(Adapters { slots: labels.get("max_lora")?.parse().ok()?, wanted: wanted.len() as f64, stated_at })
}

#[cfg(test)]
mod tests {
    use crate::serving::{Counter, Scrape};

    fn parse(text: &str) -> Scrape {
        Scrape::parse(text).unwrap()
    }

    #[test]
    fn a_series_under_two_names_counts_once() {
        let scrape = parse(
            "vllm:time_per_output_token_seconds_count 7\nvllm:inter_token_latency_seconds_count 7\n\
             vllm:gpu_cache_usage_perc 0.5\nvllm:admission_rejections_total 3\nvllm_admission_rejections_total 3\n",
        );
        assert_eq!(scrape.total(|engine| engine.counters[Counter::Rejections]), 3.0);
        assert_eq!(scrape.total(|engine| engine.counters[Counter::TokenGaps]), 7.0);
        assert_eq!(scrape.total(|engine| engine.kv_usage), 0.5);
    }

    #[test]
    fn engines_stay_apart_and_finish_reasons_add_up() {
        let scrape = parse(
            r#"ray_vllm_request_success_total{engine="0",finished_reason="stop"} 2
               ray_vllm_request_success_total{engine="0",finished_reason="length"} 3
               ray_vllm_request_success_total{engine="1",finished_reason="stop"} 9
               ray_vllm_request_success_created{engine="1",finished_reason="stop"} 1.7e9"#,
        );
        let finished: Vec<_> =
            scrape.engines.values().map(|engine| engine.counters[Counter::Finished]).collect();
        assert_eq!(finished, [Some(5.0), Some(9.0)]);
    }

    #[test]
    fn the_api_servers_series_count_once_and_make_no_engine() {
        let scrape = parse(
            r#"vllm:num_requests_running{engine="0"} 1
               vllm:num_requests_running{engine="1"} 1
               http_requests_total{handler="/v1/completions",method="POST",status="5xx"} 3
               http_requests_total{handler="none",method="POST",status="4xx"} 9
               vllm:lora_requests_info{max_lora="1",running_lora_adapters="a",waiting_lora_adapters="a,b"} 9
               vllm:lora_requests_info{max_lora="1",running_lora_adapters="",waiting_lora_adapters=""} 8"#,
        );
        assert_eq!(scrape.engines.len(), 2);
        assert_eq!(scrape.total(|engine| engine.counters[Counter::ServerErrorReplies]), 3.0);
        assert_eq!(scrape.engines["0"].counters[Counter::ClientErrorReplies], Some(0.0));
        assert_eq!(scrape.total(|engine| Some(engine.adapters?.wanted)), 2.0);
        assert!(Scrape::parse("process_cpu_seconds_total 1").is_err());
    }

    #[test]
    fn no_cut_of_a_reply_is_a_restart() {
        let reply = |count: u32| {
            format!(
                "vllm:num_requests_running 1\nvllm:prompt_tokens_total {count}\n\
                 vllm:request_success_total{{finished_reason=\"stop\"}} {count}\n\
                 vllm:request_success_total{{finished_reason=\"length\"}} {count}\n\
                 vllm:generation_tokens_total {count}\n"
            )
        };
        for end in ["", "process_start_time_seconds 1700\n"] {
            let (before, whole) = (parse(&(reply(500) + end)), reply(600) + end);
            for cut in (0..whole.len()).filter_map(|length| Scrape::parse(&whole[..length]).ok()) {
                assert!(!cut.follows_restart_of(&before), "{cut:?}");
                assert!(!parse(&whole).follows_restart_of(&cut), "{cut:?}");
            }
            let restarted = reply(7);
            assert!(parse(restarted.rsplit_once("vllm:gen").unwrap().0).follows_restart_of(&before));
        }
    }

    #[test]
    fn a_restart_shows_in_a_fallen_counter_or_a_new_start_time() {
        let at = |tokens, start| {
            parse(&format!("vllm:generation_tokens_total {tokens}\nprocess_start_time_seconds {start}"))
        };
        assert!(!at(20, 1).follows_restart_of(&at(10, 1)));
        assert!(at(5, 1).follows_restart_of(&at(10, 1)));
        assert!(at(20, 2).follows_restart_of(&at(10, 1)));
    }
}
