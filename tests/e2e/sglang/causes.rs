//! Each cause as SGLang's metrics show it, and what only looks like one.

use serde_json::{Value, json};

use super::{SEATS, flags};
use crate::support::assert_says;
use crate::support::recording::Recording;
use crate::support::sandbox::diagnose;
use crate::support::sglang::{CAPPED, HEALTHY, OLD, Sglang};

#[track_caller]
fn found(recording: &Recording, cause: &str) -> Value {
    let report = diagnose(recording);
    assert_eq!(report["cause"]["id"], cause, "{report:#}");
    assert!(!report.to_string().contains("vLLM"), "{report:#}");
    report
}

#[track_caller]
fn assert_no_fault(recording: &Recording) {
    let report = diagnose(recording);
    assert!(report["status"] == "healthy" || report["status"] == "tuning", "{report:#}");
}

/// The server stops all work after five seconds. `edit` changes its scrapes from then on, given the seconds since.
fn stopping(server: Sglang, edit: impl Fn(f64, String) -> String) -> Recording {
    server.recording().map_scrapes(|second, body| match second > 5.0 {
        true => edit(second - 5.0, server.scrape(65.0)),
        false => body.into(),
    })
}

/// `scrape` with a new value for each series that starts with one of these texts.
fn changed(scrape: &str, series: &[&str], to: impl Fn(f64) -> f64) -> String {
    let edit = |line: &str| match line.rsplit_once(' ').unwrap() {
        (name, value) if series.iter().any(|start| name["sglang:".len()..].starts_with(start)) => {
            format!("{name} {}\n", to(value.parse().unwrap()))
        }
        _ => format!("{line}\n"),
    };
    scrape.lines().map(edit).collect()
}

