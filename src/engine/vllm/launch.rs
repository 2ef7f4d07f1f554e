//! vLLM's implementation of [`Launch`].

use std::collections::BTreeMap;

use super::arguments::Arguments;
use super::edited_flags::Flags;
use super::flag::Flag;
use super::metrics::NAMES;
use super::sources::VllmLaunch;
use super::{bench, defaults, profiler, startup, translate};
use crate::engine::flags::sources::FlagSources;
use crate::serving::{
    Change, ConfigFileEdits, DefaultLimits, Edit, Launch, Obstacle, ServerFacts, Setup, ShellCommand,
    Spelling, TraceCapture,
};
use crate::units::{Bytes, Tokens};

pub const SPELLING: Spelling = Spelling {
    engine: "vLLM",
    version: "vLLM's version",
    preempt: "preempt",
    admission: "From 0.19 vLLM admits only whole prompts",
    reserve: "",
    reports_flags: false,
    server_info_path: "/server_info",
    wake_path: "/wake_up",
    running_metric: "vllm:num_requests_running",
    waiting_metric: "vllm:num_requests_waiting",
    model_label: NAMES.model_label,
    total_only: "",
    config_file: Flag::Config.name(),
    model: Flag::Model.name(),
    seats: Flag::MaxNumSeqs.name(),
    token_budget: Flag::MaxNumBatchedTokens.name(),
    prefill_chunk: Flag::LongPrefillTokenThreshold.name(),
    mixed_steps: "",
    max_context: Flag::MaxModelLen.name(),
    queue_limits: "--max-num-queued-reqs or --max-num-queued-tokens",
    also_queued: "running requests too",
    memory_share: Flag::GpuMemoryUtilization.name(),
    kv_type: Flag::KvCacheDtype.name(),
    fp8_cache: "fp8",
    kv_offload: Flag::KvOffloadingSize.name(),
    kv_metrics: "--kv-cache-metrics",
    prefix_caching: Flag::EnablePrefixCaching.name(),
    enable_caching: "Add",
    prefix_retention: Flag::PrefixCacheRetentionInterval.name(),
    dtype: Flag::Dtype.name(),
    quantization: Flag::Quantization.name(),
    weight_offload: Flag::CpuOffloadGb.name(),
    speculation: Flag::SpeculativeConfig.name(),
    eager: Flag::EnforceEager.name(),
    optimization_level: Flag::OptimizationLevel.name(),
    no_optimization: "-O0",
    compilation: Flag::CompilationConfig.name(),
    compiler: "",
    graph_mode: "cudagraph_mode",
    largest_graph: Flag::MaxCudagraphCaptureSize.name(),
    tensor_parallel: Flag::TensorParallelSize.name(),
    pipeline_parallel: Flag::PipelineParallelSize.name(),
    data_parallel: Flag::DataParallelSize.name(),
    api_servers: Flag::ApiServerCount.name(),
    api_servers_condition: "which only `vllm serve` takes, and not with the Rust front end or with LoRA updates at \
        run time",
    lora: Flag::EnableLora.name(),
    lora_slots: Flag::MaxLoras.name(),
    default_lora_slots: "one",
    slow_quantizations: "`awq` before 0.24, or `gptq` before 0.22",
    saved_percentiles: "--percentile-metrics ttft,tpot,itl,e2el --metric-percentiles",
    saved_samples: "",
    async_scheduling_since: "0.14",
    rank_header: "X-data-parallel-rank",
    balancing: "",
};

/// The flags whose values the metrics or `/v1/models` show.
const VISIBLE: [Flag; 7] = [
    Flag::KvCacheDtype,
    Flag::GpuMemoryUtilization,
    Flag::KvCacheMemoryBytes,
    Flag::NumGpuBlocksOverride,
    Flag::KvOffloadingSize,
    Flag::MaxModelLen,
    Flag::EnablePrefixCaching,
];

impl Launch for VllmLaunch {
    fn spelling(&self) -> Spelling {
        Spelling { seats: self.seat_flag().name(), token_budget: self.budget_flag().name(), ..SPELLING }
    }

    fn default_limits(&self, _: &Setup, gpu_name: &str, memory: Bytes) -> Option<DefaultLimits> {
        let version = self.version_for_defaults().filter(|_| self.operator.unset_means_default())?;
        let limits @ DefaultLimits { seats, token_budget, .. } = defaults::limits(version, gpu_name, memory);
        let for_throughput = self.text(Flag::PerformanceMode).is_some_and(|mode| mode.value == "throughput");
        let factor = if for_throughput { 2.0 } else { 1.0 };
        Some(DefaultLimits {
            seats: seats * factor,
            token_budget: token_budget.map(|most| most * factor),
            ..limits
        })
    }

    fn edits(&self, server: ServerFacts, changes: &[Change]) -> Vec<Edit> {
        translate::to_edits(server, Flags::of(server.setup, self), changes)
    }

    fn parse_edits(&self, setup: &Setup, words: Vec<String>) -> Vec<Edit> {
        Flags::of(setup, self).parse_edits(words)
    }

    fn changes(&self, server: ServerFacts, edit: &Edit, among: &[Edit]) -> Result<Vec<Change>, String> {
        translate::to_changes(server, Flags::of(server.setup, self).with(among), edit)
    }

    fn obstacle(&self, server: ServerFacts, edits: &[Edit]) -> Option<Obstacle> {
        startup::obstacle(server, Flags::of(server.setup, self).with(edits))
    }

    fn smallest_prefill_chunk(&self, server: ServerFacts) -> Option<Tokens> {
        startup::state_block_size(server, Flags::of(server.setup, self))
    }

    fn restart_command(&self, setup: &Setup, edits: &[Edit]) -> Option<ShellCommand> {
        Flags::of(setup, self).with(edits).restart_command()
    }

    fn rollback_command(&self, setup: &Setup, later: &Setup) -> Option<ShellCommand> {
        Flags::of(setup, self).rollback_command(Self::of(later).filter(|_| !later.is_shared))
    }

    fn load_command(&self, setup: &Setup, url: &str) -> Option<ShellCommand> {
        bench::command(setup, url)
    }

    fn trace_capture(&self, address: &str) -> TraceCapture {
        profiler::capture(self.release, address)
    }

    fn config_file_edits(&self, setup: &Setup, edits: &[Edit]) -> Option<ConfigFileEdits> {
        Flags::of(setup, self).with(edits).config_file_edits()
    }

    fn visible_flags(&self, setup: &Setup, other: &Setup) -> BTreeMap<String, String> {
        let Some(launch) = Self::of(other) else { return BTreeMap::new() };
        let (own, others) = (Flags::of(setup, self), Flags::of(other, launch));
        let both_export_cache = setup.kv_block.is_some() && other.kv_block.is_some();
        let read_in_both = |flag| own.in_force(flag).is_some() && others.in_force(flag).is_some();
        let reported = launch.stated.reported.as_ref().and(self.stated.reported.as_ref());
        let shown = (VISIBLE.into_iter())
            .filter(|flag| read_in_both(*flag) || (both_export_cache && *flag != Flag::MaxModelLen))
            .chain(Some(Flag::MaxNumSeqs).filter(|flag| read_in_both(*flag)))
            .filter_map(|flag| Some((flag.name().to_owned(), own.in_force(flag)?)));
        reported.into_iter().flat_map(Arguments::settings).chain(shown).collect()
    }
}
