//! Finds secrets inside JSON, Python literals and URLs.
//!
//! The text is scanned, not parsed: it may be cut off or malformed, and all else must stay as it was written.

use std::ops::Range;

use super::placeholders::{NOT_SHOWN, Placeholders};
use super::{names, url};

/// Tokens that are recognised by their prefix, with the variable for each.
const TOKEN_PREFIXES: &[(&str, &str)] = &[
    ("hf_", "HF_TOKEN"),
    ("sk-", "API_KEY"),
    ("nvapi-", "NGC_API_KEY"),
    ("ghp_", "GITHUB_TOKEN"),
    ("github_pat_", "GITHUB_TOKEN"),
];
const SHORTEST_TOKEN: usize = 30;
/// No model name is this long, so a longer word is a token even with `-` or `_` in it, as base64 may have.
const LONGEST_NAME: usize = 80;
/// A value in a query that is no longer than this could be guessed, and so is no secret.
const LONGEST_GUESSABLE: usize = 3;
/// Authorization schemes that may precede the secret in a header.
const SCHEMES: &[&str] = &["bearer ", "basic ", "token ", "apikey "];

/// The flag whose value is being redacted.
#[derive(Clone, Copy)]
pub struct TextOwner<'a> {
    /// The prefix of each placeholder's name.
    pub name: &'a str,
    /// Whether a key in the text holds a secret.
    pub is_secret: fn(&str) -> bool,
}

/// The owner of text that is not a flag's value. Existing recordings hold placeholders with this prefix.
const UNOWNED: TextOwner = TextOwner { name: "VLLM", is_secret: names::is_secret };

/// A flag's value without its secrets.
pub fn redact_value(value: &str, owner: TextOwner, placeholders: &mut Placeholders) -> String {
    scan(value, owner, placeholders, Numbers::Replaced)
}

/// A line of a log, a name or a message without its secrets.
pub fn redact_line(line: &str) -> String {
    redact_value(line, UNOWNED, &mut Placeholders::default())
}

/// Redacts a scrape or a JSON reply, and keeps its syntax valid.
pub fn redact_reply(reply: &str) -> String {
    let redact = |line| scan(line, UNOWNED, &mut Placeholders::default(), Numbers::Kept);
    reply.split('\n').map(redact).collect::<Vec<_>>().join("\n")
}

/// Whether an unquoted value under a secret key is replaced. Replacing it would make JSON invalid.
#[derive(Clone, Copy, PartialEq)]
enum Numbers {
    Replaced,
    Kept,
}

fn scan(text: &str, owner: TextOwner, placeholders: &mut Placeholders, numbers: Numbers) -> String {
    let mut redacted = String::with_capacity(text.len());
    let is_json = numbers == Numbers::Kept && text.trim_start().starts_with('{');
    let (mut rest, mut is_in_query) = (text, false);
    if names::is_free_form(owner.name) && text.trim_start().starts_with(['{', '[']) {
        rest = scan_map(text, "", owner, placeholders, numbers, &mut redacted);
    }
    while let Some(start) = rest.find(is_word_char) {
        let (gap, from_word) = rest.split_at(start);
        let (word, after) =
            from_word.split_at(from_word.find(|c| !is_word_char(c)).unwrap_or(from_word.len()));
        redacted.push_str(gap);
        match token_variable(word) {
            Some(variable) => redacted.push_str(&placeholders.replace(variable, word)),
            None => redacted.push_str(word),
        }
        is_in_query = gap.ends_with(['?', '&']) || is_in_query && gap == ".";
        let may_hide_secrets = || names::is_free_form(word) || (owner.is_secret)(word);
        if let Some(map) =
            assignment(after).filter(|value| value.starts_with(['{', '[']) && may_hide_secrets())
        {
            redacted.push_str(&after[..after.len() - map.len()]);
            rest = scan_map(map, word, owner, placeholders, numbers, &mut redacted);
            continue;
        }
        // In JSON, a quote after `=` ends a string and opens no value.
        let (name, secret) = if is_json && after.starts_with("=\"") {
            (word, None)
        } else if assignment(after).is_some() {
            let value = match (owner.is_secret)(word) {
                true => assigned_value(after, numbers),
                false => query_value(after).filter(|_| is_in_query),
            };
            (word, value)
        } else if word.eq_ignore_ascii_case("bearer") {
            ("TOKEN", bearer_token(after))
        } else if after.starts_with(": ") {
            ("TOKEN", header_value(word, after))
        } else {
            let is_placeholder = gap.ends_with('<');
            let bare = || url::bare_password(gap, after).filter(|_| !is_placeholder);
            ("PASSWORD", url::password(after).or_else(bare))
        };
        rest = after;
        if let Some(secret) = secret {
            redacted.push_str(&after[..secret.start]);
            rest = &after[secret.end..];
            redacted.push_str(&placeholders.replace(&format!("{}_{name}", owner.name), &after[secret]));
        }
    }
    redacted + rest
}

