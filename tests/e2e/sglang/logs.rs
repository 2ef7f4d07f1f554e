//! SGLang's log in place of its metrics.

use serde_json::Value;

use crate::support::assert_near;
use crate::support::sandbox::Sandbox;
use crate::support::vllm::MODEL;

/// A minute in which each second has these prefills, and 40 decoding steps of 16 requests.
fn log(settings: &str, prefills: &[(u32, u32)]) -> String {
    let start =
        format!("[2026-01-02 03:00:00] server_args={{'model_path': '{MODEL}', 'tp_size': 1, {settings}}}\n");
    let second = |second| {
        let stamp = format!("[2026-01-02 04:00:{second:02}]");
        let prefill = |(requests, tokens): &(u32, u32)| {
            format!(
                "{stamp} Prefill batch, #new-seq: {requests}, #new-token: {tokens}, #cached-token: 0, token usage: \
                 0.10, #running-req: 16, #queue-req: 0, cuda graph: False\n"
            )
        };
        prefills.iter().map(prefill).collect::<String>()
            + &format!(
                "{stamp} Decode batch, #running-req: 16, #token: 25000, token usage: 0.10, cuda graph: True, gen \
                 throughput (token/s): 640.00, #queue-req: 0\n"
            )
    };
    start + &(0..60).map(second).collect::<String>()
}

fn diagnose(log: &str) -> Value {
    let sandbox = Sandbox::new();
    sandbox.write("server.log", log);
    sandbox.run("diagnose --from server.log --gpu h100 --format json").success().json()
}

#[test]
fn a_prompt_that_takes_two_steps_is_one_request() {
    let measured = &diagnose(&log("'chunked_prefill_size': 2048", &[(1, 2048), (2, 952)]))["measured"];
    assert_near(&measured["prompt_mean_tokens"], 1500.0, 0.02);
}

#[test]
fn streams_get_tokens_in_the_steps_of_prompts_only_if_those_are_mixed() {
    for (is_mixed, expected) in [("False", 640.0), ("True", 800.0)] {
        let report = diagnose(&log(&format!("'enable_mixed_chunk': {is_mixed}"), &[(1, 300); 10]));
        assert_near(&report["measured"]["output_tokens_per_s"], expected, 0.02);
    }
}

#[test]
fn a_scheduler_that_dies_under_load_is_named() {
    let crash = "[2026-01-02 04:01:00] Scheduler hit an exception: Traceback (most recent call last):\n";
    assert_eq!(diagnose(&(log("'dp_size': 1", &[(1, 300)]) + crash))["cause"]["id"], "failing-requests");
}
