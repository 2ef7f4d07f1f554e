//! How a running server is set up: its engine-neutral settings, and the [`Launch`] that knows its flags.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use super::change::Change;
use super::command::ShellCommand;
use super::config::{Config, KvSize, KvType, SMALLEST_TOKEN_BUDGET};
use super::edit::Edit;
use super::obstacle::Obstacle;
use super::process::Process;
use super::profiling::TraceCapture;
use super::scheduling::Scheduling;
use super::spelling::Spelling;
use super::version::{Release, Version};
use crate::catalog::{Gpu, Model};
use crate::units::{Bytes, Known, Tokens};

/// What was read about a server beside its metrics. The texts are for its engine's folder to parse.
#[derive(Clone, Debug, Default)]
pub struct RawSetup {
    pub version: Option<String>,
    pub models: Option<String>,
    pub server_info: Option<String>,
    pub config_file: Option<String>,
    pub log: Option<String>,
    pub command: Option<Vec<String>>,
    pub process: Option<Process>,
    /// No gauge was read that could show a limit, so an unread release is taken to have the newest one's defaults.
    pub assumes_newest_defaults: bool,
}

/// A server's settings, each with where it was read. `None` is unread unless noted.
#[derive(Clone, Debug)]
pub struct Setup {
    pub launch: Arc<dyn Launch>,
    pub release: Release,
    /// The version as the server reports it, which may not be a release number.
    pub release_name: Option<String>,
    /// The oldest and the newest release whose flags were checked. Set only if this release is not in that range.
    pub checked_releases: Option<[Version; 2]>,
    /// The hub id where there is one, else the folder or the served name.
    pub model: Option<String>,
    /// `model` is what was loaded, and not just an alias or a folder's name.
    pub is_model_certain: bool,
    pub served_name: Option<String>,
    /// The number of engines, summed over all replicas.
    pub engines: usize,
    /// The number of servers that have this setup.
    pub replicas: usize,
    /// The most requests that one engine runs at once.
    pub seats: Option<Known<f64>>,
    pub token_budget: Option<Known<Tokens>>,
    /// The most tokens of a step that one prompt may take. `None` also where there is no limit.
    pub prefill_chunk: Option<Known<Tokens>>,
    pub scheduling: Scheduling,
    pub max_context: Option<Known<Tokens>>,
    pub lacks_async_scheduling: bool,
    /// It times the first token of an unstreamed request only when some dozens have come.
    pub times_first_tokens_late: bool,
    /// It checks its idle KV pool for leaks by itself, and its gauge counts what open sessions keep.
    pub checks_own_pool: bool,
    pub api_servers: Option<Known<u32>>,
    /// LoRA is on, with or without an adapter in use. False also where it was not read.
    pub has_lora: bool,
    /// The most adapters in one batch. `None` also where LoRA is off.
    pub lora_slots: Option<Known<u32>>,
    pub tensor_parallel: Option<Known<u32>>,
    /// The GPUs of one tensor-parallel group are on several hosts. False also where it was not read.
    pub spans_nodes: bool,
    pub pipeline_parallel: u32,
    pub context_parallel: u32,
    /// The engines that were started as one whole. Behind an external balancer, a server shows only its own.
    pub data_parallel_ranks: u32,
    /// The engines of one replica whose metrics are on other hosts.
    pub unseen_engines: u32,
    /// False also where it was not read.
    pub expert_parallel: bool,
    /// False only where CUDA graphs are known to be off.
    pub has_cuda_graphs: bool,
    /// The largest decoding batch that has a CUDA graph, where it does not follow the seats.
    pub largest_graph: Option<f64>,
    pub dtype: Option<String>,
    pub quantization: Option<Known<String>>,
    /// The weights are a GGUF file. False also where it was not read.
    pub is_gguf: bool,
    pub slow_kernel: SlowKernel,
    /// Weight bytes on each GPU, from the start-up log.
    pub weights_per_gpu: Option<Bytes>,
    pub offloaded_weights: Option<Bytes>,
    /// `None` for a type whose size is not known.
    pub kv_type: Option<KvType>,
    pub kv_type_name: Option<Known<String>>,
    pub kv_size: KvSize,
    /// The size of one engine's KV pool.
    pub kv_pool: Option<Known<Tokens>>,
    /// The KV pool's bytes on each GPU, where a flag or the log gives them.
    pub kv_pool_bytes: Option<Bytes>,
    /// The host memory that extends one engine's prefix cache. `None` also where offloading is off.
    pub kv_offload: Option<Bytes>,
    /// Such memory would be in `/dev/shm`.
    pub offloads_to_shared_memory: bool,
    pub kv_block: Option<Tokens>,
    /// The share of each GPU's memory that the engine takes. `None` also where `takes_free_memory` is true.
    pub memory_share: Option<Known<f64>>,
    /// The metrics say that the pool takes whatever memory is free.
    pub takes_free_memory: bool,
    /// The memory share when no flag sets it. 1 means that the engine takes whatever is free.
    pub default_memory_share: f64,
    pub prefix_caching: Option<Known<bool>>,
    /// The tokens between the cached checkpoints of sliding-window and recurrent layers.
    pub retention_interval: Option<Known<Tokens>>,
    pub unjudged: Option<Unjudged>,
    /// The operator's flags that affect speed, with values normalized so that two starts can be compared.
    pub given_flags: Option<BTreeMap<String, String>>,
    /// Whether the settings that no metric shows were read, from the operator's flags or from the running engine.
    pub knows_flags: bool,
    pub unread_flags: Option<UnreadFlags>,
    /// Where the log disagrees with the server. If there is any such place, the log was not used.
    pub log_mismatches: Vec<Mismatch>,
    pub process: Option<Process>,
    /// This setup describes several servers, so it has no single command line or process.
    pub is_shared: bool,
    /// The command line lacks words that a restart needs, such as variables or a launcher.
    pub command_is_partial: bool,
    /// This setup was read for a past time (`--at`), so the requests then in flight are long gone.
    pub is_past: bool,
}

