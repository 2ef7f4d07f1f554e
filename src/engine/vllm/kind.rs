//! vLLM as a kind of engine.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::arguments::Arguments;
use super::flag::Flag;
use super::launch::SPELLING;
use super::statements::Statements;
use super::{bench, endpoints, environment, log, metrics, planned, profiler, roles, server_info, setup};
use crate::catalog::{Gpu, Model};
use crate::engine::flags::config_file::{self, ConfigFile};
use crate::engine::flags::secrets;
use crate::engine::startup_log::Essentials;
use crate::secrets::environment::{EngineVariables, Variables};
use crate::secrets::redact_reply;
use crate::serving::{
    BenchmarkResult, Config, Descendant, Endpoints, EngineBody, EngineKind, FileFlags, LogFilter,
    MetricNames, PlannedFlags, Profiling, RawSetup, Release, Role, Scrape, ServerCommand, Setup, Spelling,
    StatsLine, StepTokens,
};

pub struct Vllm;

impl EngineKind for Vllm {
    fn metric_names(&self) -> &'static MetricNames {
        &metrics::NAMES
    }

    fn endpoints(&self) -> Endpoints {
        endpoints::ENDPOINTS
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
            EngineBody::Version => endpoints::version(text).map(|_| redact_reply(text)),
            EngineBody::ServerInfo => server_info::essentials(text),
            EngineBody::Log => (!log::parse(text).is_empty()).then(|| text.to_owned()),
            EngineBody::ConfigFile => ConfigFile::<Flag>::to_store(text),
        }
    }

    fn read_command(&self, words: &[String]) -> Option<ServerCommand> {
        let arguments = Arguments::from_command(words)?;
        Some(ServerCommand {
            port: arguments.number(Flag::Port).map_or(endpoints::ENDPOINTS.default_port, |port| port as u16),
            engines: arguments.number(Flag::DataParallelSize).map(|size| size as usize),
            model: arguments.model().map(String::from),
            revision: arguments.text(Flag::Revision).map(String::from),
            download_dir: arguments.text(Flag::DownloadDir).map(PathBuf::from),
            config_file: config_file::named_in::<Flag>(words).map(|named| named.map(PathBuf::from)),
        })
    }

    fn entry_point(&self, image: &str) -> Option<&'static [&'static str]> {
        let name = image.rsplit_once("vllm/")?.1.split([':', '@']).next()?;
        name.starts_with("vllm-openai").then_some(&["vllm", "serve"])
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

    fn spelling(&self) -> Spelling {
        SPELLING
    }

    fn setup(&self, raw: RawSetup, scrape: &Scrape, engines: usize) -> Setup {
        setup::resolve(Statements::parse(raw, scrape), engines)
    }

    fn start_command(&self, model: &str) -> Vec<String> {
        ["vllm", "serve", model].map(String::from).into()
    }

    fn planned_config(&self, gpu: Gpu, model: Model, flags: &PlannedFlags) -> anyhow::Result<Config> {
        planned::config(gpu, model, flags)
    }

    fn log_filter(&self) -> Box<dyn LogFilter> {
        Box::new(Essentials::<log::Lines>::default())
    }

    fn stats_markers(&self) -> &'static [&'static str] {
        log::stats::MARKERS
    }

    fn parse_stats_line(&self, line: &str, release: Release) -> Option<StatsLine> {
        log::stats::parse(line, release)
    }

    fn annotated_step(&self, range: &str) -> Option<StepTokens> {
        profiler::annotated_step(range)
    }

    fn profiling(&self) -> Profiling {
        profiler::PROFILING
    }
}
