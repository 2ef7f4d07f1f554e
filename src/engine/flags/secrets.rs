//! Takes the secrets out of a server's command line.

use std::collections::BTreeMap;

use super::Dialect;
use super::syntax::{self, Argument};
use crate::secrets::{self, Placeholders, TextOwner, is_free_form, is_harmless_entry, is_secret};

/// The command line without its secrets. Redacting twice changes nothing.
pub fn redact_command<F: Dialect>(words: Vec<String>) -> Vec<String> {
    redact_command_beside::<F>(words, &BTreeMap::new())
}

/// As [`redact_command`]. A variable of `environment` is used as a placeholder only if it holds that same secret.
pub fn redact_command_beside<F: Dialect>(
    mut words: Vec<String>,
    environment: &BTreeMap<String, String>,
) -> Vec<String> {
    let start = F::arguments_start(&words).unwrap_or(0);
    let mut placeholders = Placeholders::beside(secrets::variables_in(&words), environment);
    // An `--api-key` value may look like anything, so a word is judged by the flag that it belongs to.
    for argument in syntax::split::<F>(&words, start) {
        let owner =
            TextOwner { name: &variable_for(&argument), is_secret: F::secret_keys_of(&argument.name) };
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

fn is_all_secret<F: Dialect>(argument: &Argument<F>, owner: TextOwner, value: &str) -> bool {
    let Some(key) = &argument.key else { return is_secret(&argument.name) };
    let is_in_free_form_map = is_free_form(key) || is_free_form(&argument.name);
    (owner.is_secret)(key) || is_in_free_form_map && !value.starts_with('{') && !is_harmless_entry(key, value)
}

fn variable_for<F: Dialect>(argument: &Argument<F>) -> String {
    match (argument.name.trim_start_matches('-'), &argument.key) {
        ("api-key", _) => F::KEY_VARIABLE.to_owned(),
        (name, None) => name.to_owned(),
        (name, Some(key)) => format!("{name}_{key}"),
    }
}
