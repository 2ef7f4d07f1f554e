//! A server's log, or a few lines of it, in place of a recording.

use std::io::Write;
use std::ops::Range;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::sandbox::{Run, Sandbox};
use crate::support::vllm::{CAPPED, MENDED, MODEL, POOL_TOKENS, Vllm, log as start_up};
use crate::support::{assert_near, assert_says, gzip, saved_on_windows, shared};

const IDLE: Vllm = Vllm { clients: 0.0, ..CAPPED };
/// One long answer, at about the speed that an H100 gives.
const LONE: Vllm =
    Vllm { clients: 1.0, step_seconds: 0.0125, prompt_tokens: 0.0, output_tokens: 4000.0, ..CAPPED };

fn stamp(second: u32) -> String {
    format!("01-02 {:02}:{:02}:{:02}", 4 + second / 3600, second / 60 % 60, second % 60)
}

fn line(vllm: Vllm, engine: u32, second: u32) -> String {
    let running = vllm.clients.min(vllm.seats);
    format!(
        "(APIServer pid=7) INFO {} [loggers.py:200] Engine {engine:03}: Avg prompt throughput: {:.1} tokens/s, Avg \
         generation throughput: {:.1} tokens/s, Running: {running} reqs, Waiting: {} reqs, GPU KV cache usage: {:.1}%, \
         Prefix cache hit rate: 0.0%\n",
        stamp(second),
        vllm.throughput() * vllm.prompt_tokens / vllm.output_tokens,
        vllm.throughput(),
        vllm.clients - running,
        100.0 * running * (vllm.prompt_tokens + vllm.output_tokens / 2.0) / POOL_TOKENS,
    )
}

/// The stats lines of these seconds after 04:00, each with a request's line after it.
fn lines(vllm: Vllm, seconds: Range<u32>) -> String {
    let request = "(APIServer pid=7) INFO:     10.0.0.7:5 - \"POST /v1/completions HTTP/1.1\" 200 OK\n";
    seconds.step_by(10).map(|second| line(vllm, 0, second) + request).collect()
}

fn whole(vllm: Vllm) -> String {
    start_up(vllm.seats as u32) + &lines(vllm, 0..300)
}

fn run(log: impl AsRef<[u8]>, arguments: &str) -> Run {
    let sandbox = Sandbox::new();
    sandbox.write("server.log", log);
    sandbox.run(arguments)
}

#[track_caller]
fn diagnose(log: impl AsRef<[u8]>, flags: &str) -> Value {
    run(log, &format!("diagnose --from server.log --format json {flags}")).json()
}

fn each_row(log: &str, edit: impl Fn(&str) -> String) -> String {
    log.lines().map(|row| edit(row) + "\n").collect()
}

#[test]
fn a_log_gives_the_cause_and_the_fix_that_the_metrics_give() {
    let report = diagnose(whole(CAPPED), "--gpu h100");
    let by_metrics = Sandbox::with(&CAPPED.started_with("--max-num-seqs 16"))
        .run("diagnose --from run.jsonl --gpu h100 --format json")
        .json();
    assert_eq!(report["cause"]["id"], "concurrency-limit");
    assert_eq!(report["fix"]["flags"][0]["name"], by_metrics["fix"]["flags"][0]["name"]);
    assert!(!report.to_string().contains("logged-secret"));
}

#[test]
fn the_figures_are_the_lines_own_and_what_they_lack_is_unread() {
    let measured = &diagnose(lines(CAPPED, 0..60), "")["measured"];
    assert_eq!(measured["basis"], "log");
    assert_near(&measured["output_tokens_per_s"], 1000.0, 1e-6);
    assert_near(&measured["waiting_mean"], 80.0, 1e-6);
    assert_near(&measured["itl_mean_s"], 0.016, 1e-6);
    for unread in ["ttft_mean_s", "preemptions"] {
        assert!(measured[unread].is_null(), "{unread}: {measured:#}");
    }
}

