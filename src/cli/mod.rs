//! Arguments in, a report and an exit code out.

pub mod args;
mod commands;
mod console;
pub mod exit;
mod feeds;
mod files;
mod inputs;
mod measure;
mod output;
mod runtime;
mod usage;

use std::io::Write;
use std::process::ExitCode;

use self::exit::{Exit, RunError};
use crate::report::document::harmless;
use crate::secrets::redact_line;

pub fn run() -> ExitCode {
    let (error, exit) = match commands::run(usage::parse().command) {
        Ok(exit) => return ExitCode::from(exit as u8),
        Err(RunError::Usage(error)) => (error, Exit::BadUsage),
        Err(RunError::CouldNotMeasure(error)) => (error, Exit::CouldNotMeasure),
    };
    // A failure to write to stderr cannot be reported.
    let _ = writeln!(std::io::stderr(), "error: {}", harmless(&redact_line(&format!("{error:#}"))));
    ExitCode::from(exit as u8)
}
