//! Files that are not what was asked for, under a cap on memory and time. Recordings have their own tests.

use std::io::{self, Write};
use std::thread;

use crate::support::gzip;
use crate::support::sandbox::{Run, Sandbox};
use crate::support::vllm::CAPPED;

const CONFIG: &str = "ceiling --gpu h100 --model";
const LOG: &str = "diagnose --from run.jsonl --server-log";
const SPANS: &str = "diagnose --from run.jsonl --spans";
const TRACE: &str = "trace";
const FOREIGN_TRACE: &str = "neither a PyTorch profiler trace";

#[test]
fn a_device_a_folder_and_a_binary_file_are_named_for_what_they_are() {
    let (sandbox, (server, _)) = (Sandbox::with(&CAPPED.recording()), CAPPED.serve());
    let authority = format!("diagnose --url {} --ca-cert", server.address());
    sandbox.write("large", "a".repeat(5 << 20));
    sandbox.run_capped(&format!("{authority} large")).could_not_measure("too large (over 4.0 MiB)");
    sandbox.write("folder/config.json/file", "");
    sandbox.link("binary", env!("CARGO_BIN_EXE_profile").as_ref());
    for (file, reason, as_trace) in [
        ("/dev/zero", "it is a device", FOREIGN_TRACE),
        ("folder", "it is a folder", "it is a folder"),
        ("binary", "it is not text", FOREIGN_TRACE),
    ] {
        for (command, reason) in
            [(CONFIG, reason), (LOG, reason), (SPANS, reason), (&authority, reason), (TRACE, as_trace)]
        {
            sandbox.run_capped(&format!("{command} {file}")).could_not_measure(reason);
        }
    }
}

#[test]
fn what_is_beyond_a_limit_is_refused() {
    let sandbox = Sandbox::with(&CAPPED.recording());
    let mebibytes = |count: usize| gzip("a".repeat(1 << 20)).repeat(count);
    let endless_name = [gzip(r#"{"resourceSpans": [{"scopeSpans": [{"spans": [{"name": ""#), mebibytes(1024)];
    let nest = |start: &str| format!("{start}{}", "[".repeat(1 << 20)).into_bytes();
    for (command, contents, reason) in [
        (CONFIG, vec![b' '; 17 << 20], "too large (over 16.0 MiB)"),
        (CONFIG, mebibytes(1024), "too large"),
        (CONFIG, nest(r#"{"a": "#), "recursion limit"),
        (LOG, mebibytes(1025), "its first 1.0 GiB hold no line"),
        (LOG, nest(r#"{"log": "#), "none of a server's start-up lines"),
        (SPANS, endless_name.concat(), "an export in it is over 64.0 MiB"),
        (SPANS, nest(r#"{"a": "#), "cut off"),
        (TRACE, [gzip(r#"[{"name": ""#), mebibytes(1024)].concat(), "over 4 MiB"),
        (TRACE, gzip(" ".repeat(1 << 20)).repeat(1024), "blank for over 4 MiB"),
    ] {
        sandbox.write("input", contents);
        sandbox.run_capped(&format!("{command} input")).could_not_measure(reason);
    }
}

/// Its input has this line again and again, or is silent and stays open.
fn fed_for_ever(sandbox: &Sandbox, command: &str, line: &str) -> Run {
    let (reader, mut writer) = io::pipe().unwrap();
    let lines = line.repeat(1000);
    let feeder = thread::spawn(move || {
        while !lines.is_empty() && writer.write_all(lines.as_bytes()).is_ok() {}
        writer
    });
    let run = Run::of(sandbox.capped_command(&format!("{command} /dev/stdin")).stdin(reader));
    feeder.join().unwrap();
    run
}

#[test]
fn a_pipe_that_never_ends_is_given_up() {
    let sandbox = &Sandbox::with(&CAPPED.recording());
    thread::scope(|scope| {
        for (command, line, reason) in [
            (CONFIG, "", "a pipe that has not ended after 8 s"),
            (CONFIG, "yes\n", "too large"),
            (LOG, "", "a pipe that has not ended after 8 s"),
            (LOG, "yes\n", "none of a server's start-up lines"),
            (SPANS, "", "a pipe that has not ended after 8 s"),
            (SPANS, "yes\n", "not OTLP JSON"),
            (TRACE, "yes\n", FOREIGN_TRACE),
            (TRACE, "\n", "blank for over 4 MiB"),
        ] {
            scope.spawn(move || fed_for_ever(sandbox, command, line).could_not_measure(reason));
        }
    });
}
