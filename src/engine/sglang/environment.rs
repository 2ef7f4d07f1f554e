//! SGLang's own environment variables.

use crate::secrets::environment::EngineVariables;

pub const VARIABLES: EngineVariables = EngineVariables {
    // Older variables start with `SGL_`, and newer ones with `SGLANG_`.
    prefix: "SGL",
    of_image: "",
    choices: "SGLANG_PP_LAYER_PARTITION SGLANG_PLUGINS SGLANG_PLATFORM",
    paths: "SGLANG_CACHE_DIR SGLANG_DG_CACHE_DIR SGLANG_TORCH_PROFILER_DIR SGLANG_MOE_CONFIG_DIR
        SGLANG_LOGGING_CONFIG_PATH SGLANG_NCCL_SO_PATH SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR",
    addresses: "SGLANG_HOST_IP",
};
