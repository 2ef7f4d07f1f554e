//! packaging/install.sh, on a release whose binary is a stand-in.

use std::process::Command;

use crate::support::assert_says;
use crate::support::sandbox::{Run, Sandbox};
use crate::support::server::{Reply, Server};

const INSTALLER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/install.sh");
const NAME: &str = "vllm-profile-aarch64-unknown-linux-gnu";
const USUAL: &str = "--from release --to bin";

/// An Arm host with glibc, a release in `release` and an earlier binary in `bin`.
struct Host(Sandbox);

impl Host {
    fn with_release(binary: &str) -> Self {
        let host = Self(Sandbox::new());
        host.is("Linux", "aarch64");
        host.program("tools/getconf", "echo glibc 2.17");
        host.program("bin/profile", "echo earlier");
        host.program(&format!("release/{NAME}/profile"), binary);
        let pack = format!("tar -czf {NAME}.tar.gz {NAME} && sha256sum {NAME}.tar.gz >{NAME}.tar.gz.sha256");
        host.shell(&format!("cd release && {pack}")).success();
        host
    }

    fn new() -> Self {
        Self::with_release("echo profile 9.9.9")
    }

    fn is(&self, system: &str, processor: &str) {
        self.program("tools/uname", &format!("[ $1 = -s ] && echo {system} || echo {processor}"));
    }

    fn program(&self, path: &str, script: &str) {
        // Another test's fork may hold a file that this process wrote, and then it cannot be run.
        self.0.write("draft", format!("#!/bin/sh\n{script}\n"));
        self.shell(&format!("install -D draft {path}")).success();
    }

    fn shell(&self, script: &str) -> Run {
        let path = format!("{}:/usr/bin:/bin", self.0.path("tools").display());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script, INSTALLER]).current_dir(self.0.path(""));
        Run::of(command.env_clear().env("PATH", path).env("HOME", self.0.path("")))
    }

    fn install(&self, flags: &str) -> Run {
        self.shell(&format!("sh \"$0\" {flags}"))
    }

    #[track_caller]
    fn has_only(&self, folder: &str, version: &str) {
        let run = self.shell(&format!("ls -A '{folder}' && '{folder}/profile'")).success();
        assert_eq!(run.stdout, format!("profile\n{version}\n"));
    }

    #[track_caller]
    fn refuses(&self, flags: &str, reason: &str) {
        assert_says(self.install(flags).exits(1).stderr, reason);
        self.has_only("bin", "earlier");
    }
}

#[test]
fn it_replaces_the_binary_and_leaves_nothing_else() {
    let host = Host::new();
    let run = host.install(USUAL).success();
    assert_says(&run.stdout, "Installed profile 9.9.9");
    assert_says(&run.stdout, "not on your PATH");
    host.has_only("bin", "profile 9.9.9");

    host.install(r#"--from "file://$PWD/release/" --to 'new folder/bin'"#).success();
    host.has_only("new folder/bin", "profile 9.9.9");
}

#[test]
fn a_user_who_is_not_root_gets_it_at_home() {
    let host = Host::new();
    host.program("tools/id", "echo 1000");
    host.install("--from release").success();
    host.has_only(".local/bin", "profile 9.9.9");
}

#[test]
fn a_damaged_missing_or_unfit_build_keeps_the_earlier_binary() {
    let host = Host::new();
    host.shell(&format!("echo >>release/{NAME}.tar.gz")).success();
    host.refuses(USUAL, "does not match its checksum");
    let server = Server::start(|_| Reply::Status(404));
    host.refuses(&format!("--from http://{} --to bin", server.address()), "cannot get");
    Host::with_release("exit 127").refuses(USUAL, "does not run on this system");
}

#[test]
fn a_system_without_a_build_is_named() {
    let host = Host::new();
    host.is("Linux", "riscv64");
    host.refuses(USUAL, "this is riscv64");
    host.is("Darwin", "arm64");
    host.refuses(USUAL, "this is Darwin");
    host.is("Linux", "aarch64");
    host.program("tools/getconf", "exit 1");
    host.refuses(USUAL, "need glibc");
}

#[test]
fn a_folder_that_cannot_be_written_is_named() {
    // Not even root can make a folder in a file.
    Host::new().refuses("--from release --to bin/profile/bin", "cannot write to bin/profile/bin");
}

#[test]
fn bad_usage_shows_the_flags() {
    let host = Host::new();
    for flags in ["--to bin", "--from", "--from release --to bin --force"] {
        assert_says(host.install(flags).exits(2).stderr, "Usage: sh install.sh");
    }
}
