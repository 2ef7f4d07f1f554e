//! The command that has a running server write a profiler's trace.

use super::flags::shell::quote_value;
use crate::sample::POD;
use crate::serving::{Profiling, ShellCommand, TraceCapture};

/// How to trace the server at `address`, which was started with `start_with`.
pub fn capture(profiling: Profiling, start_with: String, address: &str) -> TraceCapture {
    let Profiling { start_path, stop_path, .. } = profiling;
    let url = |path| quote_value(&format!("{address}{path}")).filter(|_| !address.starts_with(POD));
    // One second covers tens of steps. A longer trace stalls the server for longer while the file is written.
    let command = url(start_path).zip(url(stop_path)).map(|(start, stop)| {
        let words = ["curl", "-fX", "POST", &start, "&&", "sleep", "1", "&&", "curl", "-fX", "POST", &stop];
        ShellCommand { words: words.map(String::from).into(), secrets: Vec::new() }
    });
    TraceCapture { profiling, start_with, command }
}
