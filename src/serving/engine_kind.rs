//! The trait that a kind of engine implements so that its servers can be read.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::benchmark::BenchmarkResult;
use super::config::Config;
use super::metric_names::MetricNames;
use super::process::Role;
use super::profiling::{Profiling, StepTokens};
use super::scrape::Scrape;
use super::setup::{RawSetup, Setup};
use super::spelling::Spelling;
use super::stats_line::StatsLine;
use super::version::Release;
use crate::catalog::{Gpu, Model};
use crate::secrets::environment::{EngineVariables, Variables};

/// A kind of engine, such as vLLM. It translates text, and does no I/O.
pub trait EngineKind: Sync {
    fn metric_names(&self) -> &'static MetricNames;

    fn spelling(&self) -> Spelling;

    fn endpoints(&self) -> Endpoints;

    /// The causes, or the forms of them, that its metrics cannot show.
    fn unseen(&self) -> &'static [Unseen] {
        &[]
    }

    fn variables(&self) -> EngineVariables;

    /// Parses a reply of `/metrics` into a scrape for each server in it, by name. A lone server's name is empty. The
    /// error says why the reply cannot be diagnosed, and the next step.
    fn parse_scrape(&self, text: &str) -> Result<BTreeMap<String, Scrape>, String>;

    /// Parses what its benchmark saved into the last run and the number of runs. `None` if the text is something else.
    fn parse_benchmark(&self, text: &str) -> Option<anyhow::Result<(BenchmarkResult, usize)>>;

    /// Reduces a body to what may be recorded. `None` if it is not from this kind of engine.
    fn to_store(&self, body: EngineBody, text: &str) -> Option<String>;

    /// `None` if these words do not start a server of this kind.
    fn read_command(&self, words: &[String]) -> Option<ServerCommand>;

    /// The command that a container runs before its arguments, if `image` is this engine's and has one.
    fn entry_point(&self, _image: &str) -> Option<&'static [&'static str]> {
        None
    }

    /// Redacts the secrets in a command line, or in a list of flags. Redacting twice changes nothing. A variable of
    /// `environment` is used as a placeholder only if it holds that same secret.
    fn redact_command(&self, words: Vec<String>, environment: &Variables) -> Vec<String>;

    /// Reads the text of the config file that `command` names.
    fn read_config_file(&self, command: &[String], text: &str) -> Result<FileFlags, String>;

    /// The role of each process whose CPU time matters, by its id.
    fn roles(&self, launcher: u32, descendants: &[Descendant]) -> Vec<(u32, Role)>;

    fn log_filter(&self) -> Box<dyn LogFilter>;

    /// Each line that `parse_stats_line` takes has one of these phrases, so that a long log can be searched for them.
    fn stats_markers(&self) -> &'static [&'static str];

    /// Parses a line that the engine logs while it serves. `None` for any other line.
    fn parse_stats_line(&self, line: &str, release: Release) -> Option<StatsLine>;

    /// Parses the name of a range in a profiler's trace. `None` if the range does not mark an engine step.
    fn annotated_step(&self, range: &str) -> Option<StepTokens>;

    fn profiling(&self) -> Profiling;

    /// Builds the setup of the server that gave `scrape` and has this many engines.
    fn setup(&self, raw: RawSetup, scrape: &Scrape, engines: usize) -> Setup;

    /// The shortest command that serves `model`.
    fn start_command(&self, model: &str) -> Vec<String>;

    /// The config of a planned server, as the newest release would run it. Fails if it would not start.
    fn planned_config(&self, gpu: Gpu, model: Model, flags: &PlannedFlags) -> anyhow::Result<Config>;
}

/// An engine's own HTTP paths, beside `/metrics` and OpenAI's API. None starts with a slash.
#[derive(Clone, Copy)]
pub struct Endpoints {
    pub default_port: u16,
    /// `None` where the version is among the settings.
    pub version: Option<&'static str>,
    /// The path that returns the settings in force. It may have a query.
    pub server_info: &'static str,
    /// How long that reply may delay the first scrapes.
    pub server_info_timeout: Duration,
    /// Path suffixes to strip from an address that the user typed, separated by spaces.
    pub typed: &'static str,
    pub without_metrics: Option<WithoutMetrics>,
}

/// What to tell the user of an engine that has no `/metrics` by default.
#[derive(Clone, Copy)]
pub struct WithoutMetrics {
    /// Its `owned_by` in `/v1/models`.
    pub owner: &'static str,
    pub if_sure: &'static str,
    /// The next step where `/v1/models` wants a key.
    pub if_unsure: &'static str,
}

/// A cause, or a form of one, that a kind of engine gives no evidence of.
pub struct Unseen {
    /// The cause's id.
    pub cause: &'static str,
    pub what: &'static str,
    pub why: &'static str,
}

/// PyTorch's names for the type of the weights that are not quantized.
pub const DTYPES: [&str; 6] = ["auto", "half", "float16", "bfloat16", "float", "float32"];

/// The options of `profile ceiling` that take the engine's own values.
pub struct PlannedFlags<'a> {
    pub tensor_parallel: u32,
    pub data_parallel: u32,
    pub expert_parallel: bool,
    pub dtype: &'a str,
    pub quantization: Option<&'a str>,
    pub kv_type: &'a str,
}

/// The kinds of sample body whose format depends on the engine.
#[derive(Clone, Copy)]
pub enum EngineBody {
    Version,
    ServerInfo,
    /// The text in [`FileFlags::body`].
    ConfigFile,
    /// The text that [`LogFilter::finish`] returns.
    Log,
}

/// The port, the number of engines and the file locations in a server's command line.
#[derive(Default)]
pub struct ServerCommand {
    pub port: u16,
    pub engines: Option<usize>,
    /// A hub id or a folder.
    pub model: Option<String>,
    pub revision: Option<String>,
    pub download_dir: Option<PathBuf>,
    /// The config file that the command line names, or the reason that the engine ignores it.
    pub config_file: Option<Result<PathBuf, &'static str>>,
}

/// The flags in a server's config file, without their secrets.
#[derive(Debug)]
pub struct FileFlags {
    /// The body of a `server_config` sample.
    pub body: String,
    /// A command line that starts the same server with no file.
    pub command: Vec<String>,
}

/// A descendant of the process that was started as the server.
pub struct Descendant {
    pub pid: u32,
    pub parent: u32,
    pub words: Vec<String>,
}

/// Cuts a log of any length down to the lines of its newest start.
pub trait LogFilter {
    /// Each line that it keeps has one of these phrases.
    fn markers(&self) -> Vec<&'static str>;

    fn push(&mut self, line: &str);

    /// Whether any start-up line has come so far.
    fn has_start(&self) -> bool;

    /// The start-up lines, without secrets, colours or prefixes.
    fn finish(&mut self) -> String;
}