#[test]
fn the_flags_come_from_a_command_where_the_start_is_missing() {
    let command = format!("--gpu h100 --command 'vllm serve {MODEL} --max-num-seqs 16 --port 9000'");
    let report = diagnose(lines(CAPPED, 0..30), &command);
    assert_eq!(report["fix"]["flags"][0]["from"], "16");
    assert_says(&report["fix"]["command"], "--port 9000");
}

#[test]
fn a_command_that_was_pasted_with_the_lines_gives_the_flags() {
    let command = format!("$ vllm serve {MODEL} \\\n  --max-num-seqs 16 --api-key pasted-secret");
    let paste = format!("It is slow.\n```\n{command}\n```\n{}", lines(CAPPED, 0..30));
    let report = diagnose(&paste, "--gpu h100");
    assert_eq!(report["fix"]["flags"][0]["from"], "16");
    assert!(!report.to_string().contains("pasted-secret"));
    let typed = format!("--gpu h100 --command 'vllm serve {MODEL} --max-num-seqs 16 --port 9000'");
    assert_says(&diagnose(&paste, &typed)["fix"]["command"], "--port 9000");
}

#[test]
fn any_collector_editor_or_packing_gives_the_same_report() {
    let clean = whole(CAPPED);
    let essentials = |log: &[u8]| {
        let report = diagnose(log, "--gpu h100");
        json!([report["cause"], report["fix"], report["measured"]])
    };
    let listed = |row: &str| format!("\x1b[36m{row}\x1b[0m").into_bytes();
    let wrapped =
        |row: &str| row.as_bytes().chunks(80).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\n");
    let texts = [
        ("Compose", each_row(&clean, |row| format!("vllm-1  | {row}"))),
        ("kubectl --prefix", each_row(&clean, |row| format!("[pod/vllm-7d9/server] {row}"))),
        (
            "Docker's file",
            each_row(&clean, |row| json!({ "log": format!("{row}\n"), "stream": "stdout" }).to_string()),
        ),
        ("journalctl", each_row(&clean, |row| format!("Jan 02 04:00:00 gpu-0 vllm[812]: {row}"))),
        ("journalctl -o json", each_row(&clean, |row| json!({ "MESSAGE": listed(row) }).to_string())),
        ("colours", each_row(&clean, |row| row.replacen("INFO", "\x1b[32mINFO\x1b[0m", 1))),
        ("a terminal", each_row(&clean, wrapped)),
        ("a quoted code block", each_row(&format!("My log:\n```\n{clean}```"), |row| format!("> {row}"))),
        ("two handlers", each_row(&clean, |row| format!("{row}\n{row}"))),
    ];
    let expected = essentials(clean.as_bytes());
    for (name, text) in texts {
        assert_eq!(essentials(text.as_bytes()), expected, "{name}");
    }
    for bytes in saved_on_windows(&clean).into_iter().chain([gzip(&clean)]) {
        assert_eq!(essentials(&bytes), expected, "{:x?}", &bytes[..4]);
    }
}

#[test]
fn a_collectors_own_timestamps_and_the_newest_line_first_give_the_same_figures() {
    let seconds = || (0..120).step_by(10);
    let stamped = |second| {
        format!("2026-{}.123456789Z stdout F {}", stamp(second).replace(' ', "T"), line(CAPPED, 0, second))
    };
    let expected = &diagnose(lines(CAPPED, 0..120), "")["measured"];
    assert_eq!(&diagnose(seconds().map(stamped).collect::<String>(), "")["measured"], expected);
    assert_eq!(&diagnose(seconds().rev().map(stamped).collect::<String>(), "")["measured"], expected);
}

#[test]
fn a_log_is_read_from_standard_input() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("diagnose --from -");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(whole(CAPPED).as_bytes()).unwrap();
    assert_says(String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(), "Concurrency limit");
}