/// A kind of server that the rules were not made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unjudged {
    Pooling,
    PipelineParallel,
    SplitPrefill,
}

/// Evidence that an explicit quantization method stops the engine from using the faster Marlin kernel.
#[derive(Clone, Debug, Default)]
pub struct SlowKernel {
    /// The method that the operator named.
    pub method: Option<String>,
    /// In this release, that method rules Marlin out on any GPU.
    pub is_ruled_out: bool,
    /// The log says that Marlin would have run without the flag.
    pub is_logged: bool,
}

/// Why some of a server's flags were not read.
#[derive(Clone, Debug, PartialEq)]
pub enum UnreadFlags {
    NoSource,
    LogIsCut,
    /// The flags are in the config file at this path.
    InFile(String),
}

/// A value on which the log and the running server disagree.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    pub logged: String,
    pub actual: String,
}

/// The limits that an engine chooses where no flag sets them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DefaultLimits {
    pub seats: f64,
    /// `None` where the default depends on other settings.
    pub token_budget: Option<Tokens>,
    /// `None` where the graphs follow the seats.
    pub largest_graph: Option<f64>,
    /// The share of a [`KvSize::Static`] pool, where the engine chooses one for the GPU.
    pub static_share: Option<f64>,
}

/// The edits that change settings in the server's config file.
pub struct ConfigFileEdits {
    pub path: String,
    pub keys: Vec<&'static str>,
    /// A flag cannot override one of these keys, so the restart command lists the file's flags instead of the file.
    pub is_spelled_out: bool,
}

/// All that is known of a server that bears on whether other flags would start.
#[derive(Clone, Copy)]
pub struct ServerFacts<'a> {
    pub setup: &'a Setup,
    pub gpu: Option<&'a Gpu>,
    pub gpu_memory: Option<Bytes>,
    /// The GPU shares its memory with the host.
    pub has_unified_memory: bool,
    /// The model as it is served, including any quantization at load time.
    pub model: Option<&'a Model>,
    /// The model as it is stored, before any quantization at load time.
    pub checkpoint: Option<&'a Model>,
    /// LoRA slots and draft tokens as the metrics show them, for a server whose flags were not read.
    pub lora_slots: Option<f64>,
    pub drafts: f64,
    /// If true, constraints that the present flags break are ignored, since the server did start.
    pub is_running: bool,
}

/// How one server was started. It translates between [`Change`]s and its engine's flags.
pub trait Launch: Any + Debug + Send + Sync {
    fn spelling(&self) -> Spelling;

    /// The default limits on this GPU. `None` unless it is known that they apply where no flag was seen.
    fn default_limits(&self, setup: &Setup, gpu_name: &str, memory: Bytes) -> Option<DefaultLimits>;

    /// The edits that make `changes`, with any that must come along for the server to start.
    fn edits(&self, server: ServerFacts, changes: &[Change]) -> Vec<Edit>;

    /// Parses flags that the user typed into edits.
    fn parse_edits(&self, setup: &Setup, words: Vec<String>) -> Vec<Edit>;

    /// The changes that `edit` makes, given all the edits in `among`. The error says why its effect is unknown.
    fn changes(&self, server: ServerFacts, edit: &Edit, among: &[Edit]) -> Result<Vec<Change>, String>;

    /// The worst obstacle to a start with `edits`.
    fn obstacle(&self, server: ServerFacts, edits: &[Edit]) -> Option<Obstacle>;

    /// For an engine whose pool is [`KvSize::Static`]: the largest that leaves its steps their memory, if that is larger
    /// than the present one.
    fn largest_static_pool(&self, _server: ServerFacts) -> Option<KvSize> {
        None
    }

    /// The shortest piece that a prompt can be cut into, where the model sets one.
    fn smallest_prefill_chunk(&self, server: ServerFacts) -> Option<Tokens>;

    /// The command that starts the server again with `edits`, where its own was read.
    fn restart_command(&self, setup: &Setup, edits: &[Edit]) -> Option<ShellCommand>;

    /// The command that starts the server again after `later` replaced it.
    fn rollback_command(&self, setup: &Setup, later: &Setup) -> Option<ShellCommand>;

