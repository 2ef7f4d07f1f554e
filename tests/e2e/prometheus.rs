//! Through a real Prometheus server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use reqwest::Url;
use serde_json::{Value, json};

use crate::support::prometheus::{Past, Prometheus};
use crate::support::recording::{Recording, case};
use crate::support::sandbox::{Run, Sandbox, diagnose, profile};
use crate::support::server::{Reply, Request, Server};
use crate::support::vllm::{self, CAPPED, MODEL, Vllm};
use crate::support::{PATIENCE, assert_near, assert_says};

/// 2023-11-14T23:00:00Z.
const END: f64 = 1_700_002_800.0;

fn ask(prometheus: &Prometheus, flags: &str) -> Run {
    profile(&format!("diagnose --prometheus {} {flags}", prometheus.address))
}

/// The last half hour of three pods, which Prometheus scrapes at moments of their own. The third
/// restarts two minutes before the end, just after a scrape.
fn three_pods(past: &mut Past, interval: u32) {
    for pod in 0..3 {
        let labels = format!(
            r#"job="vllm",namespace="every-{interval}",pod="vllm-{pod}",instance="pod-{pod}:{interval}""#
        );
        let times: Vec<_> = (pod * interval / 3..1800)
            .step_by(interval as usize)
            .map(|ago| END - f64::from(ago))
            .rev()
            .collect();
        let last_of_first = times.iter().rposition(|time| pod < 2 || *time < END - 120.0).unwrap();
        let first = vllm::scrapes(CAPPED, times[..=last_of_first].to_vec());
        let second = vllm::scrapes(Vllm { started_at: 2000.0, ..CAPPED }, times[last_of_first..].to_vec());
        for (time, body) in first.iter().chain(&second[1..]) {
            past.scraped(&labels, *time, body);
        }
    }
}