const PROMPT_TOKENS: [&str; 2] =
    ["prefill_effective_tokens_total", r#"realtime_tokens_total{mode="prefill_compute"#];
const PREFILL_STEPS: &str = r#"cuda_graph_passes_total{mode="prefill"#;

#[test]
fn a_server_that_answers_all_it_is_sent_has_no_fault() {
    for version in [HEALTHY.version, OLD] {
        assert_no_fault(&Sglang { version, ..HEALTHY }.started_with("", json!({})));
    }
}

#[test]
fn more_seats_get_their_graphs_in_the_flag_of_the_version() {
    let crowded = Sglang { seats: 200.0, clients: 320.0, step_seconds: 0.035, ..CAPPED };
    let fix = |version| {
        let recording = Sglang { version, ..crowded }.started_with(&format!("{SEATS} 200"), json!({}));
        flags(&found(&recording, "concurrency-limit")).join(" ")
    };
    assert_eq!(fix(CAPPED.version), SEATS);
    assert_eq!(fix(OLD), format!("{SEATS} --cuda-graph-max-bs"));
}

#[test]
fn metrics_alone_show_the_seats_of_either_version() {
    for version in [CAPPED.version, OLD] {
        let report = found(&Sglang { version, ..CAPPED }.recording().only(&["metrics"]), "concurrency-limit");
        assert_eq!(flags(&report)[0], SEATS);
    }
}

#[test]
fn a_queue_at_a_half_empty_cache_is_admissions_reserve() {
    let reserved = Sglang { clients: 96.0, admitted: 24.0, pool_tokens: 30_000.0, ..HEALTHY };
    let report = found(&reserved.started_with("--max-total-tokens 30000", json!({})), "kv-backlog");
    assert_says(&report["cause"], "fill 50% of the KV cache, and admission keeps the rest for answers");
    assert_eq!(flags(&report), ["--max-total-tokens"]);
}

#[test]
fn the_reserve_is_not_taken_for_a_cap_that_was_not_read() {
    let reserved = Sglang { version: OLD, clients: 96.0, admitted: 23.0, pool_tokens: 30_000.0, ..HEALTHY };
    found(&reserved.recording().only(&["metrics"]), "kv-backlog");
}

#[test]
fn a_larger_pool_gets_the_graphs_for_its_batch() {
    let full = Sglang { version: OLD, clients: 96.0, admitted: 24.0, pool_tokens: 30_000.0, ..HEALTHY };
    let recording = full
        .started_with("--max-total-tokens 30000 --cuda-graph-max-bs 32", json!({ "cuda_graph_max_bs": 32 }));
    assert_eq!(flags(&found(&recording, "kv-backlog")), ["--max-total-tokens", "--cuda-graph-max-bs"]);
}

#[test]
fn graphs_that_a_config_sizes_are_raised_in_it() {
    let config = r#"--cuda-graph-config '{"decode":{"max_bs":16}}'"#;
    let report = found(&CAPPED.started_with(&format!("{SEATS} 16 {config}"), json!({})), "concurrency-limit");
    assert_says(
        report["fix"]["command"].as_str().unwrap(),
        r#"--cuda-graph-config '{"decode":{"max_bs":120}}'"#,
    );
}

#[test]
fn retractions_are_called_so() {
    let full = Sglang { clients: 96.0, admitted: 47.0, pool_tokens: 30_000.0, step_seconds: 0.02, ..HEALTHY };
    let retracting = Sglang { retractions_per_second: 2.0, ..full };
    let report = found(&retracting.started_with("--max-total-tokens 30000", json!({})), "kv-pressure");
    assert_says(&report["cause"], "60 retractions in 30 s");
}

#[test]
fn a_cache_that_is_off_is_turned_on() {
    let long = Sglang { prompt_tokens: 4000.0, output_tokens: 50.0, step_seconds: 0.07, ..HEALTHY };
    let recording = long.started_with("--disable-radix-cache", json!({ "disable_radix_cache": true }));
    let report = found(&recording, "low-prefix-reuse");
    assert_eq!(flags(&report), ["--disable-radix-cache"]);
    assert!(!report["fix"]["command"].as_str().unwrap().contains("radix"));
}

#[test]
fn a_cache_that_the_server_turned_off_itself_gets_no_flag() {
    let long = Sglang { prompt_tokens: 4000.0, output_tokens: 50.0, step_seconds: 0.07, ..HEALTHY };
    let report = diagnose(&long.started_with("", json!({ "disable_radix_cache": true })));
    assert!(!flags(&report).contains(&"--disable-radix-cache"), "{report:#}");
}

#[test]
fn metrics_alone_show_a_cache_that_keeps_nothing() {
    let long = Sglang { prompt_tokens: 4000.0, output_tokens: 50.0, step_seconds: 0.07, ..HEALTHY };
    let keeping = |tokens| {
        let series = r#"sglang:kv_evictable_tokens{engine_type="unified",pp_rank="0",tp_rank="0"}"#;
        long.recording().only(&["metrics"]).with_series(series, move |_| tokens)
    };
    assert_eq!(flags(&found(&keeping(0.0), "low-prefix-reuse")), ["--disable-radix-cache"]);
    assert_ne!(diagnose(&keeping(150_000.0))["cause"]["id"], "low-prefix-reuse");
}

#[test]
fn full_adapter_slots_are_not_taken_for_a_full_cache() {
    let waiting = Sglang { clients: 200.0, admitted: 80.0, step_seconds: 0.024, ..HEALTHY };
    let recording = (waiting.started_with("--enable-lora", json!({})))
        .with_series("sglang:lora_pool_slots_total", |_| 8.0)
        .with_series("sglang:lora_pool_slots_used", |_| 8.0);
    assert_eq!(flags(&found(&recording, "lora-slots")), ["--max-device-loras"]);
}

#[test]
fn a_hang_is_found_whatever_the_gauges_last_said() {
    found(&stopping(HEALTHY, |_, scrape| scrape), "engine-stalled");
    let empty = Sglang { clients: 0.0, ..HEALTHY }.recording();
    let unanswered = empty.map_scrapes(|_, body| changed(body, &["http_requests_active"], |_| 3.0));
    assert_says(&found(&unanswered, "engine-stalled")["cause"], "3 requests in flight");
}

#[test]
fn gauges_that_outlast_the_requests_are_no_hang() {
    for version in [HEALTHY.version, OLD] {
        let ended = |_, scrape: String| changed(&scrape, &["http_requests_active"], |_| 0.0);
        assert_no_fault(&stopping(Sglang { version, ..HEALTHY }, ended));
    }
}

#[test]
fn a_request_that_was_never_counted_as_ended_is_no_hang() {
    for version in [HEALTHY.version, OLD] {
        let gauges = ["http_requests_active", "num_running_reqs", "token_usage", "num_used_tokens"];
        let idle = stopping(Sglang { version, ..HEALTHY }, |_, scrape| changed(&scrape, &gauges, |_| 0.0));
        assert_no_fault(
            &idle.map_scrapes(|_, body| changed(body, &["time_to_first_token_seconds_count"], |n| n + 2.0)),
        );
    }
}

#[test]
fn health_checks_are_no_traffic() {
    let counted = [PROMPT_TOKENS[0], PROMPT_TOKENS[1], PREFILL_STEPS, "per_stage_req_latency_seconds_count"];
    let idle = Sglang { clients: 0.0, ..HEALTHY }.recording();
    let probed = idle.map_scrapes(|second, body| changed(body, &counted, |_| (second / 5.0).floor()));
    assert_eq!(diagnose(&probed)["status"], "idle");
}

#[test]
fn a_long_prompt_that_stops_the_streams_gets_mixed_steps() {
    const RATE: f64 = 8192.0;
    let prefilling = stopping(HEALTHY, |seconds, scrape| {
        let scrape = changed(&scrape, &[PROMPT_TOKENS[0], PROMPT_TOKENS[1], "num_used_tokens"], |then| {
            then + RATE * seconds
        });
        let scrape = changed(&scrape, &["token_usage"], |then| then + RATE * seconds / HEALTHY.pool_tokens);
        changed(&scrape, &[PREFILL_STEPS], |then| then + seconds)
    });
    let report = found(&prefilling, "prefill-bound");
    assert_says(&report["cause"], "the streams beside it get no token");
    assert_eq!(flags(&report), ["--enable-mixed-chunk", "--chunked-prefill-size"]);
}

#[test]
fn a_late_first_token_is_the_api_servers_only_where_it_is_timed_rightly() {
    let late = Sglang { front_end_seconds: 3.0, ..HEALTHY };
    assert_eq!(flags(&found(&late.started_with("", json!({})), "host-overhead")), ["--tokenizer-worker-num"]);
    let unstreamed = Sglang { version: OLD, ..late }.started_with("", json!({}));
    assert_no_fault(&unstreamed);
    assert_says(&diagnose(&unstreamed)["notes"], "times the first token of an unstreamed request");
}

#[test]
fn slow_steps_name_the_eager_flag_of_the_version() {
    for (version, flag) in [(HEALTHY.version, "--disable-decode-cuda-graph"), (OLD, "--disable-cuda-graph")] {
        let eager = Sglang { version, step_seconds: 0.06, ..HEALTHY }.started_with(flag, json!({}));
        assert_eq!(flags(&found(&eager, "slow-steps")), [flag]);
    }
}

#[test]
fn metrics_alone_show_steps_without_graphs() {
    let slow = Sglang { step_seconds: 0.06, ..HEALTHY }.recording().only(&["metrics"]);
    let eager = slow.map_scrapes(|_, body| body.replace("decode_cuda_graph", "decode_none"));
    let report = found(&eager.with("hints", json!({ "gpu": "H100 SXM" })), "slow-steps");
    assert_says(&report["cause"], "Most steps ran without a CUDA graph");
}

#[test]
fn failures_are_sglangs_own() {
    let replies = r#"sglang:http_responses_total{endpoint="/generate",method="POST",status_code="#;
    let failing =
        |status| HEALTHY.recording().with_series(&format!(r#"{replies}"{status}"}}"#), |second| 2.0 * second);
    assert_says(&found(&failing(500), "failing-requests")["cause"], "failed inside SGLang");
    let report = found(&failing(503), "failing-requests").to_string();
    assert!(report.contains("Raise --max-queued-requests."), "{report}");
}
