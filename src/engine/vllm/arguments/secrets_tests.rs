use super::*;
use crate::engine::flags::secrets::{redact_command, redact_command_beside};
use crate::secrets::redact_line;

fn redact(flags: &str) -> String {
    let once = redact_command::<Flag>(shlex::split(&format!("vllm serve M {flags}")).unwrap());
    assert_eq!(redact_command::<Flag>(once.clone()), once, "not idempotent");
    once[3..].join(" ")
}

#[test]
fn keys_and_tokens_are_replaced_in_every_spelling() {
    for (flags, expected) in [
        ("--api-key one two --port 1", "--api-key <secret:VLLM_API_KEY> <secret:VLLM_API_KEY_2> --port 1"),
        ("--api_key=a=b", "--api_key=<secret:VLLM_API_KEY>"),
        ("--api-k one --hf-tok two", "--api-k <secret:VLLM_API_KEY> --hf-tok <secret:HF_TOKEN>"),
        ("--ssl-keyfile-password one", "--ssl-keyfile-password <secret:SSL_KEYFILE_PASSWORD>"),
        ("--watermark-config.key 7", "--watermark-config.key <secret:WATERMARK_CONFIG_KEY>"),
    ] {
        assert_eq!(redact(flags), expected);
    }
}

#[test]
fn secrets_are_found_inside_values() {
    let token = format!("hf_{}", "x".repeat(34));
    for (value, expected) in [
        (r#"{"a": {"password": "o\"ne", "n": 1}}"#, r#"{"a": {"password": "<secret:X_PASSWORD>", "n": 1}}"#),
        (
            r#"{"key":7,"clientSecret":"cut"#,
            r#"{"key":<secret:X_KEY>,"clientSecret":"<secret:X_CLIENTSECRET>"#,
        ),
        (r#"{"a":"{\"token\":\"one\"}"}"#, r#"{"a":"{\"token\":\"<secret:X_TOKEN>\"}"}"#),
        ("redis://:p@ss@cache:6379/0", "redis://:<secret:X_PASSWORD>@cache:6379/0"),
        ("https://me:12/ab@host", "https://me:<secret:X_PASSWORD>@host"),
        ("https://me:p@s/s@host", "https://me:<secret:X_PASSWORD>@host"),
        ("me:12/ab@host", "me:<secret:X_PASSWORD>@host"),
        ("me:o:ne@host", "me:<secret:X_PASSWORD>@host"),
        ("https://host/a?code=hunter2&v=2", "https://host/a?code=<secret:X_CODE>&v=2"),
        ("Cookie: a=one; b=two", "Cookie: <secret:X_TOKEN>"),
        ("Authorization: Custom one", "Authorization: <secret:X_TOKEN>"),
        (r#"{"api_key_2":"one"}"#, r#"{"api_key_2":"<secret:X_API_KEY_2>"}"#),
        (r#"{"bearer_token_eu":"one"}"#, r#"{"bearer_token_eu":"<secret:X_BEARER_TOKEN_EU>"}"#),
        (r#"{"headers":{"X-A":"one"},"b":"c"}"#, r#"{"headers":{"X-A":"<secret:X_X_A>"},"b":"c"}"#),
        ("https://one@host/?sig=two&n=é", "https://<secret:X_PASSWORD>@host/?sig=<secret:X_SIG>&n=é"),
        ("s3://id:o/n+e@bucket/a", "s3://id:<secret:X_PASSWORD>@bucket/a"),
        ("Authorization: Bearer one", "Authorization: Bearer <secret:X_TOKEN>"),
        ("Authorization: basic one", "Authorization: basic <secret:X_TOKEN>"),
        (
            r#"["X-Api-Key: one", "bearer two"]"#,
            r#"["X-Api-Key: <secret:X_TOKEN>", "bearer <secret:X_TOKEN_2>"]"#,
        ),
        (r#"{"sessionToken":"one"}"#, r#"{"sessionToken":"<secret:X_SESSIONTOKEN>"}"#),
        (r"redis:\/\/:one@cache", r"redis:\/\/:<secret:X_PASSWORD>@cache"),
        ("passPhrase=one", "passPhrase=<secret:X_PASSPHRASE>"),
        ("me:one@otel:4317", "me:<secret:X_PASSWORD>@otel:4317"),
        (&format!("sk-proj-{}", "aB3cD4eF5_".repeat(15)), "<secret:API_KEY>"),
        (&token, "<secret:HF_TOKEN>"),
    ] {
        assert_eq!(redact(&format!("--x '{value}'")), format!("--x {expected}"));
    }
}

#[test]
fn a_password_may_hold_a_quote() {
    assert_eq!(redact(r#"--x "https://me:o'ne@host""#), "--x https://me:<secret:X_PASSWORD>@host");
}

#[test]
fn lookalikes_are_kept() {
    let flags = "--max-num-batched-tokens 8 --tokenizer T --ssl-keyfile /k.pem --long-prefill-token-threshold 4 \
                 --max-prompt-adapter-token 1 --hf-token --x http://host/a@b --y image:tag@sha256:12ab \
                 --allowed-headers a --watermark-config.key_file k -cc.inductor_passes.my_pass a.b";
    assert_eq!(redact(flags), flags);
    let json =
        r#"{"eos_token": "</s>", "padToken": "a key: b", "num_speculative_tokens": 3, "api_key": null}"#;
    assert_eq!(redact(&format!("--x '{json}'")), format!("--x {json}"));
}

#[test]
fn the_compilers_passes_and_the_keys_of_maps_are_no_secrets() {
    for (flag, json) in [
        ("-cc", r#"{"inductor_passes": {"post_grad_custom_post_pass": "a.b", "my_pass": "a.c"}}"#),
        ("--x", r#"{"post_grad_custom_pre_pass": "a.b", "sort_key": "a", "think_token": "<think>"}"#),
        ("--hf-overrides", r#"{"hf_tokenizer": "a", "num_key_value_heads": 8, "stop_token_ids": [1]}"#),
    ] {
        assert_eq!(redact(&format!("{flag} '{json}'")), format!("{flag} {json}"));
    }
}

#[test]
fn a_plugins_map_shows_only_what_is_known_to_be_a_setting() {
    let settings = r#""shared_storage_path": "kv", "backends": ["UCX"], "n": 4, "url": "redis://cache/0""#;
    let config = |secret: &str| {
        let extra =
            format!(r#"{{{settings}, "a": {{"b": ["{secret}"]}}, "notify_url": "https://h/{secret}"}}"#);
        format!(r#"{{"kv_connector_extra_config": {extra}, "engine_id": "first"}}"#)
    };
    for text in [
        redact(&format!("--kv-transfer-config '{}'", config("hunter2"))),
        redact_line(&config("hunter2").replace('"', "'")).replace('\'', "\""),
    ] {
        assert!(
            !text.contains("hunter2") && text.contains(settings) && text.ends_with(r#""first"}"#),
            "{text}"
        );
    }
    for flags in [
        r#"--model-loader-extra-config '{"who": "hunter2"}'"#,
        "--additional-config.who hunter2",
        "--kv-transfer-config.kv_connector_extra_config.who=hunter2",
    ] {
        assert!(!redact(flags).contains("hunter2"), "{flags}");
    }
}

#[test]
fn a_variable_stands_for_one_secret_alone() {
    assert_eq!(
        redact(r#"--x '{"key": "a", "key": "b", "key_2": "c", "key": "a"}' --x-key '<secret:X_KEY_3>'"#),
        r#"--x {"key": "<secret:X_KEY>", "key": "<secret:X_KEY_2>", "key_2": "<secret:X_KEY_2_2>", "key": "<secret:X_KEY>"} --x-key <secret:X_KEY_3>"#
    );
    let environment = [("VLLM_API_KEY", "one"), ("MY_KEY", "two")].map(|(a, b)| (a.to_owned(), b.to_owned()));
    let words = shlex::split("--api-key three two one").unwrap();
    assert_eq!(
        redact_command_beside::<Flag>(words, &environment.into()).join(" "),
        "--api-key <secret:VLLM_API_KEY_2> <secret:MY_KEY> <secret:VLLM_API_KEY>"
    );
}

#[test]
fn a_secret_is_withheld_wherever_it_lies_in_a_plugins_map() {
    for map in [
        r#"{"creds": [["a", "b"], ["me", "hunter2"]]}"#,
        r#"{"api_keys": [1, "hunter2"]}"#,
        r#"{"servers": [{"host": "a"}, "hunter2"]}"#,
        r#"{"/a/": "hunter2", "bé": "hunter2"}"#,
        r#"{"auth": {"name": "hunter2"}}"#,
        r#"{"code": "4815162342", "password": 4815162342}"#,
        r#"{"url": "amqp://h/?x.y=hunter2", "uri": "redis://hunter2@h:6379", "a_url": "wss://h/hunter2"}"#,
    ] {
        let nested = format!(r#"{{"kv_connector_extra_config": {map}, "engine_id": "first"}}"#);
        for flags in [format!("--additional-config '{map}'"), format!("--kv-transfer-config '{nested}'")] {
            let shown = redact(&flags);
            assert!(!shown.contains("hunter2") && !shown.contains("4815162342"), "{shown}");
            assert_eq!(shown.contains(r#""first""#), flags.contains("first"), "{shown}");
        }
    }
}

#[test]
fn a_comparison_in_a_template_assigns_no_secret() {
    assert_eq!(redact(r#"--chat-template "{% if key=='a' %}""#), "--chat-template {% if key=='a' %}");
}
