//! Finds secrets inside JSON, Python literals and URLs.
//!
//! The text is scanned, not parsed: it may be cut off or malformed, and all else must stay as it was written.

use std::ops::Range;

use super::{Placeholders, is_secret};

/// Tokens that give themselves away by how they start, with the variable for each.
const TOKEN_PREFIXES: &[(&str, &str)] = &[("hf_", "HF_TOKEN"), ("sk-", "API_KEY")];
const SHORTEST_TOKEN: usize = 30;
/// A token in base64 may have a `-` or `_` anywhere, and no model's name is as long as this.
const LONGEST_NAME: usize = 80;
/// What may stand before the secret in a header.
const SCHEMES: &[&str] = &["bearer ", "basic ", "token ", "apikey "];

/// `owner` is the flag or variable that holds `text`. It starts the name of each placeholder.
pub fn redact(text: &str, owner: &str, placeholders: &mut Placeholders) -> String {
    scan(text, owner, placeholders, Numbers::Replaced)
}

/// As [`redact`], for JSON that must stay JSON.
pub fn redact_strings(text: &str, owner: &str, placeholders: &mut Placeholders) -> String {
    scan(text, owner, placeholders, Numbers::Kept)
}

/// What becomes of an unquoted value in an object.
#[derive(Clone, Copy, PartialEq)]
enum Numbers {
    Replaced,
    Kept,
}

fn scan(text: &str, owner: &str, placeholders: &mut Placeholders, numbers: Numbers) -> String {
    let mut redacted = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(is_word_char) {
        let (gap, from_word) = rest.split_at(start);
        let (word, after) =
            from_word.split_at(from_word.find(|c| !is_word_char(c)).unwrap_or(from_word.len()));
        redacted.push_str(gap);
        match token_variable(word) {
            Some(variable) => redacted.push_str(&placeholders.replace(variable, word)),
            None => redacted.push_str(word),
        }
        let (name, secrets) = if after.starts_with(['=', '"', '\'', '\\']) && is_secret(word) {
            (word, assigned_values(after, numbers))
        } else if word.eq_ignore_ascii_case("bearer") {
            ("TOKEN", bearer_token(after).into_iter().collect())
        } else if after.starts_with(": ") {
            ("TOKEN", header_value(word, after).into_iter().collect())
        } else {
            let is_placeholder = gap.ends_with('<');
            let bare = || bare_password(after).filter(|_| !is_placeholder);
            ("PASSWORD", url_password(word, after).or_else(bare).into_iter().collect())
        };
        let mut copied = 0;
        for secret in secrets {
            redacted.push_str(&after[copied..secret.start]);
            copied = secret.end;
            redacted.push_str(&placeholders.replace(&format!("{owner}_{name}"), &after[secret]));
        }
        rest = &after[copied..];
    }
    redacted + rest
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

fn token_variable(word: &str) -> Option<&'static str> {
    let (_, variable) = TOKEN_PREFIXES.iter().find(|(prefix, _)| word.starts_with(prefix))?;
    let has_long_run = word.split(['_', '-']).any(|run| run.len() >= SHORTEST_TOKEN);
    (has_long_run || word.len() > LONGEST_NAME).then_some(variable)
}

/// Where the values lie in the text after a name: `=value`, `": "value"` or `': ['one', 'two']`.
fn assigned_values(text: &str, numbers: Numbers) -> Vec<Range<usize>> {
    let after_quote =
        || text.trim_start_matches('\\').strip_prefix(['"', '\''])?.trim_start().strip_prefix(':');
    let Some(value) = text.strip_prefix('=').or_else(|| after_quote().map(str::trim_start)) else {
        return Vec::new();
    };
    let offset = |rest: &str| text.len() - rest.len();
    let is_list = value.starts_with('[');
    let mut rest = value.trim_start_matches('[');
    let mut values = Vec::new();
    while let Some((content, length, after)) = quoted(rest) {
        values.push(offset(content)..offset(content) + length);
        if !is_list {
            break;
        }
        rest = after.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
    }
    if values.is_empty() && (numbers == Numbers::Replaced || text.starts_with('=')) {
        let bare = bare_value(rest);
        // An object is left to the scan, which goes on to its keys.
        if !bare.starts_with('{') && !matches!(bare, "None" | "null" | "True" | "true" | "False" | "false") {
            values.push(offset(rest)..offset(rest) + bare.len());
        }
    }
    values
}

fn bearer_token(text: &str) -> Option<Range<usize>> {
    Some(1..1 + bare_value(text.strip_prefix(' ')?).len())
}

/// In prose a colon follows `key` and `token` too, so only a header's name counts.
fn header_value(name: &str, text: &str) -> Option<Range<usize>> {
    let is_header = name.contains('-') || name.eq_ignore_ascii_case("authorization");
    let value = text.strip_prefix(": ").filter(|_| is_header && is_secret(name))?;
    let opens =
        |scheme: &&&str| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    let start = text.len() - value.len() + SCHEMES.iter().find(opens).map_or(0, |scheme| scheme.len());
    Some(start..start + bare_value(&text[start..]).len())
}

fn bare_value(text: &str) -> &str {
    let value = text.split(|c: char| c.is_whitespace() || ",;&)]}\"'".contains(c)).next();
    // A backslash at its end belongs to the quote that follows.
    value.unwrap_or_default().trim_end_matches('\\')
}

/// For text that opens a string: the text from its content on, the content's length, and what follows it.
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

/// Where the password lies in the text after a URL's scheme. Over HTTP, a lone user name is a token.
fn url_password(scheme: &str, text: &str) -> Option<Range<usize>> {
    // JSON may escape a slash.
    let separator = ["://", r":\/\/"].into_iter().find(|separator| text.starts_with(separator))?;
    // Ending at the next URL keeps a long line of them from being scanned once for each.
    let url = text.strip_prefix(separator)?.split(separator).next()?;
    let url = url.split(|c: char| c.is_whitespace() || c == '"').next()?;
    let authority = url.split(['/', '\'']).next()?;
    // What follows the colon is no port, so it is a password with a quote or, as AWS's keys have, a slash in it.
    let is_cut_short = !authority.contains(['@', '['])
        && authority.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let authority = if is_cut_short { url } else { authority };
    let (user_info, _) = authority.rsplit_once('@')?;
    let start = match user_info.split_once(':') {
        _ if user_info.starts_with(super::PLACEHOLDER_START) => 0,
        Some((user, _)) => user.len() + 1,
        None if scheme.starts_with("http") => 0,
        None => return None,
    };
    Some(separator.len() + start..separator.len() + user_info.len())
}

/// Where the password lies in the text after the user of `user:password@host:port`. The port tells it from
/// the likes of `image:tag@sha256:digest`.
fn bare_password(text: &str) -> Option<Range<usize>> {
    let mut parts = text.strip_prefix(':')?.splitn(2, |c: char| c.is_whitespace() || ":\"'/".contains(c));
    let (password, _host) = parts.next()?.rsplit_once('@')?;
    let port = parts.next()?.split(|c: char| !c.is_ascii_alphanumeric()).next()?;
    port.parse::<u16>().is_ok().then_some(1..1 + password.len())
}
