//! Edits a server's command line, and writes it for a shell.

use super::Dialect;
use super::secrets::redact_command;
use super::shell::{self, quote_value};
use super::syntax::{self, Argument};
use crate::secrets::{keep_apart, variables_in};
use crate::serving::{Edit, FlagValue, Process, ShellCommand};

/// One line for a POSIX shell that starts the same server with `edits` applied.
///
/// The input may come from anybody's recording, so it is redacted and filtered again. `None` if the words
/// start no server of this engine, or cannot be printed safely.
pub fn restart_command<F: Dialect>(
    words: &[String],
    process: Option<&Process>,
    edits: &[Edit],
) -> Option<ShellCommand> {
    let start = F::arguments_start(words)?;
    // A shell, or `env`, would read such a program name as an assignment or an option.
    if words.first().is_some_and(|program| program.contains('=') || program.starts_with('-')) {
        return None;
    }
    let edited = edits.iter().fold(words.to_vec(), |words, edit| apply::<F>(words, start, edit));
    let process = process.cloned().unwrap_or_default().redacted(&[F::VARIABLES]);
    let words = keep_apart(&redact_command::<F>(edited), &process.variables_apart_from_command());

    let (mut line, mut secrets) = (Vec::new(), Vec::new());
    let mut quote = |word: &str| shell::quote(word, &mut secrets);
    // Restore the working directory: any flag, file or variable may be relative to it, and so are Python imports.
    if let Some(directory) = &process.directory {
        line.extend(["cd".into(), quote(directory).filter(|_| directory.starts_with('/'))?, "&&".into()]);
    }
    for (name, value) in &process.environment {
        line.push(format!("{name}={}", quote(value)?));
    }
    let asked_for = variables_in(&words);
    let unset: Vec<_> = process.environment_unset.iter().filter(|name| !asked_for.contains(*name)).collect();
    line.extend((!unset.is_empty()).then(|| "env".to_owned()));
    line.extend(unset.into_iter().flat_map(|name| ["-u".into(), name.clone()]));
    if let Some(cpus) = &process.cpus {
        line.extend(["taskset".into(), "-c".into(), quote_value(cpus)?]);
    }
    for word in &words {
        line.push(quote(word)?);
    }
    Some(ShellCommand { words: line, secrets })
}

/// Applies one edit where the flag first stood, or else at the end, and drops the flag's other occurrences.
fn apply<F: Dialect>(mut words: Vec<String>, start: usize, edit: &Edit) -> Vec<String> {
    let arguments = syntax::split::<F>(&words, start);
    let occurrences: Vec<_> = arguments.iter().filter(|argument| argument.name == edit.flag).collect();
    for occurrence in occurrences.iter().rev() {
        words.drain(occurrence.words.clone());
    }
    let place = occurrences.first().map_or(words.len(), |first| first.words.start);
    words.splice(place..place, spell::<F>(edit));
    keep_model_apart(&mut words, start, &arguments);
    words
}

fn spell<F: Dialect>(edit: &Edit) -> Vec<String> {
    let name = edit.flag.clone();
    match &edit.to {
        None => Vec::new(),
        Some(FlagValue::On) => vec![name],
        Some(FlagValue::Off) if F::is_switch(&name) => vec![name.replacen("--", "--no-", 1)],
        Some(value) => vec![name, value.to_string()],
    }
}

/// Moves the model to the front if removing a flag left it right after a list, such as the API keys.
fn keep_model_apart<F: Dialect>(words: &mut [String], start: usize, before: &[Argument<F>]) {
    let model = before.iter().find(|argument| argument.is(F::MODEL)).and_then(|model| model.values.first());
    if !syntax::split::<F>(words, start).iter().any(|argument| argument.is(F::MODEL))
        && let Some(index) = words.iter().rposition(|word| Some(word) == model)
        && let Some(moved) = words.get_mut(start..=index)
    {
        moved.rotate_right(1);
    }
}
