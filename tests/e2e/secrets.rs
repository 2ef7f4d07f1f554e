//! Keys, tokens and passwords reach no report, error or recording, wherever they were read.
//!
//! Those of a live server's process, log and gateway are in `local_server`, `live`, `settings` and `gateways`.

use std::fs;

use serde_json::json;

use crate::support::assert_says;
use crate::support::recording::Recording;
use crate::support::sandbox::{Run, Sandbox, diagnose};
use crate::support::scene::{self, Scene};
use crate::support::server::{Reply, Server};
use crate::support::vllm::{CAPPED, MENDED, Vllm};

const FORMATS: [&str; 4] = ["text", "json", "markdown", "html"];
/// A password, a signed link, and a token of Hugging Face's length.
const NAME: &str =
    "s3://me:hunter2@store/model?X-Amz-Signature=hunter2&a=hf_hunter2xxxxxxxxxxxxxxxxxxxxxxxxxxx";

#[track_caller]
fn assert_no_secret(run: &Run, context: &str) {
    assert!(!run.stdout.contains("hunter2") && !run.stderr.contains("hunter2"), "{context}: {run:#?}");
}

#[test]
fn a_secret_in_a_name_is_left_out_and_the_name_is_not() {
    let scene = Scene::new(NAME, "place");
    for (command, run) in FORMATS.into_iter().flat_map(|format| scene.reports(format)) {
        assert_no_secret(&run, command);
    }
    assert_says(scene.run("diagnose --from capped").stdout, "@store/model");
}

#[test]
fn another_tools_recording_may_hold_what_ours_would_not() {
    let sandbox = Sandbox::new();
    let write = |file, vllm: Vllm| {
        let flags = format!(
            r#"--max-num-seqs {0} --api-key hunter2 hunter2-b --hf-token=hunter2 --otlp-traces-endpoint
               https://me:hunter2@{0} --model-loader-extra-config '{{"password": "hunter2", "n": {0}}}'"#,
            vllm.seats
        );
        let log = format!("non-default args: {{'loader': {{'token': 'hunter2', 'n': {}}}}}", vllm.seats);
        let info = json!({ "vllm_config": { "speculative_config": { "model": format!("{NAME}{file}") } } });
        let process = json!({ "pid": 7, "environment": [["HF_TOKEN", "hunter2"], ["OTHER", "hunter2"]] });
        sandbox.write(file, vllm.started_with(&flags).with("process", process).text());
        sandbox.write(&format!("{file}.log"), vllm.recording().with("server_log", log).text());
        sandbox.write(&format!("{file}.info"), vllm.recording().with("server_info", info).text());
    };
    write("capped", CAPPED);
    write("mended", MENDED);
    for command in [
        "diagnose --from capped -v",
        "compare mended capped",
        "compare mended.log capped.log",
        "compare mended.info capped.info",
        "forecast --from capped -- --api-key hunter2 --model-loader-extra-config.password hunter2",
    ] {
        for format in FORMATS {
            let run = sandbox.run(&command.replacen(' ', &format!(" --format {format} "), 1)).success();
            assert_no_secret(&run, command);
        }
    }
    // The way back needs them as much as the fix did.
    assert_says(sandbox.run("compare mended capped").stdout, "First export HF_TOKEN and VLLM_API_KEY");
}

