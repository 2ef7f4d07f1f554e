//! The words of LLM serving, for any engine.

mod counters;
mod engine_kind;
mod metric_names;
mod process;
mod scrape;
mod served_model;
mod step_tokens;
mod version;

pub use self::counters::{Counter, Counters};
pub use self::engine_kind::{
    Descendant, Endpoints, EngineBody, EngineKind, FileFlags, LogFilter, ServerCommand,
};
pub use self::metric_names::{KeySeries, MetricNames};
pub use self::process::{Process, Role, Supervisor, VISIBLE_DEVICES};
pub use self::scrape::{Adapters, Buckets, EngineScrape, Latency, Scrape};
pub use self::served_model::{ServedModel, hub_id, is_folder};
pub use self::step_tokens::StepTokens;
pub use self::version::Version;
