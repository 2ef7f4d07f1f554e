//! An SGLang server's flags with some of them changed, and the settings that follow from them.

use super::defaults::{self, HOST_POOLS, Limits, PREFILL_TOKENS};
use super::flag::Flag::{self, *};
use super::flag::Generation;
use super::server_args::CONSERVATIVENESS_OF_GROUPS;
use super::sources::SglangLaunch;
use crate::engine::flags::Dialect;
use crate::engine::flags::edited::Edited;
use crate::engine::flags::sources::FlagSources;
use crate::serving::{KvType, Reservation, Scheduling};
use crate::units::{Bytes, Tokens};

pub type Flags<'a> = Edited<'a, SglangLaunch>;

/// `--hicache-size` is in these, for each GPU.
pub const GIGABYTE: Bytes = Bytes(1e9);
pub const FP8: &str = "fp8_e4m3";
/// The flags that size the CUDA graphs of decoding steps, each overriding those after it.
pub const GRAPH_SIZE_FLAGS: [Flag; 4] =
    [CudaGraphBsDecode, CudaGraphBs, CudaGraphMaxBsDecode, CudaGraphMaxBs];

/// Parses a value of `--kv-cache-dtype`. `None` for a type whose size is not known.
pub fn kv_type(name: &str) -> Option<KvType> {
    match name {
        "auto" => Some(KvType::Auto),
        "bf16" | "bfloat16" => Some(KvType::Bits16),
        _ if name.contains("fp8") || name == "int8" => Some(KvType::Bits8),
        _ => name.contains("fp4").then_some(KvType::Bits4),
    }
}

