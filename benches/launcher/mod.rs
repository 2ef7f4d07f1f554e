//! Runs a program and takes its CPU time and peak memory, from start to exit.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde::{Deserialize, Serialize};
use wait4::Wait4;

pub const PROFILE: &str = env!("CARGO_BIN_EXE_profile");
/// Makes this program the launcher of one run.
const LAUNCH: &str = "--launch";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub program: String,
    pub arguments: Vec<String>,
    /// For one that does not end by itself.
    pub stop_after: Option<Duration>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Footprint {
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub peak_megabytes: f64,
}

/// False for a launcher, whose work it then has done, and under `cargo test --all-targets`.
pub fn is_benchmarking() -> bool {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if let [flag, job] = arguments.as_slice()
        && flag == LAUNCH
    {
        println!("{}", serde_json::to_string(&serde_json::from_str::<Job>(job).unwrap().launch()).unwrap());
    }
    arguments.iter().any(|argument| argument == "--bench")
}

#[allow(dead_code, reason = "one benchmark runs other programs too")]
pub fn profile(arguments: &[impl ToString]) -> Job {
    let arguments = arguments.iter().map(ToString::to_string).collect();
    Job { program: PROFILE.into(), arguments, stop_after: None }
}

impl Job {
    /// Linux starts a child's peak memory at its parent's, and a benchmark holds its whole input.
    /// So a fresh, small copy of it is the parent.
    pub fn measure(&self) -> Footprint {
        let job = serde_json::to_string(self).unwrap();
        let launcher = Command::new(env::current_exe().unwrap()).args([LAUNCH, &job]).output().unwrap();
        assert!(launcher.status.success(), "{}", String::from_utf8_lossy(&launcher.stderr));
        serde_json::from_slice(&launcher.stdout).unwrap()
    }

    fn launch(&self) -> Footprint {
        let (mut command, started) = (Command::new(&self.program), Instant::now());
        let mut child = command.args(&self.arguments).env_clear().stdout(Stdio::null()).spawn().unwrap();
        if let Some(time) = self.stop_after {
            thread::sleep(time);
            child.kill().unwrap();
        }
        let used = child.wait4().unwrap();
        let expected = if self.stop_after.is_some() { None } else { Some(0) };
        assert_eq!(used.status.code(), expected, "{} ended with {}", self.program, used.status);
        Footprint {
            wall_seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: (used.rusage.utime + used.rusage.stime).as_secs_f64(),
            peak_megabytes: used.rusage.maxrss as f64 / 1e6,
        }
    }
}
