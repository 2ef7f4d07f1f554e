//! The replies of `/version` and `/v1/models`.

use serde::Deserialize;

pub const METRICS_PATH: &str = "metrics";
pub const VERSION_PATH: &str = "version";
pub const MODELS_PATH: &str = "v1/models";

#[derive(Clone, Debug, Deserialize)]
pub struct ServedModel {
    /// The name that clients use.
    pub id: String,
    /// The hub id or folder behind that name.
    pub root: Option<String>,
    pub max_model_len: Option<f64>,
    /// Set for a LoRA adapter.
    parent: Option<String>,
}

pub fn version(reply: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Reply {
        version: String,
    }
    serde_json::from_str::<Reply>(reply).ok().map(|reply| reply.version)
}

pub fn is_from_rust_front_end(version_reply: &str) -> bool {
    serde_json::from_str::<serde_json::Value>(version_reply)
        .is_ok_and(|reply| reply["rust_frontend_version"].is_string())
}

pub fn served_model(reply: &str) -> Option<ServedModel> {
    #[derive(Deserialize)]
    struct Reply {
        data: Vec<ServedModel>,
    }
    serde_json::from_str::<Reply>(reply).ok()?.data.into_iter().find(|model| model.parent.is_none())
}
