//! What has to be known of a kind of engine in order to read a server that runs it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::config::Config;
use super::metric_names::MetricNames;
use super::process::Role;
use super::profiling::{Profiling, StepTokens};
use super::scrape::Scrape;
use super::setup::{RawSetup, Setup};
use super::spelling::Spelling;
use crate::catalog::{Gpu, Model};
use crate::secrets::environment::{EngineVariables, Variables};

/// A kind of engine, such as vLLM. It translates text, and does no I/O.
pub trait EngineKind: Sync {
    fn metric_names(&self) -> &'static MetricNames;

    fn spelling(&self) -> Spelling;

    fn endpoints(&self) -> Endpoints;

    fn variables(&self) -> EngineVariables;

    /// Each server in a reply of `/metrics`, by its name among them, which is empty where there is one.
    /// The error says why the reply cannot be diagnosed, and the next step.
    fn parse_scrape(&self, text: &str) -> Result<BTreeMap<String, Scrape>, String>;

    /// What may be stored of a body. `None` if it is not this engine's.
    fn to_store(&self, body: EngineBody, text: &str) -> Option<String>;

    /// `None` if these words do not start a server of this kind.
    fn read_command(&self, words: &[String]) -> Option<ServerCommand>;

    /// A command line, or only its flags, without secrets. Redacting twice changes nothing. A variable of
    /// `environment` stands for a secret only if it holds that very secret.
    fn redact_command(&self, words: Vec<String>, environment: &Variables) -> Vec<String>;

    /// Reads the text of the config file that `command` names.
    fn read_config_file(&self, command: &[String], text: &str) -> Result<FileFlags, String>;

    /// The role of each process whose CPU time matters, by its id.
    fn roles(&self, launcher: u32, descendants: &[Descendant]) -> Vec<(u32, Role)>;

    fn log_filter(&self) -> Box<dyn LogFilter>;

    /// The step that a range of this name marks in a profiler's trace, if it marks one.
    fn annotated_step(&self, range: &str) -> Option<StepTokens>;

    fn profiling(&self) -> Profiling;

    /// Of the server that gave `scrape`, which has this many engines.
    fn setup(&self, raw: RawSetup, scrape: &Scrape, engines: usize) -> Setup;

    /// A server that does not exist yet, as the newest release would run it. An error where that would not start.
    fn planned_config(&self, gpu: Gpu, model: Model, flags: &PlannedFlags) -> anyhow::Result<Config>;
}

/// An engine's own HTTP paths, beside `/metrics` and OpenAI's API. None starts with a slash.
#[derive(Clone, Copy)]
pub struct Endpoints {
    pub version: &'static str,
    /// Gives the settings in force. It may have a query.
    pub server_info: &'static str,
    /// Those that a typed address may end in, with spaces between them.
    pub typed: &'static str,
}

/// PyTorch's names for the type of the weights that are not quantized.
pub const DTYPES: [&str; 6] = ["auto", "half", "float16", "bfloat16", "float", "float32"];

/// The options of `profile ceiling` that take the engine's own values.
pub struct PlannedFlags<'a> {
    pub tensor_parallel: u32,
    pub dtype: &'a str,
    pub quantization: Option<&'a str>,
    pub kv_type: &'a str,
}

/// A sample's body whose form is the engine's own.
#[derive(Clone, Copy)]
pub enum EngineBody {
    Version,
    ServerInfo,
    /// As [`FileFlags::body`].
    ConfigFile,
    /// As [`LogFilter::finish`] gives it.
    Log,
}

/// What a server's command line says of where to find its port and its files.
#[derive(Default)]
pub struct ServerCommand {
    pub port: u16,
    /// A hub id or a folder.
    pub model: Option<String>,
    pub revision: Option<String>,
    pub download_dir: Option<PathBuf>,
    /// The file of flags that it names, or why the engine ignores that file.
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

/// A process below the one that was started as the server.
pub struct Descendant {
    pub pid: u32,
    pub parent: u32,
    pub words: Vec<String>,
}

/// Cuts a log of any length down to the lines of its newest start.
pub trait LogFilter {
    fn push(&mut self, line: &str);

    /// Whether any start-up line has come so far.
    fn has_start(&self) -> bool;

    /// The start-up lines, without secrets, colours or prefixes.
    fn finish(&mut self) -> String;
}
