//! How a server is set up, from whichever of its command line, file, log and endpoints could be read.

mod restart;

use std::collections::BTreeMap;

use super::arguments::syntax::arguments_start;
use super::arguments::{Arguments, OFF};
use super::cache::CacheConfig;
use super::config_file::{ConfigFile, Configured};
use super::defaults::{self, EXTENSIBLE_CACHE_SINCE};
use super::flag::{Change, Flag};
use super::log::StartupLog;
use super::secrets::redact_command;
use crate::sample::Hints;
use crate::secrets::redact_line;
use crate::serving::{Process, ServedModel, Version, hub_id};
use crate::units::{Bytes, Known, Origin, Tokens};

pub const FP8: &str = "fp8";

/// What each source said, before the sources are weighed against each other.
#[derive(Clone, Debug, Default)]
pub struct Statements {
    pub version: Option<String>,
    pub has_rust_front_end: bool,
    pub served: Option<ServedModel>,
    pub model_label: Option<String>,
    pub cache: CacheConfig,
    pub command: Option<Vec<String>>,
    pub config_file: Option<ConfigFile>,
    pub process: Option<Process>,
    pub log: StartupLog,
    /// By `/server_info`.
    pub reported: Option<Arguments>,
    pub hints: Hints,
}

impl Statements {
    /// A model may be named by a URL with a password, and another tool's recording may hold a raw command line.
    fn redacted(mut self) -> Self {
        let served =
            self.served.iter_mut().flat_map(|served| [&mut served.id].into_iter().chain(&mut served.root));
        for name in served.chain(&mut self.version).chain(&mut self.model_label).chain(&mut self.cache.dtype)
        {
            *name = redact_line(name);
        }
        Self { command: self.command.map(redact_command), ..self }
    }
}

/// A kind of server that the rules were not made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unjudged {
    Pooling,
    PipelineParallel,
    SplitPrefill,
}

/// The three ways to turn CUDA graphs off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Graphs {
    pub enforce_eager: bool,
    pub level_zero: bool,
    configured_off: bool,
}

impl Graphs {
    pub fn are_off(self) -> bool {
        self.enforce_eager || self.level_zero || self.configured_off
    }
}

#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// As the server spells it.
    pub release: Option<String>,
    pub version: Option<Version>,
    /// The hub id where there is one, else the folder or the served name.
    pub model: Option<String>,
    pub served_name: Option<String>,
    /// Of all replicas together.
    pub engines: usize,
    /// Servers that have this setup.
    pub replicas: usize,
    /// The most requests that one engine runs at once.
    pub seats: Option<Known<f64>>,
    pub token_budget: Option<Known<Tokens>>,
    /// The most of a step that one prompt may take. `None` also where it is off.
    pub long_prefill_threshold: Option<Known<Tokens>>,
    pub max_model_len: Option<Known<Tokens>>,
    pub api_servers: Option<Known<u32>>,
    /// As `/version` says.
    pub has_rust_front_end: bool,
    /// The most adapters in one batch. `None` also where LoRA is off.
    pub lora_slots: Option<Known<u32>>,
    pub tensor_parallel: Option<Known<u32>>,
    pub pipeline_parallel: u32,
    pub quantization: Option<Known<String>>,
    pub kv_dtype: Option<Known<String>>,
    /// One engine's.
    pub kv_pool: Option<Known<Tokens>>,
    pub prefix_caching: Option<Known<bool>>,
    /// How far apart the cached checkpoints of sliding-window and recurrent layers lie.
    pub retention_interval: Option<Known<Tokens>>,
    /// `None` also where the pool takes all free memory.
    pub memory_share: Option<Known<f64>>,
    pub offloaded_weights: Option<Bytes>,
    pub unjudged: Option<Unjudged>,
    /// It was read for an earlier time (`--at`), so its requests in flight are long gone.
    pub is_past: bool,
    pub cache: CacheConfig,
    pub log: StartupLog,
    pub process: Option<Process>,
    /// The flags that the operator gave.
    pub arguments: Option<Known<Arguments>>,
    command_line: Arguments,
    reported: Option<Arguments>,
    command: Option<Vec<String>>,
    configured: Option<Configured>,
}