#[test]
fn engines_and_pods_add_up() {
    let engines = (0..60).step_by(10).flat_map(|second| [line(CAPPED, 0, second), line(CAPPED, 1, second)]);
    let pod = |name| each_row(&lines(CAPPED, 0..60), |row| format!("[pod/{name}/server] {row}"));
    for log in [engines.collect(), pod("vllm-a") + &pod("vllm-b")] {
        let report = diagnose(&log, "");
        assert_near(&report["measured"]["output_tokens_per_s"], 2000.0, 1e-6);
        assert_eq!(report["cause"]["id"], "concurrency-limit", "{log}");
    }
}

#[test]
fn the_latest_load_is_judged_and_named_and_at_chooses_another() {
    let probe = line(Vllm { step_seconds: 5.0, ..LONE }, 0, 7000);
    let log = lines(CAPPED, 0..600)
        + &lines(IDLE, 600..3000)
        + &lines(MENDED, 3000..3600)
        + &lines(IDLE, 3600..7000);
    let log = log + &probe + &lines(IDLE, 7010..7200);
    let latest = diagnose(&log, "");
    assert_near(&latest["measured"]["output_tokens_per_s"], 4000.0, 1e-6);
    assert_says(&latest["notes"], "Judged 30 lines from 01-02 04:55:00 to 01-02 04:59:50");
    for at in ["04:08", "'01-02 04:08:00'", "2026-01-02T04:08:00"] {
        assert_eq!(diagnose(&log, &format!("--at {at}"))["cause"]["id"], "concurrency-limit", "{at}");
    }
    run(&log, "diagnose --from server.log --at 09:00")
        .could_not_measure("Its lines are from 01-02 04:00:00 to 01-02 05:59:50");
}

#[test]
fn the_flags_are_those_of_the_start_that_served_the_load() {
    let restart = start_up(256).replace("03:04:", "04:30:");
    let report = diagnose(whole(CAPPED) + &restart, "--gpu h100");
    assert_eq!(report["fix"]["flags"][0]["from"], "16");
}

#[test]
fn a_stats_line_in_a_logged_prompt_is_not_the_servers() {
    let quoted = |second| {
        let prompt = line(CAPPED, 0, second).replace('\n', "");
        format!(
            "INFO {} [logger.py:40] Received request r1: prompt: '{prompt}', params: ...\n",
            stamp(second)
        )
    };
    let log = lines(MENDED, 0..60) + &(60..120).step_by(10).map(quoted).collect::<String>();
    assert_near(&diagnose(log, "")["measured"]["output_tokens_per_s"], 4000.0, 1e-6);
}

#[test]
fn speculation_is_judged_by_its_own_lines() {
    let cause = |accepted: f64| {
        let busy =
            Vllm { clients: 128.0, step_seconds: 0.05 / (1.0 + accepted), prompt_tokens: 50.0, ..MENDED };
        let steps = busy.throughput() * 10.0 / (1.0 + accepted);
        let (accepted, drafted) = ((steps * accepted).round(), (steps * 5.0).round());
        let with_drafts = |second| {
            format!(
                "{}INFO {} [metrics.py:100] SpecDecoding metrics: Accepted: {accepted} tokens, Drafted: {drafted} \
                 tokens, Per-position acceptance rate: 0.050\n",
                line(busy, 0, second),
                stamp(second)
            )
        };
        let log: String = (0..120).step_by(10).map(with_drafts).collect();
        let config = r#"{"method": "ngram", "num_speculative_tokens": 5}"#.replace('"', "\\\"");
        let flags = format!("--gpu h100 --command \"vllm serve {MODEL} --speculative-config '{config}'\"");
        diagnose(log, &flags)["cause"]["id"].clone()
    };
    assert_eq!(cause(0.1), "speculation-waste");
    assert_ne!(cause(4.0), "speculation-waste");
}

#[test]
fn bursts_that_two_lines_in_a_row_happen_to_meet_give_no_speed() {
    let burst = |second| line(Vllm { clients: 16.0, step_seconds: 0.09, ..MENDED }, 0, second);
    let between = |second| burst(second).replace("Running: 16", "Running: 0");
    let log = between(0) + &between(10) + &burst(20) + &burst(30);
    let report = diagnose(log, &format!("--gpu h100 --command 'vllm serve {MODEL}'"));
    assert_eq!(report["status"], "inconclusive", "{report:#}");
}

