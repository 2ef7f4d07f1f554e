//! The flags that one server was started with, from whichever of its command line, file, log and endpoints
//! could be read.

use std::any::Any;

use super::arguments::Arguments;
use super::defaults::{EXTENSIBLE_CACHE_SINCE, NEWEST};
use super::flag::Flag;
use super::statements::Statements;
use crate::engine::flags::sources::{FlagSources, Given};
use crate::serving::{OFF, Release, Setup, Version};
use crate::units::{Bytes, Known, Origin};

#[derive(Debug)]
pub struct VllmLaunch {
    pub release: Release,
    pub stated: Statements,
    pub operator: Given<Flag>,
}

impl VllmLaunch {
    pub fn new(stated: Statements) -> Self {
        let Statements { version, command, config_file, log, .. } = &stated;
        let release = Release::from(version.as_deref().and_then(Version::parse).or(log.version));
        let operator = Given::new(command.as_deref(), config_file.as_ref(), log.arguments.as_ref(), release);
        Self { release, stated, operator }
    }

    /// `None` for a server of another engine.
    pub fn of(setup: &Setup) -> Option<&Self> {
        (&*setup.launch as &dyn Any).downcast_ref()
    }

    /// The release whose default limits apply.
    pub fn version_for_defaults(&self) -> Option<Version> {
        self.release.version().or(self.stated.assumes_newest_defaults.then_some(NEWEST))
    }

    /// Whether the flags that no metric shows are known, as the operator gave them or as the engine runs.
    pub fn knows_flags(&self) -> bool {
        self.operator.unset_means_default()
            || self.stated.reported.as_ref().is_some_and(|all| all.text(Flag::MaxNumSeqs).is_some())
    }

    /// The flag that caps the running requests: `--max-num-active-seqs` if it is set, else `--max-num-seqs`.
    pub fn seat_flag(&self) -> Flag {
        self.text(Flag::MaxNumActiveSeqs).map_or(Flag::MaxNumSeqs, |_| Flag::MaxNumActiveSeqs)
    }

    pub fn budget_flag(&self) -> Flag {
        self.text(Flag::MaxNumScheduledTokens)
            .map_or(Flag::MaxNumBatchedTokens, |_| Flag::MaxNumScheduledTokens)
    }

    pub fn kv_offload_backend(&self) -> Option<String> {
        let given = || Some(self.text(Flag::KvOffloadingBackend)?.value);
        self.stated.cache.kv_offload_backend.clone().or_else(given)
    }

    /// Whether the pool would take all free memory if no flag sized it.
    pub fn can_extend_cache(&self) -> bool {
        let cache = &self.stated.cache;
        let sized_by_flag = cache.fixed_bytes.is_some() || cache.fixed_blocks.is_some();
        match cache.extensible {
            Some(extensible) if !sized_by_flag => extensible,
            _ => self.release.is_from(EXTENSIBLE_CACHE_SINCE),
        }
    }
}

impl FlagSources for VllmLaunch {
    type Flag = Flag;

    fn operator(&self) -> &Given<Flag> {
        &self.operator
    }

    fn sources(&self) -> impl Iterator<Item = Known<&Arguments>> {
        let resolved = [
            Origin::ServerInfo.of(self.stated.reported.as_ref()),
            Origin::Log.of(Some(&self.stated.log.resolved)),
        ];
        self.operator.sources().chain(resolved.into_iter().flatten())
    }

    fn resolved(&self, setup: &Setup, flag: Flag) -> Option<String> {
        match flag {
            _ if flag == self.seat_flag() => setup.seats.map(|seats| seats.value.to_string()),
            _ if flag == self.budget_flag() => setup.token_budget.map(|budget| budget.value.0.to_string()),
            Flag::KvCacheDtype => setup.kv_type_name.as_ref().map(|dtype| dtype.value.clone()),
            Flag::GpuMemoryUtilization => setup.memory_share.map(|share| share.value.to_string()),
            Flag::KvCacheMemoryBytes => self.stated.cache.fixed_bytes.map(|bytes| bytes.0.to_string()),
            Flag::NumGpuBlocksOverride => self.stated.cache.fixed_blocks.map(|blocks| blocks.to_string()),
            Flag::KvOffloadingSize => setup.kv_offload.map(|bytes| (bytes / Bytes::GIB).to_string()),
            Flag::MaxModelLen => setup.max_context.map(|length| length.value.0.to_string()),
            Flag::ApiServerCount => setup.api_servers.map(|count| count.value.to_string()),
            Flag::MaxLoras => setup.lora_slots.map(|slots| slots.value.to_string()),
            Flag::PrefixCacheRetentionInterval => {
                setup.retention_interval.map(|interval| interval.value.0.to_string())
            }
            Flag::EnablePrefixCaching => {
                setup.prefix_caching.map(|on| if on.value { "" } else { OFF }.to_owned())
            }
            _ => None,
        }
    }
}
