//! Arguments in, a report and an exit code out.

mod args;
mod ceiling;
mod check;
mod clashes;
mod compare;
mod console;
mod demo;
mod feeds;
mod forecast;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod inputs;
mod lookups;
mod measure;
mod output;
mod page_file;
mod replay;
mod round_files;
mod rounds;
mod stored;
mod tee;
mod trace;
mod usage;
mod watch;

use std::io::Write;
use std::process::ExitCode;

use self::args::Command;
use crate::engine::vllm::secrets::redact_line;
use crate::report::document::harmless;

/// A run that came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Ran = 0,
    CheckFailed = 1,
    CouldNotMeasure = 3,
}

/// A run that did not. Its message is one line, with the cause and the next step.
#[derive(Debug)]
enum Failure {
    Usage(anyhow::Error),
    CouldNotMeasure(anyhow::Error),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::CouldNotMeasure(error)
    }
}

pub fn run() -> ExitCode {
    const BAD_USAGE: u8 = 2;
    let (error, code) = match dispatch(usage::parse().command) {
        Ok(exit) => return ExitCode::from(exit as u8),
        Err(Failure::Usage(error)) => (error, BAD_USAGE),
        Err(Failure::CouldNotMeasure(error)) => (error, Exit::CouldNotMeasure as u8),
    };
    // With stderr closed there is nobody left to tell.
    let _ = writeln!(std::io::stderr(), "error: {}", harmless(&redact_line(&format!("{error:#}"))));
    ExitCode::from(code)
}

fn dispatch(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Diagnose { round, once, html } => rounds::diagnose(&round, once, html)?,
        Command::Check(round) => return check::run(&round),
        Command::Forecast(args) => return forecast::run(&args),
        Command::Watch(args) => watch::run(&args)?,
        Command::Compare(args) => compare::run(&args)?,
        Command::Ceiling(args) => ceiling::run(&args)?,
        Command::Trace(args) => trace::run(&args)?,
        Command::Demo(output) => demo::run(output)?,
        Command::Catalog(output) => lookups::catalog(output)?,
        Command::Explain { cause } => lookups::explain(cause)?,
        Command::Completions { shell } => lookups::completions(shell)?,
        Command::Man => lookups::man()?,
    }
    Ok(Exit::Ran)
}