#[test]
fn what_an_earlier_release_recorded_in_clear_is_not_printed_or_captured() {
    let environment = [
        ("AWS_BEARER_TOKEN_BEDROCK", "hunter2"),
        ("HTTPS_PROXY", "me:hunter2@host"),
        ("RAY_JOB_HEADERS", r#"{"Cookie": "hunter2"}"#),
        ("VLLM_API_KEY_2", "hunter2"),
        ("VLLM_NOTIFY", "https://hooks/hunter2"),
    ];
    let recording = |vllm: Vllm| {
        let file = json!({ "additional-config": [format!(r#"{{"who": "hunter2", "n": {}}}"#, vllm.seats)] });
        (vllm.started_with(&format!("--config a.yaml --max-num-seqs {}", vllm.seats)))
            .with("server_config", file)
            .with("process", json!({ "pid": 7, "environment": environment, "uses_directory": false }))
    };
    let sandbox = Sandbox::with(&recording(CAPPED));
    sandbox.write("mended", recording(MENDED).text());
    for format in FORMATS {
        for command in ["diagnose -v --from run.jsonl", "compare mended run.jsonl"] {
            let run = sandbox.run(&format!("{command} --format {format}")).success();
            assert_no_secret(&run, command);
            assert_says(run.stdout.replace('\\', ""), "${AWS_BEARER_TOKEN_BEDROCK:?}");
        }
    }
    sandbox.run("watch --from run.jsonl --duration 10s --capture-dir saved").success();
    let capture = fs::read_dir(sandbox.path("saved")).unwrap().next().unwrap().unwrap().path();
    let text = Recording::open(&capture).text();
    assert!(text.contains("VLLM_NOTIFY") && !text.contains("hunter2"), "{text}");
}

#[test]
fn all_that_the_command_cannot_carry_is_named() {
    let left_out = ["A", "B", "C", "D", "E", "F"].map(|name| format!("PLUGIN_{name}"));
    let process = json!({
        "pid": 7, "other_user": 1000, "environment": [["VLLM_A", "a"]], "environment_left_out": left_out,
    });
    let report = diagnose(&CAPPED.started_with("--max-num-seqs 16").with("process", process));
    for phrase in ["export VLLM_A", "/proc/7/environ while it runs", "user (id 1000)", &left_out.join(", ")] {
        assert_says(&report["fix"]["preparations"], phrase);
    }
}

#[test]
fn another_tools_addresses_and_errors_are_shown_without_their_secrets() {
    let sandbox = Sandbox::new();
    for target in ["http://me:hunter2@gpu:8000/metrics", "me:hunter2@gpu:8000", "gpu:8000/metrics?a=hunter2"]
    {
        let error = format!("cannot get {NAME} with Bearer hunter2");
        let failure = json!({ "t": 30.5, "source": "metrics", "target": target, "error": error });
        let idle = Vllm { clients: 0.0, ..CAPPED }.recording().text().replace("recorded:8000", target);
        sandbox.write("run.jsonl", format!("{idle}{failure}\n"));
        let run = sandbox.run("diagnose --from run.jsonl --format json").success();
        assert_no_secret(&run, target);
        assert_eq!(run.json()["replicas"][0]["name"], "gpu:8000");
        assert_says(&run.json()["notes"], "cannot get s3://");
    }
}

#[test]
fn no_recording_or_capture_holds_a_secret() {
    let recording = (scene::server(CAPPED, NAME).with_series(r#"other{api_key="hunter2"}"#, |_| 1.0))
        .with("server_info", json!({ "vllm_config": {}, "vllm_env": { "LOGIN": "hunter2" } }))
        .with("cmdline", json!(["vllm", "serve", NAME, "--api-key", "hunter2"]));
    let sandbox = Sandbox::with(&recording);
    let server = Server::start(move |request| recording.answer(request));
    let flags = format!("--url {} --duration 5s --record live.jsonl", server.address());
    let live = sandbox.run(&format!("diagnose {flags}")).success();
    assert_no_secret(&live, "live");
    assert_eq!(live.stdout, sandbox.run("diagnose --from live.jsonl").stdout);

    sandbox.run("watch --from run.jsonl --duration 10s --capture-dir saved").success();
    let capture = fs::read_dir(sandbox.path("saved")).unwrap().next().unwrap().unwrap().path();
    for text in [sandbox.read("live.jsonl"), Recording::open(&capture).text()] {
        assert!(text.contains("@store/model") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_refusal_repeats_no_secret() {
    let sandbox = Sandbox::with(&CAPPED.recording());
    for (arguments, hint) in [
        ("diagnose --from run.jsonl --api-key one hunter2", "unexpected argument"),
        ("diagnose --from run.jsonl --header X-Token: hunter2", "unexpected argument"),
        ("diagnose --from run.jsonl --hf-token=hunter2", "--hf-token"),
        ("diagnose --from run.jsonl --once http://me:hunter2@gpu:8000", "unexpected argument"),
        ("diagnose --from http://me:hunter2@gpu:8000 run.jsonl", "@gpu:8000"),
        ("me:hunter2@gpu:8000", "unrecognized subcommand"),
        ("diagnose --from run.jsonl --duration http://me:hunter2@gpu:8000", "5s to 24h"),
        ("diagnose --from https://me:hunter2@store/run.jsonl", "@store/run.jsonl"),
        ("ceiling --gpu h100 --model https://hunter2@hub/model", "@hub/model"),
    ] {
        let run = sandbox.run(arguments);
        assert_no_secret(&run, arguments);
        assert_says(run.stderr, hint);
    }
}

#[test]
fn a_gateway_that_repeats_the_request_gives_no_secret_away() {
    let given = "?code=hunter2-a --header 'X-Gate: Custom hunter2-b' --api-key hunter2-c";
    let server = CAPPED.serve_except(|request, live| {
        let echo =
            json!({ "status": "error", "error": format!("no: {} {:?}", request.path, request.headers) });
        let is_scrape = request.path.starts_with("/metrics") && request.turn != 2;
        Some(if is_scrape { live.answer_at("/metrics") } else { Reply::Body(echo.to_string()) })
    });
    let (sandbox, address) = (Sandbox::new(), server.address());
    let live = sandbox.run(&format!("diagnose --duration 5s --record run --url {address}/{given}")).success();
    assert_no_secret(&live, "vLLM");
    assert!(!sandbox.read("run").contains("hunter2"));
    assert_eq!(sandbox.run("diagnose --from run").stdout, live.stdout);

    let stored = sandbox.run(&format!("diagnose --prometheus {address}/{given}")).exits(3);
    assert_no_secret(&stored, "Prometheus");
    assert_says(stored.stderr, "code=<not shown>");
}