#[test]
fn a_lone_request_is_told_whether_its_speed_is_normal() {
    let server = format!("--gpu h100 --command 'vllm serve {MODEL}'");
    let text =
        |vllm, flags: &str| run(lines(vllm, 0..40), &format!("diagnose --from server.log {flags}")).stdout;
    assert_says(text(LONE, &server), "80 tok/s a request · normal");
    assert_says(text(LONE, ""), "would tell if that is normal");
    assert_eq!(diagnose(lines(LONE, 0..40), "")["status"], "inconclusive");
    for (step_seconds, flags) in [(0.1, server.as_str()), (2.5, "")] {
        let report = diagnose(lines(Vllm { step_seconds, ..LONE }, 0..40), flags);
        assert_eq!(report["cause"]["id"], "slow-steps", "{step_seconds}");
    }
}

#[test]
fn slow_steps_name_what_the_command_shows() {
    let slow = lines(Vllm { step_seconds: 0.2, ..LONE }, 0..40);
    for (flags, suspect) in [
        ("--quantization bitsandbytes", "bitsandbytes"),
        ("--quantization awq", "may rule out the Marlin kernel"),
        ("-tp 16", "spans nodes"),
        ("--cpu-offload-gb 10", "offloaded to CPU memory"),
    ] {
        let cause =
            &diagnose(&slow, &format!("--gpu h100 --command 'vllm serve Qwen/Qwen3-32B {flags}'"))["cause"];
        assert_eq!(cause["id"], "slow-steps", "{flags}");
        assert_says(&cause["evidence"], suspect);
    }
}

#[test]
fn a_builds_name_gives_the_format_of_the_model_that_was_typed() {
    let floor = |served| {
        let flags = format!("--gpu h100 --model {MODEL} --command 'vllm serve {served}'");
        diagnose(lines(LONE, 0..40), &flags)["ceiling"]["itl_floor_s"].as_f64().unwrap()
    };
    let [plain, fp8, awq] = ["Org/M", "Org/M-FP8-dynamic", "Org/M-Instruct-AWQ"].map(floor);
    assert_eq!(floor("Org/M-qat-int4-unquantized"), plain);
    assert!(awq < 0.7 * fp8 && fp8 < 0.6 * plain, "{plain} {fp8} {awq}");
}

#[test]
fn streams_that_starve_while_the_cache_grows_wait_for_a_long_prompt() {
    let cause = |growth: f64| {
        let starved = |turn: u32| {
            let usage = format!("usage: {:.1}%", 3.0 + growth * f64::from(turn));
            let line = line(Vllm { clients: 2.0, step_seconds: 6.0, ..LONE }, 0, turn * 10);
            regex_lite::Regex::new("usage: [0-9.]+%").unwrap().replace(&line, usage).into_owned()
        };
        let log: String = (0..4).map(starved).collect();
        diagnose(log, &format!("--gpu h100 --command 'vllm serve {MODEL}'"))["cause"]["id"].clone()
    };
    assert_eq!([cause(5.0), cause(0.0)], ["prefill-bound", "slow-steps"]);
}

#[test]
fn an_engine_that_dies_under_load_fails_the_check() {
    let crash =
        |second| format!("ERROR {} [core.py:710] EngineCore encountered a fatal error.\n", stamp(second));
    let check = |log: String| run(log, "check --from server.log --gpu h100 --format json");
    let report = check(whole(MENDED) + &crash(295)).exits(1).json();
    assert_eq!(report["cause"]["id"], "failing-requests");
    check(whole(MENDED) + &lines(IDLE, 300..400) + &crash(395)).success();
    check(crash(0)).could_not_measure("lines on throughput");
}

