//! Decides which of a host's GPUs are the server's.

use std::collections::BTreeSet;

use anyhow::ensure;

/// With several workers, a server also has a launcher, an engine and Python's resource tracker.
const PROCESSES_WITHOUT_A_GPU: usize = 3;

/// A GPU in the driver's list.
pub struct HostGpu {
    /// Its place in the driver's list.
    pub index: u32,
    pub name: Option<String>,
    /// The ids of its compute processes. Inside a container these may be the host's ids, or missing.
    pub pids: Vec<u32>,
}

/// The indices of the GPUs of the server whose processes are `pids`. `visible` are those that its
/// environment allows it, where that is known.
pub fn choose<'a>(
    all: impl IntoIterator<Item = &'a HostGpu>,
    pids: &[u32],
    visible: Option<&[u32]>,
) -> anyhow::Result<Vec<u32>> {
    let indices = |gpus: Vec<&HostGpu>| gpus.iter().map(|gpu| gpu.index).collect();
    let all: Vec<_> = all.into_iter().collect();
    ensure!(!all.is_empty(), "the driver lists no GPU");
    let hosts = those(&all, |gpu| gpu.pids.iter().any(|pid| pids.contains(pid)));
    if !hosts.is_empty() {
        return Ok(indices(hosts));
    }

    let possible = those(&all, |gpu| visible.is_none_or(|visible| visible.contains(&gpu.index)));
    ensure!(!possible.is_empty(), "the server's visible devices are none of this host's GPUs");
    let busy = those(&possible, |gpu| !gpu.pids.is_empty());
    if busy.is_empty() && (visible.is_some() || possible.len() == 1) {
        return Ok(indices(possible));
    }

    let workers: BTreeSet<_> = busy.iter().flat_map(|gpu| &gpu.pids).collect();
    let can_all_be_ours =
        workers.len() + PROCESSES_WITHOUT_A_GPU <= pids.len() && are_alike(busy.iter().copied());
    ensure!(
        busy.len() == 1 || !busy.is_empty() && (visible.is_some() || can_all_be_ours),
        "cannot tell which of {} GPUs the server uses",
        possible.len()
    );
    Ok(indices(busy))
}

pub fn are_alike<'a>(gpus: impl IntoIterator<Item = &'a HostGpu>) -> bool {
    gpus.into_iter().map(|gpu| &gpu.name).collect::<BTreeSet<_>>().len() <= 1
}

fn those<'a>(gpus: &[&'a HostGpu], wanted: impl Fn(&HostGpu) -> bool) -> Vec<&'a HostGpu> {
    gpus.iter().copied().filter(|gpu| wanted(gpu)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: &[u32] = &[7, 8, 9];

    /// Each GPU is its model and the one process on it, or 0 for none.
    fn chosen(gpus: &[(&str, u32)], pids: &[u32], visible: Option<&[u32]>) -> Option<Vec<u32>> {
        let all = gpus.iter().zip(0..).map(|(&(name, pid), index)| HostGpu {
            index,
            name: Some(name.to_owned()),
            pids: Vec::from_iter((pid > 0).then_some(pid)),
        });
        choose(&all.collect::<Vec<_>>(), pids, visible).ok()
    }

    #[test]
    fn the_servers_processes_decide_where_they_are_listed() {
        assert_eq!(chosen(&[("a", 50), ("a", 8), ("a", 9)], SERVER, Some(&[0])), Some(vec![1, 2]));
    }

    #[test]
    fn in_another_pid_namespace_only_a_clear_case_is_taken() {
        let shared = [("a", 50), ("a", 51), ("a", 0)];
        assert_eq!(chosen(&shared, SERVER, Some(&[1, 2])), Some(vec![1]));
        assert_eq!(chosen(&shared, &[5, 6, 7, 8, 9], None), Some(vec![0, 1]));
        assert_eq!(chosen(&[("a", 0)], SERVER, None), Some(vec![0]));
        assert_eq!(chosen(&[("a", 0), ("b", 50)], SERVER, None), Some(vec![1]));

        assert_eq!(chosen(&shared, SERVER, None), None);
        assert_eq!(chosen(&shared, SERVER, Some(&[])), None);
        assert_eq!(chosen(&[("a", 0), ("a", 0)], SERVER, None), None);
        assert_eq!(chosen(&[("a", 50), ("b", 51)], &[5, 6, 7, 8, 9], None), None);
    }
}
