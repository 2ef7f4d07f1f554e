//! The variables and values that are known to hold no secret, whichever engine runs.

use super::names::{is_secret, may_be_webhook};
use super::text::redact_line;
use crate::words::{is_unprintable, lists};

/// Variables that choose among a program's own options, or name devices.
pub const CHOICES: &str = "
    CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUDA_MODULE_LOADING CUDA_ARCH_LIST CUBLAS_WORKSPACE_CONFIG
    NVIDIA_VISIBLE_DEVICES NVIDIA_DRIVER_CAPABILITIES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_ARCHS
    TORCH_CUDA_ARCH_LIST FLASHINFER_CUDA_ARCH_LIST PYTORCH_ROCM_ARCH PYTORCH_ALLOC_CONF
    PYTORCH_CUDA_ALLOC_CONF PYTORCH_HIP_ALLOC_CONF TORCH_LOGS TORCH_CPP_LOG_LEVEL TORCH_DISTRIBUTED_DEBUG
    MIOPEN_FIND_MODE FLASHINFER_LOGGING_LEVEL TRANSFORMERS_VERBOSITY HF_HUB_VERBOSITY

    NCCL_DEBUG NCCL_DEBUG_SUBSYS NCCL_ALGO NCCL_PROTO NCCL_NET NCCL_NET_PLUGIN NCCL_TUNER_PLUGIN
    NCCL_P2P_LEVEL NCCL_NET_GDR_LEVEL NCCL_IB_HCA NCCL_SOCKET_IFNAME NCCL_SOCKET_FAMILY GLOO_SOCKET_IFNAME
    UCX_TLS UCX_LOG_LEVEL UCX_NET_DEVICES UCX_MEMTYPE_CACHE NIXL_LOG_LEVEL NVSHMEM_HCA_LIST
    NVSHMEM_REMOTE_TRANSPORT FI_PROVIDER

    OMP_PROC_BIND OMP_PLACES OMP_WAIT_POLICY OMP_SCHEDULE KMP_AFFINITY GOMP_CPU_AFFINITY MKL_THREADING_LAYER
    OPENBLAS_NUM_THREADS MAX_JOBS PYTHONHASHSEED LANG LC_ALL LC_CTYPE TZ CONDA_DEFAULT_ENV NO_PROXY no_proxy
    AWS_REGION AWS_DEFAULT_REGION AWS_PROFILE OTEL_SERVICE_NAME OTEL_EXPORTER_OTLP_TRACES_PROTOCOL
    LMCACHE_LOG_LEVEL LMCACHE_REMOTE_SERDE";

/// Variables that name files and folders.
pub const PATHS: &str = "
    PATH HOME TMPDIR LD_LIBRARY_PATH LD_PRELOAD LIBRARY_PATH CPATH CC CXX PYTHONPATH PYTHONHOME VIRTUAL_ENV
    CONDA_PREFIX XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME REQUESTS_CA_BUNDLE CURL_CA_BUNDLE SSL_CERT_FILE
    SSL_CERT_DIR PROMETHEUS_MULTIPROC_DIR

    HF_HOME HF_HUB_CACHE HF_XET_CACHE HF_ASSETS_CACHE HF_DATASETS_CACHE HF_MODULES_CACHE HF_TOKEN_PATH
    HUGGINGFACE_HUB_CACHE TRANSFORMERS_CACHE MODELSCOPE_CACHE TIKTOKEN_CACHE_DIR TIKTOKEN_RS_CACHE_DIR
    TIKTOKEN_ENCODINGS_BASE

    CUDA_HOME CUDA_PATH CUDA_CACHE_PATH CUDA_MPS_PIPE_DIRECTORY ROCM_HOME ROCM_PATH HIP_PATH TORCH_HOME
    TORCH_EXTENSIONS_DIR TORCHINDUCTOR_CACHE_DIR TRITON_HOME TRITON_CACHE_DIR TRITON_PTXAS_PATH
    FLASHINFER_WORKSPACE_BASE FLASHINFER_CUBIN_DIR NCCL_TOPO_FILE NCCL_DEBUG_FILE NCCL_CONF_FILE RAY_TMPDIR
    LMCACHE_CONFIG_FILE MOONCAKE_CONFIG_PATH AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE AWS_CA_BUNDLE
    AWS_WEB_IDENTITY_TOKEN_FILE";

/// Variables that name a host. With a login, a path or a query they may hold a secret.
pub const ADDRESSES: &str = "
    HTTP_PROXY http_proxy HTTPS_PROXY https_proxy ALL_PROXY all_proxy HF_ENDPOINT AWS_ENDPOINT_URL RAY_ADDRESS
    MASTER_ADDR LMCACHE_REMOTE_URL OTEL_EXPORTER_OTLP_ENDPOINT OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";

const SWITCH_VALUES: &str = "0 1 true false on off yes no auto";
/// Words that mark a variable as a switch, even if its name also mentions a token or a key.
const SWITCH_WORDS: &str = "USE ENABLE DISABLE ALLOW SKIP";

/// Words in a name that mark a numeric value as a quantity, and not a code or an account number.
const QUANTITY_WORDS: &str = "SIZE BUFFSIZE BYTES KB MB GB SPACE LEN MAX MIN NUM COUNT LIMIT THRESHOLD THREADS \
    NTHREADS TOKENS TIMEOUT INTERVAL MS SEC SECONDS RATIO FRACTION PORT VERSION";
/// A number with at most this many digits could be guessed, so it is not treated as a secret.
const GUESSABLE_DIGITS: usize = 3;

pub fn is_choice_or_path(value: &str) -> bool {
    !may_be_webhook(value) && is_plain(value)
}

pub fn is_host(value: &str) -> bool {
    let is_bare = |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
    value.trim_end_matches('/').splitn(2, "://").all(is_bare) && is_plain(value)
}

fn is_plain(value: &str) -> bool {
    !value.contains(|c| is_unprintable(c) || c == char::REPLACEMENT_CHARACTER) && redact_line(value) == value
}

pub fn is_switch(name: &str, value: &str) -> bool {
    lists(SWITCH_VALUES, &value.to_ascii_lowercase()) && (!is_secret(name) || has_word(name, SWITCH_WORDS))
}

pub fn is_quantity(name: &str, value: &str) -> bool {
    let number = value.trim_start_matches('-').trim_end_matches(['k', 'K', 'm', 'M', 'g', 'G']);
    let is_number = !number.is_empty() && number.chars().all(|c| c.is_ascii_digit() || c == '.');
    is_number && !is_secret(name) && (number.len() <= GUESSABLE_DIGITS || has_word(name, QUANTITY_WORDS))
}

fn has_word(name: &str, words: &str) -> bool {
    name.to_ascii_uppercase().split('_').any(|word| lists(words, word))
}
