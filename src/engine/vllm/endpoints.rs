//! vLLM's own HTTP paths, and the reply of `/version`.

use std::time::Duration;

use serde_json::Value;

use crate::serving::Endpoints;

pub const ENDPOINTS: Endpoints = Endpoints {
    default_port: 8000,
    version: Some("version"),
    // Releases before 0.11 ignore the query, and answer with the text form.
    server_info: "server_info?config_format=json",
    // The first request takes seconds, and is made again later.
    server_info_timeout: Duration::from_secs(1),
    // Paths such as `/rerank` are left out, because gateways also use them as a model's prefix.
    typed: "detokenize docs health invocations openapi.json ping redoc server_info tokenize version",
    without_metrics: None,
};

pub fn version(reply: &str) -> Option<String> {
    text(reply, "version")
}

pub fn is_from_rust_front_end(version_reply: &str) -> bool {
    text(version_reply, "rust_frontend_version").is_some()
}

fn text(reply: &str, key: &str) -> Option<String> {
    Some(serde_json::from_str::<Value>(reply).ok()?[key].as_str()?.to_owned())
}
