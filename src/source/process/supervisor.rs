//! Tells a server that something else starts from one that a person started in a shell.

use std::collections::BTreeMap;

use super::procfs::Procfs;
use crate::engine;
use crate::serving::Supervisor;

const CONTAINER_GROUPS: &[&str] = &["/docker/", "/docker-", "libpod-", "containerd-", "crio-"];

pub fn of(proc: Procfs, pid: u32, environment: &BTreeMap<String, String>) -> Option<Supervisor> {
    let group = proc.control_group(Some(pid)).unwrap_or_default();
    let own_group = proc.control_group(None).unwrap_or_default();
    let is_pod = group.contains("kubepods") || environment.contains_key("KUBERNETES_SERVICE_HOST");
    let container = if is_pod { Supervisor::Kubernetes } else { Supervisor::Container };

    if is_main_process(proc, pid) || proc.is_in_nested_pid_namespace(pid) {
        Some(container)
    } else if group == own_group {
        None
    } else if is_pod || CONTAINER_GROUPS.iter().any(|name| group.contains(name)) {
        Some(container)
    } else {
        let unit = group.rsplit('/').next().filter(|unit| unit.ends_with(".service"))?;
        is_started_by_systemd(proc, pid).then(|| Supervisor::Systemd { unit: unit.to_owned() })
    }
}

/// Whether the container that we are in exists to run this server, and so ends when it does.
fn is_main_process(proc: Procfs, pid: u32) -> bool {
    let is_child_of_init = proc.stat(pid).is_some_and(|stat| stat.parent == 1);
    // An init such as `tini`, or `sh -c`, has the server's command at the end of its own.
    let init: Vec<_> =
        proc.command(1).iter().flat_map(|word| word.split_whitespace()).map(str::to_owned).collect();
    let init_runs_server = (0..init.len()).any(|start| engine::read_command(&init[start..]).is_some());
    pid == 1 || is_child_of_init && init_runs_server
}

/// systemd gives a service's command a session of its own. A shell under sshd or Jupyter leads another.
fn is_started_by_systemd(proc: Procfs, pid: u32) -> bool {
    let manager = || proc.stat(proc.stat(proc.stat(pid)?.session)?.parent);
    manager().is_some_and(|manager| manager.name == "systemd")
}
