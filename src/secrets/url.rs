//! The parts of an address that may be secret.

use std::ops::Range;

use super::placeholders;

/// JSON may escape a slash.
const SEPARATORS: [&str; 2] = ["://", r":\/\/"];
/// Longer than any password that is typed into an address. It keeps the scan of a long word linear.
const LONGEST_LOGIN: usize = 256;

/// Where the password lies in the text after a URL's scheme. A lone user name may be a token.
///
/// A password may hold `/` and `@`, and may begin like a port, so it reaches to the last `@`.
pub fn password(text: &str) -> Option<Range<usize>> {
    let separator = SEPARATORS.into_iter().find(|separator| text.starts_with(separator))?;
    // Ending at the next URL keeps a long line of them from being scanned once for each.
    let url = text.strip_prefix(separator)?.split(separator).next()?;
    let url = url.split(|c: char| c.is_whitespace() || c == '"').next()?;
    let authority = url.split('/').next()?;
    let user = authority.split(['@', '[']).next()?.split_once(':').map(|(user, _)| user);
    let secret = match user.filter(|_| !url.starts_with(placeholders::START)) {
        Some(user) => user.len() + 1..url.rfind('@')?,
        None => 0..authority.rfind('@')?,
    };
    Some(separator.len() + secret.start..separator.len() + secret.end)
}

/// Where the password lies in the text after the user of `user:password@host`.
pub fn bare_password(before_user: &str, text: &str) -> Option<Range<usize>> {
    let begins_url = SEPARATORS.iter().any(|separator| text.starts_with(separator));
    let parts_search_path = before_user.ends_with('/') && text.starts_with(":/");
    let rest = text.strip_prefix(':').filter(|_| !begins_url && !parts_search_path)?;
    let within_word = rest.char_indices().take(LONGEST_LOGIN).take_while(|(_, c)| !ends_word(*c));
    let (at, _) = within_word.filter(|(_, c)| *c == '@').last()?;
    let host = &rest[at + 1..];
    // `image:tag@sha256:digest` has no password.
    let has_host =
        host.starts_with(|c: char| c.is_alphanumeric() || c == '[') && !host.starts_with("sha256:");
    has_host.then_some(1..1 + at)
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || matches!(c, '"' | '\'')
}
