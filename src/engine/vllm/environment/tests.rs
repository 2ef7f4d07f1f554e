use super::VARIABLES;
use crate::secrets::environment::Variables;

fn variables(assignments: &str) -> Variables {
    let split = |word: String| word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
    shlex::split(assignments).unwrap().into_iter().filter_map(split).collect()
}

#[test]
fn a_value_that_is_not_known_to_be_harmless_is_asked_for_by_name() {
    let unknown = r#"VLLM_API_KEY=1 VLLM_API_KEY_2=123 AWS_BEARER_TOKEN_BEDROCK=a HTTPS_PROXY=me:pw@host
        https_proxy=http://me:12/ab@host HTTP_PROXY=token@host RAY_JOB_HEADERS='{"Cookie": "a=b"}' VLLM_A=word
        VLLM_NOTIFY=https://hooks/T0/B0/x VLLM_HOOK_PATH=/T0/B0/x HF_ENDPOINT=https://hub/x VLLM_CODE=482913
        RAY_ADDRESS='ray://head?a=b' HF_HOME=s3://me:pw@store NCCL_DEBUG=me:pw@host AWS_ACCOUNT_ID=123456789012
        VLLM_SECRET_SIZE=482913 OTEL_EXPORTER_OTLP_HEADERS=a=b"#;
    for (name, value) in variables(unknown) {
        let asked = format!("<secret:{name}>");
        assert_eq!(VARIABLES.shown(&name, &value).as_ref(), Some(&asked));
        assert_eq!(VARIABLES.shown(&name, &asked), Some(asked));
    }
}

#[test]
fn switches_sizes_choices_paths_and_hosts_are_shown() {
    let known =
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True VLLM_USE_RUST_FRONTEND=1 VLLM_ATTENTION_BACKEND=TRITON_ATTN
        CUDA_VISIBLE_DEVICES=GPU-8932f937-d72c,1 TORCH_CUDA_ARCH_LIST='8.0;9.0+PTX' NCCL_IB_GID_INDEX=3
        PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True VLLM_MULTI_STREAM_GEMM_TOKEN_THRESHOLD=1024
        HSA_OVERRIDE_GFX_VERSION=11.0.0 HF_HUB_DISABLE_IMPLICIT_TOKEN=1 VLLM_ENABLE_FUSE_PASS=0 VLLM_PLUGINS=
        HF_HOME='my models' PATH=/bin:/opt/python@3.11/bin https_proxy=http://proxy:3128/ VLLM_HOST_IP=::1
        no_proxy=.svc,10.0.0.0/8 MY_SWITCH=on";
    for (name, value) in variables(known) {
        assert_eq!(VARIABLES.shown(&name, &value), Some(value), "{name}");
    }
}

#[test]
fn another_programs_value_is_never_shown() {
    for (name, value) in
        variables("GITHUB_TOKEN=a MY_MODE=a MY_PORT=4711 'VLLM_;x=1' VLLM_PORT=tcp://10.0.0.1:80")
    {
        assert_eq!(VARIABLES.shown(&name, &value), None, "{name}");
    }
}

#[test]
fn only_what_the_shell_has_too_or_a_session_sets_goes_unsaid() {
    let both = "TORCH_CUDA_ARCH_LIST=9.0 CUDA_VERSION=12 HOME=/root";
    let server = variables(&format!(
        "{both} NCCL_VERSION=2 MY_BUILD_ID=a DB_SERVICE_HOST=a WINDOW_SIZE=a XDG_CONFIG_HOME=/a _MINE=a my.own=a \
         SSH_TTY=a PWD=/a _=/a"
    ));
    let shell = variables(&format!("{both} CUDA_VISIBLE_DEVICES=1 EDITOR=vi"));
    let names: Vec<_> = VARIABLES.to_restore(&server, &shell).into_iter().map(|(name, _)| name).collect();
    assert_eq!(
        names.join(" "),
        "DB_SERVICE_HOST MY_BUILD_ID NCCL_VERSION TORCH_CUDA_ARCH_LIST WINDOW_SIZE XDG_CONFIG_HOME _MINE my.own"
    );
    assert_eq!(VARIABLES.to_unset(&server, &shell), ["CUDA_VISIBLE_DEVICES"]);
}
