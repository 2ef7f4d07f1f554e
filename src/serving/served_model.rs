//! How a server names its model.

use serde::Deserialize;

use crate::secrets::redact_line;

/// A model in the reply of OpenAI's `/v1/models`.
#[derive(Clone, Debug, Deserialize)]
pub struct ServedModel {
    /// The name that clients use.
    pub id: String,
    /// The hub id or folder behind that name.
    pub root: Option<String>,
    pub max_model_len: Option<f64>,
    /// The engine that serves it.
    pub owned_by: Option<String>,
    /// The base model, set only for a LoRA adapter.
    parent: Option<String>,
}

impl ServedModel {
    /// The first model in the reply that is not a LoRA adapter.
    pub fn from_reply(reply: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Reply {
            data: Vec<ServedModel>,
        }
        serde_json::from_str::<Reply>(reply).ok()?.data.into_iter().find(|model| model.parent.is_none())
    }

    /// A model may be named by a URL with a password.
    pub fn redacted(self) -> Self {
        Self { id: redact_line(&self.id), root: self.root.as_deref().map(redact_line), ..self }
    }
}

/// Turns a Hugging Face cache snapshot path, which an offline server reports as its model, into `Org/Name`.
pub fn hub_id(label: &str) -> String {
    let mut folders = label.trim_end_matches('/').rsplit('/').skip(1);
    match (folders.next(), folders.next().and_then(|folder| folder.strip_prefix("models--"))) {
        (Some("snapshots"), Some(repository)) => repository.replacen("--", "/", 1),
        _ => label.to_owned(),
    }
}

/// Whether a model is named by a path, and not by a hub id or an alias.
pub fn is_folder(name: &str) -> bool {
    name.starts_with(['/', '.', '~'])
}
