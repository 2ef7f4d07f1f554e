//! SGLang as a kind of engine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;

use super::arguments::Arguments;
use super::edited_flags::kv_type;
use super::flag::Flag;
use super::launch::SPELLING;
use super::log::{self, StartupLog};
use super::server_args::ServerArgs;
use super::{bench, environment, metrics, profiler, roles, setup, stats, unseen};
use crate::catalog::{Gpu, Model};
use crate::engine::flags::config_file::{self, ConfigFile};
use crate::engine::flags::secrets;
use crate::engine::planned;
use crate::engine::startup_log::Essentials;
use crate::secrets::environment::{EngineVariables, Variables};
use crate::serving::{
    BenchmarkResult, Change, Config, Descendant, Endpoints, EngineBody, EngineKind, FileFlags, LogFilter,
    MetricNames, PlannedFlags, Profiling, RawSetup, Release, Role, Scrape, ServerCommand, ServerFacts, Setup,
    Spelling, StatsLine, StepTokens, Unseen, WithoutMetrics,
};

/// `/health` is never asked: it runs a request.
const ENDPOINTS: Endpoints = Endpoints {
    default_port: 30000,
    version: None,
    server_info: "server_info",
    // The schedulers answer it between two steps, and a step of prompts can take a second.
    server_info_timeout: Duration::from_secs(3),
    typed: "generate get_model_info get_server_info health_generate model_info",
    without_metrics: Some(WithoutMetrics {
        owner: "sglang",
        if_sure: "it is SGLang without metrics. Start it with --enable-metrics, or give its log with --from",
        if_unsure: "If it is SGLang, start it with --enable-metrics. Otherwise check the address and the port",
    }),
};

pub struct Sglang;

impl EngineKind for Sglang {
    fn metric_names(&self) -> &'static MetricNames {
        &metrics::NAMES
    }

    fn spelling(&self) -> Spelling {
        SPELLING
    }

    fn endpoints(&self) -> Endpoints {
        ENDPOINTS
    }

    fn unseen(&self) -> &'static [Unseen] {
        unseen::ALL
    }

    fn variables(&self) -> EngineVariables {
        environment::VARIABLES
    }

    fn parse_scrape(&self, text: &str) -> Result<BTreeMap<String, Scrape>, String> {
        metrics::parse(text)
    }

    fn parse_benchmark(&self, text: &str) -> Option<anyhow::Result<(BenchmarkResult, usize)>> {
        bench::RESULTS.parse(text)
    }

    fn to_store(&self, body: EngineBody, text: &str) -> Option<String> {
        match body {
            EngineBody::Version => None,
            EngineBody::ServerInfo => ServerArgs::of_reply(text).map(|args| args.to_json()),
            EngineBody::Log => (log::parse(text) != StartupLog::default()).then(|| text.to_owned()),
            EngineBody::ConfigFile => ConfigFile::<Flag>::to_store(text),
        }
    }

    fn read_command(&self, words: &[String]) -> Option<ServerCommand> {
        let arguments = Arguments::from_command(words)?;
        Some(ServerCommand {
            port: arguments.number(Flag::Port).map_or(ENDPOINTS.default_port, |port| port as u16),
            engines: Some(arguments.engines()),
            model: arguments.model().map(String::from),
            revision: arguments.text(Flag::Revision).map(String::from),
            download_dir: arguments.text(Flag::DownloadDir).map(PathBuf::from),
            config_file: config_file::named_in::<Flag>(words).map(|named| named.map(PathBuf::from)),
        })
    }

    fn redact_command(&self, words: Vec<String>, environment: &Variables) -> Vec<String> {
        secrets::redact_command_beside::<Flag>(words, environment)
    }

    fn read_config_file(&self, command: &[String], text: &str) -> Result<FileFlags, String> {
        ConfigFile::<Flag>::flags_beside(command, text)
    }

    fn roles(&self, launcher: u32, descendants: &[Descendant]) -> Vec<(u32, Role)> {
        roles::assign(launcher, descendants)
    }

    fn log_filter(&self) -> Box<dyn LogFilter> {
        Box::new(Essentials::<log::Lines>::default())
    }

    fn stats_markers(&self) -> &'static [&'static str] {
        stats::MARKERS
    }

    fn parse_stats_line(&self, line: &str, _: Release) -> Option<StatsLine> {
        stats::parse(line)
    }

    fn annotated_step(&self, range: &str) -> Option<StepTokens> {
        profiler::annotated_step(range)
    }

    fn profiling(&self) -> Profiling {
        profiler::PROFILING
    }

    fn setup(&self, raw: RawSetup, scrape: &Scrape, engines: usize) -> Setup {
        setup::resolve(raw, scrape, engines)
    }

    /// With nothing but a model, 1.0 would choose other flags for this machine by itself.
    fn start_command(&self, model: &str) -> Vec<String> {
        ["sglang", "serve", Flag::Model.name(), model, "--enable-metrics"].map(String::from).into()
    }

    fn planned_config(&self, gpu: Gpu, model: Model, flags: &PlannedFlags) -> anyhow::Result<Config> {
        let name = flags.kv_type.to_lowercase();
        let config = planned::config(gpu, model, flags, kv_type(&name))?;
        let command = Some(self.start_command(&config.model.name));
        let raw = RawSetup { command, assumes_newest_defaults: true, ..RawSetup::default() };
        let setup = self.setup(raw, &Scrape::default(), 1);
        let server = ServerFacts::planned(&setup, &config);
        let sizes = [
            Change::TensorParallel(flags.tensor_parallel),
            Change::DataParallel(flags.data_parallel),
            Change::ExpertParallel(flags.expert_parallel),
        ];
        // A ceiling also says by how much a model does not fit.
        planned::refuse(ServerFacts { gpu: None, ..server }.obstacle(&server.edits(&sizes)))?;
        let defaults = setup.launch.default_limits(&setup, &config.gpu.name, config.gpu.memory);
        let token_budget =
            defaults.and_then(|limits| limits.token_budget).context("its token budget is not known")?;
        Ok(Config { token_budget, scheduling: setup.scheduling, ..config })
    }
}
