//! The vLLM flags that are read or changed.

use crate::engine::flags::flags;
use crate::serving::Version;

flags! {
    MaxNumSeqs => "--max-num-seqs",
    MaxNumActiveSeqs => "--max-num-active-seqs",
    MaxNumBatchedTokens => "--max-num-batched-tokens",
    MaxNumScheduledTokens => "--max-num-scheduled-tokens",
    LongPrefillTokenThreshold => "--long-prefill-token-threshold",
    MaxModelLen => "--max-model-len",
    GpuMemoryUtilization => "--gpu-memory-utilization",
    KvCacheMemoryBytes => "--kv-cache-memory-bytes",
    NumGpuBlocksOverride => "--num-gpu-blocks-override",
    KvCacheDtype => "--kv-cache-dtype",
    KvOffloadingSize => "--kv-offloading-size",
    KvOffloadingBackend => "--kv-offloading-backend",
    EnableCumemAllocator => "--enable-cumem-allocator",
    BlockSize => "--block-size",
    EnablePrefixCaching => "--enable-prefix-caching",
    PrefixCacheRetentionInterval => "--prefix-cache-retention-interval",
    EnableChunkedPrefill => "--enable-chunked-prefill",
    Dtype => "--dtype",
    Quantization => "--quantization",
    LoadFormat => "--load-format",
    TensorParallelSize => "--tensor-parallel-size",
    PipelineParallelSize => "--pipeline-parallel-size",
    DataParallelSize => "--data-parallel-size",
    EnableExpertParallel => "--enable-expert-parallel",
    ApiServerCount => "--api-server-count",
    EnableLora => "--enable-lora",
    MaxLoras => "--max-loras",
    MaxCpuLoras => "--max-cpu-loras",
    EnforceEager => "--enforce-eager",
    OptimizationLevel => "--optimization-level",
    CompilationConfig => "--compilation-config",
    SpeculativeConfig => "--speculative-config",
    CpuOffloadGb => "--cpu-offload-gb",
    KvTransferConfig => "--kv-transfer-config",
    PerformanceMode => "--performance-mode",
    Model => "--model",
    Runner => "--runner",
    Convert => "--convert",
    Task => "--task",
    Config => "--config",
    Revision => "--revision",
    DownloadDir => "--download-dir",
    Port => "--port",
    DecodeContextParallelSize => "--decode-context-parallel-size",
    DataParallelSizeLocal => "--data-parallel-size-local",
    DataParallelRank => "--data-parallel-rank",
    DataParallelStartRank => "--data-parallel-start-rank",
    DataParallelMultiPortExternalLb => "--data-parallel-multi-port-external-lb",
    Nnodes => "--nnodes",
    EnableElasticEp => "--enable-elastic-ep",
    EnableFaultTolerance => "--enable-fault-tolerance",
    AttentionBackend => "--attention-backend",
    AttentionConfig => "--attention-config",
    LanguageModelOnly => "--language-model-only",
    MaxCudagraphCaptureSize => "--max-cudagraph-capture-size",
    CudagraphCaptureSizes => "--cudagraph-capture-sizes",
    CudaGraphSizes => "--cuda-graph-sizes",
}

impl Flag {
    /// The first version that accepts the flag. Given only for flags that came after 0.6 and that a fix may set.
    pub fn since(self) -> Option<Version> {
        let (minor, patch) = match self {
            Self::MaxNumActiveSeqs => (31, 0),
            Self::PrefixCacheRetentionInterval => (29, 0),
            Self::MaxNumScheduledTokens => (26, 0),
            Self::OptimizationLevel => (12, 0),
            Self::AttentionBackend => (13, 0),
            Self::MaxCudagraphCaptureSize | Self::CudagraphCaptureSizes => (11, 1),
            Self::KvOffloadingSize | Self::KvOffloadingBackend => (11, 1),
            Self::KvCacheMemoryBytes | Self::DecodeContextParallelSize => (10, 2),
            Self::ApiServerCount => (9, 2),
            Self::CudaGraphSizes => (9, 0),
            Self::DataParallelSize | Self::SpeculativeConfig => (8, 5),
            Self::EnableExpertParallel => (8, 0),
            Self::LongPrefillTokenThreshold => (7, 3),
            _ => return None,
        };
        Some(Version::new(minor, patch))
    }

    /// The first version that no longer accepts the flag.
    pub fn gone(self) -> Option<Version> {
        (self == Self::CudaGraphSizes).then_some(Version::new(13, 0))
    }
}
