//! SGLang from each source, and through each command.

mod causes;
mod forecasts;
mod logs;

use std::fs;
use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};

use crate::support::fleet::Fleet;
use crate::support::prometheus::{Past, Prometheus};
use crate::support::recording::Recording;
use crate::support::sandbox::{Run, Sandbox, diagnose, profile};
use crate::support::server::{Reply, Server};
use crate::support::sglang::{CAPPED, HEALTHY, OLD, SECRETS, Sglang};
use crate::support::vllm::{self, MODEL};
use crate::support::{assert_near, assert_says, shared};

const SEATS: &str = "--max-running-requests";

fn serve(sglang: Sglang) -> Server {
    let start = Instant::now();
    Server::start(move |request| sglang.answer(request, start))
}

/// The flags that the fix changes.
fn flags(report: &Value) -> Vec<&str> {
    report["fix"]["flags"].as_array().into_iter().flatten().flat_map(|flag| flag["name"].as_str()).collect()
}

#[track_caller]
fn assert_no_secret(text: &str) {
    assert!(!SECRETS.iter().any(|secret| text.contains(secret)), "{text}");
}

#[test]
fn ranks_and_groups_are_counted_once_in_both_versions() {
    for version in [CAPPED.version, OLD] {
        for (groups, ranks) in [(1, 1), (1, 4), (4, 1), (2, 2)] {
            let server = Sglang { version, groups, ranks, retractions_per_second: 0.1, ..CAPPED };
            let (report, engines) = (diagnose(&server.recording()), f64::from(groups));
            let measured = &report["measured"];
            assert_eq!(report["server"]["engine"], "SGLang");
            assert_eq!(report["server"]["gpu_count"], groups * ranks, "{server:?}");
            assert_near(&measured["output_tokens_per_s"], server.throughput(), 1e-6);
            assert_near(&measured["prompt_tokens_per_s"], 2.0 * server.throughput(), 1e-6);
            assert_near(&measured["running_mean"], 16.0 * engines, 1e-6);
            assert_near(&measured["waiting_mean"], 80.0 * engines, 1e-6);
            assert_near(&measured["preemptions"], 3.0 * engines, 1e-6);
        }
    }
}