impl Setup {
    pub fn resolve(said: Statements, engines: usize) -> Self {
        let Statements {
            version,
            has_rust_front_end,
            served,
            model_label,
            cache,
            command,
            config_file,
            process,
            log,
            reported,
            hints,
        } = said.redacted();
        let known_version = version.as_deref().and_then(Version::parse).or(log.version);
        let configured = config_file
            .zip(command.as_ref())
            .and_then(|(file, command)| file.with_command(command, known_version));
        let command_line = command.as_deref().and_then(Arguments::from_command);
        // Beside a file that was not read the command line is only a part, and the log has the whole.
        let arguments = (Origin::ConfigFile
            .of(configured.as_ref().and_then(|both| Arguments::from_command(&both.spelled_out()))))
        .or_else(|| {
            Origin::CommandLine.of(command_line.clone().filter(|given| given.text(Flag::Config).is_none()))
        })
        .or_else(|| Origin::Log.of(log.arguments.clone()))
        .or_else(|| Origin::CommandLine.of(command_line.clone()));
        let mut setup = Self {
            version: known_version,
            release: version.or_else(|| log.version.map(|version| version.to_string())),
            served_name: served.as_ref().map(|served| served.id.clone()).or_else(|| model_label.clone()),
            engines,
            replicas: 1,
            has_rust_front_end,
            is_past: hints.is_past,
            cache,
            log,
            process,
            arguments,
            command_line: command_line.unwrap_or_default(),
            reported,
            command,
            configured,
            ..Self::default()
        };
        setup.model = (served.as_ref().and_then(|served| served.root.as_deref()))
            .or_else(|| setup.sources().find_map(|source| source.value.model()))
            .or(model_label.as_deref())
            .map(hub_id);
        setup.max_model_len = Origin::Metrics
            .of(served.and_then(|served| served.max_model_len).map(Tokens))
            .or_else(|| setup.positive(Flag::MaxModelLen, Tokens));
        setup.seats = setup
            .positive(setup.seat_flag(), f64::round)
            .or(Origin::Typed.of(hints.max_num_seqs.map(f64::from)));
        setup.token_budget = setup.positive(setup.budget_flag(), Tokens);
        setup.long_prefill_threshold = setup.positive(Flag::LongPrefillTokenThreshold, Tokens);
        setup.resolve_front_end();
        setup.resolve_layout(&hints);
        setup.resolve_cache();
        setup
    }

    /// Fills in the limits that were left unset, which vLLM chooses by one GPU's name and memory.
    pub fn apply_defaults(&mut self, gpu_name: &str, memory: Bytes) {
        let Some(version) = self.version.filter(|_| self.unset_means_default()) else { return };
        let limits = defaults::limits(version, gpu_name, memory);
        let for_throughput = self.text(Flag::PerformanceMode).is_some_and(|mode| mode.value == "throughput");
        let factor = if for_throughput { 2.0 } else { 1.0 };
        self.token_budget =
            self.token_budget.or(Origin::Default.of(limits.token_budget.map(|most| most * factor)));
        let seats = self.token_budget.map_or(f64::MAX, |budget| budget.value.0).min(limits.seats * factor);
        self.seats = self.seats.or(Origin::Default.of(Some(seats)));
    }

    fn resolve_front_end(&mut self) {
        let whole = |count: f64| count as u32;
        let default = self.version.filter(|_| self.unset_means_default());
        self.api_servers = (self.positive(Flag::ApiServerCount, whole))
            .or(Origin::Default.of(default.map(|version| defaults::api_servers(version, self.engines))));
        let has_lora = self.given(|arguments| arguments.switch(Flag::EnableLora)).is_some_and(|on| on.value);
        self.lora_slots = (self.positive(Flag::MaxLoras, whole))
            .or(Origin::Default.of(self.unset_means_default().then_some(defaults::LORA_SLOTS)))
            .filter(|_| has_lora);
    }

    fn resolve_layout(&mut self, hints: &Hints) {
        let whole = |size: f64| size as u32;
        self.tensor_parallel = self
            .positive(Flag::TensorParallelSize, whole)
            .or(Origin::Typed.of(hints.tensor_parallel_size))
            .or(Origin::Default.of(self.unset_means_default().then_some(1)));
        self.pipeline_parallel =
            self.positive(Flag::PipelineParallelSize, whole).map_or(1, |size| size.value);
        self.quantization = self.text(Flag::Quantization);
        self.offloaded_weights = (self.positive(Flag::CpuOffloadGb, |gib| Bytes::GIB * gib))
            .map(|offload| offload.value)
            .or(self.cache.offloaded_weights);
        self.unjudged = if self.sources().any(|source| source.value.is_pooling()) {
            Some(Unjudged::Pooling)
        } else if self.pipeline_parallel > 1 {
            Some(Unjudged::PipelineParallel)
        } else {
            self.text(Flag::KvTransferConfig)
                .filter(|config| splits_prefill(&config.value))
                .map(|_| Unjudged::SplitPrefill)
        };
    }

