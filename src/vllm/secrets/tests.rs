use super::*;

fn redact(flags: &str) -> String {
    let once = redact_command(shlex::split(&format!("vllm serve M {flags}")).unwrap());
    assert_eq!(redact_command(once.clone()), once, "not idempotent");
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
        ("redis://:p@ss@cache:6379/a@b", "redis://:<secret:X_PASSWORD>@cache:6379/a@b"),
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
                 --max-prompt-adapter-token 1 --hf-token --x http://host:80/a@b --y image:tag@sha256:12ab";
    assert_eq!(redact(flags), flags);
    let json =
        r#"{"eos_token": "</s>", "padToken": "a key: b", "num_speculative_tokens": 3, "api_key": null}"#;
    assert_eq!(redact(&format!("--x '{json}'")), format!("--x {json}"));
}

#[test]
fn a_reply_stays_well_formed() {
    assert_eq!(
        redact_reply(r#"{"key": 7, "token": "one", "a": "\"https://b?sig=two\""}"#),
        r#"{"key": 7, "token": "<secret:VLLM_TOKEN>", "a": "\"https://b?sig=<secret:VLLM_SIG>\""}"#
    );
    assert_eq!(redact_reply("# key='one\na 1\n").lines().last(), Some("a 1"));
}
