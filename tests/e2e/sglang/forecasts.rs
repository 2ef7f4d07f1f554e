//! Forecasts under SGLang's scheduler, held against what came of them.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::sandbox::Sandbox;

#[track_caller]
fn assert_holds(range: &Value, outcome: &Value) {
    let outcome = outcome.as_f64();
    assert!(range["low"].as_f64() < outcome && outcome < range["high"].as_f64(), "{outcome:?} in {range}");
}

/// The forecast for `clients` from a result of 16, with prompts and answers of 922 tokens.
fn from_result(server: &str, [first_token, between_tokens]: [f64; 2], clients: u32) -> Value {
    let life = first_token + 921.0 * between_tokens;
    let result = json!({
        "backend": "sglang", "request_rate": "inf", "max_concurrency": 16, "completed": 1000, "duration": life / 16.0,
        "total_input_tokens": 922_000, "total_output_tokens": 922_000, "mean_ttft_ms": first_token,
        "mean_tpot_ms": between_tokens,
    });
    let sandbox = Sandbox::new();
    sandbox.write("result.json", result.to_string());
    sandbox
        .run(&format!("forecast --from result.json {server} --clients {clients} --format json"))
        .success()
        .json()
}

#[test]
fn the_range_holds_more_seats_and_a_pool_that_answers_had_reserved() {
    let sandbox = Sandbox::new();
    sandbox.link("rig", &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rig/cases/sglang"));
    let json = |arguments: String| sandbox.run(&arguments).success().json();
    for (case, after, flags) in [
        ("seat-limit", "64", "--max-running-requests 64"),
        ("kv-queue", "share", "--mem-fraction-static 0.8"),
        ("open-answers", "share", "--mem-fraction-static 0.8"),
    ] {
        let forecast = json(format!("forecast --from rig/{case}.jsonl.zst --format json -- {flags}"));
        let outcome = json(format!("diagnose --from rig/{case}.{after}.jsonl.zst --format json"));
        assert_holds(&forecast["output_tokens_per_s"], &outcome["measured"]["output_tokens_per_s"]);
    }
}

/// DeepSeek-R1 on eight MI300X, as SemiAnalysis InferenceX measured it.
#[test]
fn a_model_with_experts_has_a_range_that_holds_another_batch() {
    let server = "--gpu mi300x --command 'sglang serve deepseek-ai/DeepSeek-V3 --tp-size 8'";
    assert_holds(&from_result(server, [617.5, 21.01], 64)["itl_mean_s"], &json!(0.04085));
}

#[test]
fn a_late_first_token_may_be_a_wave_that_grows_with_the_clients() {
    let server = "--gpu h100 --command 'sglang serve Qwen/Qwen3-8B'";
    let growth = |first_token: f64| {
        from_result(server, [first_token, 11.0], 128)["ttft_mean_s"]["high"].as_f64().unwrap() * 1e3
            / first_token
    };
    assert!(growth(400.0) > 4.0 && growth(45.0) < 3.0, "{} and {}", growth(400.0), growth(45.0));
}
