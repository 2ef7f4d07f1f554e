//! Idle gaps, their reasons, and the application's spans over them.

use serde_json::{Value, json};

use crate::support::recording::{Recording, case};
use crate::support::sandbox::{Run, Sandbox, diagnose};
use crate::support::vllm::{self, MENDED, Vllm};
use crate::support::{assert_near, assert_says};

/// Requests for six seconds of every ten, from Unix time 0.
fn bursts() -> Recording {
    vllm::record(|second| Vllm { clients: if second % 10 < 6 { 32.0 } else { 0.0 }, ..MENDED })
}

fn span(id: &str, parent: &str, name: &str, (start, end): (f64, f64)) -> Value {
    let nanoseconds = |seconds: f64| format!("{:.0}", seconds * 1e9);
    json!({ "traceId": "t", "spanId": id, "parentSpanId": parent, "name": name,
            "startTimeUnixNano": nanoseconds(start), "endTimeUnixNano": nanoseconds(end) })
}

fn export(spans: impl IntoIterator<Item = Value>) -> String {
    format!("{}\n", json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": Vec::from_iter(spans) }] }] }))
}

/// In each turn the agent calls the model, a quick tool and a slow one, which makes a request of its own.
fn agent(number: u32, turns: &[u32]) -> String {
    let id = format!("a{number}");
    let turn = |turn: &u32| {
        let (at, call) = (f64::from(turn * 10), format!("{id}.{turn}"));
        let mut search = span(&format!("{call}s"), &id, "call", (at + 6.0, at + 9.5));
        search["attributes"] =
            json!([{ "key": "gen_ai.tool.name", "value": { "stringValue": "web_search" } }]);
        [
            span(&format!("{call}m"), &id, "chat qwen", (at, at + 5.5)),
            span(&format!("{call}c"), &id, "execute_tool calculator", (at + 5.5, at + 6.0)),
            span(&format!("{call}h"), &format!("{call}s"), "GET", (at + 6.1, at + 9.4)),
            search,
        ]
    };
    export(turns.iter().flat_map(turn)) + &export([span(&id, "", "invoke_agent researcher", (0.0, 30.0))])
}

fn with_spans(spans: impl AsRef<[u8]>, flags: &str) -> Run {
    let sandbox = Sandbox::with(&bursts());
    sandbox.write("spans.jsonl", spans);
    sandbox.run(&format!("diagnose --from run.jsonl --spans spans.jsonl {flags}"))
}

fn each(list: &Value, pointer: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[test]
fn bursts_get_their_busy_share_and_their_period() {
    // The load pauses for 4 s after answers of 380 tokens, at 13.7 ms each and 0.35 s to the first.
    let recording = Recording::open(&case("bursts"));
    for recording in [recording.clone(), recording.only(&["metrics"])] {
        let timeline = &diagnose(&recording)["timeline"];
        assert_near(&timeline["busy_share"], 5.56 / 9.56, 0.05);
        assert_near(&timeline["period_s"], 9.56, 0.05);
        assert!(each(&timeline["gaps"], "/reason").iter().all(|reason| reason == "no-request"));
    }
}

#[test]
fn a_gap_under_requests_is_the_hosts_or_the_caches() {
    let reasons = |recording: &Recording| each(&diagnose(recording)["timeline"]["gaps"], "/reason");
    assert_eq!(reasons(&Recording::open(&case("eager"))), ["host"]);
    let held = (bursts().with_series("vllm:num_requests_waiting", |_| 8.0))
        .with_series("vllm:kv_cache_usage_perc", |_| 0.99);
    assert_eq!(reasons(&held), ["kv", "kv", "kv"]);
    // One of its two GPUs has no request, which is no gap in the other's work.
    assert!(reasons(&Recording::open(&case("replica-imbalance"))).is_empty());
}

#[test]
fn spans_name_the_tool_that_the_gaps_belong_to() {
    let spans = agent(1, &[0, 1, 2]) + &agent(2, &[0, 1, 2]);
    let timeline = &with_spans(&spans, "--format json").success().json()["timeline"];
    assert_eq!(each(&timeline["gaps"], "/span/name"), ["web_search"; 3]);
    assert_eq!(each(&timeline["spans"]["tasks"], "/name")[..2], ["model", "web_search"]);
    assert_near(&timeline["spans"]["tasks"][1]["time_s"], 2.0 * 3.0 * 3.5, 1e-6);
    assert_near(&timeline["spans"]["agents_at_once"], 2.0, 1e-6);
    let text = with_spans(&spans, "").success().stdout;
    assert_says(&text, "3 gaps (12 s) in tool web_search");
    assert_says(&text, "█████____██████____██████____█");
}

#[test]
fn agents_that_are_all_alive_may_still_run_in_turn() {
    assert_says(with_spans(agent(1, &[0, 2]) + &agent(2, &[1]), "").success().stdout, "agents ran in turn");
}

#[test]
fn plain_ranges_will_do() {
    let steps = (0..3).map(|turn| {
        span(&format!("s{turn}"), "", " run tests ", (f64::from(turn * 10 + 6), f64::from(turn * 10 + 10)))
    });
    let mut unnamed = span("u", "", "", (0.0, 1.0));
    unnamed["name"] = Value::Null;
    assert_says(with_spans(export(steps.chain([unnamed])), "").success().stdout, "in run tests");
}

#[test]
fn spans_from_another_time_are_said_to_be() {
    assert_says(
        with_spans(export([span("a", "a", "x", (900.0, 990.0))]), "").success().stdout,
        "none falls in this window",
    );
}

#[test]
fn a_truncated_empty_or_foreign_file_is_refused_in_one_line() {
    let whole = agent(1, &[0]);
    with_spans(&whole[..whole.len() - 30], "").could_not_measure("cut off in line 2");
    with_spans("", "").could_not_measure("it is empty");
    with_spans("time,name\n", "").could_not_measure("not OTLP JSON");
    with_spans(r#"{"traceEvents": []}"#, "").could_not_measure("holds no spans");
}
