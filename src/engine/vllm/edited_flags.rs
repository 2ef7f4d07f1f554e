//! A vLLM server's flags with some of them changed.

use super::cache::NATIVE_OFFLOAD;
use super::flag::Flag;
use super::sources::VllmLaunch;
use crate::engine::flags::Dialect;
use crate::engine::flags::edited::Edited;
use crate::serving::{KvSize, Version};
use crate::units::Bytes;

/// The flags that size the KV pool, each overriding the next.
pub const KV_SIZE_FLAGS: [Flag; 3] =
    [Flag::NumGpuBlocksOverride, Flag::KvCacheMemoryBytes, Flag::GpuMemoryUtilization];

pub type Flags<'a> = Edited<'a, VllmLaunch>;

impl Flags<'_> {
    /// The tokens that speculation adds to each request in a step.
    pub fn drafts(self) -> f64 {
        self.object(Flag::SpeculativeConfig)["num_speculative_tokens"].as_f64().unwrap_or(0.0)
    }

    pub fn tensor_parallel(self) -> u32 {
        let present = self.setup.tensor_parallel.map(|size| size.value.into());
        self.number_or(Flag::TensorParallelSize, present).map_or(1, |size| size as u32)
    }

    pub fn data_parallel(self) -> u32 {
        let present = Some(self.setup.data_parallel_ranks.into());
        self.number_or(Flag::DataParallelSize, present).map_or(1, |size| size as u32).max(1)
    }

    pub fn context_parallel(self) -> u32 {
        self.number(Flag::DecodeContextParallelSize).map_or(1, |size| size as u32).max(1)
    }

    pub fn kv_size(self) -> KvSize {
        let (setup, cache) = (self.setup, &self.launch.stated.cache);
        let is_read = cache.block_size.is_some()
            || self.launch.operator.arguments.is_some()
            || KV_SIZE_FLAGS.into_iter().any(|flag| self.moves(flag));
        let share = (self.number_or(Flag::GpuMemoryUtilization, setup.memory_share.map(|share| share.value)))
            .or(is_read.then_some(setup.default_memory_share));
        match self.number_or(Flag::KvCacheMemoryBytes, cache.fixed_bytes.map(|bytes| bytes.0)) {
            _ if self.number_or(Flag::NumGpuBlocksOverride, cache.fixed_blocks).is_some() => KvSize::Blocks,
            Some(bytes) => KvSize::Bytes(Bytes(bytes)),
            None => share.map_or(KvSize::Unread, KvSize::Share),
        }
    }

    pub fn kv_offload_backend(self) -> Option<String> {
        let edited = self.changed(Flag::KvOffloadingBackend);
        edited.map_or_else(|| self.launch.kv_offload_backend(), |name| name.map(String::from))
    }

    pub fn offloads_natively(self) -> bool {
        self.kv_offload_backend().is_none_or(|name| name == NATIVE_OFFLOAD)
    }

    /// Whether it was started by `python -m …api_server`, which accepts `vllm serve`'s flags but ignores some.
    pub fn is_started_as_module(self) -> bool {
        let is_module =
            |words: &[String]| Some(words.get(Flag::arguments_start(words)?.checked_sub(1)?)? != "serve");
        !self.setup.is_shared && self.launch.stated.command.as_deref().and_then(is_module).unwrap_or(false)
    }

    /// The server's version, or else the oldest release that has its cache labels and its flags.
    pub fn earliest_version(self) -> Option<Version> {
        // These two cannot date a release: flags of older releases are parsed as them too.
        let is_dated = |flag: &Flag| !matches!(flag, Flag::OptimizationLevel | Flag::SpeculativeConfig);
        let given = Flag::ALL.iter().copied().filter(is_dated).filter(|flag| self.was_given(*flag));
        let bounds = given.filter_map(Flag::since).chain(self.launch.stated.cache.earliest_version);
        self.launch.release.version().or_else(|| bounds.max())
    }
}
