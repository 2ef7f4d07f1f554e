//! An engine's own words, for messages and for the manual.

use serde::Serialize;

/// How one kind of engine spells the settings that messages name. All but `engine` are flags unless noted. A field is
/// empty where the engine has no such thing.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spelling {
    pub engine: &'static str,
    /// A phrase: what its version is called.
    pub version: &'static str,
    /// A verb: what it does to a running request when the KV pool is full.
    pub preempt: &'static str,
    /// A clause: what its admission asks of the KV pool.
    pub admission: &'static str,
    /// The flag that scales the room which admission keeps for answers.
    pub reserve: &'static str,
    /// Whether `server_info_path` is always served.
    pub reports_flags: bool,
    /// An HTTP path: it gives the settings in force.
    pub server_info_path: &'static str,
    /// An HTTP path: a POST to it wakes an engine that sleeps.
    pub wake_path: &'static str,
    /// The gauges of the requests that run and that wait, and their label for the model.
    pub running_metric: &'static str,
    pub waiting_metric: &'static str,
    pub model_label: &'static str,
    /// A matcher of PromQL that leaves out the series of those gauges which repeat a part of their total.
    pub total_only: &'static str,
    pub config_file: &'static str,
    pub model: &'static str,
    pub seats: &'static str,
    pub token_budget: &'static str,
    pub prefill_chunk: &'static str,
    /// The flag that lets decoding requests share the steps of prompts.
    pub mixed_steps: &'static str,
    pub max_context: &'static str,
    /// A phrase: the flags that limit the queue.
    pub queue_limits: &'static str,
    /// A phrase: what those limits count beside the waiting requests.
    pub also_queued: &'static str,
    pub memory_share: &'static str,
    pub kv_type: &'static str,
    /// The value of `kv_type` for an fp8 cache.
    pub fp8_cache: &'static str,
    pub kv_offload: &'static str,
    pub kv_metrics: &'static str,
    pub prefix_caching: &'static str,
    /// A verb: what to do with `prefix_caching` to turn the cache on.
    pub enable_caching: &'static str,
    pub prefix_retention: &'static str,
    pub dtype: &'static str,
    pub quantization: &'static str,
    pub weight_offload: &'static str,
    pub speculation: &'static str,
    pub eager: &'static str,
    pub optimization_level: &'static str,
    pub no_optimization: &'static str,
    pub compilation: &'static str,
    /// The flag that turns the compiler on, where it is off by default.
    pub compiler: &'static str,
    /// The key of `compilation` that turns CUDA graphs off.
    pub graph_mode: &'static str,
    /// The flag that sets the largest CUDA graph.
    pub largest_graph: &'static str,
    pub tensor_parallel: &'static str,
    pub pipeline_parallel: &'static str,
    pub data_parallel: &'static str,
    pub api_servers: &'static str,
    /// A phrase: the condition under which a server can have several API servers.
    pub api_servers_condition: &'static str,
    /// The flag that turns LoRA on.
    pub lora: &'static str,
    pub lora_slots: &'static str,
    /// A number in words.
    pub default_lora_slots: &'static str,
    /// A phrase: the values of `quantization` that rule out the Marlin kernel.
    pub slow_quantizations: &'static str,
    /// A phrase: the flags with which its benchmark saves every latency, and then a list of percentiles.
    pub saved_percentiles: &'static str,
    /// The flag with which its benchmark saves each first token and each gap, if it takes no list of percentiles.
    pub saved_samples: &'static str,
    /// The first release that schedules the next step while the GPU runs this one.
    pub async_scheduling_since: &'static str,
    /// The HTTP header that sends a request to one engine of a server.
    pub rank_header: &'static str,
    /// The flag and value with which a server routes to the emptiest of its own engines, if it does not by default.
    pub balancing: &'static str,
}

impl Spelling {
    /// Replaces each `{field}` in `text` with that field's value. Only for our own texts, never for a user's.
    ///
    /// Of `[[one|other]]` the first part stays that names no empty field. If there is none, nothing does.
    pub fn fill(&self, text: &'static str) -> String {
        let fields = serde_json::to_value(self).unwrap_or_default();
        let words = || {
            let all = fields.as_object().into_iter().flatten();
            all.filter_map(|(name, word)| Some((format!("{{{name}}}"), word.as_str()?)))
        };
        let has_words = |part: &&str| words().all(|(name, word)| !word.is_empty() || !part.contains(&name));
        let chosen = text.split("[[").flat_map(|piece| match piece.split_once("]]") {
            Some((parts, rest)) => [parts.split('|').find(has_words).unwrap_or_default(), rest],
            None => [piece, ""],
        });
        words().fold(chosen.collect(), |text: String, (name, word)| text.replace(&name, word))
    }
}
