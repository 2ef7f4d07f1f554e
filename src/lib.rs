//! The `profile` command. Its interface is the command line; ARCHITECTURE.md describes what is behind it.

mod catalog;
mod cli;
mod delta;
mod diagnose;
mod exposition;
mod forecast;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod observe;
#[cfg(test)]
mod properties;
mod report;
mod roofline;
mod sample;
mod session;
mod source;
mod span;
mod targets;
#[cfg(test)]
mod testing;
mod trace;
mod units;
mod vllm;
mod words;

#[doc(hidden)]
pub use cli::run;
