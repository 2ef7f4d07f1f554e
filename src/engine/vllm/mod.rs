//! All that is known about vLLM, by version. No other folder spells one of its metrics or flags.

pub mod arguments;
pub mod bench;
pub mod cache;
pub mod config_file;
pub mod defaults;
pub mod endpoints;
pub mod environment;
pub mod flag;
pub mod graphs;
mod kind;
pub mod launch;
pub mod log;
pub mod metrics;
pub mod profiler;
mod roles;
pub mod secrets;
pub mod server_info;
pub mod setup;
pub mod startup;

pub use self::kind::Vllm;
