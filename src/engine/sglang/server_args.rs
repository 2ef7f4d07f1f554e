//! The settings that a server runs with, defaults included, as `/server_info`, its log and its benchmark give them.
//!
//! Before 1.0 they include the API keys in clear. So only the fields that are listed here are ever kept.

use serde_json::{Map, Value, json};

use super::arguments::Arguments;
use super::flag::Flag::{self, *};
use crate::engine::flags::syntax;
use crate::secrets::redact_line;
use crate::units::{Bytes, Tokens};

/// The flags whose fields are kept.
const KEPT: &[Flag] = &[
    Model,
    Device,
    Dtype,
    Quantization,
    LoadFormat,
    IsEmbedding,
    ContextLength,
    MaxRunningRequests,
    MaxQueuedRequests,
    ChunkedPrefillSize,
    MaxPrefillTokens,
    EnableMixedChunk,
    PrefillDecodeInterval,
    SchedulePolicy,
    ScheduleConservativeness,
    DisableOverlapSchedule,
    MemFractionStatic,
    MaxTotalTokens,
    KvCacheDtype,
    PageSize,
    AttentionBackend,
    DisableRadixCache,
    EnableHierarchicalCache,
    HicacheSize,
    HicacheRatio,
    EnableLmcache,
    CpuOffloadGb,
    TpSize,
    PpSize,
    DpSize,
    AttnDpSize,
    EnableDpAttention,
    EpSize,
    DcpSize,
    Nnodes,
    DisaggregationMode,
    TokenizerWorkerNum,
    DisableCudaGraph,
    DisableDecodeCudaGraph,
    DisablePrefillCudaGraph,
    CudaGraphBackendDecode,
    CudaGraphMaxBs,
    SpeculativeAlgorithm,
    SpeculativeNumSteps,
    SpeculativeEagleTopk,
    SpeculativeNumDraftTokens,
    EnableLora,
    MaxLorasPerBatch,
    MaxDeviceLoras,
];
const VERSION: &str = "version";
const POOL: &str = "max_total_num_tokens";
const GIVEN: &str = "launch_command";
const GRAPHS: &str = "/cuda_graph_config/decode";
const SEATS: &str = "/internal_states/0/effective_max_running_requests_per_dp";
const MEMORY: &str = "/internal_states/0/memory_usage";
/// With data-parallel attention, the server multiplies `--schedule-conservativeness` by this.
pub const CONSERVATIVENESS_OF_GROUPS: f64 = 0.3;

/// The fields that are kept, in the shape that the server gave them.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerArgs(Value);

impl ServerArgs {
    pub fn of_reply(reply: &str) -> Option<Self> {
        Self::of_value(&serde_json::from_str(reply).ok()?)
    }

    /// `None` unless `all` names a model as SGLang does.
    pub fn of_value(all: &Value) -> Option<Self> {
        all.get(Model.field())?.as_str()?;
        let plain = |pointer: &str| all.pointer(pointer).and_then(harmless);
        let names = KEPT.iter().map(|flag| flag.field()).chain([VERSION, POOL].map(String::from));
        let mut kept: Map<_, _> =
            names.filter_map(|name| Some((name.clone(), plain(&format!("/{name}"))?))).collect();
        if let Some(largest) = plain(&format!("{GRAPHS}/max_bs")) {
            let graphs = json!({ "backend": plain(&format!("{GRAPHS}/backend")), "max_bs": largest });
            kept.insert(CudaGraphConfig.field(), json!({ "decode": graphs }));
        }
        let [weight, kvcache] = ["weight", "kvcache"].map(|part| plain(&format!("{MEMORY}/{part}")));
        if let Some(seats) = plain(SEATS) {
            let memory = json!({ "weight": weight, "kvcache": kvcache });
            let state = json!({ "effective_max_running_requests_per_dp": seats, "memory_usage": memory });
            kept.insert("internal_states".into(), json!([state]));
        }
        kept.extend(all[GIVEN].as_str().map(|line| (GIVEN.into(), known_flags(line).into())));
        Some(Self(kept.into()))
    }

    pub fn to_json(&self) -> String {
        self.0.to_string()
    }

    /// The settings as the flags that would give them.
    pub fn flags(&self) -> Arguments {
        let mut flags = Arguments::default();
        for &flag in KEPT {
            flags.set_reported(
                flag,
                self.0.get(flag.field()).filter(|value| **value != false && **value != "null"),
            );
        }
        flags.set_reported(CudaGraphMaxBsDecode, self.0.pointer(&format!("{GRAPHS}/max_bs")));
        // The server has scaled these two for each group of data-parallel attention.
        let groups = flags.attention_groups();
        for (flag, factor) in
            [(ChunkedPrefillSize, groups), (ScheduleConservativeness, CONSERVATIVENESS_OF_GROUPS.recip())]
        {
            if let Some(scaled) = flags.number(flag).filter(|_| groups > 1.0) {
                flags.set(flag, ((scaled * factor * 1e6).round() / 1e6).to_string());
            }
        }
        flags
    }

