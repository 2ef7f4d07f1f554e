//! Detects a log that belongs to another server, or to another start of this one.

use super::arguments::Arguments;
use super::flag::Flag;
use super::statements::Statements;
use crate::catalog;
use crate::secrets::redact_line;
use crate::serving::{Mismatch, Version, hub_id, is_folder};

/// Flags whose number vLLM logs as it was given.
const NUMBERS: [Flag; 6] = [
    Flag::TensorParallelSize,
    Flag::PipelineParallelSize,
    Flag::MaxModelLen,
    Flag::GpuMemoryUtilization,
    Flag::MaxNumSeqs,
    Flag::MaxNumBatchedTokens,
];

/// The definite differences between log and server. Flags are compared only if the model and version agree.
pub fn between_log_and_server(said: &Statements) -> Vec<Mismatch> {
    let command = said.command.as_deref().and_then(Arguments::from_command).unwrap_or_default();
    let of_server: Vec<_> = model(said, &command).into_iter().chain(version(said)).collect();
    match &said.log.arguments {
        Some(logged) if of_server.is_empty() => flags(logged, said, &command),
        _ => of_server,
    }
}

fn model(said: &Statements, command: &Arguments) -> Option<Mismatch> {
    let log = &said.log;
    let models: Vec<_> = log.arguments.iter().chain([&log.resolved]).filter_map(Arguments::model).collect();
    let loaded: Vec<_> =
        said.served.iter().filter_map(|served| served.root.as_deref()).chain(command.model()).collect();
    // The metrics have only the served name, so it can be compared only if the log lists served names.
    let alias = said.model_label.as_deref().filter(|_| log.served_names.is_some());
    let actual = if loaded.is_empty() { Vec::from_iter(alias) } else { loaded };
    let names = || log.served_names.iter().flatten().map(String::as_str).chain(models.iter().copied());
    // A folder with an unknown name is no mismatch: vLLM may have downloaded the logged model into it.
    let may_be_download = |name: &str| {
        is_folder(&hub_id(name))
            && catalog::model_named(name).is_none()
            && !models.iter().copied().any(is_folder)
    };
    let agrees = |name: &&str| may_be_download(name) || names().any(|logged| may_be_same(logged, name));
    let mismatch =
        Mismatch { logged: hub_id(models.first()?), actual: redact_line(&hub_id(actual.first()?)) };
    (!actual.iter().any(agrees)).then_some(mismatch)
}

/// A model's folder may have its owner before its name, as in `openai--gpt-oss-120b`.
fn may_be_same(logged: &str, actual: &str) -> bool {
    let [logged, actual] = [logged, actual].map(|name| hub_id(&redact_line(name)));
    let last_part =
        |name: &str| catalog::squash(name.trim_end_matches('/').rsplit('/').next().unwrap_or(name));
    let (one, other) = (last_part(&logged), last_part(&actual));
    one.ends_with(&other) || other.ends_with(&one)
}

fn version(said: &Statements) -> Option<Mismatch> {
    let (logged, actual) = (said.log.version?, Version::parse(said.version.as_deref()?)?);
    (logged != actual)
        .then(|| Mismatch { logged: format!("vLLM {logged}"), actual: format!("vLLM {actual}") })
}

fn flags(logged: &Arguments, said: &Statements, command: &Arguments) -> Vec<Mismatch> {
    let number = |flag: Flag| {
        let shown = match flag {
            Flag::MaxModelLen => said.served.as_ref().and_then(|served| served.max_model_len),
            Flag::GpuMemoryUtilization => said.cache.memory_share,
            _ => None,
        };
        let (logged, actual) = (logged.number(flag)?, command.number(flag).or(shown)?);
        (logged != actual).then(|| (flag, logged.to_string(), actual.to_string()))
    };
    // vLLM may refine a type that was asked for, but never turns it back into `auto`.
    let cache_type = (logged.text(Flag::KvCacheDtype).zip(said.cache.dtype.as_deref()))
        .filter(|(logged, actual)| logged.starts_with("fp8") && *actual == "auto")
        .map(|(logged, actual)| (Flag::KvCacheDtype, logged.to_owned(), actual.to_owned()));
    (NUMBERS.into_iter().filter_map(number).chain(cache_type))
        .map(|(flag, logged, actual)| Mismatch { logged: format!("{} {logged}", flag.name()), actual })
        .collect()
}
