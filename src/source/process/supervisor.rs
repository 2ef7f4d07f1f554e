//! Whether a container, Kubernetes or systemd started a server, or a person did in a shell.

use crate::engine;
use crate::secrets::environment::Variables;
use crate::serving::Supervisor;
use crate::source::procfs::Procfs;

const CONTAINER_GROUPS: &[&str] = &["/docker/", "/docker-", "libpod-", "containerd-", "crio-"];

pub fn of(proc: Procfs, pid: u32, environment: &Variables) -> Option<Supervisor> {
    let group = proc.of(pid).control_group().unwrap_or_default();
    let own_group = proc.own().control_group().unwrap_or_default();
    let is_pod = group.contains("kubepods") || environment.contains_key("KUBERNETES_SERVICE_HOST");
    let container = if is_pod { Supervisor::Kubernetes } else { Supervisor::Container };

    if is_main_process(proc, pid) || proc.of(pid).is_in_nested_pid_namespace() {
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
    let is_child_of_init = proc.of(pid).stat().is_some_and(|stat| stat.parent == 1);
    // An init such as `tini`, or `sh -c`, has the server's command at the end of its own.
    let init: Vec<_> =
        proc.of(1).command().iter().flat_map(|word| word.split_whitespace()).map(str::to_owned).collect();
    let init_runs_server = (0..init.len()).any(|start| engine::read_command(&init[start..]).is_some());
    pid == 1 || is_child_of_init && init_runs_server
}

/// True if systemd is the parent of the session's leader, as for a service. Under sshd or Jupyter it is not.
fn is_started_by_systemd(proc: Procfs, pid: u32) -> bool {
    let stat = |pid| proc.of(pid).stat();
    let manager = || stat(stat(stat(pid)?.session)?.parent);
    manager().is_some_and(|manager| manager.name == "systemd")
}
