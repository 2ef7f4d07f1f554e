use serde_json::{Value, json};

use super::super::series::parse;
use super::*;

/// A server that makes 100 tokens a second, as one scraper saw it.
#[derive(Clone, Copy)]
struct Seen {
    /// Of the first scrape, after which there is one every 15 s.
    time: f64,
    tokens_at_zero: f64,
    waiting: f64,
}

const SERVER: Seen = Seen { time: 0.0, tokens_at_zero: 0.0, waiting: 80.0 };
const SERVER_LATER: Seen = Seen { time: 7.0, ..SERVER };

fn reply(result: impl Iterator<Item = Value>) -> String {
    json!({ "data": { "result": Value::from_iter(result) } }).to_string()
}

/// `job=a pod=b`, as JSON.
fn labels(text: &str) -> Value {
    text.split(' ').filter_map(|pair| pair.split_once('=')).collect()
}

fn names(servers: &[(&str, Seen)], ever_up: &[(&str, &str)]) -> Vec<String> {
    let series = |name: &str, value: fn(&Seen, f64) -> f64| {
        Vec::from_iter(servers.iter().map(|(target, seen)| {
            let times = (0..20).map(|scrape| seen.time + 15.0 * f64::from(scrape));
            let values: Value = times.map(|time| json!([time, value(seen, time).to_string()])).collect();
            json!({ "metric": labels(&format!("__name__=vllm:{name} {target}")), "values": values })
        }))
    };
    let engines = reply(series("num_requests_running", |_, _| 16.0).into_iter());
    let tokens = series("generation_tokens_total", |seen, time| seen.tokens_at_zero + 100.0 * time);
    let compared = reply(series("num_requests_waiting", |seen, _| seen.waiting).into_iter().chain(tokens));
    let ever_up =
        reply(ever_up.iter().map(|(target, up)| json!({ "metric": labels(target), "value": [1, up] })));
    let [engines, compared, ever_up] = [&engines, &compared, &ever_up].map(|reply| parse(reply).unwrap());
    let places = ReplicaIndex::new(&engines, &compared, &ever_up).places.into_values();
    let mut names: Vec<_> =
        places.flat_map(|place| place.replicas.into_values()).map(|one| one.name).collect();
    names.sort();
    names
}

fn pair(label: &str, second: Seen) -> Vec<String> {
    let [a, b] = ["a", "b"].map(|value| format!("job=vllm instance=x:8000 {label}={value}"));
    names(&[(&a, SERVER), (&b, second)], &[])
}

#[test]
fn a_server_in_two_jobs_is_one_replica_and_namesakes_are_two() {
    let targets = [
        "job=annotated instance=a:8000 team=x",
        "job=monitor instance=a:8000 pod=vllm-0 team=y",
        "job=monitor instance=b:8000 pod=vllm-1 node=m",
        "job=monitor instance=c:8000 pod=vllm-1 node=n",
    ];
    assert_eq!(
        names(&targets.map(|target| (target, SERVER)), &[]),
        ["pod/vllm-0", "pod/vllm-1 b:8000", "pod/vllm-1 c:8000"]
    );
}

#[test]
fn the_values_tell_a_pair_of_scrapers_from_a_pair_of_servers() {
    for label in ["replica", "prometheus_replica", "__replica__", "service", "monitor"] {
        assert_eq!(pair(label, SERVER_LATER), ["x:8000"], "{label}");
        for other in [Seen { waiting: 0.0, ..SERVER }, Seen { tokens_at_zero: 5e3, ..SERVER_LATER }] {
            assert_eq!(pair(label, other), ["a", "b"].map(|value| format!("x:8000 {label}={value}")));
        }
    }
}

#[test]
fn twins_in_one_scrape_or_behind_a_collector_are_two_and_so_are_successors() {
    assert_eq!(pair("shard", SERVER).len(), 2);
    assert_eq!(pair("exported_instance", SERVER_LATER).len(), 2);
    assert_eq!(pair("exported_pod", SERVER), ["pod/a", "pod/b"]);
    assert_eq!(pair("replica", Seen { time: 400.0, ..SERVER }).len(), 2);
    assert_eq!(pair("pid", Seen { waiting: 0.0, ..SERVER }), ["x:8000"]);
}

#[test]
fn a_dead_target_is_a_replica_only_where_its_job_or_port_says_so() {
    let ever_up = [
        ("job=vllm instance=a:8000 replica=1", "0"),
        ("job=vllm instance=b:8001 replica=0", "0"),
        ("job=vllm instance=b:8001 replica=1", "0"),
        ("job=pods instance=d:8000", "0"),
        ("job=pods instance=redis:9121", "1"),
        ("job=pods instance=redis-2:9121", "0"),
        ("job=nodes instance=e:8000", "0"),
    ];
    let serving = [("job=vllm instance=a:8000 replica=0", SERVER), ("job=pods instance=c:8000", SERVER)];
    assert_eq!(names(&serving, &ever_up), ["a:8000", "b:8001", "c:8000", "d:8000"]);
}