#[test]
fn one_host_of_several_is_measured_by_its_own_engines() {
    let server = Sglang { groups: 4, ..HEALTHY };
    let is_here = |line: &&str| !line.contains(r#"dp_rank="2""#) && !line.contains(r#"dp_rank="3""#);
    let recording = (server.started_with("--tp 4 --attn-dp-size 4 --nnodes 2", json!({ "nnodes": 2 })))
        .map_scrapes(|_, body| body.lines().filter(is_here).flat_map(|line| [line, "\n"]).collect());
    let report = diagnose(&recording);
    assert_near(&report["measured"]["output_tokens_per_s"], server.throughput() / 2.0, 1e-6);
    assert_says(&report["notes"], "2 of the server's 4 engines");
    let forecast =
        Sandbox::with(&recording).run("forecast --from run.jsonl --traffic 1 --format json").json();
    assert_near(&forecast["output_tokens_per_s"]["mid"], server.throughput() / 2.0, 0.05);
}

#[test]
fn a_live_server_is_recognized_and_gives_up_no_secret() {
    let (server, sandbox) = (serve(Sglang { version: OLD, ..CAPPED }), Sandbox::new());
    let run = sandbox
        .run(&format!("diagnose -v -u {} --duration 5s --record run.jsonl", server.address()))
        .success();
    for phrase in ["SGLang 0.5.10", "Concurrency limit", "--max-running-requests 16 →", "no retractions"] {
        assert_says(&run.stdout, phrase);
    }
    assert!(!run.stdout.contains("vLLM"), "{}", run.stdout);
    assert_no_secret(&[run.stdout, run.stderr, sandbox.read("run.jsonl")].concat());
    let mut paths: Vec<_> = server.requests().into_iter().map(|request| request.path).collect();
    paths.sort();
    paths.dedup();
    assert_eq!(paths, ["/metrics", "/server_info", "/v1/models"]);
}

#[test]
fn another_tools_recording_gives_up_no_secret() {
    let sandbox =
        Sandbox::with(&CAPPED.started_with(&format!("{SEATS} 16 --api-key {}", SECRETS[0]), json!({})));
    for format in ["text", "json", "html"] {
        let report = sandbox.run(&format!("diagnose -v --from run.jsonl --format {format}")).success().stdout;
        assert_no_secret(&report);
        assert!(report.contains("SGLANG_API_KEY"), "{report}");
    }
}

#[test]
fn a_server_without_metrics_is_told_so() {
    let ask = |others: Option<u16>| {
        let server = Server::start(move |request| match (request.path.as_str(), others) {
            ("/metrics", _) => Reply::Status(404),
            (_, Some(status)) => Reply::Status(status),
            _ => CAPPED.answer(request, Instant::now()),
        });
        profile(&format!("check -u {}", server.address()))
    };
    ask(None).could_not_measure("it is SGLang without metrics. Start it with --enable-metrics");
    ask(Some(401)).could_not_measure("If it is SGLang, start it with --enable-metrics");
    ask(Some(404)).could_not_measure("/metrics answers 404 Not Found. Check the address");
}

#[test]
fn settings_behind_a_key_are_asked_for_and_read_with_it() {
    let start = Instant::now();
    let server = Server::start(move |request| match request.header("authorization") {
        None if request.path != "/metrics" => Reply::Status(401),
        _ => CAPPED.answer(request, start),
    });
    let command =
        || Sandbox::new().command(&format!("diagnose -u {} --duration 5s --format json", server.address()));
    let without = Run::of(command().current_dir("/")).success().json();
    assert_says(&without["notes"], "(/server_info answers 401 Unauthorized). Give --api-key");
    let with = Run::of(command().current_dir("/").args(["--api-key", "a key"])).success().json();
    assert_eq!(with["server"]["version"], "1.0.1");
}

#[test]
fn each_command_takes_a_recording() {
    let sandbox = Sandbox::with(&CAPPED.started_with(&format!("{SEATS} 16"), json!({})));
    let mended = Sglang { seats: 128.0, step_seconds: 0.026, ..CAPPED };
    sandbox.write("after.jsonl", mended.started_with(&format!("{SEATS} 128"), json!({})).text());
    let text = |arguments: &str, code| {
        let text = sandbox.run(arguments).exits(code).stdout;
        assert!(!text.contains("vLLM") && !text.contains("--max-num"), "{text}");
        text
    };
    let restart = format!("sglang serve --model-path {MODEL} --enable-metrics {SEATS} 120");
    assert_says(text("check --from run.jsonl", 1), &restart);
    assert_says(text("watch --from run.jsonl", 0), "concurrency-limit");
    assert_says(text("compare run.jsonl after.jsonl", 0), "--max-running-requests 16 → 128");
    assert_says(text("plan --from after.jsonl --on h100 --slo 'itl.mean<50ms'", 0), "SGLang");
    let forecast =
        sandbox.run(&format!("forecast --from run.jsonl --format json -- {SEATS} 128")).success().json();
    assert!(forecast["output_tokens_per_s"]["low"].as_f64() > Some(2.0 * CAPPED.throughput()), "{forecast}");
    let foreign = sandbox.run("forecast --from run.jsonl -- --max-num-seqs 64").exits(2);
    assert_says(foreign.stderr, "another engine's flag. Give --max-running-requests");
    let refused = sandbox.run("forecast --from run.jsonl -- --disable-cuda-graph").exits(2);
    assert_says(refused.stderr, "SGLang would not start: --disable-cuda-graph is a flag of 0.5");
}

#[test]
fn the_commands_without_a_server_take_the_engine() {
    assert_says(
        profile("explain low-prefix-reuse --engine sglang").success().stdout,
        "Remove `--disable-radix-cache`",
    );
    assert_says(profile("explain kv-leak --engine SGLang").success().stdout, "Not shown");
    assert_says(profile("explain --engine tgi").exits(2).stderr, "expected vllm or sglang");
    let ceiling = "ceiling --engine sglang --gpu l4 --model meta-llama/Llama-3.3-70B-Instruct";
    assert_says(profile(ceiling).success().stdout, "more for SGLang");
    let plan = format!(
        "plan --engine sglang --model {MODEL} --on h100 --rate 2 --prompt-tokens 500 --output-tokens 100"
    );
    assert_says(
        profile(&plan).success().stdout,
        &format!("sglang serve --model-path {MODEL} --enable-metrics"),
    );
}

#[test]
fn a_fleet_of_both_engines_is_judged_by_engine() {
    let fleet = Fleet::of(&[vllm::MENDED]).with_scrapes("gpu-9:30000", |second| CAPPED.scrape(60.0 + second));
    let report = fleet.sorted().report();
    assert_eq!((&report["server"]["engine"], flags(&report)[0]), (&json!("SGLang"), SEATS));
    let other = &report["other_groups"][0];
    assert_eq!(other["server"]["engine"], "vLLM");
    assert_near(&other["measured"]["output_tokens_per_s"], vllm::MENDED.throughput(), 1e-6);
}

#[test]
fn a_change_of_engine_is_named_and_its_flags_are_not_mixed() {
    let sandbox = Sandbox::with(&CAPPED.started_with(&format!("{SEATS} 16"), json!({})));
    sandbox.write(
        "before.jsonl",
        vllm::Vllm { output_tokens: 250.0, ..vllm::CAPPED }.started_with("--max-num-seqs 16").text(),
    );
    let text = sandbox.run("compare before.jsonl run.jsonl").success().stdout;
    assert_says(&text, "engine vLLM → SGLang");
    assert!(!text.contains("--max-num-seqs"), "{text}");

    let typed = format!("diagnose --from run.jsonl --format json --command 'vllm serve {MODEL}'");
    let report = Sandbox::with(&CAPPED.recording()).run(&typed).success().json();
    assert_says(&report["notes"], "it starts another engine than SGLang");
    assert_eq!(report["fix"]["command"], Value::Null);
}

#[test]
fn a_half_of_a_split_is_measured_and_not_judged() {
    let half = CAPPED.recording().map_scrapes(|_, body| body.replace("unified", "decode"));
    let report = diagnose(&half);
    assert_eq!((&report["status"], &report["cause"]), (&json!("inconclusive"), &Value::Null));
    assert_says(&report["reason"], "one half of a prefill/decode split");
    assert_near(&report["measured"]["output_tokens_per_s"], CAPPED.throughput(), 1e-6);
}

#[test]
fn prometheus_gives_each_replica_once_whatever_its_ranks() {
    const END: f64 = 1_700_002_800.0;
    let (server, mut past) = (Sglang { groups: 2, ranks: 2, ..CAPPED }, Past::default());
    for pod in 0..2 {
        let labels = format!(r#"job="llm",pod="sglang-{pod}",instance="pod-{pod}:30000""#);
        for second in (0..=600).step_by(15).map(f64::from) {
            // Prometheus renames a label that its target has too.
            let scrape = server.scrape(60.0 + second).replace("{endpoint=", "{exported_endpoint=");
            past.scraped(&labels, END - 600.0 + second, &scrape);
        }
    }
    let Some(prometheus) = Prometheus::start(past, "") else { return };
    let report = profile(&format!("diagnose --prometheus {} --at {END} --format json", prometheus.address))
        .success()
        .json();
    assert_eq!(
        (&report["cause"]["id"], &report["server"]["engines"]),
        (&json!("concurrency-limit"), &json!(4))
    );
    assert_eq!(report["server"]["gpu_count"], 8);
    assert_near(&report["measured"]["output_tokens_per_s"], 2.0 * server.throughput(), 1e-6);
}

/// What its benchmark would save of `server`.
fn result(server: Sglang) -> Value {
    let (tokens, clients) = (server.throughput() * 100.0, server.clients * f64::from(server.groups));
    let requests = tokens / server.output_tokens;
    let (life, gap) = (clients * 1e5 / requests, server.step_seconds * 1e3);
    json!({
        "backend": "sglang", "request_rate": "inf", "max_concurrency": clients, "server_info": server.server_info(),
        "duration": 100, "completed": requests, "total_input_tokens": requests * server.prompt_tokens,
        "total_output_tokens": tokens, "total_output_tokens_retokenized": tokens, "mean_e2e_latency_ms": life,
        "mean_ttft_ms": life - gap * (server.output_tokens - 1.0), "mean_tpot_ms": gap, "mean_itl_ms": gap,
    })
}

fn rig_case(name: &str) -> Recording {
    Recording::open(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/rig/cases/sglang/{name}.jsonl.zst")),
    )
}

#[test]
fn tokens_beside_a_prompt_are_counted() {
    let measured = &diagnose(&rig_case("mixed-steps"))["measured"];
    let [running, between_tokens] =
        ["running_mean", "itl_mean_s"].map(|name| measured[name].as_f64().unwrap());
    assert_near(&measured["output_tokens_per_s"], running / between_tokens, 0.05);
}

#[test]
fn unstreamed_answers_decide_no_percentile_between_tokens() {
    let exit = |case| Sandbox::with(&rig_case(case)).run("check --from run.jsonl --slo 'itl.p99<1s'").code;
    assert_eq!(["seat-limit.64", "mixed-steps"].map(exit), [Some(3), Some(0)]);
}

#[test]
fn a_benchmarks_result_gives_the_flags_and_no_secret() {
    for (version, groups) in [(CAPPED.version, 1), (OLD, 2)] {
        let (server, sandbox) = (Sglang { version, groups, ..CAPPED }, Sandbox::new());
        sandbox.write("result.jsonl", result(server).to_string());
        let run = sandbox.run("diagnose --from result.jsonl --gpu h100 --format json").success();
        assert_no_secret(&run.stdout);
        let report = run.json();
        assert_eq!((&report["cause"]["id"], flags(&report)[0]), (&json!("concurrency-limit"), SEATS));
        assert_eq!(
            (&report["server"]["version"], &report["server"]["engines"]),
            (&json!(version), &json!(groups))
        );
    }
}

#[test]
fn a_result_without_settings_is_of_the_engine_that_its_command_starts() {
    let (mut saved, sandbox) = (result(CAPPED), Sandbox::new());
    (saved["backend"], saved["server_info"]) = ("vllm".into(), Value::Null);
    sandbox.write("result.jsonl", saved.to_string());
    sandbox.run("diagnose --from result.jsonl").could_not_measure("its backend is vllm");
    let typed =
        format!("diagnose --from result.jsonl --gpu h100 --command 'vllm serve {MODEL} --max-num-seqs 16'");
    assert_says(sandbox.run(&typed).success().stdout, "--max-num-seqs 16 →");
}

#[test]
fn real_scrapes_give_the_figures_that_their_clients_saw() {
    let Some(folder) = shared("engines/sglang-field") else { return };
    for run in ["conc8", "conc128"] {
        let read = |ending| fs::read_to_string(folder.join(format!("{run}.{ending}"))).unwrap();
        let saved: Value = serde_json::from_str(&read("json")).unwrap();
        let figure = |path| saved.pointer(path).unwrap().as_f64().unwrap();
        // As if a second had passed between them.
        let report = diagnose(&Recording::of_scrapes([read("before.prom"), read("after.prom")]));
        let measured = &report["measured"];
        assert_near(&measured["output_tokens_per_s"], figure("/client/client_out_tokens"), 0.01);
        assert_near(&measured["ttft_mean_s"], figure("/server/ttft_ms/mean") / 1e3, 0.01);
        assert_near(&measured["e2e_mean_s"], figure("/server/e2e_ms/mean") / 1e3, 0.01);
        assert_eq!(report["server"]["gpu_count"], saved["server"]["n_gpu"]);
    }
}

#[test]
fn an_idle_server_gets_the_load_command_of_its_version() {
    for (version, program) in
        [(CAPPED.version, "sglang.benchmark.server_traffic"), (OLD, "sglang.bench_serving")]
    {
        let idle = Sglang { version, clients: 0.0, ..HEALTHY }.recording();
        assert_says(Sandbox::with(&idle).run("diagnose --from run.jsonl").success().stdout, program);
    }
}
