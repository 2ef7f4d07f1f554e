//! All that is known about vLLM, by version. No other folder spells one of its metrics or flags.

pub mod arguments;
mod bench;
pub mod cache;
pub mod defaults;
mod edited_flags;
pub mod endpoints;
pub mod environment;
pub mod flag;
pub mod graphs;
mod kind;
mod launch;
pub mod log;
pub mod metrics;
pub mod mismatch;
pub mod planned;
pub mod profiler;
mod roles;
pub mod server_info;
pub mod setup;
mod sources;
pub mod startup;
pub mod statements;
mod translate;

pub use self::kind::Vllm;