impl Flags<'_> {
    pub fn generation(self) -> Generation {
        self.launch.likely_generation()
    }

    fn size(self, flag: Flag) -> f64 {
        self.number(flag).map_or(1.0, f64::ceil)
    }

    /// Whether an edit or the operator sets `flag`, so that the server does not choose it. If that was not read, a
    /// resolved value is taken to be the operator's.
    pub fn is_set(self, flag: Flag) -> bool {
        let present = || self.launch.was_given(flag).unwrap_or_else(|| self.launch.text(flag).is_some());
        self.changed(flag).map_or_else(present, |value| value.is_some())
    }

    /// The engines into which data-parallel attention divides the GPUs of `--tp-size`.
    pub fn attention_groups(self) -> f64 {
        match self.text(AttnDpSize).or(self.text(DpSize)) {
            None if self.launch.shown.has_attention_groups => self.setup.data_parallel() as f64,
            _ if self.is_on(EnableDpAttention) => self.size(DpSize),
            _ => self.size(AttnDpSize),
        }
    }

    pub fn engines(self) -> f64 {
        self.attention_groups().max(self.size(DpSize))
    }

    /// The value of `--tp-size`: the GPUs that hold one copy of the weights.
    pub fn gpus(self) -> f64 {
        let seen = || {
            Some(f64::from(self.setup.tensor_parallel?.value.saturating_mul(self.setup.data_parallel_ranks)))
        };
        self.number(TpSize).or_else(|| seen().filter(|_| !self.moves(TpSize))).unwrap_or(1.0)
    }

    pub fn gpus_per_engine(self) -> u32 {
        (self.gpus() / self.attention_groups()).max(1.0) as u32
    }

    /// One engine's seats, where a flag sets them.
    pub fn seats(self) -> Option<f64> {
        Some((self.number(MaxRunningRequests)? / self.attention_groups()).floor().max(1.0))
    }

    pub fn chunks_prompts(self) -> bool {
        self.text(ChunkedPrefillSize).is_none() || self.number(ChunkedPrefillSize).is_some()
    }

    /// The most prompt tokens in one engine's step. `None` where the GPU decides, and was not read.
    pub fn token_budget(self, memory: Option<Bytes>) -> Option<Tokens> {
        if !self.chunks_prompts() {
            return Some(self.number(MaxPrefillTokens).map_or(PREFILL_TOKENS, Tokens));
        }
        let chunk = self
            .number(ChunkedPrefillSize)
            .map(Tokens)
            .or_else(|| Some(self.default_limits(memory?).chunk))?;
        Some(Tokens((chunk.0 / self.attention_groups()).floor().max(1.0)))
    }

    pub fn default_limits(self, memory: Bytes) -> Limits {
        defaults::limits(self.generation(), memory, self.gpus())
    }

    /// The flags in force that turn off the CUDA graphs of decoding steps.
    pub fn eager_flags(self) -> impl Iterator<Item = Flag> {
        let is_disabled = self.text(CudaGraphBackendDecode).is_some_and(|backend| backend == "disabled");
        let switches =
            [DisableCudaGraph, DisableDecodeCudaGraph].into_iter().filter(move |flag| self.is_on(*flag));
        switches.chain(is_disabled.then_some(CudaGraphBackendDecode))
    }

    pub fn has_graphs(self) -> bool {
        let by_itself = self.with(&[]).eager_flags().next().is_none()
            && self.launch.resolved.as_ref().is_some_and(|args| args.value.decodes_eagerly());
        let by_config = self.object(CudaGraphConfig)["decode"]["backend"] == "disabled";
        self.eager_flags().next().is_none() && !by_itself && !by_config
    }

    /// From 1.0 a seat cap is also the largest graph, unless a flag sizes the graphs.
    pub fn seats_size_graphs(self) -> bool {
        let may_be_set = |flag| {
            self.changed(flag).map_or_else(|| self.launch.was_given(flag) != Some(false), |to| to.is_some())
        };
        self.generation() == Generation::V1
            && self.seats().is_some()
            && ![CudaGraphConfig, CudaGraphBsDecode, CudaGraphMaxBsDecode].into_iter().any(may_be_set)
    }

    /// The largest decoding batch that has a CUDA graph. `None` where the GPU decides, and was not read.
    pub fn largest_graph(self, memory: Option<Bytes>) -> Option<f64> {
        let largest = |flag| self.text(flag)?.split(' ').filter_map(Flag::parse_number).reduce(f64::max);
        let by_seats = self.seats().filter(|_| self.seats_size_graphs());
        let by_default =
            || Some(self.default_limits(memory.filter(|_| self.launch.knows_flags())?).largest_graph);
        (self.object(CudaGraphConfig)["decode"]["max_bs"].as_f64().or(by_seats))
            .or_else(|| GRAPH_SIZE_FLAGS.into_iter().find_map(largest))
            .or_else(by_default)
    }

    /// The share of `memory` that the weights and the pool would take if no flag set it.
    pub fn default_static_share(self, memory: Bytes) -> f64 {
        let Limits { chunk, largest_graph } = self.default_limits(memory);
        let limits = Limits {
            chunk: self.token_budget(Some(memory)).map_or(chunk, |each| each * self.attention_groups()),
            largest_graph: self.largest_graph(Some(memory)).unwrap_or(largest_graph),
        };
        defaults::static_share(memory, limits, self.gpus())
    }

    /// The value of `--mem-fraction-static`. Unless it is set, it moves with the limits that take memory.
    pub fn static_share(self, memory: Option<Bytes>) -> Option<f64> {
        let present = self.setup.memory_share.map(|share| share.value);
        let by_default = |flags: Self| Some(flags.default_static_share(memory?));
        match (self.is_set(MemFractionStatic), self.moves(MemFractionStatic)) {
            (true, _) => self.number(MemFractionStatic),
            (false, true) => by_default(self),
            (false, false) => {
                let moved =
                    by_default(self).zip(by_default(self.with(&[]))).map_or(0.0, |(then, now)| then - now);
                present
                    .map(|present| present + moved)
                    .or_else(|| by_default(self).filter(|_| self.launch.knows_flags()))
            }
        }
    }

    /// The host memory that extends one engine's cache. `None` also where its size in bytes is not known.
    pub fn kv_offload(self) -> Option<Bytes> {
        let (pool, shown) = (self.setup.kv_pool_bytes, &self.launch.shown);
        let seen = shown.host_pool.zip(shown.pool).map(|(host, own)| host / own);
        let is_on = self
            .switch(EnableHierarchicalCache)
            .unwrap_or(seen.is_some() && !self.moves(EnableHierarchicalCache));
        let by_ratio = || Some(pool? * self.number(HicacheRatio).or(seen).unwrap_or(HOST_POOLS));
        let each =
            self.number(HicacheSize).map(|size| GIGABYTE * size).or_else(by_ratio).filter(|_| is_on)?;
        Some(each * f64::from(self.gpus_per_engine()))
    }

    pub fn scheduling(self) -> Scheduling {
        let given =
            self.text(ScheduleConservativeness).and_then(|text| Flag::parse_number(&text)).unwrap_or(1.0);
        Scheduling {
            prefills_first: !(self.is_on(EnableMixedChunk) && self.chunks_prompts()),
            requeues_last: true,
            reservation: Some(self.reservation(given)),
        }
    }

    /// What admission would keep with this value of `--schedule-conservativeness`.
    pub fn reservation(self, conservativeness: f64) -> Reservation {
        let factor = if self.attention_groups() > 1.0 { CONSERVATIVENESS_OF_GROUPS } else { 1.0 };
        defaults::reservation(conservativeness * factor)
    }
}
