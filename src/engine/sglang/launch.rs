//! SGLang's implementation of [`Launch`].

use std::collections::BTreeMap;

use super::edited_flags::{FP8, Flags};
use super::flag::Flag::{self, *};
use super::flag::Generation;
use super::metrics::NAMES;
use super::profiler::{FOLDER_VARIABLE, PROFILING};
use super::sources::SglangLaunch;
use super::{bench, startup, translate};
use crate::engine::tracing;
use crate::serving::{
    Change, ConfigFileEdits, DefaultLimits, Edit, KvSize, Launch, Obstacle, ServerFacts, Setup, ShellCommand,
    Spelling, TraceCapture,
};
use crate::units::{Bytes, Tokens};

/// The words of 1.0.
pub const SPELLING: Spelling = Spelling {
    engine: "SGLang",
    version: "SGLang's version",
    preempt: "retract",
    admission: "SGLang also keeps room for the answers, by their `max_tokens`",
    reserve: ScheduleConservativeness.name(),
    reports_flags: true,
    server_info_path: "/server_info",
    wake_path: "",
    running_metric: "sglang:num_running_reqs",
    waiting_metric: "sglang:num_queue_reqs",
    model_label: NAMES.model_label,
    total_only: r#"priority="""#,
    config_file: Config.name(),
    model: Model.name(),
    seats: MaxRunningRequests.name(),
    token_budget: ChunkedPrefillSize.name(),
    prefill_chunk: "",
    mixed_steps: EnableMixedChunk.name(),
    max_context: ContextLength.name(),
    queue_limits: MaxQueuedRequests.name(),
    also_queued: "",
    memory_share: MemFractionStatic.name(),
    kv_type: KvCacheDtype.name(),
    fp8_cache: FP8,
    kv_offload: EnableHierarchicalCache.name(),
    kv_metrics: "",
    prefix_caching: DisableRadixCache.name(),
    enable_caching: "Remove",
    prefix_retention: "",
    quantization: Quantization.name(),
    weight_offload: CpuOffloadGb.name(),
    speculation: SpeculativeAlgorithm.name(),
    eager: DisableDecodeCudaGraph.name(),
    optimization_level: "",
    no_optimization: DisableOverlapSchedule.name(),
    compilation: CudaGraphConfig.name(),
    compiler: "--enable-torch-compile",
    graph_mode: "backend",
    tensor_parallel: TpSize.name(),
    data_parallel: DpSize.name(),
    api_servers: TokenizerWorkerNum.name(),
    api_servers_condition: "which does not go with an API key",
    lora_slots: MaxDeviceLoras.name(),
    default_lora_slots: "eight",
    slow_quantizations: "`awq` or `gptq`",
    saved_percentiles: "",
    saved_samples: "--output-details",
    async_scheduling_since: "",
    rank_header: "routed_dp_rank",
    balancing: "--load-balance-method total_requests",
    dtype: Dtype.name(),
    largest_graph: CudaGraphMaxBsDecode.name(),
    pipeline_parallel: PpSize.name(),
    lora: EnableLora.name(),
};

/// The flags whose values the metrics show.
const VISIBLE: [Flag; 2] = [MaxRunningRequests, ContextLength];

/// Takes back what the server chose for its own GPU, so that it chooses again.
fn unresolving(flags: Flags) -> Vec<Edit> {
    let resolved = [ChunkedPrefillSize, MemFractionStatic, flags.generation().graph_flag()];
    resolved.into_iter().filter(|flag| !flags.is_set(*flag)).map(|flag| flags.remove(flag)).collect()
}

impl SglangLaunch {
    /// Gives `ask` the flags that `server` would run with after `edits`, on its own GPU or another.
    fn with_flags<T>(&self, server: ServerFacts, edits: &[Edit], ask: impl FnOnce(Flags) -> T) -> T {
        let flags = Flags::of(server.setup, self);
        let unset = if server.is_running { Vec::new() } else { unresolving(flags) };
        ask(flags.with(&[&unset, edits].concat()))
    }
}

