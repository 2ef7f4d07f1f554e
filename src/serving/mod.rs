//! The types of LLM serving that hold for any engine, and the traits that an engine's folder implements.

mod benchmark;
mod change;
mod command;
mod config;
mod counters;
mod edit;
mod engine_kind;
mod metric_names;
mod obstacle;
mod process;
mod profiling;
mod requests;
mod scheduling;
mod scrape;
mod served_model;
mod setup;
mod spelling;
mod stats_line;
mod version;
mod workload;

pub use self::benchmark::{
    BenchmarkResult, LatencySummary, SavedSettings, Schedule, Speculation, StatedLoad,
};
pub use self::change::Change;
pub use self::command::ShellCommand;
pub use self::config::{Config, KvSize, KvType, SMALLEST_TOKEN_BUDGET};
pub use self::counters::{Counter, Counters};
pub use self::edit::{Edit, FlagValue, OFF};
pub use self::engine_kind::{
    DTYPES, Descendant, Endpoints, EngineBody, EngineKind, FileFlags, LogFilter, PlannedFlags, ServerCommand,
    Unseen, WithoutMetrics,
};
pub use self::metric_names::{KeySeries, MetricNames};
pub use self::obstacle::{Obstacle, Severity};
pub use self::process::{Process, Role, Supervisor, VISIBLE_DEVICES};
pub use self::profiling::{Profiling, StepTokens, TraceCapture};
pub use self::requests::Requests;
pub use self::scheduling::{Reservation, Scheduling};
pub use self::scrape::{
    Adapters, Buckets, EngineScrape, FrontEnd, Latency, Length, Quantity, Scrape, SettingLabels,
};
pub use self::served_model::{ServedModel, hub_id, is_folder};
pub use self::setup::{
    ConfigFileEdits, DefaultLimits, Launch, Mismatch, RawSetup, ServerFacts, Setup, SlowKernel, Unjudged,
    UnreadFlags,
};
pub use self::spelling::Spelling;
pub use self::stats_line::{Cadence, Engines, Gauges, PromptRate, Report, Stats, StatsLine};
pub use self::version::{Release, Version};
pub use self::workload::{Demand, Workload};
