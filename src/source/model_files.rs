//! Reads a model's `config.json` from a folder or from the Hugging Face cache.

#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bytesize::ByteSize;

use super::process::LocalServer;
use super::text;
use crate::engine;
use crate::sample::Source;
use crate::serving::hub_id;

const CONFIG: &str = "config.json";
const QUANT_CONFIG: &str = "hf_quant_config.json";

/// Configs that list every quantized layer reach a few megabytes. Weights given by mistake are far larger.
const LARGEST_FILE: ByteSize = ByteSize::mib(16);

/// The variables that locate the hub cache, by priority, each with the cache's path below it.
const CACHE_VARIABLES: &[(&str, &str)] = &[
    ("HF_HUB_CACHE", ""),
    ("HUGGINGFACE_HUB_CACHE", ""),
    ("HF_HOME", "hub"),
    ("XDG_CACHE_HOME", "huggingface/hub"),
    ("HOME", ".cache/huggingface/hub"),
];

/// The text of the files that describe a model.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelConfigs {
    pub config: String,
    /// Where ModelOpt checkpoints describe their quantization.
    pub quant_config: Option<String>,
}

impl ModelConfigs {
    pub fn into_bodies(self) -> impl Iterator<Item = (Source, String)> {
        [(Source::ModelConfig, self.config)]
            .into_iter()
            .chain(self.quant_config.map(|body| (Source::QuantConfig, body)))
    }
}

/// For a model's folder or config file: the config's path, then the two paths of a possible quantization config.
pub fn paths(path: &Path) -> [PathBuf; 3] {
    let config = if path.is_dir() { path.join(CONFIG) } else { path.to_owned() };
    [config.clone(), config.with_extension(QUANT_CONFIG), config.with_file_name(QUANT_CONFIG)]
}

/// Reads a model's folder, or its config file.
pub fn read(path: &Path) -> anyhow::Result<ModelConfigs> {
    let [config, beside @ ..] = paths(path);
    Ok(ModelConfigs {
        config: read_text(&config)?,
        quant_config: beside.iter().find(|file| file.is_file()).map(|file| read_text(file)).transpose()?,
    })
}

/// Looks for the model that a server names: first as that server would, then among our own files.
pub fn find(model: &str, server: Option<&LocalServer>) -> Option<ModelConfigs> {
    let command = server.and_then(|server| engine::read_command(&server.words)).unwrap_or_default();
    let revision = command.revision.as_deref().unwrap_or("main");

    let mut folders: Vec<_> = server.and_then(|server| server.reach(Path::new(model))).into_iter().collect();
    // A server on another host may well load its model from storage that this one mounts too.
    let shares_our_paths = server.is_none_or(|server| !server.process.is_contained());
    folders.extend((shares_our_paths && !model.is_empty()).then(|| PathBuf::from(model)));

    let mut caches = Vec::new();
    if let Some(server) = server {
        let cache = hub_cache(|name| match name {
            "HOME" => server.home.clone(),
            _ => server.process.variable(name).map(String::from),
        });
        caches.extend(command.download_dir.into_iter().chain(cache).filter_map(|cache| server.reach(&cache)));
    }
    caches.extend(hub_cache(|name| std::env::var(name).ok()));
    folders.extend(caches.iter().filter_map(|cache| snapshot(cache, &hub_id(model), revision)));

    // The path comes from the network and the file is recorded, so refuse others, such as Docker's with its logins.
    let is_of_a_model = |files: &ModelConfigs| files.config.contains(r#""model_type""#);
    (folders.iter().filter(|folder| folder.join(CONFIG).is_file()))
        .find_map(|folder| read(folder).ok().filter(is_of_a_model))
}

fn hub_cache(variable: impl Fn(&str) -> Option<String>) -> Option<PathBuf> {
    CACHE_VARIABLES.iter().find_map(|(name, below)| {
        Some(Path::new(&variable(name).filter(|value| !value.is_empty())?).join(below))
    })
}

fn snapshot(cache: &Path, id: &str, revision: &str) -> Option<PathBuf> {
    let repository = cache.join(format!("models--{}", id.replace('/', "--")));
    let snapshots = repository.join("snapshots");
    let commit = read_text(&repository.join("refs").join(revision)).unwrap_or_else(|_| revision.to_owned());
    let named = snapshots.join(commit.trim());
    if named.is_dir() {
        return Some(named);
    }
    // A download by commit hash writes no `refs` file, so fall back to the only snapshot.
    let mut all = fs::read_dir(snapshots).ok()?;
    Some(all.next()?.ok()?.path()).filter(|_| revision == "main" && all.next().is_none())
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    text::read(path, LARGEST_FILE).with_context(|| format!("cannot read {}", path.display()))
}
