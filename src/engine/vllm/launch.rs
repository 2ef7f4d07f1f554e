//! How a server was started, and the command that starts it again with other flags.

mod shell;
#[cfg(test)]
mod tests;

pub(super) use self::shell::quote_value;
pub use self::shell::secrets_needed;
use super::arguments::syntax::{self, Argument};
use super::arguments::{OFF, spelling};
use super::environment::VARIABLES;
use super::flag::{Change, Flag};
use super::secrets::redact_command;
use crate::secrets::{keep_apart, variables_in};
use crate::serving::Process;

/// One line for a POSIX shell that starts the same server with `changes` applied.
///
/// The input may come from anybody's recording, so it is redacted and filtered again. `None` if the words
/// start no vLLM server, or cannot be printed safely.
pub fn restart_command(words: &[String], process: Option<&Process>, changes: &[Change]) -> Option<String> {
    let start = syntax::arguments_start(words)?;
    // A shell, or `env`, would take such a program for an assignment or an option.
    if words.first().is_some_and(|program| program.contains('=') || program.starts_with('-')) {
        return None;
    }
    let edited = changes.iter().fold(words.to_vec(), |words, change| apply(words, start, change));
    let process = process.cloned().unwrap_or_default().redacted(&[VARIABLES]);
    let words = keep_apart(&redact_command(edited), &process.variables_apart_from_command());

    let mut line = Vec::new();
    // Any text in a flag, a file or a variable may be a relative path, and Python imports from the folder.
    if let Some(directory) = &process.directory {
        let directory = shell::quote(directory).filter(|_| directory.starts_with('/'))?;
        line.push(format!("cd {directory} &&"));
    }
    for (name, value) in &process.environment {
        line.push(format!("{name}={}", shell::quote(value)?));
    }
    let asked_for = variables_in(&words);
    let unset: Vec<_> = process.environment_unset.iter().filter(|name| !asked_for.contains(*name)).collect();
    line.extend((!unset.is_empty()).then(|| "env".to_owned()));
    line.extend(unset.iter().map(|name| format!("-u {name}")));
    if let Some(cpus) = &process.cpus {
        line.push(format!("taskset -c {}", quote_value(cpus)?));
    }
    for word in &words {
        line.push(shell::quote(word)?);
    }
    Some(line.join(" "))
}

/// Puts the new form where the flag first stood, or else at the end, and drops its other occurrences.
fn apply(mut words: Vec<String>, start: usize, change: &Change) -> Vec<String> {
    let arguments = syntax::split(&words, start);
    let occurrences: Vec<_> = arguments.iter().filter(|argument| argument.is(change.flag)).collect();
    for occurrence in occurrences.iter().rev() {
        words.drain(occurrence.words.clone());
    }
    let place = occurrences.first().map_or(words.len(), |first| first.words.start);
    words.splice(place..place, spell(change));
    keep_model_apart(&mut words, start, &arguments);
    words
}

fn spell(change: &Change) -> Vec<String> {
    let name = change.flag.name();
    match change.to.as_deref() {
        None => Vec::new(),
        Some("") => vec![name.to_owned()],
        Some(OFF) if spelling::is_switch(name) => vec![name.replacen("--", "--no-", 1)],
        Some(value) => vec![name.to_owned(), value.to_owned()],
    }
}

/// Moves the model to the front if the flag that parted it from a list, such as the API keys, is gone.
fn keep_model_apart(words: &mut [String], start: usize, before: &[Argument]) {
    let model =
        before.iter().find(|argument| argument.is(Flag::Model)).and_then(|model| model.values.first());
    if !syntax::split(words, start).iter().any(|argument| argument.is(Flag::Model))
        && let Some(index) = words.iter().rposition(|word| Some(word) == model)
        && let Some(moved) = words.get_mut(start..=index)
    {
        moved.rotate_right(1);
    }
}
