//! One scrape of `/metrics`, reduced to the series that we use, whatever the version calls them.

mod counters;
mod names;
mod parse;

use std::collections::BTreeMap;

pub use self::counters::{Counter, Counters};
pub use self::names::{IN_EVERY_SCRAPE, MODEL_LABEL, UNPREFIXED, is_read, name_pattern};
use super::cache::CacheConfig;
use crate::units::Tokens;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Latency {
    FirstToken,
    BetweenTokens,
    EndToEnd,
}

/// Upper edges in seconds, each with the count at or under it.
pub type Buckets = Vec<(f64, f64)>;

#[derive(Clone, Debug, Default)]
pub struct EngineScrape {
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    /// Waiting for something other than room: a LoRA slot, a KV transfer, a grammar.
    pub deferred: Option<f64>,
    pub kv_usage: Option<f64>,
    pub asleep: bool,
    pub adapters: Option<Adapters>,
    pub counters: Counters,
    pub latencies: BTreeMap<Latency, Buckets>,
}

/// The LoRA adapters that a batch can hold, and those that the requests in flight ask for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adapters {
    pub slots: f64,
    pub wanted: f64,
    stated_at: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Scrape {
    pub engines: BTreeMap<String, EngineScrape>,
    pub model_name: Option<String>,
    pub cache: Option<CacheConfig>,
    pub started_at: Option<f64>,
}

impl Scrape {
    pub fn lacks_a_counter_of(&self, earlier: &Self) -> bool {
        self.beside(earlier).any(|(now, before)| now.or(before) != *now)
    }

    /// The counters of each engine that is in both.
    fn beside<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (&'a Counters, &'a Counters)> {
        (self.engines.iter())
            .filter_map(|(name, now)| Some((&now.counters, &earlier.engines.get(name)?.counters)))
    }

    pub fn total(&self, pick: impl Fn(&EngineScrape) -> Option<f64>) -> f64 {
        self.engines.values().filter_map(pick).fold(0.0, |sum, value| sum + value)
    }

    /// `None` if any engine has no reading.
    pub fn output_tokens(&self) -> Option<Tokens> {
        self.engines.values().map(|engine| engine.counters[Counter::OutputTokens].map(Tokens)).sum()
    }

    /// With several API servers there is no start time, so a counter that fell is a sign too.
    pub fn follows_restart_of(&self, earlier: &Self) -> bool {
        let has_fallen = self.beside(earlier).any(|(now, before)| now.fell_since(before));
        // A reply that was cut off within a number, or between the parts of a sum, also seems to fall.
        let is_cut_off = || self.started_at.is_some() && self.lacks_a_counter_of(earlier);
        differ(&self.started_at, &earlier.started_at)
            || differ(&self.cache, &earlier.cache)
            || has_fallen && !is_cut_off()
    }
}

fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
    one.is_some() && other.is_some() && one != other
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn a_restart_shows_in_a_fallen_counter_or_a_new_start_time() {
        let at = |tokens, start| {
            parse(&format!("vllm:generation_tokens_total {tokens}\nprocess_start_time_seconds {start}"))
        };
        assert!(!at(20, 1).follows_restart_of(&at(10, 1)));
        assert!(at(5, 1).follows_restart_of(&at(10, 1)));
        assert!(at(20, 2).follows_restart_of(&at(10, 1)));
    }
}
