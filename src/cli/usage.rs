//! Parses the command line. A usage error never repeats a secret or a terminal escape from it.

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::args::Cli;
use crate::report::document::harmless;
use crate::secrets::{NOT_SHOWN, redact_line};

const SECRET_FLAGS: [&str; 2] = ["--api-key", "--header"];

/// Exits on bad usage, and after the help or the version.
pub fn parse() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| {
        if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
            error.exit();
        }
        // A value's own parser may repeat it too, so the whole message is cleaned.
        let message = without_stray_secret(error).render().to_string();
        let lines: Vec<_> = message.lines().map(|line| harmless(&redact_line(line))).collect();
        let cleaned = lines.join("\n").trim_start_matches("error: ").to_owned() + "\n";
        clap::Error::raw(ErrorKind::InvalidValue, cleaned).exit()
    })
}

/// Hides a stray word in the error. It may be a second key, the rest of an unquoted header, or `user:password@host`.
fn without_stray_secret(mut error: clap::Error) -> clap::Error {
    let has_secret = std::env::args_os()
        .any(|word| SECRET_FLAGS.iter().any(|flag| word.as_encoded_bytes().starts_with(flag.as_bytes())));
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(word)) = error.get(kind)
            && matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand)
            && !word.starts_with("--")
            && (has_secret || word.contains('@'))
        {
            error.insert(kind, ContextValue::String(NOT_SHOWN.into()));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}
