//! How a profiler is run on an engine, and what the engine writes into its trace.

use serde::{Deserialize, Serialize};

use super::command::ShellCommand;

/// The paths and commands with which one kind of engine is profiled.
#[derive(Clone, Copy, Debug)]
pub struct Profiling {
    pub start_path: &'static str,
    pub stop_path: &'static str,
    /// Where the server is told to write its traces.
    pub folder: &'static str,
    /// A command that starts a server which is profiled from a call to `start_path` on, and not during warm-up.
    pub serve_command: &'static str,
    /// A command that exits by itself, for a profiler that repeats the run.
    pub short_run_command: &'static str,
    /// A sentence that tells the user which of the engine's trace files hold the GPUs' work.
    pub which_file: &'static str,
}

/// How to have one server write a PyTorch profiler trace.
#[derive(Clone, Debug)]
pub struct TraceCapture {
    pub profiling: Profiling,
    /// The arguments or the variable that the server must be started with.
    pub start_with: String,
    /// A command that traces the running server. `None` if its address is not known or cannot be printed.
    pub command: Option<ShellCommand>,
}

/// The tokens that one step of an engine worked on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepTokens {
    pub prompt: u32,
    pub output: u32,
}

impl StepTokens {
    pub fn total(self) -> u32 {
        self.prompt.saturating_add(self.output)
    }
}