#[test]
fn coarse_scrapes_and_a_counter_reset_give_the_right_rates() {
    let mut past = Past::default();
    [15, 30, 60].into_iter().for_each(|interval| three_pods(&mut past, interval));
    past.failed(r#"job="vllm",namespace="every-30",pod="crashed",instance="pod-9:30""#, END - 10.0);
    let Some(prometheus) = Prometheus::start(past, "") else { return };
    let report = |interval, more| {
        let flags =
            format!(r#"--selector '{{namespace="every-{interval}"}}' --at 2023-11-15T00:00:00+01:00 {more}"#);
        ask(&prometheus, &format!("{flags} --format json")).success().json()
    };
    for interval in [15, 30, 60] {
        let report = report(interval, "");
        assert_eq!(
            (&report["cause"]["id"], &report["cause"]["confidence"]),
            (&json!("concurrency-limit"), &json!("high"))
        );
        assert_near(&report["measured"]["output_tokens_per_s"], 3.0 * CAPPED.throughput(), 1e-6);
        assert_near(&report["measured"]["waiting_mean"], 3.0 * 80.0, 1e-6);
        assert_eq!(report["replicas"][2]["presence"], "restarted");
        assert_eq!(report["unread_replicas"][0]["name"] == "pod/crashed", interval == 30);
    }
    let short = report(60, "--duration 2m");
    assert_eq!(short["status"], "inconclusive");
    assert_says(&short["notes"], "--duration 12m");
    ask(&prometheus, r#"--selector 'namespace="other"' --at 1700002800"#)
        .could_not_measure("no series of vLLM or SGLang match");
    ask(&prometheus, r#"--selector 'pod=~"("'"#).could_not_measure("refuses the query");
}

/// Fails too if a series that the parser reads is not asked for.
#[test]
fn a_real_server_gives_the_same_report_through_prometheus_and_from_the_recording_of_that() {
    let direct = Recording::open(&case("seq-limit")).first_seconds(12.0);
    let (mut past, start) = (Past::default(), END - 12.0);
    for (second, (metrics, gpus)) in direct.bodies("metrics").zip(direct.bodies("dcgm")).enumerate() {
        let time = start + second as f64;
        past.scraped(r#"job="vllm",instance="node:8000""#, time, metrics);
        past.scraped(r#"job="vllm-again",instance="node:8000""#, time, metrics);
        past.scraped(r#"job="gpus",instance="node:9400""#, time, gpus);
        past.scraped(r#"job="gpus",instance="elsewhere:9400""#, time, gpus);
    }
    let Some(prometheus) = Prometheus::start(past, "") else { return };
    let sandbox = Sandbox::new();
    let flags = format!("--prometheus {} --at {END} --record run.zst --format json", prometheus.address);
    let run = sandbox.run(&format!("diagnose {flags}")).success();
    assert_eq!(run.stdout, sandbox.run("diagnose --from run.zst --format json").stdout);
    let of_the_past = sandbox.run("diagnose --from run.zst").stdout;
    assert!(of_the_past.contains("Restart") && !of_the_past.contains("cuts"), "{of_the_past}");

    let (stored, scraped) =
        (run.json(), diagnose(&Recording::of_scrapes(direct.bodies("metrics").map(String::from))));
    for (name, figure) in
        scraped["measured"].as_object().unwrap().iter().filter(|(_, figure)| figure.is_number())
    {
        assert_near(&stored["measured"][name], figure.as_f64().unwrap(), 1e-9);
    }
    assert_eq!(stored["cause"]["id"], scraped["cause"]["id"]);
    assert_eq!(stored["server"]["kv_pool_tokens"], scraped["server"]["kv_pool_tokens"]);
    assert_eq!((&stored["server"]["gpu"], &stored["server"]["gpu_count"]), (&json!("H100 SXM"), &json!(1)));
}

#[test]
fn a_long_window_is_read_in_slices_that_lose_and_repeat_nothing() {
    let mut past = Past::default();
    for (time, body) in vllm::scrapes(CAPPED, (0..=4200).map(|second| END - f64::from(4200 - second))) {
        past.scraped(r#"job="vllm",instance="node:8000""#, time, &body);
    }
    let Some(prometheus) = Prometheus::start(past, "") else { return };
    let sandbox = Sandbox::new();
    sandbox
        .run(&format!(
            "diagnose --prometheus {} --at {END} --duration 70m --record run.jsonl",
            prometheus.address
        ))
        .success();
    assert_eq!(Recording::open(&sandbox.path("run.jsonl")).bodies("metrics").count(), 4200);
}

#[test]
fn a_live_window_has_each_pods_gpus_whether_or_not_their_labels_were_honoured() {
    let exporter = |pod: &'static str| {
        let gpu = |index, pod, busy| {
            let labels =
                format!(r#"gpu="{index}",modelName="NVIDIA H100 80GB HBM3",namespace="llm",pod="{pod}""#);
            format!("DCGM_FI_DEV_GPU_UTIL{{{labels}}} {busy}\n")
        };
        Server::start(move |_| Reply::Body(gpu(0, pod, 90) + &gpu(1, "trainer", 10))).address()
    };
    let target = |address: String, namespace, pod| json!({ "targets": [address], "labels": { "namespace": namespace, "pod": pod } });
    let job = |name, honoured, targets: Value| json!({ "job_name": name, "honor_labels": honoured, "static_configs": targets });
    let replicas = json!([
        target(CAPPED.serve().0.address(), "llm", "qwen-0"),
        target(CAPPED.serve().0.address(), "llm", "qwen-1"),
        target(Server::start(|_| Reply::HangUp).address(), "llm", "qwen-2"),
    ]);
    let configuration = json!({
        "global": { "scrape_interval": "1s" },
        "scrape_configs": [
            job("vllm", false, replicas),
            job("renamed", false, json!([target(exporter("qwen-0"), "gpu-operator", "dcgm-a")])),
            job("honoured", true, json!([target(exporter("qwen-1"), "gpu-operator", "dcgm-b")])),
        ],
    });
    let Some(prometheus) = Prometheus::start(Past::default(), &configuration.to_string()) else { return };

    let flags = format!(r#"--selector '{{namespace="llm",model_name="{MODEL}"}}' --format json"#);
    let deadline = Instant::now() + PATIENCE;
    let report = loop {
        let report = serde_json::from_str(&ask(&prometheus, &flags).stdout).unwrap_or(Value::Null);
        if report["measured"]["duration_s"].as_f64() > Some(8.0) || Instant::now() > deadline {
            break report;
        }
        sleep(Duration::from_secs(3));
    };
    assert_eq!(report["cause"]["id"], "concurrency-limit", "{report:#}");
    assert_near(&report["measured"]["output_tokens_per_s"], 2.0 * CAPPED.throughput(), 0.1);
    assert_near(&report["measured"]["gpu_busy_share"], 0.9, 1e-9);
    assert_eq!(
        (&report["server"]["gpu_count"], &report["unread_replicas"][0]["name"]),
        (&json!(2), &json!("pod/qwen-2"))
    );
}

/// The last five minutes of a server, scraped every 15 s and last `ago` seconds before the end.
fn five_minutes(vllm: Vllm, ago: u32) -> Vec<(f64, String)> {
    let times = (ago..300).step_by(15).rev().map(|ago| END - f64::from(ago));
    vllm::scrapes(vllm, [END - 1000.0].into_iter().chain(times)).split_off(1)
}

fn store(past: &mut Past, labels: &str, scrapes: Vec<(f64, String)>, edit: impl Fn(&str) -> String) {
    scrapes.iter().for_each(|(time, body)| past.scraped(labels, *time, &edit(body)));
}

fn report_of(prometheus: &Prometheus, job: &str) -> Value {
    ask(prometheus, &format!(r#"--selector '{{"job"="{job}"}}' --at {END} --format json"#)).success().json()
}

#[track_caller]
fn assert_servers(report: &Value, count: f64, waiting: f64) {
    assert_near(&report["measured"]["output_tokens_per_s"], count * CAPPED.throughput(), 1e-6);
    assert_near(&report["measured"]["running_mean"], count * CAPPED.seats, 1e-6);
    assert_near(&report["measured"]["waiting_mean"], waiting, 1e-6);
}

#[test]
fn servers_that_differ_in_any_label_are_kept_apart() {
    let labels = ["replica", "server", "exported_instance", "exported_pod", "zone"];
    let mut past = Past::default();
    for (label, ago) in labels.into_iter().flat_map(|label| [(label, 0), (label, 7)]) {
        let target = |value| format!(r#"job="{label}-{ago}",instance="gate:80",{label}="{value}""#);
        store(&mut past, &target("a"), five_minutes(CAPPED, 0), str::to_owned);
        store(&mut past, &target("b"), five_minutes(Vllm { clients: 16.0, ..CAPPED }, ago), str::to_owned);
    }
    let Some(prometheus) = Prometheus::start(past, "") else { return };
    for job in labels.into_iter().flat_map(|label| [format!("{label}-0"), format!("{label}-7")]) {
        let report = report_of(&prometheus, &job);
        assert_eq!(report["replicas"].as_array().map(Vec::len), Some(2), "{job}");
        assert_servers(&report, 2.0, 80.0);
    }
}

#[test]
fn a_server_counts_once_under_a_pair_of_prometheus_servers_and_with_its_gauges_in_parts() {
    let (mut past, labels) = (Past::default(), ["replica", "prometheus_replica", "monitor"]);
    for (label, ago) in labels.into_iter().flat_map(|label| [(label, 0), (label, 7)]) {
        let target = format!(r#"job="{label}",instance="node:8000",{label}="{ago}""#);
        store(&mut past, &target, five_minutes(CAPPED, ago), str::to_owned);
    }
    for label in ["pid", "priority"] {
        let divide = |line: &str| match line.split_once("} ") {
            Some((series, value)) if line.starts_with("vllm:num_requests") => {
                format!("{series},{label}=\"1\"}} {value}\n{series},{label}=\"2\"}} 0\n")
            }
            _ => format!("{line}\n"),
        };
        let target = format!(r#"job="{label}",instance="node:8000""#);
        store(&mut past, &target, five_minutes(CAPPED, 0), |body| body.lines().map(divide).collect());
    }
    let Some(prometheus) = Prometheus::start(past, "") else { return };
    for job in labels.into_iter().chain(["pid", "priority"]) {
        assert_servers(&report_of(&prometheus, job), 1.0, 80.0);
    }
}

#[test]
fn rays_and_nims_names_are_asked_for_and_another_programs_are_not_taken() {
    let mut past = Past::default();
    let of_ray = |body: &str| body.replace("vllm:", "ray_vllm_").replace("_total{", "{");
    store(&mut past, r#"job="llm",instance="ray:8080""#, five_minutes(CAPPED, 0), of_ray);
    store(&mut past, r#"job="llm",instance="nim:8000""#, five_minutes(CAPPED, 0), |body| {
        body.replace("vllm:", "")
    });
    store(&mut past, r#"job="llm",instance="web:80""#, five_minutes(CAPPED, 0), |_| {
        "num_requests_running 9".into()
    });
    let Some(prometheus) = Prometheus::start(past, "") else { return };
    let report = report_of(&prometheus, "llm");
    assert_servers(&report, 2.0, 160.0);
    assert_eq!(report["replicas"].as_array().map(Vec::len), Some(2));
}

#[test]
fn a_target_that_is_down_is_said_to_be() {
    let mut past = Past::default();
    past.failed(r#"job="vllm",instance="node:8000""#, END - 10.0);
    past.scraped(r#"job="nodes",instance="node:9100""#, END - 10.0, "node_load1 1");
    let Some(prometheus) = Prometheus::start(past, "") else { return };
    let run = |selector| ask(&prometheus, &format!("--selector '{selector}' --at {END}"));
    for selector in [r#"job="vllm""#, "{}"] {
        let refusal = run(selector).exits(3).stderr;
        assert_says(&refusal, "node:8000 is down");
        assert!(!refusal.contains("--selector"), "{refusal}");
    }
    run(r#"job="nodes""#).could_not_measure("its targets are up");
}

fn query_of(request: &Request) -> String {
    let url = Url::parse(&format!("http://localhost{}", request.path)).unwrap();
    url.query_pairs().find(|(name, _)| name == "query").unwrap().1.into_owned()
}

/// Another store with the same API: it edits what Prometheus replies to each query.
fn in_front_of(
    prometheus: &Prometheus,
    edit: impl Fn(&Request, Value) -> Reply + Send + Sync + 'static,
) -> Server {
    let address = prometheus.address.clone();
    Server::start(move |request| {
        let (mut stream, mut reply) = (TcpStream::connect(&address).unwrap(), String::new());
        stream.write_all(format!("GET {} HTTP/1.0\r\n\r\n", request.path).as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        edit(request, serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap())
    })
}

/// A capped server on a GPU of dcgm-exporter 4.9.
fn one_server() -> Option<Prometheus> {
    let (mut past, gpu) = (Past::default(), r#"{gpu="0",UUID="GPU-a",modelName="NVIDIA H100 80GB HBM3"}"#);
    store(&mut past, r#"job="vllm",instance="node:8000""#, five_minutes(CAPPED, 0), str::to_owned);
    store(&mut past, r#"job="gpus",instance="node:9400""#, five_minutes(CAPPED, 0), |_| {
        format!("DCGM_FI_DEV_GPU_UTIL_RATIO{gpu} 0.9")
    });
    Prometheus::start(past, "")
}

fn ask_through(store: &Server, flags: &str) -> Run {
    profile(&format!(
        "diagnose --prometheus {}/api/v1/query --at {END} --format json {flags}",
        store.address()
    ))
}

#[test]
fn a_managed_service_is_asked_by_exact_names_and_again_after_its_rate_limit() {
    let Some(prometheus) = one_server() else { return };
    let service = in_front_of(&prometheus, |request, reply| match query_of(request) {
        query if query.contains("__name__") => Reply::Status(400),
        query if query.starts_with("up{") && request.turn == 0 => Reply::Status(429),
        _ => Reply::Body(reply.to_string()),
    });
    let report = ask_through(&service, "").success().json();
    assert_servers(&report, 1.0, 80.0);
    assert_near(&report["measured"]["gpu_busy_share"], 0.9, 1e-9);
    let report = ask_through(&service, "--gpu-url node:9100").success().json();
    assert_says(&report["notes"], "none of dcgm-exporter's GPU readings from the instance node:9100");
}

#[test]
fn a_partial_reply_to_any_query_ends_the_run_and_a_remark_does_not() {
    let Some(prometheus) = one_server() else { return };
    let run = |name: &'static str, field: &'static str, value: Value| {
        let store = in_front_of(&prometheus, move |request, mut reply| {
            if query_of(request).contains(name) {
                reply[field] = value.clone();
            }
            Reply::Body(reply.to_string())
        });
        ask_through(&store, "")
    };
    for name in ["num_requests_running", "generation_tokens", "max_over_time", "DCGM"] {
        run(name, "warnings", json!(["store b is down"])).could_not_measure("partial (store b is down)");
        run(name, "isPartial", json!(true)).could_not_measure("partial");
    }
    for field in ["warnings", "infos"] {
        let report = run("", field, json!(["PromQL info: metric might not be a counter"])).success().json();
        assert_servers(&report, 1.0, 80.0);
    }
}

#[test]
fn a_remote_store_that_fails_makes_a_real_reply_partial() {
    let mut past = Past::default();
    store(&mut past, r#"job="vllm",instance="node:8000""#, five_minutes(CAPPED, 0), str::to_owned);
    let url = format!("http://{}/read", Server::start(|_| Reply::HangUp).address());
    let configuration = json!({ "remote_read": [{ "url": url, "read_recent": true }] });
    let Some(prometheus) = Prometheus::start(past, &configuration.to_string()) else { return };
    ask(&prometheus, &format!("--at {END}")).could_not_measure("its reply is partial");
}

#[test]
fn a_scrape_that_is_stored_between_two_queries_is_left_out() {
    let Some(prometheus) = one_server() else { return };
    let store = in_front_of(&prometheus, |request, mut reply| {
        let is_early =
            ["num_requests_running", "cache_config"].iter().any(|name| query_of(request).contains(name));
        for series in reply["data"]["result"].as_array_mut().unwrap().iter_mut().filter(|_| is_early) {
            series["values"].as_array_mut().unwrap().pop();
        }
        Reply::Body(reply.to_string())
    });
    let report = ask_through(&store, "").success().json();
    assert_eq!(
        report["server"]["kv_pool_tokens"],
        report_of(&prometheus, "vllm")["server"]["kv_pool_tokens"]
    );
    assert_near(&report["measured"]["duration_s"], 270.0, 1e-9);
}

#[test]
fn prometheus_gets_the_headers_and_the_password_but_not_vllms_key() {
    let server = Server::start(|_| Reply::Body("<html>".into()));
    for user in ["me:hunter2@", ""] {
        let flags =
            format!("--prometheus http://{user}{} --header X-Scope-OrgID:a --api-key k", server.address());
        profile(&format!("diagnose {flags}")).could_not_measure("Check --prometheus");
    }
    let [with_password, without] = server.requests().try_into().unwrap();
    assert_eq!(
        (with_password.header("authorization"), without.header("authorization")),
        (Some("Basic bWU6aHVudGVyMg=="), None)
    );
    assert!(without.headers.contains(&("x-scope-orgid".into(), "a".into())));
    assert!(without.method == "GET" && without.path.starts_with("/api/v1/query?"), "{}", without.path);
}

#[test]
fn a_time_or_a_selector_that_cannot_be_meant_is_bad_usage() {
    let address = Server::start(|_| Reply::Status(404)).address();
    for (flags, reason) in
        [("--at 2999-01-01", "still to come"), ("--at noon", "2h ago"), ("--selector a=b", "quotes")]
    {
        assert_says(profile(&format!("diagnose --prometheus {address} {flags}")).exits(2).stderr, reason);
    }
    for time in ["'2h ago'", "now", "NOW", "now-2h", "-2h", "'Yesterday 3:10'"] {
        profile(&format!("diagnose --prometheus {address} --at {time}")).could_not_measure("404");
    }
}
