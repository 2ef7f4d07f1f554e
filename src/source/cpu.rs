//! Reads the CPU time of the server's processes, and the quotas that hold them back.

mod cgroup;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use self::cgroup::Quota;
use super::process::procfs::Procfs;
use crate::engine;
use crate::sample::{CpuReading, ProcessTime};
use crate::serving::{Descendant, Role};

pub struct Cpus {
    proc_root: PathBuf,
    watched: Vec<(u32, Role)>,
    quotas: Vec<Quota>,
}

impl Cpus {
    /// `family` is the launcher, then its descendants.
    pub fn open(proc_root: &Path, family: &[u32]) -> Option<Self> {
        let proc = Procfs(proc_root);
        let (&launcher, descendants) = family.split_first()?;
        let member =
            |&pid| Some(Descendant { pid, parent: proc.stat(pid)?.parent, words: proc.command(pid) });
        let members: Vec<_> = descendants.iter().filter_map(member).collect();
        Some(Self {
            proc_root: proc_root.to_owned(),
            watched: engine::of_command(&proc.command(launcher)).roles(launcher, &members),
            quotas: cgroup::quotas(proc, launcher),
        })
    }

    pub fn read(&self) -> CpuReading {
        let proc = Procfs(&self.proc_root);
        let time = |&(pid, role)| Some(ProcessTime { pid, role, cpu: proc.stat(pid)?.cpu? });
        CpuReading {
            processes: self.watched.iter().filter_map(time).collect(),
            quotas: self.quotas.iter().filter_map(Quota::read).collect(),
        }
    }
}
