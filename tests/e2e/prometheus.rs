//! Through a real Prometheus server.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::prometheus::{Past, Prometheus};
use crate::support::recording::{Recording, case};
use crate::support::sandbox::{Run, Sandbox, diagnose, profile};
use crate::support::server::{Reply, Server};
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
        .could_not_measure("no vLLM series match");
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
    profile(&format!("diagnose --prometheus {address} --at '2h ago'")).could_not_measure("404");
}
