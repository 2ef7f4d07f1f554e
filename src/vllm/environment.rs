//! Which of a server's variables a restart command carries. Any other may hold a secret under any name.

use std::collections::BTreeMap;

use super::secrets::{is_variable, redact_environment};

const KEPT_PREFIXES: &[&str] = &[
    "VLLM_",
    "CUDA_",
    "HIP_",
    "ROCR_",
    "HSA_",
    "HF_",
    "HUGGING_FACE_",
    "HUGGINGFACE_",
    "TRANSFORMERS_",
    "TOKENIZERS_",
    "TIKTOKEN_",
    "NCCL_",
    "RCCL_",
    "GLOO_",
    "UCX_",
    "NVSHMEM_",
    "PYTORCH_",
    "TORCH_",
    "TORCHINDUCTOR_",
    "TRITON_",
    "FLASHINFER_",
    "OMP_",
    "MKL_",
    "RAY_",
    "LMCACHE_",
    "RUNAI_",
    "AWS_",
    "MODELSCOPE_",
];
const KEPT_NAMES: &[&str] = &[
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "PYTHONPATH",
    "PYTHONHASHSEED",
    "XDG_CACHE_HOME",
    "HTTP_PROXY",
    "http_proxy",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "PROMETHEUS_MULTIPROC_DIR",
    "OTEL_SERVICE_NAME",
];

/// Parts of names that vLLM, its images or a Kubernetes service called `vllm` set by themselves.
const AUTOMATIC: &[&str] = &[
    "VLLM_USAGE_SOURCE",
    "VLLM_IMAGE_TAG",
    "PYTORCH_NVML_BASED_CUDA_CHECK",
    "_BUILD_",
    "_ARCH_LIST",
    "_SERVICE_HOST",
    "_SERVICE_PORT",
    "_TCP_ADDR",
    "_TCP_PORT",
    "_TCP_PROTO",
];

/// The starts of names that a login, a terminal or systemd sets anew for each session.
const OF_A_SESSION: &[&str] = &[
    "PWD",
    "OLDPWD",
    "SHLVL",
    "TERM",
    "COLORTERM",
    "COLUMNS",
    "LINES",
    "LS_COLORS",
    "PS1",
    "DISPLAY",
    "WINDOW",
    "STY",
    "TMUX",
    "SSH_",
    "SUDO_",
    "XDG_",
    "DBUS_",
    "VSCODE_",
    "MOTD_SHOWN",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
];

/// The variables that a restart needs, in order of name and without their secrets.
pub fn kept(vars: impl Iterator<Item = (String, String)>) -> Vec<(String, String)> {
    let mut kept =
        redact_environment(vars.filter(|(name, value)| is_needed(name) && !is_automatic(name, value)));
    kept.sort();
    kept
}

/// The names of the others that a restart would lose, as the shell that runs it lacks them or has another value.
pub fn left_out(server: &BTreeMap<String, String>, shell: &BTreeMap<String, String>) -> Vec<String> {
    let is_lost = |(name, value): &(&String, &String)| {
        is_variable(name)
            && shell.get(*name) != Some(value)
            && !is_needed(name)
            && !is_automatic(name, value)
            && !OF_A_SESSION.iter().any(|start| name.starts_with(start))
    };
    server.iter().filter(is_lost).map(|(name, _)| name.clone()).collect()
}

fn is_needed(name: &str) -> bool {
    is_variable(name)
        && (KEPT_NAMES.contains(&name) || KEPT_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
}

fn is_automatic(name: &str, value: &str) -> bool {
    let describes_image =
        name.ends_with("_VERSION") && !name.starts_with("VLLM_") && !name.starts_with("HSA_");
    let links_service = name.contains("_PORT") && value.starts_with("tcp://");
    describes_image || links_service || AUTOMATIC.iter().any(|part| name.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_keeps_what_a_restart_needs() {
        let vars = "VLLM_API_KEY=one HOME=/root CUDA_VISIBLE_DEVICES=0,1 CUDA_VERSION=12 VLLM_USAGE_SOURCE=image \
                HF_ENDPOINT=https://u:two@hub VLLM_PORT=tcp://10.0.0.1:80 VLLM_SERVICE_HOST=10.0.0.1 VLLM_;x=1 \
                GITHUB_TOKEN=three AWS_SECRET_ACCESS_KEY=four VLLM_MAX_TOKENIZE_TOKENS=9 no_proxy=hub";
        let vars = vars
            .split(' ')
            .map(|var| var.split_once('=').unwrap())
            .map(|(a, b)| (a.to_owned(), b.to_owned()));
        let once = kept(vars);
        assert_eq!(
            once.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
            [
                "AWS_SECRET_ACCESS_KEY=<secret:AWS_SECRET_ACCESS_KEY>",
                "CUDA_VISIBLE_DEVICES=0,1",
                "HF_ENDPOINT=https://u:<secret:HF_ENDPOINT_PASSWORD>@hub",
                "VLLM_API_KEY=<secret:VLLM_API_KEY>",
                "VLLM_MAX_TOKENIZE_TOKENS=9",
                "no_proxy=hub",
            ]
        );
        assert_eq!(kept(once.clone().into_iter()), once);
    }
}
