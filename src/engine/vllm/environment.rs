//! Which of a server's variables a restart needs, and what may be shown of them.

mod harmless;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::secrets::{is_variable, placeholder};
use crate::words::lists;

pub type Variables = BTreeMap<String, String>;

/// The starts of the names that vLLM and its libraries read.
const STACK_PREFIXES: &str = "VLLM_ CUDA_ CUBLAS_ CUDNN_ HIP_ ROCR_ ROCM_ HSA_ AITER_ MIOPEN_ HF_ HUGGING_FACE_ \
    HUGGINGFACE_ TRANSFORMERS_ TOKENIZERS_ SAFETENSORS_ TIKTOKEN_ NCCL_ RCCL_ GLOO_ UCX_ NVSHMEM_ NIXL_ PYTORCH_ \
    TORCH_ TORCHINDUCTOR_ TORCHDYNAMO_ TRITON_ FLASHINFER_ OMP_ MKL_ KMP_ GOMP_ RAY_ LMCACHE_ MOONCAKE_ RUNAI_ \
    AWS_ MODELSCOPE_ OTEL_";
const STACK_NAMES: &str = "LD_LIBRARY_PATH LD_PRELOAD PYTHONPATH PYTHONHASHSEED XDG_CACHE_HOME HTTP_PROXY \
    http_proxy HTTPS_PROXY https_proxy ALL_PROXY all_proxy NO_PROXY no_proxy REQUESTS_CA_BUNDLE SSL_CERT_FILE \
    PROMETHEUS_MULTIPROC_DIR";

/// Parts of names that an image, or a Kubernetes service called `vllm`, gives to every process in a container.
const OF_A_CONTAINER: &str =
    "VLLM_USAGE_SOURCE VLLM_IMAGE_TAG _BUILD_ _SERVICE_HOST _SERVICE_PORT _TCP_ADDR _TCP_PORT _TCP_PROTO";

/// What a login, a shell, a terminal or systemd sets anew for each session.
const SESSION_NAMES: &str = "_ PWD OLDPWD SHLVL SHELL USER LOGNAME MAIL HOSTNAME TERM TERMCAP COLORTERM COLUMNS \
    LINES LS_COLORS LESSOPEN LESSCLOSE PS1 DISPLAY WINDOW WINDOWID STY TMUX TMUX_PANE MOTD_SHOWN INVOCATION_ID \
    JOURNAL_STREAM SYSTEMD_EXEC_PID XDG_RUNTIME_DIR XDG_SEAT XDG_VTNR CONDA_SHLVL CONDA_PROMPT_MODIFIER \
    VIRTUAL_ENV_PROMPT";
const SESSION_PREFIXES: &str = "SSH_ SUDO_ XDG_SESSION_ DBUS_ VSCODE_ TERM_PROGRAM BASH_FUNC_";

/// The stack's variables, and any other that a server started from `shell` would lack or get with another value.
pub fn to_restore(server: &Variables, shell: &Variables) -> Vec<(String, String)> {
    let is_lost = |name: &str, value| shell.get(name) != Some(value) && !is_of_a_session(name);
    let needed = server.iter().filter(|(name, value)| is_needed(name, value) || is_lost(name, value));
    needed.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The stack's variables that a server started from `shell` would get, and that this one lacks.
pub fn to_unset(server: &Variables, shell: &Variables) -> Vec<String> {
    let added = shell.iter().filter(|(name, value)| is_needed(name, value) && !server.contains_key(*name));
    added.map(|(name, _)| name.clone()).collect()
}

/// What a restart command has for a variable: its value if that is known to be harmless, else a placeholder
/// that asks for it by name. `None` for another program's, of which a shell may have dozens to ask for.
pub fn shown(name: &str, value: &str) -> Option<String> {
    if is_variable(name) && harmless::is_known(name, value) {
        Some(value.to_owned())
    } else {
        is_needed(name, value).then(|| placeholder(name))
    }
}

fn is_needed(name: &str, value: &str) -> bool {
    is_of_the_stack(name) && !is_of_a_container(name, value)
}

fn is_of_the_stack(name: &str) -> bool {
    is_variable(name) && (lists(STACK_NAMES, name) || lists_start(STACK_PREFIXES, name))
}

fn is_of_a_container(name: &str, value: &str) -> bool {
    let describes_image =
        name.ends_with("_VERSION") && !name.starts_with("VLLM_") && !name.starts_with("HSA_");
    let links_service = name.contains("_PORT") && value.starts_with("tcp://");
    describes_image || links_service || OF_A_CONTAINER.split(' ').any(|part| name.contains(part))
}

fn is_of_a_session(name: &str) -> bool {
    lists(SESSION_NAMES, name) || lists_start(SESSION_PREFIXES, name)
}

fn lists_start(prefixes: &str, name: &str) -> bool {
    prefixes.split_whitespace().any(|prefix| name.starts_with(prefix))
}