/// Copies the map or list at the start of `text` to `redacted`, and returns the rest. Only keys, and values that are
/// known to be settings, stay visible. Under a secret name every value is hidden.
fn scan_map<'a>(
    text: &'a str,
    name: &'a str,
    owner: TextOwner,
    placeholders: &mut Placeholders,
    numbers: Numbers,
    redacted: &mut String,
) -> &'a str {
    #[derive(Clone, Copy)]
    struct Entry<'a> {
        key: &'a str,
        is_secret: bool,
    }
    let mut entry = Entry { key: name, is_secret: (owner.is_secret)(name) };
    let (mut rest, mut enclosing) = (text, Vec::new());
    let variable = |key: &str| format!("{}_{key}", owner.name);
    while let Some(next) = rest.chars().next() {
        if let Some((content, length, after)) = quoted(rest) {
            let (inside, closing) = content[..content.len() - after.len()].split_at(length);
            redacted.push_str(&rest[..rest.len() - content.len()]);
            if after.trim_start().starts_with(':') {
                let is_in_secret = enclosing.last().is_some_and(|outer: &Entry| outer.is_secret);
                entry = Entry { key: inside, is_secret: is_in_secret || (owner.is_secret)(inside) };
                redacted.push_str(&scan(inside, TextOwner { name: "", ..UNOWNED }, placeholders, numbers));
            } else if !entry.is_secret && names::is_harmless_entry(entry.key, inside) {
                redacted.push_str(&scan(inside, owner, placeholders, numbers));
            } else {
                redacted.push_str(&placeholders.replace(&variable(entry.key), inside));
            }
            redacted.push_str(closing);
            rest = after;
            continue;
        }
        let (taken, after) =
            rest.split_at(rest.find(|c| !is_word_char(c)).unwrap_or(rest.len()).max(next.len_utf8()));
        if next.is_ascii_digit() && entry.is_secret && numbers == Numbers::Replaced {
            redacted.push_str(&placeholders.replace(&variable(entry.key), taken));
        } else {
            redacted.push_str(taken);
        }
        rest = after;
        match next {
            '{' | '[' => enclosing.push(entry),
            '}' | ']' if enclosing.len() <= 1 => break,
            '}' | ']' => entry = enclosing.pop().unwrap_or(entry),
            _ => {}
        }
    }
    rest
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

fn token_variable(word: &str) -> Option<&'static str> {
    let (_, variable) = TOKEN_PREFIXES.iter().find(|(prefix, _)| word.starts_with(prefix))?;
    let has_long_run = word.split(['_', '-']).any(|run| run.len() >= SHORTEST_TOKEN);
    (has_long_run || word.len() > LONGEST_NAME).then_some(variable)
}

/// If the text after a name starts with `=` or `":`, returns it from the value on.
fn assignment(text: &str) -> Option<&str> {
    let after_quote =
        || text.trim_start_matches('\\').strip_prefix(['"', '\''])?.trim_start().strip_prefix(':');
    text.strip_prefix('=')
        .filter(|value| !value.starts_with('='))
        .or_else(|| after_quote().map(str::trim_start))
}

/// Where the value lies in the text after a name: `=value` or `": "value"`.
fn assigned_value(text: &str, numbers: Numbers) -> Option<Range<usize>> {
    let value = assignment(text)?;
    let offset = |rest: &str| text.len() - rest.len();
    if let Some((content, length, _)) = quoted(value) {
        return Some(offset(content)..offset(content) + length);
    }
    let bare = bare_value(value);
    let is_literal = matches!(bare, "None" | "null" | "True" | "true" | "False" | "false");
    (!is_literal && (numbers == Numbers::Replaced || text.starts_with('=')))
        .then(|| offset(value)..offset(value) + bare.len())
}

fn bearer_token(text: &str) -> Option<Range<usize>> {
    Some(1..1 + bare_value(text.strip_prefix(' ')?).len())
}

/// Locates a URL query value. Any long one is redacted, since a signed link's signature may have any name.
fn query_value(text: &str) -> Option<Range<usize>> {
    let value = bare_value(text.strip_prefix('=').filter(|value| !value.starts_with(NOT_SHOWN))?);
    (value.len() > LONGEST_GUESSABLE).then_some(1..1 + value.len())
}

/// Locates the secret in `Name: value`. Only header names count: in prose a colon follows `key` and `token` too.
fn header_value(name: &str, text: &str) -> Option<Range<usize>> {
    let has_several_words = ["authorization", "cookie"].iter().any(|one| name.eq_ignore_ascii_case(one));
    let is_header = name.contains('-') || has_several_words;
    let value = text.strip_prefix(": ").filter(|_| is_header && names::is_secret(name))?;
    let opens =
        |scheme: &&&str| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    let start = text.len() - value.len() + SCHEMES.iter().find(opens).map_or(0, |scheme| scheme.len());
    let secret = if has_several_words {
        text[start..].split(['"', '\'', '\n']).next()?.trim_end_matches('\\')
    } else {
        bare_value(&text[start..])
    };
    Some(start..start + secret.len())
}

fn bare_value(text: &str) -> &str {
    let value = text.split(|c: char| c.is_whitespace() || ",;&)]}\"'".contains(c)).next();
    // A trailing backslash escapes the quote that follows, and is not part of the value.
    value.unwrap_or_default().trim_end_matches('\\')
}

/// If `text` starts with a quote: the text after that quote, the string's length, and the text after the string.
fn quoted(text: &str) -> Option<(&str, usize, &str)> {
    // JSON inside a JSON string has its quotes escaped.
    let quote = ["\"", "'", "\\\""].into_iter().find(|quote| text.starts_with(quote))?;
    let content = text.strip_prefix(quote)?;
    let mut characters = content.char_indices();
    while let Some((index, c)) = characters.next() {
        if let Some(after) = content[index..].strip_prefix(quote) {
            return Some((content, index, after));
        }
        if c == '\\' {
            characters.next();
        }
    }
    Some((content, content.len(), ""))
}
