//! `profile watch`: what it says of a server's life, replayed.

mod captures;
mod metrics;
mod running;
mod stored;

use serde_json::Value;

use crate::support::sandbox::{Run, Sandbox, profile};
use crate::support::story::Story;
use crate::support::vllm::{CAPPED, MENDED, Vllm};
use crate::support::{assert_near, assert_says};

/// The same process as `CAPPED`, with few clients. Its status is `tuning`.
const CALM: Vllm = Vllm { clients: 4.0, ..CAPPED };

/// With `run.jsonl`, in which each chapter lasts so many seconds.
fn told<const REPLICAS: usize>(chapters: &[(u32, [Option<Vllm>; REPLICAS])]) -> Sandbox {
    let mut story = Story::new(Vec::new()).unwrap();
    chapters.iter().for_each(|(seconds, replicas)| story.pass(*seconds, replicas).unwrap());
    let sandbox = Sandbox::new();
    sandbox.write("run.jsonl", story.output);
    sandbox
}

fn objects(run: &Run) -> Vec<Value> {
    run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn changes(sandbox: &Sandbox, flags: &str) -> Vec<Value> {
    objects(&sandbox.run(&format!("watch --from run.jsonl --format json {flags}")).success())
}

fn statuses(changes: &[Value]) -> Vec<&str> {
    changes.iter().map(|change| change["status"].as_str().unwrap()).collect()
}

#[test]
fn a_night_is_a_line_for_each_change() {
    let sandbox = told(&[
        (121, [Some(CALM)]),
        (120, [Some(CAPPED)]),
        (40, [None]),
        (120, [Some(MENDED)]),
        (180, [Some(Vllm { clients: 0.0, ..MENDED })]),
    ]);
    let mut command = sandbox.command("watch --from run.jsonl --slo 'ttft.mean<1s' --capture-dir saved");
    insta::assert_snapshot!(Run::of(command.env("TZ", "CET-1")).success().stdout);
}

#[test]
fn one_bad_window_is_no_alarm_and_one_good_one_no_all_clear() {
    let (calm, capped) = ([Some(CALM)], [Some(CAPPED)]);
    let changes =
        changes(&told(&[(61, calm), (30, capped), (90, calm), (60, capped), (30, calm), (90, capped)]), "");
    assert_eq!(statuses(&changes), ["tuning", "bottleneck"]);
    assert_says(&changes[1]["time"], ":04:00");
    assert_eq!(changes[1]["cause"]["id"], "concurrency-limit");
}

#[test]
fn a_queue_that_comes_and_goes_is_one_alarm_from_its_first_relapse_on() {
    let cycle = [(150, [Some(CALM)]), (90, [Some(CAPPED)])];
    let changes = changes(&told(&cycle.repeat(5)), "");
    assert_eq!(statuses(&changes), ["tuning", "bottleneck", "tuning", "bottleneck"]);
}

#[test]
fn a_short_silence_is_no_outage_and_an_outage_no_restart() {
    let calm = (61, [Some(CALM)]);
    let changes = changes(&told(&[calm, (8, [None]), calm, (60, [None]), calm]), "");
    assert_eq!(statuses(&changes), ["tuning", "down", "up", "tuning"]);
    assert_eq!(changes[1]["reason"], "nothing listens there");
}

#[test]
fn after_a_restart_the_new_flags_count_and_the_warm_up_does_not() {
    let restarted = Vllm { seats: 32.0, started_at: 2000.0, ..CAPPED };
    let compiling = Vllm { step_seconds: 1.0, ..restarted };
    let sandbox = told(&[(40, [Some(CAPPED)]), (3, [None]), (9, [Some(compiling)]), (60, [Some(restarted)])]);
    let changes = changes(&sandbox, "--max-num-seqs 16");
    assert_eq!(statuses(&changes), ["bottleneck", "restarted", "bottleneck"]);
    assert_eq!(changes[2]["fix"]["flags"][0]["from"], "32");
    assert_near(&changes[2]["measured"]["output_tokens_per_s"], restarted.throughput(), 0.001);
}

#[test]
fn a_replica_that_is_lost_does_not_interrupt_the_others() {
    let (calm, capped) = (Some(CALM), Some(CAPPED));
    let anew = Some(Vllm { started_at: 2000.0, ..CAPPED });
    let sandbox = told(&[(61, [calm, calm]), (120, [capped, None]), (120, [capped, anew])]);
    let changes = changes(&sandbox, "");
    assert_eq!(statuses(&changes), ["tuning", "down", "bottleneck", "restarted"]);
    assert_eq!(changes[1]["replica"], "gpu-1:8000");
}

#[test]
fn one_model_s_fault_does_not_hide_another_s() {
    let other = |vllm| Some(Vllm { model: "Qwen/Qwen3-8B", ..vllm });
    let sandbox = told(&[(61, [Some(CAPPED), other(CALM)]), (90, [Some(CAPPED), other(CAPPED)])]);
    let run = sandbox.run("watch --from run.jsonl").success();
    let [first, second, third] = run.stdout.lines().collect::<Vec<_>>().try_into().unwrap();
    assert_says(first, "concurrency-limit in Qwen/Qwen3-14B");
    assert_says(second, "under-batching in Qwen/Qwen3-8B");
    assert_says(third, "concurrency-limit in Qwen/Qwen3-8B");
}

#[test]
fn a_load_balancer_is_named_once() {
    let turns = [(1, [Some(CAPPED)]), (1, [Some(MENDED)])];
    let changes = changes(&told(&turns.repeat(60)), "");
    assert_eq!(statuses(&changes), ["restarted", "inconclusive"]);
    assert_says(&changes[1]["reason"], "load balancer");
}

#[test]
fn a_recording_shorter_than_a_window_gets_the_verdict_of_diagnose() {
    let flags = "--from cases/seq-limit.jsonl.zst --format json";
    let [watched] = objects(&profile(&format!("watch {flags} --duration 1h")).success()).try_into().unwrap();
    let diagnosed = profile(&format!("diagnose {flags}")).success().json();
    for field in ["cause", "fix", "measured", "ceiling"] {
        assert_eq!(watched[field], diagnosed[field], "{field}");
    }
}

#[test]
fn what_cannot_be_watched_is_refused() {
    for flags in [
        "--listen 0",
        "--prometheus 9090",
        "--format html",
        "--format markdown",
        "--capture-limit 1GB",
        "--capture-dir a --capture-limit 5",
    ] {
        profile(&format!("watch --from cases/idle.jsonl.zst {flags}")).exits(2);
    }
    profile("watch --from cases/cases.toml").could_not_measure("it is no recording");
    let silent = told(&[(3, [None])]);
    silent.run("watch --from run.jsonl").could_not_measure("nothing listens there");
    silent.run("watch --from run.jsonl --capture-dir run.jsonl/in").could_not_measure("cannot write to");
}
