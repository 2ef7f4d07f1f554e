//! The command line.

mod moment;
pub mod server_command;
mod values;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use bytesize::ByteSize;
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

pub use self::moment::Moment;
pub use self::server_command::TypedCommand;
use self::values::{Secret, count, duration, engine, factor, gpu_price, length, price, rate, size, socket};
use crate::diagnose::cause::Cause;
use crate::forecast::OtherTraffic;
use crate::serving::{DTYPES, EngineKind};
use crate::source::access::Header;
use crate::source::address::Address;
use crate::source::prometheus::selector::Selector;
use crate::targets::Target;
use crate::units::{DollarsPerHour, Seconds};

/// `forecast` needs at least one of these.
const QUESTIONS: [&str; 6] = ["traffic", "rate", "clients", "on", "replicas", "flags"];

/// The value of `--engine`, which only the commands without a server have.
pub type Engine = &'static dyn EngineKind;

const SERVER: &str = "The server";
const STORED: &str = "Through Prometheus";
const WHAT_IF: &str = "What if (the rest stays as measured)";
const NO_SERVER: &str = "With no server (give --model, and --rate or --clients)";
const UNREAD: &str = "What cannot be read (never required)";

/// Finds the one reason a vLLM or SGLang server is slower than its GPU allows, and the flag that fixes it.
///
/// It only reads: it sends no load, restarts nothing and talks to no other host.
#[derive(Parser)]
#[command(name = "profile", version, max_term_width = 80)]
#[command(after_help = "Start with `profile demo`, or `profile diagnose` on the server's host.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Measure, name one cause and its fix, and measure again after the restart
    Diagnose {
        #[command(flatten)]
        round: RoundArgs,
        /// Measure once and do not wait for a restart
        #[arg(long)]
        once: bool,
        /// Also write a web page with every round
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
    /// Measure once for CI; exits 1 on a bottleneck, missed target or regression
    Check(RoundArgs),
    /// Keep diagnosing, say when the verdict changes, and save each incident
    Watch(WatchArgs),
    /// Show what changed between two recordings, logs or benchmark results, or over a loop
    Compare(CompareArgs),
    /// Forecast what the server would deliver with other flags, traffic or GPUs
    Forecast(ForecastArgs),
    /// Find how much the server holds within its targets, and the cheapest way to serve more
    Plan(PlanArgs),
    /// Compute what a GPU could deliver for a model, with no server
    Ceiling(CeilingArgs),
    /// Show where the GPU time went in a PyTorch or Nsight Systems trace
    Trace(TraceArgs),
    /// Play a fault, its fix and the result from built-in recordings
    Demo(OutputArgs),
    /// List the GPUs and models that are built in
    Catalog(OutputArgs),
    /// Say what a cause means, when it fires and what mends it
    Explain {
        /// Leave it out to list them
        cause: Option<Cause>,
        /// Whose flags to name: vllm or sglang [default: vllm]
        #[arg(long, value_name = "NAME", value_parser = engine)]
        engine: Option<Engine>,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

#[derive(Args)]
pub struct ServerArgs {
    /// HOST:PORT or a URL; repeatable for replicas [default: localhost:8000, or else localhost:30000]
    #[arg(short, long, env = "PROFILE_URL")]
    #[arg(hide_env_values = true, value_parser = Secret(Address::from_str), help_heading = SERVER)]
    pub url: Vec<Address>,
    /// How long to measure, from 5s to 24h [default: 30s; 5m of a log; with --prometheus 5m or more]
    #[arg(long, env = "PROFILE_DURATION", value_parser = duration, help_heading = SERVER)]
    pub duration: Option<Seconds>,
    /// The key that the server was started with
    #[arg(long, env = "VLLM_API_KEY", hide_env_values = true, value_name = "KEY", help_heading = SERVER)]
    pub api_key: Option<String>,
    /// A header for a gateway, as 'Name: value'; repeatable
    #[arg(long, value_name = "HEADER", value_parser = Secret(Header::from_str), help_heading = SERVER)]
    pub header: Vec<Header>,
    /// A certificate authority to trust, in PEM format
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    pub ca_cert: Option<PathBuf>,
    /// A dcgm-exporter with the server's GPUs; repeatable
    #[arg(long, value_name = "URL", value_parser = Secret(Address::from_str), conflicts_with = "from", help_heading = SERVER)]
    pub gpu_url: Vec<Address>,
    /// The server's log from its start, or - for standard input
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    pub server_log: Option<PathBuf>,
    /// The server's command line, such as 'vllm serve MODEL FLAGS' or 'sglang serve MODEL FLAGS', where it cannot be read
    #[arg(long, value_name = "LINE", value_parser = Secret(server_command::parse))]
    #[arg(allow_hyphen_values = true, help_heading = SERVER)]
    pub command: Option<TypedCommand>,
    /// Read a log, a recording, a benchmark's result, or one or two saved /metrics; - is standard input
    #[arg(long, value_name = "FILE", num_args = 1..=2, help_heading = SERVER)]
    pub from: Vec<PathBuf>,
}

impl ServerArgs {
    /// How long a live server is measured for.
    pub fn window(&self) -> Seconds {
        self.duration.unwrap_or(Seconds(30.0))
    }
}

#[derive(Args)]
pub struct StoredArgs {
    /// Read what this Prometheus has scraped, in place of a server
    #[arg(long, value_name = "URL", value_parser = Secret(Address::of_prometheus))]
    #[arg(conflicts_with_all = ["url", "from"], help_heading = STORED)]
    pub prometheus: Option<Address>,
    /// Which replicas, such as '{namespace="llm"}' [default: all]
    #[arg(long, value_name = "LABELS", requires = "prometheus", help_heading = STORED)]
    pub selector: Option<Selector>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("past").args(["from", "prometheus"]))]
pub struct RoundArgs {
    #[command(flatten)]
    pub server: ServerArgs,
    #[command(flatten)]
    pub stored: StoredArgs,
    /// The window's end, in Prometheus or on a log's clock: 2h ago, 03:10, 2026-12-24 03:10 or Unix seconds [default: now]
    #[arg(long, value_name = "TIME", value_parser = moment::parse, allow_hyphen_values = true)]
    #[arg(requires = "past", help_heading = SERVER)]
    pub at: Option<Moment>,
    /// Keep what is read; .zst or .gz compresses; an earlier file becomes FILE.old
    #[arg(long, value_name = "FILE", conflicts_with = "from")]
    pub record: Option<PathBuf>,
    /// The application's spans, as OTLP JSON, to tie idle gaps to its tools
    #[arg(long, value_name = "FILE")]
    pub spans: Option<PathBuf>,
    /// An earlier recording, log or benchmark result to compare with
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    #[command(flatten)]
    pub targets: TargetArgs,
    /// Show the rules that stayed quiet, and where each setting came from
    #[arg(short, long)]
    pub verbose: bool,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    pub hints: HintArgs,
}

#[derive(Args)]
#[command(mut_arg("duration", |arg| arg.help("The length of a window, from 5s to 24h [default: 30s, or with --prometheus 5m or more]")))]
#[command(mut_arg("from", |arg| arg.help("Read a recording in place of a server; - is standard input")))]
pub struct WatchArgs {
    #[command(flatten)]
    pub targets: TargetArgs,
    /// Save the minutes around each bottleneck or missed target here
    #[arg(long, value_name = "DIR")]
    pub capture_dir: Option<PathBuf>,
    /// Remove the oldest captures to stay within this size
    #[arg(long, value_name = "SIZE", default_value = "100MB", value_parser = size, requires = "capture_dir")]
    pub capture_limit: ByteSize,
    /// A live view or a line for each change, or a JSON object for each
    #[arg(long, value_enum, default_value_t)]
    pub format: WatchFormat,
    /// Serve the cause, capacity and cost at /metrics: PORT on loopback, or IP:PORT
    #[arg(long, value_name = "ADDRESS", value_parser = socket, conflicts_with = "from")]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub server: ServerArgs,
    #[command(flatten)]
    pub stored: StoredArgs,
    #[command(flatten)]
    pub hints: HintArgs,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum WatchFormat {
    #[default]
    Text,
    Json,
}

#[derive(Args)]
pub struct TraceArgs {
    /// A PyTorch profiler trace (.json, .json.gz) or an Nsight Systems SQLite export
    pub file: PathBuf,
    /// The GPU to judge, in place of the one that the others wait for
    #[arg(long, value_name = "ID")]
    pub device: Option<i64>,
    /// Whose flags to name: vllm or sglang [default: the one that marked the steps, or else vllm]
    #[arg(long, value_name = "NAME", value_parser = engine)]
    pub engine: Option<Engine>,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
#[command(group = ArgGroup::new("question").required(true).multiple(true).args(QUESTIONS))]
pub struct ForecastArgs {
    #[command(flatten)]
    pub round: RoundArgs,
    #[command(flatten)]
    pub traffic: TrafficArgs,
    /// Another GPU, such as h200; --gpu stays what the server has
    #[arg(long, value_name = "GPU", help_heading = WHAT_IF)]
    pub on: Option<String>,
    /// So many servers share the traffic
    #[arg(long, value_name = "N", value_parser = count::<10_000>, help_heading = WHAT_IF)]
    pub replicas: Option<u32>,
    /// The server's flags to add; --no-X or a value of null takes a setting away
    #[arg(last = true, value_name = "SERVER_FLAGS")]
    pub flags: Vec<String>,
}

#[derive(Args)]
pub struct PlanArgs {
    #[command(flatten)]
    pub round: RoundArgs,
    #[command(flatten)]
    pub traffic: TrafficArgs,
    /// A GPU to choose from; repeatable [default: all that have a price]
    #[arg(long, value_name = "GPU", help_heading = WHAT_IF)]
    pub on: Vec<String>,
    /// Dollars an hour for one GPU, such as h100=2.50; repeatable
    #[arg(long, value_name = "GPU=USD", value_parser = gpu_price, help_heading = WHAT_IF)]
    pub price: Vec<(String, DollarsPerHour)>,
    /// Tokens in a mean prompt
    #[arg(long, value_name = "N", value_parser = length, requires = "output_tokens", help_heading = NO_SERVER)]
    #[arg(conflicts_with_all = ["from", "prometheus", "record", "baseline", "server_log", "gpu_url", "sessions"])]
    pub prompt_tokens: Option<f64>,
    /// Tokens in a mean answer
    #[arg(long, value_name = "N", value_parser = length, requires = "prompt_tokens", help_heading = NO_SERVER)]
    pub output_tokens: Option<f64>,
    /// The engine to plan for: vllm or sglang [default: vllm]
    #[arg(long, value_name = "NAME", value_parser = engine, help_heading = NO_SERVER)]
    #[arg(requires = "prompt_tokens", conflicts_with = "command")]
    pub engine: Option<Engine>,
}

#[derive(Args)]
#[group(multiple = false)]
pub struct TrafficArgs {
    /// Times the measured arrival rate, clients or sessions, such as 2 or 0.5x
    #[arg(long, value_name = "FACTOR", value_parser = factor, help_heading = WHAT_IF)]
    traffic: Option<f64>,
    /// Requests a second that do not wait for answers
    #[arg(long, value_name = "PER_SECOND", value_parser = rate, help_heading = WHAT_IF)]
    rate: Option<f64>,
    /// Clients that each send again when they have their answer
    #[arg(long, value_name = "N", value_parser = count::<1_000_000>, help_heading = WHAT_IF)]
    clients: Option<u32>,
}

impl TrafficArgs {
    pub fn asked(&self) -> Option<OtherTraffic> {
        (self.traffic.map(OtherTraffic::Times))
            .or(self.rate.map(OtherTraffic::Rate))
            .or(self.clients.map(|count| OtherTraffic::Clients(count.into())))
    }
}

#[derive(Args)]
pub struct CompareArgs {
    /// The earlier recording, log or benchmark result
    pub before: PathBuf,
    /// The later one
    pub after: PathBuf,
    /// The further rounds of a loop, in their order
    pub more: Vec<PathBuf>,
    /// The server's command line, where a file lacks it: once for all files, or once for each
    #[arg(long, value_name = "LINE", value_parser = Secret(server_command::parse), allow_hyphen_values = true)]
    pub command: Vec<TypedCommand>,
    #[command(flatten)]
    pub targets: TargetArgs,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    pub hints: HintArgs,
}

#[derive(Args)]
pub struct TargetArgs {
    /// A target such as 'ttft.p95<500ms' or 'throughput>1000'; repeatable
    #[arg(long, value_name = "TARGET", value_parser = Target::list)]
    slo: Vec<TargetList>,
}

/// An alias, because clap would take a `Vec<Vec<_>>` for several values of each occurrence.
type TargetList = Vec<Target>;

impl TargetArgs {
    pub fn all(&self) -> Vec<Target> {
        self.slo.concat()
    }
}

#[derive(Args)]
pub struct HintArgs {
    /// The GPU, such as h100; `profile catalog` lists them
    #[arg(long, env = "PROFILE_GPU", value_name = "NAME", help_heading = UNREAD)]
    pub gpu: Option<String>,
    /// The model: a name in the catalog, its folder or its config.json
    #[arg(long, env = "PROFILE_MODEL", value_name = "NAME_OR_CONFIG", help_heading = UNREAD)]
    pub model: Option<String>,
    /// The server's cap on running requests
    #[arg(short, long, env = "PROFILE_MAX_NUM_SEQS", value_name = "N")]
    #[arg(value_parser = count::<{ u32::MAX }>, help_heading = UNREAD)]
    pub max_num_seqs: Option<u32>,
    /// GPUs per engine
    #[arg(long, env = "PROFILE_TENSOR_PARALLEL_SIZE", value_name = "N")]
    #[arg(value_parser = count::<1024>, help_heading = UNREAD)]
    pub tensor_parallel_size: Option<u32>,
    /// Users or agents in a conversation, those who were thinking included
    #[arg(long, value_name = "N", value_parser = count::<{ u32::MAX }>, help_heading = UNREAD)]
    pub sessions: Option<u32>,
    /// Dollars an hour for all the GPUs of one server
    #[arg(long, env = "PROFILE_COST_PER_HOUR", value_name = "USD", value_parser = price, help_heading = UNREAD)]
    pub cost_per_hour: Option<DollarsPerHour>,
}

#[derive(Args)]
pub struct CeilingArgs {
    /// The GPU, such as h100; `profile catalog` lists them
    #[arg(long, env = "PROFILE_GPU", value_name = "NAME")]
    pub gpu: String,
    /// The model: a name in the catalog, its folder or its config.json
    #[arg(long, env = "PROFILE_MODEL", value_name = "NAME_OR_CONFIG")]
    pub model: String,
    /// Whose defaults and limits apply: vllm or sglang [default: vllm]
    #[arg(long, value_name = "NAME", value_parser = engine)]
    pub engine: Option<Engine>,
    /// GPUs that the model is spread over
    #[arg(long, env = "PROFILE_TENSOR_PARALLEL_SIZE", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = count::<1024>)]
    pub tensor_parallel_size: u32,
    /// Engines of that many GPUs each, which divide the requests and any experts
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count::<1024>)]
    pub data_parallel_size: u32,
    /// Give each GPU whole experts, instead of a slice of every expert
    #[arg(long)]
    pub enable_expert_parallel: bool,
    /// Quantize a 16-bit model: fp8, awq, gptq, nvfp4, mxfp4
    #[arg(long, value_name = "METHOD")]
    pub quantization: Option<String>,
    /// The type of the weights that are not quantized, as the engine takes it
    #[arg(long, value_name = "TYPE", default_value = "auto", ignore_case = true)]
    #[arg(value_parser = DTYPES)]
    pub dtype: String,
    /// The KV cache's type: auto or fp8
    #[arg(long, value_name = "TYPE", default_value = "auto")]
    pub kv_cache_dtype: String,
    /// Requests at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count::<{ u32::MAX }>)]
    pub concurrency: u32,
    /// Tokens in a mean prompt
    #[arg(long, value_name = "N", default_value = "512", value_parser = length)]
    pub prompt_tokens: f64,
    /// Tokens in a mean answer
    #[arg(long, value_name = "N", default_value = "256", value_parser = length)]
    pub output_tokens: f64,
    /// Dollars an hour for all the GPUs
    #[arg(long, env = "PROFILE_COST_PER_HOUR", value_name = "USD", value_parser = price)]
    pub cost_per_hour: Option<DollarsPerHour>,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args, Clone, Copy)]
pub struct OutputArgs {
    /// The report's format
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
    Html,
}
