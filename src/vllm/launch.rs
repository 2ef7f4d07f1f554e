//! How a server was started, and the command that starts it again with other flags.

mod shell;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(super) use self::shell::quote_value;
pub use self::shell::secrets_needed;
use super::arguments::syntax::{self, Argument};
use super::arguments::{OFF, spelling};
use super::environment;
use super::flag::{Change, Flag};
use super::secrets::redact_command;

/// The variable that picks a server's GPUs.
pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

const FILE_EXTENSIONS: &[&str] = &["yaml", "yml", "json", "jinja", "py", "pem", "crt", "key", "gguf", "sock"];

/// What a restart needs besides the command line.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub environment: Vec<(String, String)>,
    /// The environment belongs to another user, so a restart command lacks its variables.
    pub environment_hidden: bool,
    /// The names of its other variables that the shell running `profile` lacks, or has with another value.
    pub environment_left_out: Vec<String>,
    pub directory: Option<String>,
    /// A word of the command names something in `directory`. Only the disk tells `models/a` from a hub id.
    pub uses_directory: bool,
    pub supervisor: Option<Supervisor>,
}

impl Process {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find(|(kept, _)| kept == name).map(|(_, value)| value.as_str())
    }

    pub fn is_contained(&self) -> bool {
        matches!(self.supervisor, Some(Supervisor::Container | Supervisor::Kubernetes))
    }
}

/// What owns the server's command line, so that a change belongs in its definition and not in a shell.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Supervisor {
    Container,
    Kubernetes,
    Systemd { unit: String },
}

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
    let words = redact_command(edited);
    let environment = environment::kept(process.into_iter().flat_map(|process| process.environment.clone()));

    let mut line = Vec::new();
    if let Some(Process { directory: Some(directory), uses_directory, .. }) = process
        && (*uses_directory || has_relative_path(&words, start, &environment))
    {
        let directory = shell::quote(directory).filter(|_| directory.starts_with('/'))?;
        line.push(format!("cd {directory} &&"));
    }
    for (name, value) in &environment {
        line.push(format!("{name}={}", shell::quote(value)?));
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

fn has_relative_path(words: &[String], start: usize, environment: &[(String, String)]) -> bool {
    let program_is_relative =
        words.iter().take(start).any(|word| word.contains('/') && !word.starts_with('/'));
    let argument_is_relative = |argument: &Argument| {
        let takes_folder = argument.name.ends_with("-dir");
        argument.values.iter().any(|value| is_relative_path(value) || takes_folder && !value.starts_with('/'))
    };
    program_is_relative
        || syntax::split(words, start).iter().any(argument_is_relative)
        || environment.iter().any(|(_, value)| is_relative_path(value))
}

fn is_relative_path(value: &str) -> bool {
    // An adapter is given as `name=path`.
    let path = value.rsplit('=').next().unwrap_or(value);
    if path.starts_with(['/', '~']) || value.starts_with(['{', '[']) || value.contains("://") {
        return false;
    }
    let is_file = path.rsplit_once('.').is_some_and(|(_, extension)| FILE_EXTENSIONS.contains(&extension));
    is_file || matches!(path.split('/').next(), Some("." | "..")) || path.matches('/').count() > 1
}
