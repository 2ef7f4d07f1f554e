//! The names of SGLang's series.

use std::collections::HashMap;
use std::sync::LazyLock;

use self::Meaning::*;
use crate::serving::Counter::{self, *};
use crate::serving::{KeySeries, Latency, Length, MetricNames, Quantity};

/// SGLang writes the first prefix, collectors the second, and Ray the third.
const PREFIXES: [&str; 3] = ["sglang:", "sglang_", "ray_sglang_"];

pub const NAMES: MetricNames = MetricNames {
    prefixes: &PREFIXES,
    read_under: |prefix| SERIES.keys().map(String::as_str).filter(|name| name.starts_with(prefix)).collect(),
    running: "num_running_reqs",
    key_series: |name| KnownSeries::named(name)?.key(),
    model_label: "model_name",
    engine_label: "dp_rank",
    process_label: "pid",
    inner_labels: &["tp_rank", "pp_rank", "moe_ep_rank", "priority", "engine_type", "is_streaming"],
    precondition: "SGLang runs with --enable-metrics",
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Gauge(Level),
    Count(Counter),
    /// Counters whose label says what they count.
    Passes,
    Tokens,
    PromptTokensOnce,
    StageSeconds,
    StageCount,
    /// From here on the series are the front end's, and have no ranks.
    OfRequests(Counter),
    Bucket(Quantity),
    Aborts,
    Responses,
    OpenRequests,
    CpuSeconds,
}

/// A scheduler's gauges.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Running,
    Waiting,
    /// Requests that wait for a grammar, or for the other half of a split server.
    Deferred,
    /// The use of the fullest pool, to two decimals.
    Usage,
    /// The use of one of the pools, exactly.
    PoolUsage,
    UsedTokens,
    /// The tokens that only the prefix cache holds.
    EvictableTokens,
    PoolTokens,
    PoolGib,
    WeightsGib,
    PageTokens,
    ContextTokens,
    Seats,
    HostTokens,
    TokensPerStep,
    AcceptedShare,
    VerifiedTokens,
    AdapterSlots,
    AdaptersRunning,
}