    fn resolve_cache(&mut self) {
        self.kv_dtype =
            Origin::Metrics.of(self.cache.dtype.clone()).or_else(|| self.text(Flag::KvCacheDtype));
        self.kv_pool =
            Origin::Metrics.of(self.cache.pool(self.engines)).or(Origin::Log.of(self.log.kv_tokens));
        self.prefix_caching = Origin::Metrics
            .of(self.cache.prefix_caching)
            .or_else(|| self.given(|arguments| arguments.switch(Flag::EnablePrefixCaching)));
        self.retention_interval = Origin::Metrics.of(self.cache.retention_interval).or_else(|| {
            self.given(|arguments| arguments.number(Flag::PrefixCacheRetentionInterval).map(Tokens))
        });
        self.memory_share = Origin::Metrics
            .of(self.cache.memory_share)
            .or_else(|| self.positive(Flag::GpuMemoryUtilization, |share| share));
    }

    /// A `--config` file that was not read may set anything.
    fn unset_means_default(&self) -> bool {
        self.arguments.is_some() && self.unread_config_file().is_none()
    }

    /// Its path, unless it was read or the log lists what it set.
    pub fn unread_config_file(&self) -> Option<&str> {
        self.arguments.as_ref()?.value.text(Flag::Config)
    }

    /// Whether the flags that no metric shows are known, as the operator gave them or as the engine runs.
    pub fn knows_flags(&self) -> bool {
        self.unset_means_default()
            || self.reported.as_ref().is_some_and(|all| all.text(Flag::MaxNumSeqs).is_some())
    }

    /// What the operator gave, then what the engine settled on.
    fn sources(&self) -> impl Iterator<Item = Known<&Arguments>> {
        let sources = [
            Origin::CommandLine.of(Some(&self.command_line)),
            self.arguments.as_ref().and_then(|given| given.origin.of(Some(&given.value))),
            Origin::ServerInfo.of(self.reported.as_ref()),
            Origin::Log.of(Some(&self.log.resolved)),
        ];
        sources.into_iter().flatten()
    }

    fn given<T>(&self, read: impl Fn(&Arguments) -> Option<T>) -> Option<Known<T>> {
        self.sources().find_map(|source| source.origin.of(read(source.value)))
    }

    fn positive<T>(&self, flag: Flag, unit: impl Fn(f64) -> T) -> Option<Known<T>> {
        self.given(|arguments| arguments.number(flag).filter(|number| *number > 0.0).map(&unit))
    }

    pub fn text(&self, flag: Flag) -> Option<Known<String>> {
        self.given(|arguments| arguments.text(flag).map(String::from))
    }

    /// By `python -m …api_server`, which takes the flags of `vllm serve` and acts on only some.
    pub fn is_started_as_module(&self) -> bool {
        let is_module =
            |words: &[String]| Some(words.get(arguments_start(words)?.checked_sub(1)?)? != "serve");
        self.command.as_deref().and_then(is_module).unwrap_or(false)
    }

    /// The flag that caps the running requests: the lower cap, where one is set.
    pub fn seat_flag(&self) -> Flag {
        self.text(Flag::MaxNumActiveSeqs).map_or(Flag::MaxNumSeqs, |_| Flag::MaxNumActiveSeqs)
    }

    pub fn budget_flag(&self) -> Flag {
        self.text(Flag::MaxNumScheduledTokens)
            .map_or(Flag::MaxNumBatchedTokens, |_| Flag::MaxNumScheduledTokens)
    }

