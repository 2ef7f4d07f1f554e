//! Takes the secrets out of vLLM's command line.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::arguments::syntax::{self, Argument};
use super::flag::Flag;
use crate::secrets::{self, Placeholders, TextOwner, is_free_form, is_harmless_entry, is_secret};

/// The command line without its secrets. Redacting twice changes nothing.
pub fn redact_command(words: Vec<String>) -> Vec<String> {
    redact_command_beside(words, &BTreeMap::new())
}

/// As [`redact_command`]. A variable of `environment` is used as a placeholder only if it holds that same secret.
pub fn redact_command_beside(mut words: Vec<String>, environment: &BTreeMap<String, String>) -> Vec<String> {
    let start = syntax::arguments_start(&words).unwrap_or(0);
    let mut placeholders = Placeholders::beside(secrets::variables_in(&words), environment);
    // An `--api-key` value may look like anything, so a word is judged by the flag that it belongs to.
    for argument in syntax::split(&words, start) {
        let is_of_compiler = argument.name.starts_with(Flag::CompilationConfig.name());
        let owner = TextOwner {
            name: &variable_for(&argument),
            is_secret: if is_of_compiler { is_secret_of_compiler } else { is_secret },
        };
        let first_value = argument.words.end - argument.values.len();
        for (word, value) in words.iter_mut().skip(first_value).zip(&argument.values) {
            let redacted = if is_all_secret(&argument, owner, value) {
                placeholders.replace(owner.name, value)
            } else {
                secrets::redact_value(value, owner, &mut placeholders)
            };
            *word = format!("{}{redacted}", word.strip_suffix(value).unwrap_or_default());
        }
    }
    words
}

/// The operator may give a compiler pass any name that ends in `_pass`.
fn is_secret_of_compiler(key: &str) -> bool {
    is_secret(key) && !key.ends_with("_pass")
}

fn is_all_secret(argument: &Argument, owner: TextOwner, value: &str) -> bool {
    let Some(key) = &argument.key else { return is_secret(&argument.name) };
    let is_in_free_form_map = is_free_form(key) || is_free_form(&argument.name);
    (owner.is_secret)(key) || is_in_free_form_map && !value.starts_with('{') && !is_harmless_entry(key, value)
}

fn variable_for(argument: &Argument) -> String {
    match (argument.name.trim_start_matches('-'), &argument.key) {
        ("api-key", _) => "VLLM_API_KEY".to_owned(),
        (name, None) => name.to_owned(),
        (name, Some(key)) => format!("{name}_{key}"),
    }
}
