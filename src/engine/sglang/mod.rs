//! All that is known about SGLang, by version. No other folder spells one of its metrics or flags.

mod arguments;
mod bench;
mod defaults;
mod edited_flags;
mod environment;
mod flag;
mod kind;
mod launch;
mod log;
mod metrics;
mod profiler;
mod roles;
mod server_args;
mod setup;
mod sources;
mod startup;
mod stats;
mod translate;
mod unseen;

pub use self::kind::Sglang;
