//! Replaces secrets with placeholders, each of which names the shell variable that will stand in for it.

mod names;
mod placeholders;
#[cfg(test)]
mod tests;
mod text;
mod url;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use self::names::is_secret;
use self::placeholders::Placeholders;
pub(super) use self::placeholders::{is_variable, keep_apart, placeholder, split_placeholder};
pub(super) use self::url::may_be_webhook;
use super::arguments::syntax::{self, Argument};

/// Stands for a secret in a message, where no variable will be put in its place.
pub const NOT_SHOWN: &str = "<not shown>";

/// The command line without its secrets. Redacting twice changes nothing.
pub fn redact_command(words: Vec<String>) -> Vec<String> {
    redact_command_beside(words, &BTreeMap::new())
}

/// As [`redact_command`]. A variable of `environment` stands for a secret only if it holds that very secret.
pub fn redact_command_beside(mut words: Vec<String>, environment: &BTreeMap<String, String>) -> Vec<String> {
    let start = syntax::arguments_start(&words).unwrap_or(0);
    let mut placeholders = Placeholders::beside(variables_in(&words), environment);
    // The keys of `--api-key` may look like anything, so the grouping decides, not the word.
    for argument in syntax::split(&words, start) {
        let variable = variable_for(&argument);
        let first_value = argument.words.end - argument.values.len();
        for (word, value) in words.iter_mut().skip(first_value).zip(&argument.values) {
            let redacted = if is_all_secret(&argument, value) {
                placeholders.replace(&variable, value)
            } else {
                text::redact(value, &variable, &mut placeholders)
            };
            *word = format!("{}{redacted}", word.strip_suffix(value).unwrap_or_default());
        }
    }
    words
}

/// A line of the log, a name or a message without its secrets.
pub fn redact_line(line: &str) -> String {
    text::redact(line, "VLLM", &mut Placeholders::default())
}

/// A scrape or a JSON reply without its secrets, and as well-formed as it was.
pub fn redact_reply(reply: &str) -> String {
    let redact = |line: &str| text::redact_strings(line, "VLLM", &mut Placeholders::default());
    reply.split('\n').map(redact).collect::<Vec<_>>().join("\n")
}

/// The variables that stand for the secrets in `words`.
pub fn variables_in(words: &[String]) -> BTreeSet<String> {
    let splits = words.iter().flat_map(|word| {
        std::iter::successors(split_placeholder(word), |(_, _, after)| split_placeholder(after))
    });
    splits.map(|(_, variable, _)| variable.to_owned()).collect()
}

fn is_all_secret(argument: &Argument, value: &str) -> bool {
    let Some(key) = &argument.key else { return is_secret(&argument.name) };
    let flag = argument.name.trim_start_matches('-');
    let is_free_form = key.split('.').chain([flag]).any(names::is_free_form);
    names::is_secret_in(flag, key)
        || is_free_form && !value.starts_with('{') && !names::is_harmless_entry(key, value)
}

fn variable_for(argument: &Argument) -> String {
    match (argument.name.trim_start_matches('-'), &argument.key) {
        ("api-key", _) => "VLLM_API_KEY".to_owned(),
        (name, None) => name.to_owned(),
        (name, Some(key)) => format!("{name}_{key}"),
    }
}
