//! Replaces secrets with placeholders, each of which names the shell variable that will stand in for it.

#[cfg(test)]
mod tests;
mod text;

use super::arguments::syntax::{self, Argument};

/// Stands for a secret in a message, where no variable will be put in its place.
pub const NOT_SHOWN: &str = "<not shown>";
const PLACEHOLDER_START: &str = "<secret:";

/// Endings that mark a secret however its words are parted, as in `CLIENTSECRET` and `passPhrase`.
const SECRET_ENDINGS: &[&str] = &[
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "authorization",
    "apikey",
    "accesskey",
    "secretkey",
    "accountkey",
    "privatekey",
    "accesstoken",
    "authtoken",
];

/// Words before `token` that make it a token of text.
const TEXT_TOKENS: &[&str] = &[
    "per", "adapter", "bos", "eos", "pad", "unk", "sep", "mask", "start", "end", "stop", "image", "video",
    "audio",
];

/// The command line without its secrets. Redacting twice changes nothing.
pub fn redact_command(mut words: Vec<String>) -> Vec<String> {
    let start = syntax::arguments_start(&words).unwrap_or(0);
    let mut placeholders = Placeholders::default();
    // The keys of `--api-key` may look like anything, so the grouping decides, not the word.
    for argument in syntax::split(&words, start) {
        let variable = variable_for(&argument);
        let all_secret = is_secret(argument.key.as_ref().unwrap_or(&argument.name));
        let first_value = argument.words.end - argument.values.len();
        for (word, value) in words.iter_mut().skip(first_value).zip(&argument.values) {
            let redacted = if all_secret {
                placeholders.replace(&variable, value)
            } else {
                text::redact(value, &variable, &mut placeholders)
            };
            *word = format!("{}{redacted}", word.strip_suffix(value).unwrap_or_default());
        }
    }
    words
}

/// Variables without their secrets.
pub(super) fn redact_environment(vars: impl Iterator<Item = (String, String)>) -> Vec<(String, String)> {
    let mut placeholders = Placeholders::default();
    let redact = |(name, value): (String, String)| {
        let value = if is_secret(&name) {
            placeholders.replace(&name, &value)
        } else {
            text::redact(&value, &name, &mut placeholders)
        };
        (name, value)
    };
    vars.map(redact).collect()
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

/// Splits at the first placeholder: the text before it, its variable, and the text after it.
pub(super) fn split_placeholder(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices(PLACEHOLDER_START).find_map(|(start, _)| {
        let (before, rest) = text.split_at(start);
        let (variable, after) = rest.strip_prefix(PLACEHOLDER_START)?.split_once('>')?;
        is_variable(variable).then_some((before, variable, after))
    })
}

/// Whether a flag, variable or JSON key of this name holds a secret.
pub(super) fn is_secret(name: &str) -> bool {
    let name = snake_case(name);
    let mut words = name.rsplit(['_', '-', '.']);
    let (last, before) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    match last {
        // `HF_HUB_DISABLE_IMPLICIT_TOKEN` is a switch.
        "token" => !TEXT_TOKENS.contains(&before) && before != "implicit",
        "key" | "pass" | "pwd" | "auth" | "sig" | "signature" => true,
        "id" | "keys" => matches!(before, "key" | "api"),
        "credentials" => before != "allow",
        _ => {
            let end = [before, last].concat();
            SECRET_ENDINGS.iter().any(|ending| end.ends_with(ending))
        }
    }
}

/// `api_token` for `apiToken`.
fn snake_case(name: &str) -> String {
    let mut snake = String::with_capacity(name.len());
    let mut after_lower_case = false;
    for c in name.chars() {
        if after_lower_case && c.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(c.to_ascii_lowercase());
        after_lower_case = c.is_ascii_lowercase();
    }
    snake
}

pub(super) fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn variable_for(argument: &Argument) -> String {
    match (argument.name.trim_start_matches('-'), &argument.key) {
        ("api-key", _) => "VLLM_API_KEY".to_owned(),
        (name, None) => name.to_owned(),
        (name, Some(key)) => format!("{name}_{key}"),
    }
}

/// Hands out placeholders, so that two different secrets never share a variable.
#[derive(Default)]
struct Placeholders {
    issued: Vec<(String, String)>,
}

impl Placeholders {
    fn replace(&mut self, name: &str, secret: &str) -> String {
        if secret.is_empty() || matches!(split_placeholder(secret), Some(("", _, ""))) {
            return secret.to_owned();
        }
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase();
        let entry = (name.clone(), secret.to_owned());
        let earlier =
            self.issued.iter().take_while(|issued| **issued != entry).filter(|issued| issued.0 == name);
        let suffix = match earlier.count() {
            0 => String::new(),
            count => format!("_{}", count + 1),
        };
        if !self.issued.contains(&entry) {
            self.issued.push(entry);
        }
        format!("{PLACEHOLDER_START}{name}{suffix}>")
    }
}
