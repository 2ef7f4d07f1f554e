//! Recordings that are damaged, cut off, or from another release.

mod files;

use std::fs;
use std::process::Stdio;
use std::sync::mpsc;

use serde_json::json;

use crate::support::recording::{HEADER, case};
use crate::support::sandbox::{Run, Sandbox, diagnose, profile};
use crate::support::vllm::CAPPED;
use crate::support::{PATIENCE, assert_says, gzip};

fn replay(contents: impl AsRef<[u8]>) -> Run {
    let sandbox = Sandbox::new();
    sandbox.write("run", contents);
    sandbox.run_capped("diagnose --from run --format json")
}

#[test]
fn a_file_with_nothing_to_judge_is_refused_with_the_reason() {
    profile("diagnose --from absent.jsonl").could_not_measure("absent.jsonl");
    replay("").could_not_measure("it is empty");
    replay("Dear all,\n").could_not_measure("not a recording");
    replay([0xff; 10_000]).could_not_measure("not a recording");
    replay(HEADER).could_not_measure("no scrape");
    replay(&fs::read(case("seq-limit")).unwrap()[..20]).could_not_measure("damaged");
}

#[test]
fn a_later_version_is_refused_by_its_number() {
    replay(CAPPED.recording().text().replace(HEADER, &HEADER.replace('1', "2")))
        .could_not_measure("version 2");
}

#[test]
fn all_that_precedes_a_cut_is_kept() {
    for whole in [CAPPED.recording().text().into_bytes(), fs::read(case("seq-limit")).unwrap()] {
        let run = replay(&whole[..whole.len() * 2 / 3]).success();
        assert_eq!(run.json()["cause"]["id"], "concurrency-limit");
        assert_says(run.stderr, "cut off");
    }
}

#[test]
fn a_damaged_line_costs_only_itself() {
    for damage in ["\0\0\0", r#"{"t":null,"#] {
        let run = replay(CAPPED.recording().text().replace(r#"{"t":15.0,"#, damage)).success();
        assert_eq!(run.json()["measured"]["duration_s"], 30.0);
        assert_says(run.stderr, "1 line left out");
    }
}

#[test]
fn unknown_sources_and_keys_change_nothing() {
    let text = CAPPED.recording().with("weather", "rain").text().replace(r#"{"t":"#, r#"{"mood":[1],"t":"#);
    let run = replay(text).success();
    assert_eq!(run.json(), diagnose(&CAPPED.recording()));
    assert_eq!(run.stderr, "");
}

#[test]
fn two_scrapes_are_measured_but_not_judged() {
    let report = diagnose(&CAPPED.recording().first_seconds(1.0));
    assert_eq!(report["status"], "inconclusive");
    assert_eq!(report["measured"]["output_tokens_per_s"], CAPPED.throughput());
}

#[test]
fn gzip_a_byte_order_mark_and_windows_line_ends_change_nothing() {
    let text = CAPPED.recording().text();
    for bytes in [gzip(&text), format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes()] {
        assert_eq!(replay(bytes).success().json(), diagnose(&CAPPED.recording()));
    }
}

#[test]
fn a_small_file_that_unpacks_without_end_is_refused() {
    let bomb = |part: String| {
        let pack = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
        replay([pack(&format!("{HEADER}\n")), pack(&part).repeat(10_000)].concat())
    };
    let sample = |t: u32, source, target: &str, bytes| {
        json!({ "t": t, "source": source, "target": target, "body": "#".repeat(bytes) }).to_string() + "\n"
    };
    bomb("#".repeat(1 << 20)).could_not_measure("a line of over 128 MB");
    bomb("\n".repeat(1 << 20)).could_not_measure("time stands still");
    bomb(sample(1, "weather", "a", 1 << 20)).could_not_measure("time stands still");
    bomb((0..2).map(|t| sample(t, "nvml", "a", 1 << 20)).collect()).could_not_measure("no scrape of");
    bomb((0..11_000).map(|t| sample(t, "metrics", &t.to_string(), 1)).collect())
        .could_not_measure("10000 targets");
    Sandbox::new()
        .run_capped("diagnose --from /dev/zero")
        .could_not_measure("hold no line of a server's log");
}

#[test]
fn deep_nesting_costs_only_its_line() {
    let deep = format!("{{\"t\":1,\"mood\":{}\n", "[".repeat(1 << 20));
    let run = replay(CAPPED.recording().text() + &deep).success();
    assert_eq!(run.json(), diagnose(&CAPPED.recording()));
    assert_says(run.stderr, "1 line left out");
}

#[test]
fn a_full_disk_ends_the_recording_and_not_the_measurement() {
    let ((server, _), sandbox) = (CAPPED.serve(), Sandbox::new());
    let diagnose = format!("diagnose --url {} --duration 10s --format json --record", server.address());
    sandbox.run(&format!("{diagnose} /dev/full")).could_not_measure("No space left");

    // A limit on the size of files fails a write halfway, as a full disk does. It is in blocks of 512 bytes.
    let script = format!("trap '' XFSZ; ulimit -f 20; exec \"$0\" {diagnose} run");
    let live = Run::of(sandbox.program("sh").args(["-c", &script, env!("CARGO_BIN_EXE_profile")])).success();
    assert_says(&live.stderr, "The recording run ends here");
    let replayed = sandbox.run("diagnose --from run --format json").success();
    let seconds = |run: &Run| run.json()["measured"]["duration_s"].as_f64().unwrap();
    assert!((2.0..seconds(&live) - 1.0).contains(&seconds(&replayed)), "{replayed:#?}");
}

#[test]
fn a_killed_run_leaves_every_scrape_that_it_had() {
    for name in ["run.jsonl", "run.jsonl.zst", "run.jsonl.gz"] {
        let ((sender, turns), sandbox) = (mpsc::channel(), Sandbox::new());
        let server = CAPPED.serve_except(move |request, _| sender.send(request.turn).ok().and(None));
        let mut command =
            sandbox.command(&format!("diagnose --url {} --duration 10m --record {name}", server.address()));
        let mut run = command.stderr(Stdio::null()).spawn().unwrap();
        while turns.recv_timeout(PATIENCE).unwrap() < 5 {}
        run.kill().and(run.wait()).unwrap();

        let report = sandbox.run(&format!("diagnose --from {name} --format json")).success().json();
        assert_eq!(report["cause"]["id"], "concurrency-limit");
        assert!(report["measured"]["duration_s"].as_f64() > Some(3.5), "{report:#}");
    }
}

#[test]
fn a_page_replaces_no_other_kind_of_file() {
    let sandbox = Sandbox::with(&CAPPED.recording());
    sandbox.write("vllm.yaml", "max-num-seqs: 16\n");
    assert_says(sandbox.run("diagnose --from run.jsonl --html vllm.yaml").exits(2).stderr, "no web page");
    assert_eq!(sandbox.read("vllm.yaml"), "max-num-seqs: 16\n");
    for _ in 0..2 {
        sandbox.run("diagnose --from run.jsonl --html page").success();
    }
}
