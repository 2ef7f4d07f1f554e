//! `profile diagnose --from` on generated logs of up to 1 GB: its time beside that of `grep -c`, and its peak memory.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop, as a test does")]

mod launcher;
mod targets;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use serde_json::{Value, json};

use self::launcher::{Footprint, Job, PROFILE, is_benchmarking, profile};
use self::targets::Targets;

const SIZES_MB: [u64; 2] = [125, 1000];
const MOST_TIMES_GREP: f64 = 10.0;
/// Peak memory differs by under a tenth between runs. Memory that grew with the log would give 8.
const MOST_GROWTH: f64 = 1.25;
const RUNS: usize = 3;

struct Kind {
    name: &'static str,
    /// The rows of one second.
    rows: fn(DateTime) -> String,
}

fn main() -> Targets {
    let mut targets = Targets::default();
    if !is_benchmarking() {
        return targets;
    }
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join("log");
    let kinds = [
        Kind { name: "vLLM, with requests", rows: |time| vllm_stats(time, 1) + &requests() },
        Kind {
            name: "The same in JSON lines",
            rows: |time| in_json(vllm_stats(time, 1) + &requests(), time),
        },
        Kind { name: "vLLM, only stats lines", rows: |time| vllm_stats(time, 8) },
        Kind { name: "SGLang, with requests", rows: |time| sglang_stats(time) + &requests() },
    ];
    println!("{:<24}{:>9}{:>9}{:>9}{:>7}{:>11}", "", "size", "time", "grep -c", "×", "peak RSS");
    for Kind { name, rows } in kinds {
        let mut smallest = None;
        for size in SIZES_MB {
            write(&path, size, rows);
            check_answer(&path);
            let ours = fastest(&profile(&["diagnose", "--from", path.to_str().unwrap()]));
            let grep = fastest(&grep(&path));
            let (times, peak) = (ours.wall_seconds / grep.wall_seconds, ours.peak_megabytes);
            let is_flat = peak < *smallest.get_or_insert(peak) * MOST_GROWTH;
            println!(
                "{name:<24}{size:>6} MB{:>7.2} s{:>7.2} s{times:>7.1}{peak:>8.1} MB  {}",
                ours.wall_seconds,
                grep.wall_seconds,
                targets.judge(times <= MOST_TIMES_GREP && is_flat)
            );
        }
    }
    targets
}

fn fastest(job: &Job) -> Footprint {
    let runs = (0..RUNS).map(|_| job.measure());
    runs.min_by(|one, other| one.wall_seconds.total_cmp(&other.wall_seconds)).unwrap()
}

/// The count goes to a file, since grep stops at the first match if its output is `/dev/null`.
fn grep(path: &Path) -> Job {
    let script = r#"exec grep -c throughput "$0" > "$0.count""#;
    let arguments = ["-c", script, path.to_str().unwrap()].map(String::from).into();
    Job { program: "/bin/sh".into(), arguments, stop_after: None }
}

fn check_answer(path: &Path) {
    let run =
        Command::new(PROFILE).args(["diagnose", "--format", "json", "--from"]).arg(path).output().unwrap();
    let report: Value = serde_json::from_slice(&run.stdout).unwrap();
    assert_eq!(report["cause"]["id"], "concurrency-limit", "{report:#}");
}

fn write(path: &Path, megabytes: u64, rows: fn(DateTime) -> String) {
    let mut output = BufWriter::new(File::create(path).unwrap());
    let (mut time, mut bytes) = (datetime(2026, 3, 1, 0, 0, 0, 0), 0);
    while bytes < megabytes * 1_000_000 {
        let text = rows(time);
        output.write_all(text.as_bytes()).unwrap();
        (time, bytes) = (time + SignedDuration::from_secs(1), bytes + text.len() as u64);
    }
    output.flush().unwrap();
}

fn vllm_stats(time: DateTime, engines: u32) -> String {
    let line = |engine| {
        format!(
            "(APIServer pid=7) INFO {} [loggers.py:200] Engine {engine:03}: Avg prompt throughput: 5000.0 tokens/s, Avg \
             generation throughput: 1000.0 tokens/s, Running: 16 reqs, Waiting: 80 reqs, GPU KV cache usage: \
             2.8%, Prefix cache hit rate: 0.0%\n",
            time.strftime("%m-%d %H:%M:%S")
        )
    };
    (0..engines).filter(|_| time.second() % 10 == 0).map(line).collect()
}

/// SGLang logs each step that computes a prompt, so half of its rows are stats lines.
fn sglang_stats(time: DateTime) -> String {
    let stamp = time.strftime("[%F %T]").to_string();
    let prefill = format!(
        "{stamp} Prefill batch, #new-seq: 1, #new-token: 500, #cached-token: 0, token usage: 0.03, #running-req: 15, \
         #queue-req: 80, cuda graph: False, input throughput (token/s): 5000.00\n"
    );
    let decode = format!(
        "{stamp} Decode batch, #running-req: 16, #token: 8800, token usage: 0.03, cuda graph: True, gen \
         throughput (token/s): 1000.00, #queue-req: 80\n"
    );
    prefill.repeat(10) + &decode
}

fn requests() -> String {
    "(APIServer pid=7) INFO:     10.0.0.7:41234 - \"POST /v1/chat/completions HTTP/1.1\" 200 OK\n".repeat(10)
}

/// As Docker stores them.
fn in_json(rows: String, time: DateTime) -> String {
    let row = |row| format!("{}\n", json!({ "log": row, "stream": "stdout", "time": format!("{time}Z") }));
    rows.split_inclusive('\n').map(row).collect()
}
