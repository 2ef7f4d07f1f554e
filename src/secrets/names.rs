//! What the name of a flag, a variable or a JSON key says of its value.

use crate::words::lists;

/// Words that mark a secret anywhere in a name, with or without separators, as in `CLIENTSECRET` and `passPhrase`.
const SECRET_MARKS: &str = "secret password passwd passphrase credential authorization bearer cookie webhook \
    apikey accesskey secretkey accountkey privatekey accesstoken authtoken apitoken hftoken connectionstring";

/// After these words, `token` means a model's token and not a secret. `HF_HUB_DISABLE_IMPLICIT_TOKEN` is a switch.
const TEXT_TOKENS: &str = "per adapter bos eos eot eod pad unk sep cls mask start end stop image img video audio \
    vision boi eoi patch placeholder special newline think thinking reasoning draft first last next from implicit";
/// After these words, `key` means the key of a map and not a secret.
const MAP_KEYS: &str = "sort cache lookup partition dispatch text content input output prompt label config";
/// After these words, `pass` means a compiler pass and not a password.
const COMPILER_PASSES: &str = "pre post custom grad graph fusion inductor forward backward single multi";

/// A connector's or loader's key that ends in one of these words holds a plain setting.
const SETTINGS: &str = "path paths dir directory folder file pattern prefix bucket region host hostname ip addr \
    address port server url uri endpoint name type mode method policy strategy protocol transport format layout \
    dtype serde backend backends device devices connector role class cls module channel level size bytes timeout";

/// Whether a flag, variable or JSON key of this name holds a secret.
pub fn is_secret(name: &str) -> bool {
    let words = words(name);
    let from_end = |place| words.iter().rev().nth(place).map_or("", String::as_str);
    let before = from_end(1);
    match from_end(0) {
        "token" => !lists(TEXT_TOKENS, before),
        "key" => !lists(MAP_KEYS, before),
        "pass" => !lists(COMPILER_PASSES, before),
        "pw" | "pwd" | "pin" | "auth" | "login" | "sig" | "signature" | "jwt" | "sas" | "dsn" => true,
        "id" | "keys" if matches!(before, "key" | "api") => true,
        "header" | "headers" => !matches!(before, "allowed" | "id"),
        "credentials" if before == "allow" => false,
        "file" | "path" | "dir" => false,
        _ => (0..words.len()).any(|last| {
            let pair = words[last.saturating_sub(1)..=last].concat();
            SECRET_MARKS.split(' ').any(|mark| pair.trim_end_matches('s').ends_with(mark))
        }),
    }
}

/// Whether an engine passes this map to a plugin unchecked, so that it can hold a login under any key.
pub fn is_free_form(name: &str) -> bool {
    ["extra_config", "extra-config", "additional_config", "additional-config", "runtime_env", "runtime-env"]
        .iter()
        .any(|mark| name.contains(mark))
}

/// Whether an entry of a free-form map is known to be a setting.
pub fn is_harmless_entry(key: &str, value: &str) -> bool {
    /// A longer number may be a secret code, unless its key names a setting.
    const LONGEST_NUMBER: usize = 5;
    let is_literal = value.len() <= LONGEST_NUMBER && value.parse::<f64>().is_ok()
        || ["true", "false", "null", "none", "auto"].iter().any(|word| value.eq_ignore_ascii_case(word));
    is_literal || words(key).last().is_some_and(|last| lists(SETTINGS, last)) && !may_be_webhook(value)
}

/// Whether `value` is a web URL with a path. A webhook's path is its secret.
pub fn may_be_webhook(value: &str) -> bool {
    let web_address =
        value.split_once("://").filter(|(scheme, _)| scheme.starts_with("http") || scheme.starts_with("ws"));
    web_address.is_some_and(|(_, rest)| rest.trim_end_matches('/').contains('/'))
}

/// Splits a name into lower-case words: `apiToken` and `API_TOKEN_2` both give `api` and `token`.
fn words(name: &str) -> Vec<String> {
    let mut snake = String::with_capacity(name.len());
    let mut after_lower_case = false;
    for c in name.trim_end_matches(|c: char| !c.is_ascii_alphabetic()).chars() {
        if after_lower_case && c.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(c.to_ascii_lowercase());
        after_lower_case = c.is_ascii_lowercase();
    }
    snake.split(['_', '-', '.']).map(str::to_owned).collect()
}