    /// Whether the last of the fields was read. A line of a log may be cut off before it.
    pub fn is_whole(&self) -> bool {
        self.0.get(DisaggregationMode.field()).is_some()
    }

    /// Whether the operator gave `flag`. `None` where the server does not say.
    pub fn was_given(&self, flag: Flag) -> Option<bool> {
        Some(self.0[GIVEN].as_str()?.split(' ').any(|name| name == flag.name()))
    }

    /// Whether decoding steps run without CUDA graphs, by a flag or by the server's own choice.
    pub fn decodes_eagerly(&self) -> bool {
        self.0.pointer(&format!("{GRAPHS}/backend")).is_some_and(|backend| backend == "disabled")
    }

    pub fn version(&self) -> Option<&str> {
        self.0[VERSION].as_str()
    }

    pub fn pool(&self) -> Option<Tokens> {
        self.positive(&format!("/{POOL}")).map(Tokens)
    }

    /// The most requests that one engine runs at once.
    pub fn seats(&self) -> Option<f64> {
        self.positive(SEATS)
    }

    pub fn weights_per_gpu(&self) -> Option<Bytes> {
        self.positive(&format!("{MEMORY}/weight")).map(|size| Bytes::GIB * size)
    }

    pub fn pool_per_gpu(&self) -> Option<Bytes> {
        self.positive(&format!("{MEMORY}/kvcache")).map(|size| Bytes::GIB * size)
    }

    fn positive(&self, pointer: &str) -> Option<f64> {
        self.0.pointer(pointer)?.as_f64().filter(|number| *number > 0.0)
    }
}

impl Arguments {
    /// The engines into which data-parallel attention divides one tensor-parallel group.
    pub fn attention_groups(&self) -> f64 {
        let as_before = self.switch(EnableDpAttention).filter(|on| *on).and(self.number(DpSize));
        as_before.into_iter().chain(self.number(AttnDpSize)).fold(1.0, f64::max)
    }

    pub fn engines(&self) -> usize {
        self.attention_groups().max(self.number(DpSize).unwrap_or(1.0)) as usize
    }
}

/// A switch, a number or a redacted text. A list or a map could hold anything.
fn harmless(value: &Value) -> Option<Value> {
    match value {
        Value::Bool(_) | Value::Number(_) => Some(value.clone()),
        Value::String(text) => Some(redact_line(text).into()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// The names of the flags in `line` that we know, without any value.
fn known_flags(line: &str) -> String {
    let words: Vec<_> = line.split(' ').map(String::from).collect();
    let known =
        syntax::split::<Flag>(&words, 0).into_iter().filter_map(|argument| Flag::named(&argument.name));
    known.map(Flag::name).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn args(more: &str) -> ServerArgs {
        ServerArgs::of_reply(&format!(r#"{{"model_path": "Org/M", {more}}}"#)).unwrap()
    }

    #[test]
    fn only_listed_fields_and_the_names_of_flags_are_kept() {
        let read = args(
            r#""api_key": "hidden", "some_new_field": "hidden", "quantization": {"key": "hidden"}, "tp_size": 2,
               "launch_command": "sglang serve --api-key hidden --tp 2 --model-path http://me:hidden@host/m",
               "internal_states": [{"effective_max_running_requests_per_dp": 8, "admin_api_key": "hidden"}]"#,
        );
        assert!(!read.to_json().contains("hidden"), "{read:?}");
        assert_eq!([TpSize, PageSize].map(|flag| read.was_given(flag)), [Some(true), Some(false)]);
        assert_eq!(read.seats(), Some(8.0));
        assert_eq!(ServerArgs::of_reply(&read.to_json()), Some(read));
    }

    #[test]
    fn values_that_the_server_scaled_for_its_groups_are_the_flags_again() {
        for groups in [r#""attn_dp_size": 4"#, r#""dp_size": 4, "enable_dp_attention": true"#] {
            let flags =
                args(&format!(r#"{groups}, "chunked_prefill_size": 2048, "schedule_conservativeness": 0.3"#))
                    .flags();
            let values = [ChunkedPrefillSize, ScheduleConservativeness].map(|flag| flags.number(flag));
            assert_eq!((values, flags.engines()), ([Some(8192.0), Some(1.0)], 4));
        }
    }

    #[test]
    fn another_programs_reply_is_not_kept() {
        assert_eq!(ServerArgs::of_reply(r#"{"headers": {"authorization": "Bearer x"}}"#), None);
    }
}