    pub fn graphs(&self) -> Graphs {
        let says = |flag, test: fn(&str) -> bool| self.text(flag).is_some_and(|given| test(&given.value));
        Graphs {
            enforce_eager: says(Flag::EnforceEager, |value| value != OFF),
            level_zero: says(Flag::OptimizationLevel, |level| level == "0"),
            configured_off: says(Flag::CompilationConfig, |config| {
                config.replace(' ', "").contains(r#""cudagraph_mode":"NONE""#)
            }),
        }
    }

    pub fn gpu_count(&self) -> Option<u32> {
        let per_engine = self.tensor_parallel?.value.saturating_mul(self.pipeline_parallel);
        Some(per_engine.saturating_mul(u32::try_from(self.engines).ok()?))
    }

    /// Whether the pool would take all free memory if no flag sized it.
    pub fn can_extend_cache(&self) -> bool {
        let sized_by_flag = self.cache.fixed_bytes.is_some() || self.cache.fixed_blocks.is_some();
        match self.cache.extensible {
            Some(extensible) if !sized_by_flag => extensible,
            _ => self.version.is_some_and(|version| version >= EXTENSIBLE_CACHE_SINCE),
        }
    }

    /// `flag` from its present value to `to`, or removed.
    pub fn change(&self, flag: Flag, to: Option<&dyn ToString>) -> Change {
        Change { flag, from: self.in_force(flag), to: to.map(ToString::to_string) }
    }

    pub fn in_force(&self, flag: Flag) -> Option<String> {
        let resolved = match flag {
            _ if flag == self.seat_flag() => self.seats.map(|seats| seats.value.to_string()),
            _ if flag == self.budget_flag() => self.token_budget.map(|budget| budget.value.0.to_string()),
            Flag::KvCacheDtype => self.kv_dtype.as_ref().map(|dtype| dtype.value.clone()),
            Flag::GpuMemoryUtilization => self.memory_share.map(|share| share.value.to_string()),
            Flag::KvCacheMemoryBytes => self.cache.fixed_bytes.map(|bytes| bytes.0.to_string()),
            Flag::NumGpuBlocksOverride => self.cache.fixed_blocks.map(|blocks| blocks.to_string()),
            Flag::MaxModelLen => self.max_model_len.map(|length| length.value.0.to_string()),
            Flag::ApiServerCount => self.api_servers.map(|count| count.value.to_string()),
            Flag::MaxLoras => self.lora_slots.map(|slots| slots.value.to_string()),
            Flag::PrefixCacheRetentionInterval => {
                self.retention_interval.map(|interval| interval.value.0.to_string())
            }
            Flag::EnablePrefixCaching => {
                return self.prefix_caching.map(|on| if on.value { "" } else { OFF }.to_owned());
            }
            _ => None,
        };
        resolved.or_else(|| self.text(flag).map(|given| given.value))
    }

    /// The settings that can be held against another run's: the operator's flags where both runs
    /// read them, else what `/server_info` and the metrics show.
    pub fn comparable_settings(&self, other: &Self) -> BTreeMap<String, String> {
        if let (Some(given), Some(_)) = (&self.arguments, &other.arguments) {
            return given.value.settings();
        }
        const SHOWN_FROM_AFAR: [Flag; 6] = [
            Flag::KvCacheDtype,
            Flag::GpuMemoryUtilization,
            Flag::KvCacheMemoryBytes,
            Flag::NumGpuBlocksOverride,
            Flag::MaxModelLen,
            Flag::EnablePrefixCaching,
        ];
        let both_export_cache = self.cache.block_size.is_some() && other.cache.block_size.is_some();
        let read_in_both = |flag| self.in_force(flag).is_some() && other.in_force(flag).is_some();
        let reported = self.reported.as_ref().filter(|_| other.reported.is_some()).map(Arguments::settings);
        let shown = (SHOWN_FROM_AFAR.into_iter())
            .filter(|flag| read_in_both(*flag) || (both_export_cache && *flag != Flag::MaxModelLen))
            .chain(Some(Flag::MaxNumSeqs).filter(|flag| read_in_both(*flag)))
            .filter_map(|flag| Some((flag.name().to_owned(), self.in_force(flag)?)));
        reported.into_iter().flatten().chain(shown).collect()
    }

    /// The engines of one replica.
    pub fn data_parallel(&self) -> usize {
        self.engines / self.replicas.max(1)
    }

    pub fn replicate(&mut self, replicas: usize) {
        (self.engines, self.replicas) = (self.engines * replicas, replicas);
        if replicas > 1 {
            self.forget_process();
        }
    }

    /// For a setup that stands for several servers, since a command line or a pid is only one's.
    pub fn forget_process(&mut self) {
        (self.command, self.configured, self.process) = (None, None, None);
    }
}

/// The role `kv_both` is that of a cache in host memory or in a shared store. But the connectors that send
/// from one server straight to another take it for both halves.
fn splits_prefill(transfer_config: &str) -> bool {
    const ONE_WAY_ROLES: [&str; 2] = ["kv_producer", "kv_consumer"];
    const SERVER_TO_SERVER: [&str; 6] = [
        "NixlConnector",
        "NixlPullConnector",
        "NixlPushConnector",
        "P2pNcclConnector",
        "MooncakeConnector",
        "MoRIIOConnector",
    ];
    // By words, as a MultiConnector nests the others, and a log does not spell them in JSON.
    (transfer_config.split(|each: char| !each.is_alphanumeric() && each != '_'))
        .any(|word| ONE_WAY_ROLES.contains(&word) || SERVER_TO_SERVER.contains(&word))
}
