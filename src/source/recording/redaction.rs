//! Keeps secrets out of a recording that we write, and out of what we print of another tool's.

use std::collections::HashSet;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::{self, KINDS};
use crate::exposition;
use crate::sample::Source;
use crate::secrets::{redact_line, redact_reply};
use crate::serving::{EngineBody, Process, ServedModel};
use crate::source::address::Address;

/// Removes secrets from a target. Another tool may have recorded the URL as it was typed.
pub fn target(target: String) -> String {
    if !target.contains(['@', '?']) {
        return target;
    }
    target.parse().map_or_else(|_| redact_line(&target), |address: Address| address.to_string())
}

/// Redacts a `process` body again on reading: an earlier release or another tool may have kept unsafe values.
pub fn body_as_read(source: Source, text: String) -> String {
    if source == Source::Process { body(source, &text) } else { text }
}

pub fn body(source: Source, body: &str) -> String {
    let stored = |which| KINDS.iter().find_map(|kind| kind.to_store(which, body)).unwrap_or_default();
    match source {
        Source::Cmdline => rewritten(body, |words: Vec<_>| {
            engine::of_command(&words).redact_command(words, &Default::default())
        }),
        Source::Process => {
            rewritten(body, |process: Process| process.redacted(&KINDS.map(|kind| kind.variables())))
        }
        Source::ServerInfo => stored(EngineBody::ServerInfo),
        Source::ServerConfig => stored(EngineBody::ConfigFile),
        // Keep only replies of the expected form: anything else that answers may echo the request's key and headers.
        Source::Version => stored(EngineBody::Version),
        Source::Models if ServedModel::from_reply(body).is_none() => String::new(),
        Source::Metrics | Source::Dcgm if !has_a_series(body) => String::new(),
        Source::Metrics | Source::Dcgm if has_plain_labels(body) => body.to_owned(),
        _ => redact_reply(body),
    }
}

fn has_a_series(scrape: &str) -> bool {
    exposition::lines(scrape).any(|line| line.parse_with(|_, _| {}).is_some())
}

/// Whether no label needs redacting. A scrape repeats a few labels, so checking each once beats a full scan.
fn has_plain_labels(scrape: &str) -> bool {
    let mut labels = HashSet::new();
    let is_well_formed = exposition::lines(scrape)
        .all(|line| line.parse_with(|name, value| _ = labels.insert((name, value))).is_some());
    let is_plain = |label: String| redact_reply(&label) == label;
    is_well_formed
        && !labels.is_empty()
        && labels.iter().map(|(name, value)| format!("{name}=\"{value}\"")).all(is_plain)
}

/// Parses, edits and reserializes a JSON body. Empty if it does not parse, as no reader would use it.
fn rewritten<T: Serialize + DeserializeOwned>(body: &str, edit: impl FnOnce(T) -> T) -> String {
    serde_json::from_str(body).and_then(|read| serde_json::to_string(&edit(read))).unwrap_or_default()
}
