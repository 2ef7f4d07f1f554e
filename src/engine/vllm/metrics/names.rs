//! The names of vLLM's series, which vary with its version and with the collector that forwards them.

use std::collections::HashMap;
use std::sync::LazyLock;

use self::Meaning::*;
use crate::serving::Counter::{self, *};
use crate::serving::{KeySeries, Latency, Length, MetricNames, Quantity};

/// vLLM writes the first prefix, Ray Serve and collectors write the next three, and NVIDIA NIM writes none.
const PREFIXES: [&str; 5] = ["vllm:", "vllm_", "ray_vllm:", "ray_vllm_", ""];
/// Ray 2.52 and some collectors leave it off a counter's name.
const COUNTER_SUFFIX: &str = "_total";
/// The series that we read which vLLM's libraries write, and which never have a prefix.
const UNPREFIXED: [&str; 3] =
    ["process_start_time_seconds", "process_cpu_seconds_total", "http_requests_total"];

pub const NAMES: MetricNames = MetricNames {
    prefixes: &PREFIXES,
    read_under: |prefix| {
        let is_read =
            |name: &&str| PREFIXES[SERIES[*name].rank.prefix] == prefix || UNPREFIXED.contains(name);
        SERIES.keys().map(String::as_str).filter(is_read).collect()
    },
    running: "num_requests_running",
    key_series: |name| KnownSeries::named(name)?.key(),
    model_label: "model_name",
    engine_label: "engine",
    process_label: "pid",
    inner_labels: &[],
    precondition: "vLLM runs without --disable-log-stats",
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    Running,
    Waiting,
    Deferred,
    KvUsage,
    Sleep,
    Adapters,
    Reply,
    Count(Counter),
    Bucket(Quantity),
    StartTime,
    CacheConfig,
    OffloadConfig,
}

#[derive(Clone, Copy)]
pub(super) struct KnownSeries {
    pub meaning: Meaning,
    pub rank: NameRank,
}

/// One series may come under several names, whose values must not be added. The lowest rank is taken.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NameRank {
    is_former: bool,
    /// The prefix's index in `PREFIXES`.
    prefix: usize,
    lacks_suffix: bool,
}

const CURRENT: &[(&str, Meaning)] = &[
    ("num_requests_running", Running),
    ("num_requests_waiting", Waiting),
    ("num_requests_waiting_by_reason", Deferred),
    ("kv_cache_usage_perc", KvUsage),
    ("engine_sleep_state", Sleep),
    ("generation_tokens_total", Count(OutputTokens)),
    ("prompt_tokens_total", Count(PromptTokens)),
    ("prompt_tokens_by_source_total", Count(ComputedPromptTokens)),
    ("prefix_cache_queries_total", Count(PrefixQueries)),
    ("prefix_cache_hits_total", Count(PrefixHits)),
    ("external_prefix_cache_hits_total", Count(OffloadedHits)),
    ("num_preemptions_total", Count(Preemptions)),
    ("request_success_total", Count(Finished)),
    ("request_generation_tokens_sum", Count(FinishedOutputTokens)),
    ("request_generation_tokens_bucket", Bucket(Quantity::Length(Length::Output))),
    ("request_prompt_tokens_bucket", Bucket(Quantity::Length(Length::Prompt))),
    ("request_prefill_kv_computed_tokens_bucket", Bucket(Quantity::Length(Length::ComputedPrompt))),
    ("time_to_first_token_seconds_count", Count(FirstTokens)),
    ("time_to_first_token_seconds_sum", Count(FirstTokenSeconds)),
    ("time_to_first_token_seconds_bucket", Bucket(Quantity::Latency(Latency::FirstToken))),
    ("inter_token_latency_seconds_count", Count(TokenGaps)),
    ("inter_token_latency_seconds_sum", Count(TokenGapSeconds)),
    ("inter_token_latency_seconds_bucket", Bucket(Quantity::Latency(Latency::BetweenTokens))),
    // Since 0.11.0. The former `time_per_output_token_seconds` held every gap, and not each request's mean.
    ("request_time_per_output_token_seconds_sum", Count(SecondsPerOutputToken)),
    ("request_time_per_output_token_seconds_bucket", Bucket(Quantity::Latency(Latency::PerOutputToken))),
    ("e2e_request_latency_seconds_count", Count(Completions)),
    ("e2e_request_latency_seconds_sum", Count(CompletionSeconds)),
    ("e2e_request_latency_seconds_bucket", Bucket(Quantity::Latency(Latency::EndToEnd))),
    ("iteration_tokens_total_count", Count(Steps)),
    ("request_queue_time_seconds_sum", Count(QueueSeconds)),
    ("request_inference_time_seconds_sum", Count(InferenceSeconds)),
    ("request_prefill_time_seconds_sum", Count(PrefillSeconds)),
    ("kv_block_idle_before_evict_seconds_count", Count(Evictions)),
    ("kv_block_idle_before_evict_seconds_sum", Count(SecondsIdleBeforeEviction)),
    ("kv_block_reuse_gap_seconds_count", Count(Reuses)),
    ("kv_block_reuse_gap_seconds_sum", Count(SecondsBetweenReuses)),
    ("spec_decode_num_draft_tokens_total", Count(DraftTokens)),
    ("spec_decode_num_accepted_tokens_total", Count(AcceptedTokens)),
    ("lora_requests_info", Adapters),
    ("admission_rejections_total", Count(Rejections)),
    ("cache_config_info", CacheConfig),
    ("kv_offload_config_info", OffloadConfig),
];

