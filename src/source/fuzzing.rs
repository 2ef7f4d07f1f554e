//! The fuzzer's entry point for the files of `/proc`, cgroups and amdgpu.

use std::fs;

use super::amdgpu::AmdGpus;
use super::cpu::CpuReader;
use super::process;
use super::procfs::Procfs;
use crate::fuzzing::sections;

/// Each section of `input` becomes a file of a fake host, or a symlink if its body is `-> TARGET`.
pub fn host(input: &[u8]) {
    let root = tempfile::tempdir().expect("a temporary folder");
    for (name, body) in sections(input) {
        // No path may lead out of the folder, and links are only of open files, which are never followed.
        let leaves = |text: &str| text.contains("..") || text.contains("//");
        let path = root.path().join(name.trim_start_matches('/'));
        if leaves(&name) || leaves(&body) || path.ancestors().any(|part| part.is_symlink()) {
            continue;
        }
        let folder = path.parent().filter(|folder| folder.starts_with(root.path()));
        let _ = folder.map(fs::create_dir_all);
        let _ = match body.strip_prefix("-> ").filter(|_| name.starts_with("proc/10/fd/")) {
            Some(target) => std::os::unix::fs::symlink(target, &path),
            None => fs::write(&path, body),
        };
    }
    let (proc, sys) = (root.path().join("proc"), root.path().join("sys"));
    let Some(server) = process::find(&proc, 8000) else { return };
    CpuReader::open(Procfs(&proc), &server.pids).map(|cpus| cpus.read());
    AmdGpus::open(&sys, Procfs(&proc), &server).and_then(Result::ok).map(|gpus| gpus.read());
}
