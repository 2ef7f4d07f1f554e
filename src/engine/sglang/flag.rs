//! The SGLang flags that are read or changed.

use crate::engine::flags::flags;

flags! {
    Model => "--model-path",
    ServedModelName => "--served-model-name",
    Revision => "--revision",
    DownloadDir => "--download-dir",
    Config => "--config",
    Port => "--port",
    Device => "--device",
    Dtype => "--dtype",
    Quantization => "--quantization",
    LoadFormat => "--load-format",
    IsEmbedding => "--is-embedding",
    ContextLength => "--context-length",
    MaxRunningRequests => "--max-running-requests",
    MaxQueuedRequests => "--max-queued-requests",
    ChunkedPrefillSize => "--chunked-prefill-size",
    MaxPrefillTokens => "--max-prefill-tokens",
    EnableMixedChunk => "--enable-mixed-chunk",
    PrefillDecodeInterval => "--prefill-decode-interval",
    SchedulePolicy => "--schedule-policy",
    ScheduleConservativeness => "--schedule-conservativeness",
    DisableOverlapSchedule => "--disable-overlap-schedule",
    MemFractionStatic => "--mem-fraction-static",
    MaxTotalTokens => "--max-total-tokens",
    KvCacheDtype => "--kv-cache-dtype",
    PageSize => "--page-size",
    AttentionBackend => "--attention-backend",
    DisableRadixCache => "--disable-radix-cache",
    EnableHierarchicalCache => "--enable-hierarchical-cache",
    HicacheSize => "--hicache-size",
    HicacheRatio => "--hicache-ratio",
    EnableLmcache => "--enable-lmcache",
    CpuOffloadGb => "--cpu-offload-gb",
    TpSize => "--tp-size",
    PpSize => "--pp-size",
    DpSize => "--dp-size",
    AttnDpSize => "--attn-dp-size",
    EnableDpAttention => "--enable-dp-attention",
    EpSize => "--ep-size",
    DcpSize => "--dcp-size",
    Nnodes => "--nnodes",
    DisaggregationMode => "--disaggregation-mode",
    TokenizerWorkerNum => "--tokenizer-worker-num",
    DisableCudaGraph => "--disable-cuda-graph",
    DisableDecodeCudaGraph => "--disable-decode-cuda-graph",
    DisablePrefillCudaGraph => "--disable-prefill-cuda-graph",
    CudaGraphBackendDecode => "--cuda-graph-backend-decode",
    CudaGraphConfig => "--cuda-graph-config",
    CudaGraphMaxBs => "--cuda-graph-max-bs",
    CudaGraphMaxBsDecode => "--cuda-graph-max-bs-decode",
    CudaGraphBs => "--cuda-graph-bs",
    CudaGraphBsDecode => "--cuda-graph-bs-decode",
    SpeculativeAlgorithm => "--speculative-algorithm",
    SpeculativeDraftModelPath => "--speculative-draft-model-path",
    SpeculativeNumSteps => "--speculative-num-steps",
    SpeculativeEagleTopk => "--speculative-eagle-topk",
    SpeculativeNumDraftTokens => "--speculative-num-draft-tokens",
    EnableLora => "--enable-lora",
    LoraPaths => "--lora-paths",
    MaxLorasPerBatch => "--max-loras-per-batch",
    MaxDeviceLoras => "--max-device-loras",
}

/// 1.0 renamed the flags for CUDA graphs, data-parallel attention and LoRA slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    V0,
    V1,
}

impl Flag {
    /// The only generation that accepts this flag, if not both do.
    pub fn only_in(self) -> Option<Generation> {
        use Flag::*;
        match self {
            DisableCudaGraph | CudaGraphMaxBs | CudaGraphBs | EnableDpAttention => Some(Generation::V0),
            DisableDecodeCudaGraph
            | DisablePrefillCudaGraph
            | CudaGraphBackendDecode
            | CudaGraphConfig
            | CudaGraphMaxBsDecode
            | CudaGraphBsDecode
            | AttnDpSize
            | DcpSize
            | MaxDeviceLoras
            | PrefillDecodeInterval => Some(Generation::V1),
            _ => None,
        }
    }

    /// Its name among the settings that the server reports.
    pub fn field(self) -> String {
        self.name().trim_start_matches('-').replace('-', "_")
    }
}

impl Generation {
    pub fn name(self) -> &'static str {
        match self {
            Self::V0 => "0.5",
            Self::V1 => "1.0",
        }
    }

    /// The flag that sets the largest decoding batch with a CUDA graph.
    pub fn graph_flag(self) -> Flag {
        match self {
            Self::V0 => Flag::CudaGraphMaxBs,
            Self::V1 => Flag::CudaGraphMaxBsDecode,
        }
    }

    /// The flag that turns off the CUDA graphs of decoding steps.
    pub fn eager_flag(self) -> Flag {
        match self {
            Self::V0 => Flag::DisableCudaGraph,
            Self::V1 => Flag::DisableDecodeCudaGraph,
        }
    }

    pub fn lora_flag(self) -> Flag {
        match self {
            Self::V0 => Flag::MaxLorasPerBatch,
            Self::V1 => Flag::MaxDeviceLoras,
        }
    }
}