const FORMER: &[(&str, Meaning)] = &[
    ("gpu_cache_usage_perc", KvUsage),
    ("gpu_prefix_cache_queries_total", Count(PrefixQueries)),
    ("gpu_prefix_cache_hits_total", Count(PrefixHits)),
    ("time_per_output_token_seconds_count", Count(TokenGaps)),
    ("time_per_output_token_seconds_sum", Count(TokenGapSeconds)),
    ("time_per_output_token_seconds_bucket", Bucket(Quantity::Latency(Latency::BetweenTokens))),
];

static SERIES: LazyLock<HashMap<String, KnownSeries>> = LazyLock::new(|| {
    let of_libraries = UNPREFIXED.into_iter().zip([StartTime, Count(ApiServerCpuSeconds), Reply]);
    let mut all: HashMap<_, _> = of_libraries
        .map(|(name, meaning)| (name.to_owned(), KnownSeries { meaning, rank: NameRank::default() }))
        .collect();
    for (names, is_former) in [(CURRENT, false), (FORMER, true)] {
        for &(whole, meaning) in names {
            for name in [Some(whole), whole.strip_suffix(COUNTER_SUFFIX)].into_iter().flatten() {
                for (prefix, text) in PREFIXES.iter().enumerate() {
                    let rank = NameRank { is_former, prefix, lacks_suffix: name != whole };
                    all.insert(format!("{text}{name}"), KnownSeries { meaning, rank });
                }
            }
        }
    }
    all
});

impl KnownSeries {
    /// `None` for a series that we have no use for.
    pub fn named(name: &str) -> Option<Self> {
        SERIES.get(name).copied()
    }

    /// Whether the name lacks vLLM's usual prefix, so that any program might have written it.
    pub fn is_bare(self) -> bool {
        PREFIXES[self.rank.prefix].is_empty()
    }

    pub fn key(self) -> Option<KeySeries> {
        match self.meaning {
            Running => Some(KeySeries::Running),
            Waiting => Some(KeySeries::Waiting),
            KvUsage => Some(KeySeries::KvUsage),
            Count(OutputTokens) => Some(KeySeries::OutputTokens),
            StartTime => Some(KeySeries::StartTime),
            _ => None,
        }
    }

    /// Whether the API server writes this series, which then has no `engine` label.
    pub fn is_of_api_server(self) -> bool {
        matches!(self.meaning, Adapters | Reply | Count(Rejections | ApiServerCpuSeconds))
    }
}

pub(super) fn is_of_vllm(name: &str) -> bool {
    name.starts_with("http_request_duration_highr")
        || PREFIXES.iter().any(|prefix| !prefix.is_empty() && name.starts_with(prefix))
}
