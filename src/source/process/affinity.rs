//! The CPUs that a server was confined to, as by `taskset` or `numactl`.

use crate::source::kernel_file::numbered;
use crate::source::procfs::{ProcFolder, Procfs};

/// Inclusive ranges of CPU numbers, sorted and disjoint.
#[derive(PartialEq)]
struct CpuSet(Vec<(u32, u32)>);

/// The list for `taskset -c`. `None` if a server that is started from here gets these CPUs anyway.
///
/// `family` is the launcher, then its descendants.
pub fn of(proc: Procfs, family: &[u32]) -> Option<String> {
    let allowed = |folder: ProcFolder| folder.status("Cpus_allowed_list:");
    // Compare with init's CPUs as well as ours: we may be confined ourselves, and init seldom is.
    let usual: Vec<_> =
        [proc.own(), proc.of(1)].into_iter().filter_map(allowed).map(|list| CpuSet::of([list])).collect();
    let is_usual = |cpus: &CpuSet| usual.iter().all(|usual| usual == cpus);
    if is_usual(&CpuSet::of([allowed(proc.of(*family.first()?))?])) {
        return None;
    }
    // Take the union over all threads: OpenMP may bind each thread to one of the process's CPUs.
    let threads = family.iter().flat_map(|&pid| {
        let tasks = proc.of(pid).0.join("task");
        numbered(&tasks).map(move |thread| ProcFolder(tasks.join(thread.to_string()))).chain([proc.of(pid)])
    });
    let cpus = CpuSet::of(threads.filter_map(allowed));
    (!cpus.0.is_empty() && !is_usual(&cpus)).then(|| cpus.list())
}

impl CpuSet {
    /// The union of CPU lists such as `0-3,8`.
    fn of(lists: impl IntoIterator<Item = String>) -> Self {
        let run = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            first.parse::<u32>().ok().zip(last.parse::<u32>().ok())
        };
        let mut runs = Vec::new();
        lists.into_iter().for_each(|list| runs.extend(list.split(',').filter_map(run)));
        runs.sort_unstable();
        runs.dedup_by(|next, run| {
            let joins = next.0 <= run.1.saturating_add(1);
            run.1 = if joins { run.1.max(next.1) } else { run.1 };
            joins
        });
        Self(runs)
    }

    fn list(&self) -> String {
        let run = |&(first, last): &(u32, u32)| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        self.0.iter().map(run).collect::<Vec<_>>().join(",")
    }
}
