//! What each series is called, by version and by whoever passes it on.

use super::{Counter, Latency};

/// vLLM writes the first; Ray Serve and collectors in between write the others.
const PREFIXES: [&str; 4] = ["vllm:", "vllm_", "ray_vllm:", "ray_vllm_"];
/// What we read of the series that vLLM's libraries write.
pub const UNPREFIXED: [&str; 3] =
    ["process_start_time_seconds", "process_cpu_seconds_total", "http_requests_total"];
pub const MODEL_LABEL: &str = "model_name";
/// One series for each engine, in every version.
pub const IN_EVERY_SCRAPE: &str = "num_requests_running";

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    Running,
    Waiting,
    Deferred,
    KvUsage,
    Sleep,
    Adapters,
    Reply,
    Count(Counter),
    Bucket(Latency),
}

pub(super) enum Series {
    OfEngine(Meaning, Spelling),
    OfApiServer(Meaning, Spelling),
    StartTime,
    CacheConfig,
}

/// One series may come under several, which must not be added. The lowest is taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Spelling {
    is_former: bool,
    /// Its place in `PREFIXES`.
    prefix: Option<usize>,
}

/// `None` for a series that we have no use for.
pub(super) fn series(name: &str) -> Option<Series> {
    let prefix = PREFIXES.iter().position(|prefix| name.starts_with(prefix));
    let (current, former) = (Spelling { is_former: false, prefix }, Spelling { is_former: true, prefix });
    let of_api_server = |name| Some(Series::OfApiServer(api_server_name(name)?, current));
    match prefix.map(|index| &name[PREFIXES[index].len()..]) {
        Some("cache_config_info") => Some(Series::CacheConfig),
        Some(name) => (current_name(name).map(|meaning| Series::OfEngine(meaning, current)))
            .or_else(|| former_name(name).map(|meaning| Series::OfEngine(meaning, former)))
            .or_else(|| of_api_server(name)),
        None if name == "process_start_time_seconds" => Some(Series::StartTime),
        None => of_api_server(name),
    }
}

fn current_name(name: &str) -> Option<Meaning> {
    use {Counter::*, Meaning::*};
    Some(match name {
        "num_requests_running" => Running,
        "num_requests_waiting" => Waiting,
        "num_requests_waiting_by_reason" => Deferred,
        "kv_cache_usage_perc" => KvUsage,
        "engine_sleep_state" => Sleep,
        "generation_tokens_total" => Count(OutputTokens),
        "prompt_tokens_total" => Count(PromptTokens),
        "prompt_tokens_by_source_total" => Count(ComputedPromptTokens),
        "prefix_cache_queries_total" => Count(PrefixQueries),
        "prefix_cache_hits_total" => Count(PrefixHits),
        "num_preemptions_total" => Count(Preemptions),
        "request_success_total" => Count(Finished),
        "request_generation_tokens_sum" => Count(FinishedOutputTokens),
        "time_to_first_token_seconds_count" => Count(FirstTokens),
        "time_to_first_token_seconds_sum" => Count(FirstTokenSeconds),
        "time_to_first_token_seconds_bucket" => Bucket(Latency::FirstToken),
        "inter_token_latency_seconds_count" => Count(TokenGaps),
        "inter_token_latency_seconds_sum" => Count(TokenGapSeconds),
        "inter_token_latency_seconds_bucket" => Bucket(Latency::BetweenTokens),
        "e2e_request_latency_seconds_count" => Count(Completions),
        "e2e_request_latency_seconds_sum" => Count(CompletionSeconds),
        "e2e_request_latency_seconds_bucket" => Bucket(Latency::EndToEnd),
        "iteration_tokens_total_count" => Count(Steps),
        "request_queue_time_seconds_sum" => Count(QueueSeconds),
        "request_inference_time_seconds_sum" => Count(InferenceSeconds),
        "request_prefill_time_seconds_sum" => Count(PrefillSeconds),
        "kv_block_idle_before_evict_seconds_count" => Count(Evictions),
        "kv_block_idle_before_evict_seconds_sum" => Count(SecondsIdleBeforeEviction),
        "kv_block_reuse_gap_seconds_count" => Count(Reuses),
        "kv_block_reuse_gap_seconds_sum" => Count(SecondsBetweenReuses),
        "spec_decode_num_draft_tokens_total" => Count(DraftTokens),
        "spec_decode_num_accepted_tokens_total" => Count(AcceptedTokens),
        _ => return None,
    })
}

fn former_name(name: &str) -> Option<Meaning> {
    use {Counter::*, Meaning::*};
    Some(match name {
        "gpu_cache_usage_perc" => KvUsage,
        "gpu_prefix_cache_queries_total" => Count(PrefixQueries),
        "gpu_prefix_cache_hits_total" => Count(PrefixHits),
        "time_per_output_token_seconds_count" => Count(TokenGaps),
        "time_per_output_token_seconds_sum" => Count(TokenGapSeconds),
        "time_per_output_token_seconds_bucket" => Bucket(Latency::BetweenTokens),
        _ => return None,
    })
}

/// Series with no `engine` label. Only those of vLLM's own making have its prefix.
fn api_server_name(name: &str) -> Option<Meaning> {
    Some(match name {
        "lora_requests_info" => Meaning::Adapters,
        "admission_rejections_total" => Meaning::Count(Counter::Rejections),
        "http_requests_total" => Meaning::Reply,
        "process_cpu_seconds_total" => Meaning::Count(Counter::ApiServerCpuSeconds),
        _ => return None,
    })
}

/// A regular expression for `name` under any prefix.
pub fn name_pattern(name: &str) -> String {
    format!("({}){name}", PREFIXES.join("|"))
}

pub fn is_read(name: &str) -> bool {
    series(name).is_some()
}

pub(super) fn is_of_vllm(name: &str) -> bool {
    name.starts_with("http_request_duration_highr") || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
