//! Writes words so that a POSIX shell reads them back unchanged.

use std::borrow::Cow;

use crate::secrets::split_placeholder;
use crate::words::is_unprintable;

/// Quotes one shell word. Each placeholder becomes a shell variable, whose name is added to `variables`. `None` if a
/// terminal would not show the word as it is.
pub fn quote(word: &str, variables: &mut Vec<String>) -> Option<String> {
    let word = on_one_line(word);
    if !is_pasteable(&word) {
        return None;
    }
    let mut quoted = String::new();
    let mut rest = word.as_ref();
    while let Some((before, variable, after)) = split_placeholder(rest) {
        // An unset variable must stop the command: with an empty key, a server would start open to all.
        quoted += &format!("{}\"${{{variable}:?}}\"", literal(before));
        if !variables.iter().any(|known| known == variable) {
            variables.push(variable.to_owned());
        }
        rest = after;
    }
    quoted += &literal(rest);
    Some(if quoted.is_empty() { "''".to_owned() } else { quoted })
}

/// Quotes a flag's value that came from the network. `None` if it holds a placeholder, which would expand a shell
/// variable, or if the program would take it for a flag.
pub fn quote_value(value: &str) -> Option<String> {
    let is_value = !value.is_empty() && !value.starts_with('-') && split_placeholder(value).is_none();
    (is_value && is_pasteable(value)).then(|| literal(value))
}

/// Whether the word can be printed and pasted. A replacement character means that non-UTF-8 bytes were lost.
fn is_pasteable(word: &str) -> bool {
    !word.contains(|c| is_unprintable(c) || c == char::REPLACEMENT_CHARACTER)
}

fn literal(text: &str) -> String {
    // zsh expands a leading `=`.
    if !text.starts_with('=') && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:,=@%+".contains(c)) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Joins JSON that a script spread over several lines. That is safe: JSON strings cannot hold a raw line break.
fn on_one_line(word: &str) -> Cow<'_, str> {
    let value = word.split_once('=').filter(|_| word.starts_with('-')).map_or(word, |(_, value)| value);
    let opens_object =
        value.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
    if !opens_object {
        return word.into();
    }
    word.split(['\n', '\r', '\t']).map(|line| line.trim_matches(' ')).collect::<String>().into()
}