impl Launch for SglangLaunch {
    fn spelling(&self) -> Spelling {
        let own = self.likely_generation();
        Spelling {
            eager: own.eager_flag().name(),
            largest_graph: own.graph_flag().name(),
            lora_slots: own.lora_flag().name(),
            compilation: if own == Generation::V0 { "" } else { SPELLING.compilation },
            ..SPELLING
        }
    }

    fn default_limits(&self, setup: &Setup, _: &str, memory: Bytes) -> Option<DefaultLimits> {
        let flags = Some(Flags::of(setup, self)).filter(|_| self.knows_flags())?;
        let unset = unresolving(flags);
        let flags = flags.with(&unset);
        Some(DefaultLimits {
            seats: translate::default_seats(flags),
            token_budget: flags.token_budget(Some(memory)),
            largest_graph: flags.largest_graph(Some(memory)),
            static_share: (!flags.is_set(MemFractionStatic)).then(|| flags.default_static_share(memory)),
        })
    }

    fn edits(&self, server: ServerFacts, changes: &[Change]) -> Vec<Edit> {
        translate::to_edits(server, Flags::of(server.setup, self), changes)
    }

    fn parse_edits(&self, setup: &Setup, words: Vec<String>) -> Vec<Edit> {
        Flags::of(setup, self).parse_edits(words)
    }

    fn changes(&self, server: ServerFacts, edit: &Edit, among: &[Edit]) -> Result<Vec<Change>, String> {
        self.with_flags(server, among, |flags| translate::to_changes(server, flags, edit))
    }

    fn obstacle(&self, server: ServerFacts, edits: &[Edit]) -> Option<Obstacle> {
        self.with_flags(server, edits, |flags| startup::obstacle(server, flags))
    }

    fn largest_static_pool(&self, server: ServerFacts) -> Option<KvSize> {
        self.with_flags(server, &[], |flags| startup::largest_pool(server, flags))
    }

    fn smallest_prefill_chunk(&self, _: ServerFacts) -> Option<Tokens> {
        None
    }

    fn restart_command(&self, setup: &Setup, edits: &[Edit]) -> Option<ShellCommand> {
        Flags::of(setup, self).with(edits).restart_command()
    }

    fn rollback_command(&self, setup: &Setup, later: &Setup) -> Option<ShellCommand> {
        Flags::of(setup, self).rollback_command(Self::of(later).filter(|_| !later.is_shared))
    }

    fn load_command(&self, setup: &Setup, url: &str) -> Option<ShellCommand> {
        bench::command(setup, self.likely_generation(), url)
    }

    fn trace_capture(&self, address: &str) -> TraceCapture {
        tracing::capture(PROFILING, format!("{FOLDER_VARIABLE}={}", PROFILING.folder), address)
    }

    fn config_file_edits(&self, setup: &Setup, edits: &[Edit]) -> Option<ConfigFileEdits> {
        Flags::of(setup, self).with(edits).config_file_edits()
    }

    fn visible_flags(&self, setup: &Setup, other: &Setup) -> BTreeMap<String, String> {
        let Some(launch) = Self::of(other) else { return BTreeMap::new() };
        let (own, others) = (Flags::of(setup, self), Flags::of(other, launch));
        let shown = (VISIBLE.into_iter().filter(|flag| others.in_force(*flag).is_some()))
            .filter_map(|flag| Some((flag.name().to_owned(), own.in_force(flag)?)));
        // A value that the server chose follows from the others, and is no change of the operator's.
        let resolved =
            launch.resolved_flags().and(self.resolved_flags()).into_iter().flat_map(|all| all.settings());
        let is_chosen = |flag| self.was_given(flag) == Some(false) && launch.was_given(flag) == Some(false);
        resolved.chain(shown).filter(|(name, _)| !Flag::named(name).is_some_and(is_chosen)).collect()
    }
}