    /// A command that puts load on the server at `url`.
    fn load_command(&self, setup: &Setup, url: &str) -> Option<ShellCommand>;

    /// How to trace the server at `address`.
    fn trace_capture(&self, address: &str) -> TraceCapture;

    fn config_file_edits(&self, setup: &Setup, edits: &[Edit]) -> Option<ConfigFileEdits>;

    /// The flags whose values can be seen without a command line, both on this server and on `other`.
    fn visible_flags(&self, setup: &Setup, other: &Setup) -> BTreeMap<String, String>;
}

impl Setup {
    /// One server of which no setting was read.
    pub fn unread(launch: Arc<dyn Launch>, engines: usize) -> Self {
        Self {
            launch,
            release: Release::Unread,
            release_name: None,
            checked_releases: None,
            model: None,
            is_model_certain: false,
            served_name: None,
            engines,
            unseen_engines: 0,
            replicas: 1,
            seats: None,
            token_budget: None,
            prefill_chunk: None,
            scheduling: Scheduling::default(),
            max_context: None,
            lacks_async_scheduling: false,
            times_first_tokens_late: false,
            checks_own_pool: false,
            api_servers: None,
            has_lora: false,
            lora_slots: None,
            tensor_parallel: None,
            spans_nodes: false,
            pipeline_parallel: 1,
            context_parallel: 1,
            data_parallel_ranks: 1,
            expert_parallel: false,
            has_cuda_graphs: true,
            largest_graph: None,
            dtype: None,
            quantization: None,
            is_gguf: false,
            slow_kernel: SlowKernel::default(),
            weights_per_gpu: None,
            offloaded_weights: None,
            kv_type: None,
            kv_type_name: None,
            kv_size: KvSize::Unread,
            kv_pool: None,
            kv_pool_bytes: None,
            kv_offload: None,
            offloads_to_shared_memory: false,
            kv_block: None,
            memory_share: None,
            takes_free_memory: false,
            default_memory_share: 1.0,
            prefix_caching: None,
            retention_interval: None,
            unjudged: None,
            given_flags: None,
            knows_flags: false,
            unread_flags: None,
            log_mismatches: Vec::new(),
            process: None,
            is_shared: false,
            command_is_partial: false,
            is_past: false,
        }
    }

    /// The name of its engine.
    pub fn engine(&self) -> &'static str {
        self.launch.spelling().engine
    }

    /// Fills the `{field}` names of [`Spelling`] in `text` with its engine's words.
    pub fn spell(&self, text: &'static str) -> String {
        self.launch.spelling().fill(text)
    }

    /// The number of engines in one replica.
    pub fn data_parallel(&self) -> usize {
        self.engines / self.replicas.max(1)
    }

    pub fn gpu_count(&self) -> Option<u32> {
        let per_engine = self.tensor_parallel?.value.saturating_mul(self.pipeline_parallel);
        Some(per_engine.saturating_mul(u32::try_from(self.engines).ok()?))
    }

    /// An unread budget is taken as the smallest, so that the floor stays a lower bound.
    pub fn token_budget_or_smallest(&self) -> Tokens {
        self.token_budget.map_or(SMALLEST_TOKEN_BUDGET, |budget| budget.value)
    }

    pub fn restart_command(&self, edits: &[Edit]) -> Option<ShellCommand> {
        self.launch.restart_command(self, edits)
    }

    /// A supervisor would start the old command again, so a change belongs in its definition.
    pub fn is_supervised(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.supervisor.is_some())
    }

    /// The restart command, where running it by hand would work.
    pub fn command_to_paste(&self, edits: &[Edit]) -> Option<ShellCommand> {
        self.restart_command(edits).filter(|_| !self.is_supervised())
    }

    /// The flags to compare with `other`'s: the operator's where both were read, else the visible ones.
    pub fn comparable_flags(&self, other: &Self) -> BTreeMap<String, String> {
        let given = self.given_flags.clone().filter(|_| other.given_flags.is_some());
        given.unwrap_or_else(|| self.launch.visible_flags(self, other))
    }

    pub fn stand_for_several(&mut self) {
        (self.is_shared, self.process) = (true, None);
    }
}

impl<'a> ServerFacts<'a> {
    /// A server that does not exist yet.
    pub fn planned(setup: &'a Setup, config: &'a Config) -> Self {
        Self {
            setup,
            gpu: Some(&config.gpu),
            gpu_memory: Some(config.gpu.memory),
            has_unified_memory: config.gpu.unified_memory,
            model: Some(&config.model),
            checkpoint: Some(&config.model),
            lora_slots: None,
            drafts: 0.0,
            is_running: false,
        }
    }

    pub fn edits(self, changes: &[Change]) -> Vec<Edit> {
        self.setup.launch.edits(self, changes)
    }

    pub fn obstacle(self, edits: &[Edit]) -> Option<Obstacle> {
        Some(self.setup.launch.obstacle(self, edits)?.of(self.setup.engine()))
    }

    pub fn kv_bytes_per_element(self) -> Option<f64> {
        Some(self.setup.kv_type?.bytes_per_element(self.model))
    }
}
