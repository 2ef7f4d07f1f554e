//! Results of `vllm bench serve` in place of a recording.
//!
//! Those in `benchmarks/` were saved by vLLM 0.35.0 against the rig on a busy host, with Qwen3-8B. `mended` had 80
//! seats, `spec` speculated, `small-pool` had 0.48 of an L40S, and the others had 16 seats.

use std::fs::File;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::sandbox::{Run, Sandbox};
use crate::support::vllm::MENDED;
use crate::support::{assert_near, assert_says, saved_on_windows, says, shared};

fn server(seats: u32) -> String {
    format!("--command 'vllm serve Qwen/Qwen3-8B --max-num-seqs {seats}'")
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.link("rig", &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/benchmarks"));
    sandbox
}

fn of_rig(name: &str, flags: &str) -> Value {
    sandbox().run(&format!("diagnose --from rig/{name}.json.gz --format json {flags}")).success().json()
}

/// 16 clients whose requests take a second each, with the fields that every release saves. A `null` removes one.
fn result(changes: Value) -> String {
    let mut result = json!({
        "backend": "vllm", "model_id": "Qwen/Qwen3-8B", "num_prompts": 960, "request_rate": "inf",
        "max_concurrency": 16, "duration": 60.0, "completed": 960, "total_input_tokens": 480_000,
        "total_output_tokens": 96_960, "mean_ttft_ms": 50.0, "median_ttft_ms": 45.0, "std_ttft_ms": 20.0,
        "p99_ttft_ms": 120.0, "mean_tpot_ms": 9.5, "std_tpot_ms": 0.5, "mean_itl_ms": 9.5, "p99_itl_ms": 30.0,
    });
    let fields = result.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    serde_json::to_string_pretty(&result).unwrap()
}

fn diagnose(contents: impl AsRef<[u8]>, flags: &str) -> Run {
    let sandbox = Sandbox::new();
    sandbox.write("result.json", contents);
    sandbox.run(&format!("diagnose --from result.json --format json {flags}"))
}

#[test]
fn a_queue_for_seats_shows_in_the_totals_and_gets_its_fix() {
    for name in ["capped", "overload"] {
        let report = of_rig(name, &format!("--gpu h100 {}", server(16)));
        assert_eq!(report["cause"]["id"], "concurrency-limit", "{name}");
        let seats: f64 = report["fix"]["flags"][0]["to"].as_str().unwrap().parse().unwrap();
        assert!(seats >= 64.0, "{name}: {seats}");
        assert_says(&report["fix"]["command"], &format!("vllm serve Qwen/Qwen3-8B --max-num-seqs {seats}"));
    }
    assert_says(&of_rig("overload", "")["notes"], "Requests arrive faster than they end");
}

#[test]
fn a_queue_for_kv_cache_shows_where_the_pool_is_about_as_large_as_what_decoded() {
    let with =
        |flags| of_rig("small-pool", &format!("--gpu l40s --command 'vllm serve Qwen/Qwen3-8B {flags}'"));
    let report = with("--gpu-memory-utilization 0.48");
    assert_eq!(report["cause"]["id"], "kv-backlog");
    assert_eq!(report["fix"]["flags"][0]["name"], "--gpu-memory-utilization");
    // Room for all, room for fewer than decoded, and room of an unknown size.
    for flags in
        ["--gpu-memory-utilization 0.9", "--gpu-memory-utilization 0.44", "--num-gpu-blocks-override 99"]
    {
        assert_eq!(with(flags)["status"], "inconclusive", "{flags}");
    }
    assert_eq!(with("--gpu-memory-utilization 0.48 --max-num-seqs 36")["cause"]["id"], "concurrency-limit");
}

#[test]
fn the_figures_are_the_files_own_and_what_it_lacks_is_unread() {
    let measured = &of_rig("capped", "")["measured"];
    assert_eq!(measured["basis"], "benchmark");
    assert_near(&measured["output_tokens_per_s"], 1555.87, 1e-5);
    assert_near(&measured["ttft_mean_s"], 2.77265, 1e-5);
    // Its mean_itl_ms is 13.3, as some chunks held several tokens.
    assert_near(&measured["itl_mean_s"], 0.0098, 0.01);
    for unread in ["waiting_mean", "kv_usage_share", "preemptions", "prefix_hit_share"] {
        assert!(measured[unread].is_null(), "{unread}");
    }
}

#[test]
fn a_result_with_no_cause_is_not_called_healthy() {
    for (name, seats) in [("mended", 80), ("even", 16), ("appended", 16)] {
        let report = of_rig(name, &format!("--gpu h100 {}", server(seats)));
        assert_eq!(report["status"], "inconclusive", "{name}");
        assert!(report["ceiling"].is_object(), "{name}");
        assert!(!says(&report["notes"].to_string(), "arrive faster"), "{name}");
    }
    assert_says(sandbox().run("check --from rig/mended.json.gz").exits(3).stdout, "give --slo or --baseline");
}

#[test]
fn the_last_of_several_runs_is_used_and_that_is_said() {
    let run = sandbox().run("diagnose --from rig/appended.json.gz --format json").success();
    assert_near(&run.json()["measured"]["output_tokens_per_s"], 936.71, 1e-4);
    assert_says(run.stderr, "There are 2 runs");
}

#[test]
fn failed_requests_are_a_cause_and_are_in_no_percentile() {
    let run = sandbox().run("check --from rig/failed.json.gz --slo 'ttft.p90<1s' --format json").exits(1);
    assert_says(&run.json()["cause"], "26 of 60 requests failed");
    assert_near(&run.json()["targets"][0]["measured"]["high"], 0.187666, 1e-4);
}

#[test]
fn saved_percentiles_decide_a_target_and_the_report_says_how_to_save_another() {
    let check = |name: &str, target: &str| {
        sandbox().run(&format!("check --from rig/{name}.json.gz --slo '{target}'"))
    };
    // The 99th percentile of the gaps is 53.8 ms.
    check("capped", "itl.p99<54ms").success();
    check("capped", "itl.p99<53ms").exits(1);
    // That of the steps is 30.7 ms, and a step gave 2.5 tokens.
    check("spec", "itl.p99<12.5ms").success();
    check("spec", "itl.p99<12ms").exits(1);
    // The median is 2.93 s, and the 99th percentile 3.43 s.
    check("capped", "ttft.p90<3.5s").success();
    check("capped", "ttft.p90<2.9s").exits(1);
    assert_says(
        check("capped", "ttft.p90<3.2s,ttft.p97.5<3.2s").exits(3).stdout,
        "--metric-percentiles 90,97.5.",
    );
}

#[test]
fn a_forecast_names_just_what_is_missing() {
    let forecast = |changes, flags: &str| {
        let sandbox = Sandbox::new();
        sandbox.write("result.json", result(changes));
        sandbox.run(&format!("forecast --from result.json --format json {flags} -- --max-num-seqs 8"))
    };
    let named = |run: Run| {
        let refusal = run.exits(2).stderr;
        ["--gpu", "--model", "--command"]
            .into_iter()
            .filter(|flag| refusal.contains(flag))
            .collect::<Vec<_>>()
    };
    assert_eq!(named(forecast(json!({ "model_id": "ours" }), "")), ["--gpu", "--model", "--command"]);
    assert_eq!(named(forecast(json!({}), "--gpu h100")), ["--command"]);
    assert_eq!(named(forecast(json!({}), &server(16))), ["--gpu"]);
    // Half the seats give somewhat more than half of the 1,616 tokens a second.
    let whole = forecast(json!({}), &format!("--gpu h100 {}", server(16))).success().json();
    assert_near(&whole["output_tokens_per_s"]["mid"], 950.0, 0.15);
}

#[test]
fn a_result_with_too_little_says_what_to_add() {
    for (changes, reason) in [
        (json!({ "mean_ttft_ms": null }), "--percentile-metrics ttft,tpot,itl,e2el"),
        (json!({ "mean_itl_ms": null, "mean_tpot_ms": null }), "no time between tokens"),
        (json!({ "duration": null }), "it has no duration"),
        (json!({ "request_rate": null }), "it has no request_rate"),
        (json!({ "mean_e2el_ms": 2 }), "ends before its first token"),
        (json!({ "completed": "many" }), "completed"),
        (json!({ "total_output_tokens": null, "mean_ttft_ms": null }), "Only generation is judged"),
        (json!({ "backend": "sglang" }), "its backend is sglang"),
    ] {
        diagnose(result(changes), "").could_not_measure(reason);
    }
    diagnose(&result(json!({}))[..300], "").could_not_measure("cut off at line");
    diagnose("=== Serving Benchmark Result ===\n", "").could_not_measure("save its result as JSON");
    sandbox().run("diagnose --from rig/all-failed.json.gz").could_not_measure("no request of this benchmark");
}

#[test]
fn a_result_is_the_same_however_it_was_saved_or_passed() {
    let (text, sandbox) = (result(json!({})), Sandbox::new());
    let expected = diagnose(&text, "").success().stdout;
    let others = [format!("[{text}]"), text.replace("\"inf\"", "Infinity")].map(String::into_bytes);
    for contents in saved_on_windows(&text).into_iter().chain(others) {
        assert_eq!(diagnose(contents, "").success().stdout, expected);
    }
    sandbox.write("result.json", text);
    let input = File::open(sandbox.path("result.json")).unwrap();
    assert_eq!(Run::of(sandbox.command("diagnose --from - --format json").stdin(input)).stdout, expected);
    assert_says(sandbox.run("compare - -").exits(2).stderr, "only one file can be standard input");
    assert_says(sandbox.run("watch --from result.json").exits(3).stderr, "result to `profile diagnose`");
}

#[test]
fn seats_that_the_result_contradicts_are_named_and_not_used() {
    let report = of_rig("mended", &server(16));
    assert_says(&report["notes"], "40 requests decoded at once, so --max-num-seqs was not 16");
    assert_eq!(report["status"], "inconclusive");
    // A client's clock may put the requests that decode a little over the seats: here at 16.3.
    let crowded = result(
        json!({ "max_concurrency": 32, "mean_ttft_ms": 980, "mean_itl_ms": 10.2, "mean_tpot_ms": 10.2 }),
    );
    assert_eq!(diagnose(crowded, &server(16)).json()["cause"]["id"], "concurrency-limit");
}

#[test]
fn two_results_are_compared_and_their_commands_give_the_way_back() {
    let better = sandbox().run("compare rig/capped.json.gz rig/mended.json.gz").success().stdout;
    for phrase in ["Better", "a --command for each file", "a repeated seed"] {
        assert_says(&better, phrase);
    }
    let worse = format!("compare rig/mended.json.gz rig/capped.json.gz {} {}", server(80), server(16));
    let report = sandbox().run(&worse).success().stdout;
    assert_says(&report, "Worse after --max-num-seqs 80 → 16");
    assert_says(&report, "vllm serve Qwen/Qwen3-8B --max-num-seqs 80");
    assert_says(
        sandbox().run(&format!("{worse} {}", server(8))).exits(2).stderr,
        "once for each of the 2 files",
    );
    sandbox().run("check --from rig/capped.json.gz --baseline rig/mended.json.gz").exits(1);
    sandbox().run("check --from rig/mended.json.gz --baseline rig/capped.json.gz").success();
}

#[test]
fn the_load_that_a_benchmark_states_is_its_demand() {
    let sandbox = Sandbox::new();
    sandbox.write("before", result(json!({ "request_rate": 24 })));
    let against = |rate: f64| {
        let faster = json!({ "request_rate": rate, "duration": 960.0 / rate, "mean_ttft_ms": 20, "mean_itl_ms": 3, "mean_tpot_ms": 3 });
        sandbox.write("after", result(faster));
        sandbox.run("compare before after").success().stdout
    };
    // The limit on clients held the slower server under the rate.
    assert_says(against(24.0), "Better");
    assert_says(against(30.0), "Requests per second went from 24.0 to 30.0");
}

#[test]
fn no_gain_is_credited_to_another_load_to_failures_or_to_another_kind_of_measurement() {
    let sandbox = Sandbox::with(&MENDED.recording());
    sandbox.write("before", result(json!({ "model_id": MENDED.model, "failed": 0 })));
    let against = |mut changes: Value| {
        changes["model_id"] = json!(MENDED.model);
        sandbox.write("after", result(changes));
        sandbox.run("compare before after").success().stdout
    };
    assert_says(against(json!({})), "Within noise");
    assert_says(against(json!({ "duration": 48, "mean_ttft_ms": 40, "mean_itl_ms": 7.6 })), "Better");
    let failing = against(json!({ "duration": 48, "mean_ttft_ms": 40, "mean_itl_ms": 7.6, "failed": 240 }));
    assert_says(&failing, "Not comparable");
    assert_says(&failing, "Failed requests went from 0% to 20%");
    assert_says(against(json!({ "max_concurrency": 32, "duration": 30 })), "Traffic changed");
    assert_says(sandbox.run("compare before run.jsonl").stdout, "Only the earlier run is a benchmark result");
    sandbox.run("check --from run.jsonl --baseline before").exits(3);
}

#[test]
fn slow_steps_show_in_the_totals() {
    let slow = result(json!({ "duration": 1200.0, "mean_tpot_ms": 199.0, "mean_itl_ms": 199.0 }));
    let with = |contents: &str, flags| {
        diagnose(contents, &format!("--gpu h100 --command 'vllm serve Qwen/Qwen3-8B {flags}'"))
            .success()
            .json()
    };
    let report = with(&slow, "--cpu-offload-gb 4 --max-model-len 8192");
    assert_eq!(report["cause"]["id"], "slow-steps");
    assert_eq!(report["fix"]["flags"][0]["name"], "--cpu-offload-gb");
    assert_eq!(with(&slow, "")["trace_capture"]["command"], Value::Null);
    assert_says(&with(&result(json!({})), "")["speed"]["summary"], "105 tok/s a request · normal");
}

#[test]
fn published_runs_are_in_the_range_of_well_run_servers() {
    let Some(points) = shared("cases/real-gpu-points.csv") else { return };
    let configs = shared("reference/configs").unwrap();
    let (mut runs, mut inside, mut alarms) = (0.0, 0.0, 0.0);
    for line in std::fs::read_to_string(points).unwrap().lines().skip(1) {
        let fields: Vec<_> = line.split(',').collect();
        let [model, gpu, gpus, quantization, kv_type, ..] = fields[..] else { panic!("{line}") };
        let [clients, prompt, output, gap] = [5, 6, 7, 8].map(|at| fields[at].parse::<f64>().unwrap());
        let run = result(json!({
            "model_id": model, "max_concurrency": clients, "duration": 0.96 * gap * output / clients,
            "total_input_tokens": 960.0 * prompt, "total_output_tokens": 960.0 * output,
            "mean_ttft_ms": gap, "mean_tpot_ms": gap, "mean_itl_ms": gap,
        }));
        let given = [("-tp", gpus), ("-q", quantization), ("--kv-cache-dtype", kv_type)];
        let flags =
            given.map(|(flag, value)| if value.is_empty() { "".into() } else { format!("{flag} {value}") });
        let (config, flags) = (configs.join(format!("{model}.json")), flags.join(" "));
        let server = format!("--gpu '{gpu}' --model {config:?} --command 'vllm serve {model} {flags}'");
        let report = diagnose(run, &server).success().json();
        runs += 1.0;
        inside += f64::from(says(&report["speed"]["summary"].to_string(), "normal: "));
        alarms += f64::from(report["cause"]["id"] == "slow-steps");
    }
    assert!(inside >= 0.9 * runs && alarms <= 0.005 * runs, "of {runs}: {inside} inside, {alarms} alarms");
}