const KNOWN: &[(&str, Meaning)] = &[
    ("num_running_reqs", Gauge(Level::Running)),
    ("num_queue_reqs", Gauge(Level::Waiting)),
    ("num_grammar_queue_reqs", Gauge(Level::Deferred)),
    ("num_prefill_bootstrap_queue_reqs", Gauge(Level::Deferred)),
    ("num_prefill_prealloc_queue_reqs", Gauge(Level::Deferred)),
    ("num_decode_prealloc_queue_reqs", Gauge(Level::Deferred)),
    ("num_decode_transfer_queue_reqs", Gauge(Level::Deferred)),
    ("token_usage", Gauge(Level::Usage)),
    ("full_token_usage", Gauge(Level::PoolUsage)),
    ("swa_token_usage", Gauge(Level::PoolUsage)),
    ("mamba_usage", Gauge(Level::PoolUsage)),
    ("num_used_tokens", Gauge(Level::UsedTokens)),
    ("kv_evictable_tokens", Gauge(Level::EvictableTokens)),
    ("max_total_num_tokens", Gauge(Level::PoolTokens)),
    ("kv_cache_memory_usage_gb", Gauge(Level::PoolGib)),
    ("weight_memory_usage_gb", Gauge(Level::WeightsGib)),
    ("page_size", Gauge(Level::PageTokens)),
    ("context_len", Gauge(Level::ContextTokens)),
    // It is the seat cap, despite its name.
    ("max_running_requests_under_SLO", Gauge(Level::Seats)),
    ("hicache_host_total_tokens", Gauge(Level::HostTokens)),
    ("spec_accept_length", Gauge(Level::TokensPerStep)),
    ("spec_accept_rate", Gauge(Level::AcceptedShare)),
    ("spec_num_draft_tokens", Gauge(Level::VerifiedTokens)),
    ("lora_pool_slots_total", Gauge(Level::AdapterSlots)),
    ("lora_pool_slots_used", Gauge(Level::AdaptersRunning)),
    ("cuda_graph_passes_total", Passes),
    ("realtime_tokens_total", Tokens),
    ("prefill_effective_tokens_total", PromptTokensOnce),
    ("realtime_spec_verify_calls_total", Count(Verifications)),
    ("num_retracted_requests_total", Count(Preemptions)),
    ("num_retraction_aborted_requests_total", Count(Errors)),
    ("queue_time_seconds_sum", Count(QueueSeconds)),
    ("queue_time_seconds_count", Count(Prefills)),
    ("per_stage_req_latency_seconds_sum", StageSeconds),
    ("per_stage_req_latency_seconds_count", StageCount),
    ("num_requests_total", OfRequests(Finished)),
    ("generation_tokens_total", OfRequests(FinishedOutputTokens)),
    ("prompt_tokens_total", OfRequests(PromptTokens)),
    ("cached_tokens_total", OfRequests(PrefixHits)),
    ("time_to_first_token_seconds_count", OfRequests(FirstTokens)),
    ("time_to_first_token_seconds_sum", OfRequests(FirstTokenSeconds)),
    ("inter_token_latency_seconds_count", OfRequests(TimedTokens)),
    ("inter_token_latency_seconds_sum", OfRequests(TimedTokenSeconds)),
    ("request_time_per_output_token_seconds_sum", OfRequests(SecondsPerOutputToken)),
    ("e2e_request_latency_seconds_count", OfRequests(Completions)),
    ("e2e_request_latency_seconds_sum", OfRequests(CompletionSeconds)),
    ("time_to_first_token_seconds_bucket", Bucket(Quantity::Latency(Latency::FirstToken))),
    ("inter_token_latency_seconds_bucket", Bucket(Quantity::Latency(Latency::BetweenTokens))),
    ("request_time_per_output_token_seconds_bucket", Bucket(Quantity::Latency(Latency::PerOutputToken))),
    ("e2e_request_latency_seconds_bucket", Bucket(Quantity::Latency(Latency::EndToEnd))),
    ("prompt_tokens_histogram_bucket", Bucket(Quantity::Length(Length::Prompt))),
    ("uncached_prompt_tokens_histogram_bucket", Bucket(Quantity::Length(Length::ComputedPrompt))),
    ("generation_tokens_histogram_bucket", Bucket(Quantity::Length(Length::Output))),
    ("num_aborted_requests_total", Aborts),
    ("http_responses_total", Responses),
    ("http_requests_active", OpenRequests),
    ("process_cpu_seconds_total", CpuSeconds),
];

#[derive(Clone, Copy)]
pub struct KnownSeries {
    pub meaning: Meaning,
    /// Its name as SGLang writes it, without the prefix.
    pub name: &'static str,
}

/// Some collectors leave `_total` off a counter's name.
static SERIES: LazyLock<HashMap<String, KnownSeries>> = LazyLock::new(|| {
    let spellings = |&(name, meaning): &(&'static str, Meaning)| {
        let bare = name.strip_suffix("_total").filter(|_| !matches!(meaning, Gauge(_)));
        let prefixed = |own| PREFIXES.map(|prefix| format!("{prefix}{own}"));
        [name]
            .into_iter()
            .chain(bare)
            .flat_map(prefixed)
            .map(move |full| (full, KnownSeries { meaning, name }))
    };
    KNOWN.iter().flat_map(spellings).collect()
});

impl KnownSeries {
    /// `None` for a series that we have no use for.
    pub fn named(name: &str) -> Option<Self> {
        SERIES.get(name).copied()
    }

    pub fn key(self) -> Option<KeySeries> {
        match self.meaning {
            Gauge(Level::Running) => Some(KeySeries::Running),
            Gauge(Level::Waiting) => Some(KeySeries::Waiting),
            Gauge(Level::Usage) => Some(KeySeries::KvUsage),
            OfRequests(FinishedOutputTokens) => Some(KeySeries::OutputTokens),
            _ => None,
        }
    }

    pub fn is_of_scheduler(self) -> bool {
        matches!(
            self.meaning,
            Gauge(_) | Count(_) | Passes | Tokens | PromptTokensOnce | StageSeconds | StageCount
        )
    }
}
