//! Removes what a log collector or a terminal added to a row.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

/// Where Docker, journald, Loki, CloudWatch, Cloud Logging and vLLM's JSON formatter keep the line.
const MESSAGE_KEYS: [&str; 7] = ["log", "message", "msg", "MESSAGE", "line", "@message", "textPayload"];

/// The row as the engine wrote it, perhaps behind a prefix.
pub fn message(row: &str) -> String {
    without_colours(unwrap_json(row).as_deref().unwrap_or(row)).into_owned()
}

/// Extracts the log line from a JSON record, before which `kubectl` may put a timestamp.
pub fn unwrap_json(line: &str) -> Option<String> {
    let (prefix, object) = line.split_at(line.find('{')?);
    let is_wrapped = !prefix.contains(['\'', '"']) && !prefix.contains(".py:");
    let object: Value = serde_json::from_str(is_wrapped.then_some(object)?).ok()?;
    let message = match MESSAGE_KEYS.into_iter().find_map(|key| object.get(key))? {
        Value::String(text) => text.clone(),
        // journald writes a line that has colour codes as an array of bytes.
        bytes => String::from_utf8(Vec::deserialize(bytes).ok()?).ok()?,
    };
    unwrap_json(&message).or(Some(message))
}

pub fn without_colours(line: &str) -> Cow<'_, str> {
    let Some((plain, rest)) = line.split_once("\x1b[") else { return line.into() };
    let texts =
        rest.split("\x1b[").filter_map(|part| Some(part.split_once(|c: char| c.is_ascii_alphabetic())?.1));
    [plain].into_iter().chain(texts).collect::<String>().into()
}
