//! One saved reply of `/metrics`, or two, in place of a recording.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::support::recording::{Recording, case};
use crate::support::sandbox::Sandbox;
use crate::support::vllm::{CAPPED, Counters, MENDED, MODEL, Vllm, scrapes};
use crate::support::{assert_near, assert_says, gzip, saved_on_windows, shared};

/// With the first and the last scrape of a recording of real vLLM, as `first.prom` and `last.prom`.
fn saved(name: &str) -> (Sandbox, f64) {
    let recording = Recording::open(&case(name));
    let sandbox = Sandbox::with(&recording);
    sandbox.write("first.prom", recording.bodies("metrics").next().unwrap());
    sandbox.write("last.prom", recording.bodies("metrics").last().unwrap());
    (sandbox, recording.duration())
}

#[track_caller]
fn diagnose(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox.run(&format!("diagnose --format json --from {arguments}")).json()
}

#[test]
fn two_scrapes_give_the_figures_of_the_time_between_them_in_either_order() {
    let (sandbox, seconds) = saved("seq-limit");
    sandbox.write("both.prom", sandbox.read("first.prom") + &sandbox.read("last.prom"));
    let expected = &diagnose(&sandbox, "run.jsonl")["measured"];
    for files in ["first.prom --from last.prom", "last.prom --from first.prom", "both.prom"] {
        let report = diagnose(&sandbox, &format!("{files} --duration {seconds:.0}s --max-num-seqs 16"));
        assert_eq!(report["measured"]["basis"], "two-scrapes", "{files}");
        assert_eq!(report["cause"]["id"], "concurrency-limit", "{files}");
        for figure in ["output_tokens_per_s", "ttft_mean_s", "itl_mean_s"] {
            assert_near(&report["measured"][figure], expected[figure].as_f64().unwrap(), 0.01);
        }
    }
}

#[test]
fn the_time_between_them_is_that_of_their_files_unless_the_engine_worked_for_longer() {
    let (sandbox, seconds) = saved("seq-limit");
    let expected = diagnose(&sandbox, "run.jsonl")["measured"]["output_tokens_per_s"].as_f64().unwrap();
    for (apart, basis) in [(seconds, "two-scrapes"), (2.0, "two-scrapes-while-busy")] {
        for (name, after) in [("first.prom", 0.0), ("last.prom", apart)] {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs_f64(1e9 + after);
            File::open(sandbox.path(name)).unwrap().set_modified(time).unwrap();
        }
        let measured = &diagnose(&sandbox, "first.prom --from last.prom")["measured"];
        assert_eq!(measured["basis"], basis);
        assert_near(&measured["output_tokens_per_s"], expected, 0.1);
    }
    sandbox
        .run("diagnose --from first.prom --from last.prom --duration 5s")
        .could_not_measure("Check --duration");
}

#[test]
fn one_scrape_gives_averages_that_are_marked_as_such_and_is_never_healthy() {
    let (sandbox, _) = saved("light-traffic");
    let report = diagnose(&sandbox, "last.prom");
    assert_eq!(report["measured"]["basis"], "since-start");
    assert_eq!(report["status"], "inconclusive");
    let expected = diagnose(&sandbox, "run.jsonl")["measured"]["itl_mean_s"].as_f64().unwrap();
    assert_near(&report["measured"]["itl_mean_s"], expected, 0.1);
    assert_says(sandbox.run("diagnose --from last.prom").stdout, "averages since its start");
}

#[test]
fn hours_of_lone_requests_and_minutes_of_full_batches_are_not_slow_steps() {
    let lone = Vllm { clients: 1.0, step_seconds: 0.012, ..MENDED };
    let full = Vllm { seats: 512.0, clients: 512.0, step_seconds: 0.09, prompt_tokens: 50.0, ..MENDED };
    let report = |parts: &[(Vllm, f64)]| {
        let mut counters = Counters::default();
        parts.iter().for_each(|(vllm, seconds)| counters.advance(vllm, *seconds));
        let steps: f64 = parts.iter().map(|(vllm, seconds)| seconds / vllm.step_seconds).sum();
        let mut scrape = counters.scrape(&Vllm { clients: 0.0, ..lone });
        scrape += &format!("vllm:iteration_tokens_total_count{{engine=\"0\"}} {steps}\n");
        for edge in [0.01, 0.025, 0.05, 0.075, 0.1, f64::INFINITY] {
            let under = parts.iter().filter(|(vllm, _)| vllm.step_seconds <= edge);
            let gaps: f64 = under.map(|(vllm, seconds)| 0.99 * vllm.throughput() * seconds).sum();
            scrape +=
                &format!("vllm:inter_token_latency_seconds_bucket{{engine=\"0\",le=\"{edge:+}\"}} {gaps}\n");
        }
        let sandbox = Sandbox::new();
        sandbox.write("now.prom", scrape);
        diagnose(&sandbox, &format!("now.prom --gpu h100 --command 'vllm serve {MODEL}'"))
    };
    let mixed = report(&[(lone, 7200.0), (full, 600.0)]);
    assert_eq!(mixed["status"], "inconclusive", "{mixed:#}");
    assert!(mixed["measured"]["output_tokens_per_s"].is_null());
    assert_eq!(report(&[(Vllm { step_seconds: 0.09, ..lone }, 7200.0)])["cause"]["id"], "slow-steps");
}

#[test]
fn a_scrape_reads_the_same_however_it_was_saved() {
    let (sandbox, _) = saved("seq-limit");
    let (clean, expected) = (sandbox.read("last.prom"), diagnose(&sandbox, "last.prom"));
    let with_headers = format!("HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\n\r\n{clean}");
    let pasted = format!("$ curl localhost:8000/metrics\n{}", clean.trim_end());
    for bytes in
        saved_on_windows(&clean).into_iter().chain([gzip(&clean), with_headers.into(), pasted.into()])
    {
        sandbox.write("other.prom", &bytes);
        assert_eq!(diagnose(&sandbox, "other.prom"), expected, "{:x?}", &bytes[..4]);
    }
}

#[test]
fn scrapes_of_two_starts_and_an_exporters_are_refused() {
    let sandbox = Sandbox::new();
    for (name, vllm) in [("before.prom", CAPPED), ("after.prom", MENDED)] {
        sandbox.write(name, &scrapes(vllm, [0.0, 60.0])[1].1);
    }
    sandbox
        .run("diagnose --from before.prom --from after.prom")
        .could_not_measure("it restarted between them");
    sandbox.write("gpu.prom", "# TYPE DCGM_FI_DEV_GPU_UTIL gauge\nDCGM_FI_DEV_GPU_UTIL{gpu=\"0\"} 99\n");
    sandbox.run("diagnose --from gpu.prom").could_not_measure("a GPU exporter's metrics");
}

#[test]
fn no_real_scrape_of_a_well_run_server_raises_an_alarm() {
    let Some(folder) = shared("field/scrapes") else { return };
    let sandbox = Sandbox::new();
    sandbox.link("real", &folder);
    for run in
        ["vllm0.21-gb300-minimax-c8", "vllm0.21-gb300-minimax-c64", "vllm0.18-mi300x-qwen3.5-122b-1u_1k"]
    {
        for files in
            [format!("real/{run}.after.prom"), format!("real/{run}.before.prom --from real/{run}.after.prom")]
        {
            let report = diagnose(&sandbox, &files);
            assert_eq!(report["status"], "inconclusive", "{files}");
            assert!(report["measured"]["itl_mean_s"].as_f64() > Some(0.0), "{files}");
        }
    }
}
