//! One file for each command. None imports another.

mod ceiling;
mod check;
mod compare;
mod demo;
mod diagnose;
mod forecast;
mod lookups;
mod plan;
mod trace;
mod watch;

use super::args::Command;
use super::exit::{Exit, RunError};

pub fn run(command: Command) -> Result<Exit, RunError> {
    match command {
        Command::Diagnose { round, once, html } => diagnose::run(&round, once, html)?,
        Command::Check(round) => return check::run(&round),
        Command::Forecast(args) => return forecast::run(&args),
        Command::Plan(args) => return plan::run(&args),
        Command::Watch(args) => watch::run(&args)?,
        Command::Compare(args) => compare::run(&args)?,
        Command::Ceiling(args) => ceiling::run(&args)?,
        Command::Trace(args) => trace::run(&args)?,
        Command::Demo(output) => demo::run(output)?,
        Command::Catalog(output) => lookups::catalog(output)?,
        Command::Explain { cause, engine } => lookups::explain(cause, engine)?,
        Command::Completions { shell } => lookups::completions(shell)?,
        Command::Man => lookups::man()?,
    }
    Ok(Exit::Ran)
}
