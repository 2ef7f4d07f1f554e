//! The shapes that a report takes, and where it is sent.

use std::io;

use insta::assert_snapshot;

use crate::support::sandbox::{Run, Sandbox, profile};
use crate::support::terminal::Terminal;

const DIAGNOSE: &str = "diagnose --from cases/seq-limit.jsonl.zst";
const ESCAPE: char = '\x1b';

#[track_caller]
fn text(arguments: &str) -> String {
    let text = profile(arguments).success().stdout;
    assert!(text.lines().all(|line| line.chars().count() <= 80), "a line is too long:\n{text}");
    text
}

#[test]
fn markdown() {
    assert_snapshot!(profile(&format!("{DIAGNOSE} --format markdown")).success().stdout);
}

#[test]
fn json() {
    let report = profile(&format!("{DIAGNOSE} --format json")).success().stdout;
    // The last digits depend on the platform's mathematics library.
    assert_snapshot!(regex_lite::Regex::new(r"(\.\d{4})\d+").unwrap().replace_all(&report, "$1"));
}

#[test]
fn verbose() {
    assert_snapshot!(text(&format!("{DIAGNOSE} -v")));
}

#[test]
fn compare_after_a_gain() {
    assert_snapshot!(text("compare cases/seq-limit.jsonl.zst cases/seq-limit.128.jsonl.zst"));
}

#[test]
fn compare_after_a_regression() {
    assert_snapshot!(text("compare cases/kv-evictions.jsonl.zst cases/kv-evictions.smaller.jsonl.zst"));
}

#[test]
fn demo() {
    assert_snapshot!(text("demo"));
}

#[test]
fn ceiling() {
    assert_snapshot!(text("ceiling --gpu h100 --model Qwen/Qwen3-14B --concurrency 64"));
}

#[test]
fn ceiling_of_a_model_that_does_not_fit() {
    assert_snapshot!(text("ceiling --gpu 4090 --model meta-llama/Llama-3.3-70B-Instruct"));
}

#[test]
fn explain() {
    assert_snapshot!(text("explain kv-pressure"));
}

#[test]
fn the_same_recording_gives_the_same_bytes() {
    let report = || profile("diagnose --from cases/replicas-even.jsonl.zst --format json").success().stdout;
    assert_eq!(report(), report());
}

#[test]
fn colour_is_only_for_a_terminal_without_no_color() {
    let sandbox = Sandbox::new();
    let mut plain = sandbox.command(DIAGNOSE);
    plain.env("NO_COLOR", "1");
    assert!(Terminal::spawn(sandbox.command(DIAGNOSE)).finish_raw().contains(ESCAPE));
    assert!(!Terminal::spawn(plain).finish_raw().contains(ESCAPE));
    assert!(!Run::of(sandbox.command(DIAGNOSE).env("TERM", "xterm")).success().stdout.contains(ESCAPE));
}

#[test]
fn a_closed_pipe_is_no_error() {
    for arguments in [
        DIAGNOSE,
        "catalog --format json",
        "completions bash",
        "man",
        "demo",
        "--help",
        "watch --from cases/seq-limit.jsonl.zst",
    ] {
        let (_, writer) = io::pipe().unwrap();
        let run = Run::of(Sandbox::new().command(arguments).stdout(writer)).success();
        assert_eq!(run.stderr, "", "{arguments}");
    }
}