#[test]
fn a_request_that_began_just_before_a_line_is_not_called_slow() {
    let began = Vllm { step_seconds: 0.5, prompt_tokens: 4000.0, ..LONE };
    let log =
        (0..6).map(|turn| line(began, 0, turn * 20) + &line(IDLE, 0, turn * 20 + 10)).collect::<String>();
    let report = diagnose(log, &format!("--gpu h100 --command 'vllm serve {MODEL}'"));
    assert_eq!(report["status"], "inconclusive", "{report:#}");
    assert!(report["measured"]["itl_mean_s"].is_null());
}

#[test]
fn check_compare_forecast_and_plan_take_logs() {
    let sandbox = Sandbox::new();
    sandbox.write("before.log", whole(CAPPED));
    sandbox.write("after.log", whole(MENDED));
    sandbox.run("check --from before.log").exits(1);
    sandbox.run("check --from after.log --gpu h100 --slo 'itl.mean<50ms'").success();
    sandbox.run("check --from after.log --gpu h100 --slo 'ttft.p95<1s'").exits(3);
    let delta = sandbox.run("compare before.log after.log --format json").json();
    assert_eq!(delta["verdict"], "better", "{delta:#}");
    assert_says(
        sandbox.run("plan --from after.log --gpu h100 --slo 'itl.mean<50ms'").success().stdout,
        "Holds",
    );

    let width = |from: &str| {
        let arguments = format!("forecast --from {from} --gpu h100 --format json -- --max-num-seqs 64");
        let range = &sandbox.run(&arguments).success().json()["output_tokens_per_s"];
        range["high"].as_f64().unwrap() / range["low"].as_f64().unwrap()
    };
    sandbox.write("run.jsonl", CAPPED.started_with("--max-num-seqs 16").text());
    assert!(width("before.log") > width("run.jsonl"));
}

#[test]
fn a_log_is_not_compared_with_metrics() {
    let sandbox = Sandbox::with(&MENDED.recording());
    sandbox.write("before.log", whole(CAPPED));
    assert_eq!(sandbox.run("compare before.log run.jsonl --format json").json()["verdict"], "inconclusive");
}

#[test]
fn any_other_file_is_named_with_what_would_work() {
    for (contents, message) in [
        (start_up(16).into_bytes(), "a server's log with no line on its throughput"),
        (b"vllm serve Qwen/Qwen3-8B --enforce-eager\n".into(), "a launch command"),
        (b"\x89PNG\r\n\x1a\n\0\0".into(), "a picture"),
        (br#"{"architectures": ["LlamaForCausalLM"]}"#.into(), "config.json. Give it with --model"),
        (b"| NVIDIA-SMI 570.86   Driver Version: 570.86 |\n".into(), "nvidia-smi"),
        (b"====== Serving Benchmark Result ======\n".into(), "what a benchmark printed"),
        (b"<!DOCTYPE html>\n<title>Sign in</title>".into(), "a web page"),
    ] {
        run(contents, "diagnose --from server.log").could_not_measure(message);
    }
}

#[test]
fn real_logs_are_judged_and_no_well_run_server_is_called_slow() {
    let Some(folder) = shared("field/logs") else { return };
    let sandbox = Sandbox::new();
    sandbox.link("logs", &folder);
    let of =
        |name, gpu| sandbox.run(&format!("diagnose --from logs/{name} --gpu {gpu} --format json")).json();
    let preempting = of("v0-h100-llama2-13b-seqs512-preempting.log.gz", "h100");
    assert_eq!(preempting["cause"]["id"], "kv-pressure");
    for (name, gpu) in [
        ("vllm0.22-h200-gpt-oss-120b-tp4-c64.log", "h200"),
        ("vllm-a40-qwen2.5-7b-tp1-sweep.log.gz", "a40"),
        ("vllm0.25-gb10-gemma4-26b.log", "gb10"),
        ("vllm0.25-gb10-qwen3.6-35b-mtp.log", "gb10"),
    ] {
        let report = of(name, gpu);
        assert!(report["measured"]["output_tokens_per_s"].as_f64() > Some(0.0), "{name}");
        assert_ne!(report["cause"]["id"], "slow-steps", "{name}");
    }
}
