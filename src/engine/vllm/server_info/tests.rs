use super::*;

fn reply(config: Value) -> String {
    json!({ "vllm_config": config, "vllm_env": { "VLLM_HOST_IP": "private" }, "system_env": { "env_vars": "private" } })
        .to_string()
}

fn config() -> Value {
    json!({
        "model_config": { "model": "Org/M", "dtype": "torch.bfloat16", "quantization": null, "enforce_eager": false,
                          "hf_token": "private", "hf_overrides": { "login": "private" } },
        "scheduler_config": { "max_num_seqs": 256, "max_num_active_seqs": 32, "max_num_batched_tokens": 8192,
                              "max_num_scheduled_tokens": 8192, "long_prefill_token_threshold": 1024 },
        "parallel_config": { "tensor_parallel_size": 2, "_api_process_count": 4,
                             "ray_runtime_env": { "env_vars": { "model": "private" } } },
        "offload_config": { "uva": { "cpu_offload_gb": 35.0 } },
        "device_config": { "device": "cuda" },
        "compilation_config": { "cudagraph_mode": [2, 1] },
        "lora_config": { "max_loras": 4 },
        "speculative_config": { "method": "ngram", "model": null, "num_speculative_tokens": 3,
                                "target_model_config": { "hf_token": "private" } },
        "kv_transfer_config": { "kv_connector": "NixlConnector", "kv_role": "kv_both",
                                "kv_connector_extra_config": { "pin": 1234 } },
        "additional_config": { "password": 1234, "model": "https://me:private@registry/m" },
    })
}

fn read(config: Value) -> Arguments {
    parse(&essentials(&reply(config)).unwrap()).unwrap()
}

#[test]
fn the_json_form_gives_the_limits_that_no_metric_does() {
    let arguments = read(config());
    for (flag, expected) in [
        (Flag::Dtype, Some("bfloat16")),
        (Flag::Quantization, None),
        (Flag::MaxNumSeqs, Some("256")),
        (Flag::MaxNumActiveSeqs, Some("32")),
        (Flag::MaxNumScheduledTokens, None),
        (Flag::LongPrefillTokenThreshold, Some("1024")),
        (Flag::TensorParallelSize, Some("2")),
        (Flag::ApiServerCount, Some("4")),
        (Flag::CpuOffloadGb, Some("35.0")),
        (Flag::EnableLora, Some("")),
        (Flag::MaxLoras, Some("4")),
        (Flag::CompilationConfig, None),
        (Flag::SpeculativeConfig, Some(r#"{"method":"ngram","num_speculative_tokens":3}"#)),
        (Flag::KvTransferConfig, Some(r#"{"kv_connector":"NixlConnector","kv_role":"kv_both"}"#)),
    ] {
        assert_eq!(arguments.text(flag), expected, "{flag:?}");
    }
}

#[test]
fn what_is_recorded_has_no_secret_and_loses_no_setting() {
    let kept = essentials(&reply(config())).unwrap();
    assert!(!kept.contains("private") && !kept.contains("1234"), "{kept}");
    assert_eq!(parse(&kept), parse(&reply(config())));
}

#[test]
fn the_text_form_is_the_engines_line() {
    let line = "model='Org/M', speculative_config=None, hf_token='private', tensor_parallel_size=2, \
                enforce_eager=True, compilation_config={'cache_dir': 'private'}";
    assert!(!essentials(&reply(line.into())).unwrap().contains("private"));
    let arguments = read(line.into());
    assert_eq!(arguments.number(Flag::TensorParallelSize), Some(2.0));
    assert_eq!((arguments.switch(Flag::EnforceEager), arguments.text(Flag::MaxNumSeqs)), (Some(true), None));
}

#[test]
fn graphs_that_eager_mode_turned_off_are_not_put_down_to_the_compiler_too() {
    let configured_off = |eager: bool| {
        let mut config = config();
        config["compilation_config"]["cudagraph_mode"] = 0.into();
        config["model_config"]["enforce_eager"] = eager.into();
        read(config).text(Flag::CompilationConfig).is_some()
    };
    assert!(configured_off(false) && !configured_off(true));
}

#[test]
fn another_servers_reply_is_not_recorded() {
    for reply in
        ["<html>Sign in</html>", r#"{"model_path": "m", "api_key": "private"}"#, r#"{"vllm_config": [1]}"#]
    {
        assert_eq!(essentials(reply), None, "{reply}");
    }
}
