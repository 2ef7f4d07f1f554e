//! Which of a server's variables a restart needs, and what may be shown of them.

use std::collections::BTreeMap;

use super::harmless;
use super::placeholders::{is_variable, placeholder};
use crate::words::lists;

/// A process's environment.
pub type Variables = BTreeMap<String, String>;

/// Prefixes of the variables that an engine's libraries read.
const LIBRARY_PREFIXES: &str = "CUDA_ CUBLAS_ CUDNN_ HIP_ ROCR_ ROCM_ HSA_ AITER_ MIOPEN_ HF_ HUGGING_FACE_ \
    HUGGINGFACE_ TRANSFORMERS_ TOKENIZERS_ SAFETENSORS_ TIKTOKEN_ NCCL_ RCCL_ GLOO_ UCX_ NVSHMEM_ NIXL_ PYTORCH_ \
    TORCH_ TORCHINDUCTOR_ TORCHDYNAMO_ TRITON_ FLASHINFER_ OMP_ MKL_ KMP_ GOMP_ RAY_ LMCACHE_ MOONCAKE_ RUNAI_ \
    AWS_ MODELSCOPE_ OTEL_";
const LIBRARY_NAMES: &str = "LD_LIBRARY_PATH LD_PRELOAD PYTHONPATH PYTHONHASHSEED XDG_CACHE_HOME HTTP_PROXY \
    http_proxy HTTPS_PROXY https_proxy ALL_PROXY all_proxy NO_PROXY no_proxy REQUESTS_CA_BUNDLE SSL_CERT_FILE \
    PROMETHEUS_MULTIPROC_DIR";

/// Name parts of variables that every process in a container gets, from its image or from a Kubernetes service.
const OF_A_CONTAINER: &str = "_BUILD_ _SERVICE_HOST _SERVICE_PORT _TCP_ADDR _TCP_PORT _TCP_PROTO";

/// Variables that a login, a shell, a terminal or systemd sets anew for each session.
const SESSION_NAMES: &str = "_ PWD OLDPWD SHLVL SHELL USER LOGNAME MAIL HOSTNAME TERM TERMCAP COLORTERM COLUMNS \
    LINES LS_COLORS LESSOPEN LESSCLOSE PS1 DISPLAY WINDOW WINDOWID STY TMUX TMUX_PANE MOTD_SHOWN INVOCATION_ID \
    JOURNAL_STREAM SYSTEMD_EXEC_PID XDG_RUNTIME_DIR XDG_SEAT XDG_VTNR CONDA_SHLVL CONDA_PROMPT_MODIFIER \
    VIRTUAL_ENV_PROMPT";
const SESSION_PREFIXES: &str = "SSH_ SUDO_ XDG_SESSION_ DBUS_ VSCODE_ TERM_PROGRAM BASH_FUNC_";

/// The variables of one kind of engine. Spaces separate the names in each list.
#[derive(Clone, Copy)]
pub struct EngineVariables {
    /// The prefix of every variable that the engine itself reads.
    pub prefix: &'static str,
    /// Variables that the engine's container image sets, and that a restart does not need.
    pub of_image: &'static str,
    /// Variables whose value is one of the engine's own options.
    pub choices: &'static str,
    pub paths: &'static str,
    pub addresses: &'static str,
}

impl EngineVariables {
    /// The variables of the engine and its libraries, and any other that a server started from `shell` would
    /// lack or get with another value.
    pub fn to_restore(self, server: &Variables, shell: &Variables) -> Vec<(String, String)> {
        let is_lost = |name: &str, value| shell.get(name) != Some(value) && !is_of_a_session(name);
        let needed =
            server.iter().filter(|(name, value)| self.is_needed(name, value) || is_lost(name, value));
        needed.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// The engine and library variables that this server lacks, but would inherit if started from `shell`.
    pub fn to_unset(self, server: &Variables, shell: &Variables) -> Vec<String> {
        let added =
            shell.iter().filter(|(name, value)| self.is_needed(name, value) && !server.contains_key(*name));
        added.map(|(name, _)| name.clone()).collect()
    }

    /// A variable's text in a restart command: its value if that is known to be harmless, else a placeholder. `None`
    /// for other programs' variables, since a shell may have dozens and each placeholder must be filled in.
    pub fn shown(self, name: &str, value: &str) -> Option<String> {
        if is_variable(name) && self.is_harmless(name, value) {
            Some(value.to_owned())
        } else {
            self.is_needed(name, value).then(|| placeholder(name))
        }
    }

    fn is_harmless(self, name: &str, value: &str) -> bool {
        let is_in = |all: &[&str]| all.iter().any(|list| lists(list, name));
        if is_in(&[harmless::CHOICES, harmless::PATHS, self.choices, self.paths]) {
            harmless::is_choice_or_path(value)
        } else if is_in(&[harmless::ADDRESSES, self.addresses]) {
            harmless::is_host(value)
        } else {
            value.is_empty()
                || harmless::is_switch(name, value)
                || self.is_read(name) && harmless::is_quantity(name, value)
        }
    }

    fn is_needed(self, name: &str, value: &str) -> bool {
        self.is_read(name) && !self.is_of_a_container(name, value)
    }

    /// Whether the engine or one of its libraries reads it.
    fn is_read(self, name: &str) -> bool {
        is_variable(name)
            && (name.starts_with(self.prefix)
                || lists(LIBRARY_NAMES, name)
                || lists_start(LIBRARY_PREFIXES, name))
    }

    fn is_of_a_container(self, name: &str, value: &str) -> bool {
        let describes_image =
            name.ends_with("_VERSION") && !name.starts_with(self.prefix) && !name.starts_with("HSA_");
        let links_service = name.contains("_PORT") && value.starts_with("tcp://");
        let mut parts = OF_A_CONTAINER.split(' ').chain(self.of_image.split_whitespace());
        describes_image || links_service || parts.any(|part| name.contains(part))
    }
}

fn is_of_a_session(name: &str) -> bool {
    lists(SESSION_NAMES, name) || lists_start(SESSION_PREFIXES, name)
}

fn lists_start(prefixes: &str, name: &str) -> bool {
    prefixes.split_whitespace().any(|prefix| name.starts_with(prefix))
}
