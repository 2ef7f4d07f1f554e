//! What each source said about a server, parsed, before the sources are weighed against each other.

use super::arguments::Arguments;
use super::cache::CacheConfig;
use super::flag::Flag;
use super::log::{self, StartupLog};
use super::{endpoints, server_info};
use crate::engine::flags::config_file::ConfigFile;
use crate::engine::flags::secrets::redact_command;
use crate::secrets::redact_line;
use crate::serving::{Process, RawSetup, Scrape, ServedModel};
use crate::units::Bytes;

#[derive(Clone, Debug, Default)]
pub struct Statements {
    pub version: Option<String>,
    pub assumes_newest_defaults: bool,
    pub has_rust_front_end: bool,
    pub served: Option<ServedModel>,
    pub model_label: Option<String>,
    pub cache: CacheConfig,
    /// The host memory that the offloading connector says it has, however it was configured.
    pub kv_offload: Option<Bytes>,
    pub command: Option<Vec<String>>,
    pub config_file: Option<ConfigFile<Flag>>,
    pub process: Option<Process>,
    pub log: StartupLog,
    /// The settings that `/server_info` reported.
    pub reported: Option<Arguments>,
}

impl Statements {
    pub fn parse(raw: RawSetup, scrape: &Scrape) -> Self {
        Self {
            version: raw.version.as_deref().and_then(endpoints::version),
            assumes_newest_defaults: raw.assumes_newest_defaults,
            has_rust_front_end: raw.version.as_deref().is_some_and(endpoints::is_from_rust_front_end),
            served: raw.models.as_deref().and_then(ServedModel::from_reply),
            model_label: scrape.model_name.clone(),
            cache: scrape.settings.as_ref().map(CacheConfig::from_labels).unwrap_or_default(),
            kv_offload: scrape.kv_offload,
            command: raw.command,
            config_file: raw.config_file.and_then(|body| serde_json::from_str(&body).ok()),
            process: raw.process,
            log: raw.log.as_deref().map(log::parse).unwrap_or_default(),
            reported: raw.server_info.as_deref().and_then(server_info::parse),
        }
    }

    /// A model may be named by a URL with a password, and another tool's recording may hold a raw command line.
    pub fn redacted(mut self) -> Self {
        self.served = self.served.map(ServedModel::redacted);
        for name in self.version.iter_mut().chain(&mut self.model_label).chain(&mut self.cache.dtype) {
            *name = redact_line(name);
        }
        Self { command: self.command.map(redact_command::<Flag>), ..self }
    }
}
