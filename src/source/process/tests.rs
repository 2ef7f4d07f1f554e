#![cfg(unix)]

use super::*;
use crate::serving::Supervisor;
use crate::testing::Tree;

const SESSION: &str = "/user.slice/user-1000.slice/session-1.scope";

/// A `/proc` in which socket 77 of user 1000 listens on port 8000.
struct Host(Tree);

impl Host {
    fn new() -> Self {
        let host = Self(Tree::new());
        host.listen("net/tcp6", 8000, 77);
        host.write("self/cgroup", &format!("0::{SESSION}\n"));
        host.spawn(1, 0, "systemd");
        host
    }

    fn write(&self, file: &str, text: &str) {
        self.0.write(file, text);
    }

    fn listen(&self, table: &str, port: u16, inode: u32) {
        self.listen_on("0.0.0.0", table, port, inode);
    }

    fn listen_on(&self, address: &str, table: &str, port: u16, inode: u32) {
        let bytes = match address.parse().unwrap() {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        let hex: String =
            bytes.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word))).collect();
        self.write(table, &format!("sl\n 0: {hex}:{port:04X} 00000000:0000 0A 0:0 0:0 0 1000 0 {inode} 1\n"));
    }

    fn spawn(&self, pid: u32, parent: u32, command: &str) {
        let name = command.split(' ').next().unwrap();
        self.write(&format!("{pid}/cmdline"), &(command.replace(' ', "\0") + "\0"));
        self.write(&format!("{pid}/stat"), &format!("{pid} ({name}) S {parent} {pid} {pid} 0"));
        self.write(&format!("{pid}/status"), &format!("Uid:\t1000\t1000\nNSpid:\t{pid}\n"));
        self.write(&format!("{pid}/cgroup"), &format!("0::{SESSION}\n"));
    }

    fn open_socket(&self, pid: u32, inode: u32) {
        self.0.link(&format!("{pid}/fd/{inode}"), &format!("socket:[{inode}]"));
    }

    fn serving(command: &str) -> Self {
        let host = Self::new();
        host.spawn(10, 1, command);
        host.open_socket(10, 77);
        host
    }

    fn find(&self) -> Option<LocalServer> {
        find(self.0.path(), 8000)
    }
}

#[test]
fn the_launcher_is_found_above_the_process_that_listens() {
    let host = Host::new();
    host.spawn(10, 1, "vllm serve M --api-key one");
    host.spawn(11, 10, "vllm serve M --api-key one");
    host.spawn(12, 11, "VLLM::APIServer_0");
    host.spawn(20, 1, "vllm serve Other");
    for (pid, inode) in [(10, 5), (12, 77), (20, 6)] {
        host.open_socket(pid, inode);
    }
    host.write("10/environ", "HOME=/home/a\0HF_TOKEN=two\0MY_MODE=a\0SSH_TTY=1\0");
    host.write("self/environ", "HOME=/home/a\0MY_MODE=b\0");
    let server = host.find().unwrap();
    assert_eq!(server.words.join(" "), "vllm serve M --api-key <secret:VLLM_API_KEY>");
    assert_eq!((server.pids, server.home.as_deref()), (vec![10, 11, 12], Some("/home/a")));
    let environment = vec![("HF_TOKEN".to_owned(), "<secret:HF_TOKEN>".to_owned())];
    let environment_left_out = vec!["MY_MODE".to_owned()];
    assert_eq!(server.process, Process { pid: 10, environment, environment_left_out, ..Process::default() });
}

#[test]
fn a_file_with_no_end_counts_as_hidden() {
    let host = Host::serving("vllm serve M");
    host.0.link("10/environ", "/dev/zero");
    assert!(host.find().unwrap().process.environment_hidden);
}

#[test]
fn a_tunnel_is_not_the_local_server() {
    for tunnel in [
        "ssh -L 8000:localhost:8000 gpu-host vllm serve M",
        "kubectl port-forward svc/vllm 8000",
        "socat TCP-LISTEN:8000,fork TCP:gpu-host:8000",
    ] {
        let host = Host::serving(tunnel);
        host.spawn(20, 1, "vllm serve M");
        host.open_socket(20, 6);
        assert!(host.find().is_none(), "{tunnel}");
    }
}

#[test]
fn a_tunnel_may_share_the_port_with_a_local_server() {
    for (server, tunnel, is_found) in [
        ("0.0.0.0", "::1", false),
        ("10.0.0.5", "::ffff:127.0.0.1", false),
        ("127.0.0.1", "2001:db8::1", true),
    ] {
        let host = Host::serving("ssh -L 8000:gpu-host:8000 gateway");
        host.spawn(20, 1, "vllm serve M");
        for net in ["net", "20/net"] {
            host.listen_on(tunnel, &format!("{net}/tcp6"), 8000, 77);
            host.listen_on(server, &format!("{net}/tcp"), 8000, 6);
        }
        assert!(host.find().is_none(), "with its files hidden, {server} beside {tunnel}");
        host.open_socket(20, 6);
        assert_eq!(host.find().is_some(), is_found, "{server} beside {tunnel}");
    }
}

#[test]
fn another_users_server_is_known_by_its_port_network_and_user() {
    let host = Host::new();
    host.spawn(10, 1, "vllm serve M");
    host.spawn(20, 1, "vllm serve Other --port 8001");
    host.spawn(30, 1, "vllm serve Contained");
    for (table, inode) in [("10/net/tcp6", 77), ("20/net/tcp6", 77), ("30/net/tcp", 99)] {
        host.listen(table, 8000, inode);
    }
    assert_eq!(
        host.find().unwrap().process,
        Process { pid: 10, environment_hidden: true, ..Process::default() }
    );
    host.write("10/status", "Uid:\t0\t0\n");
    assert!(host.find().is_none());
}

#[test]
fn a_published_port_leads_to_the_container_with_that_address() {
    let host =
        Host::serving("docker-proxy -proto tcp -host-port 8000 -container-ip 172.17.0.3 -container-port 80");
    for (pid, address) in [(20, "172.17.0.2"), (30, "172.17.0.3")] {
        host.spawn(pid, 1, "vllm serve M --port 80");
        host.listen(&format!("{pid}/net/tcp"), 80, pid);
        host.open_socket(pid, pid);
        host.write(&format!("{pid}/net/fib_trie"), &format!("  |-- {address}\n     /32 host LOCAL\n"));
    }
    assert_eq!(host.find().unwrap().process.pid, 30);

    host.listen_on("127.0.0.1", "net/tcp", 8000, 78);
    assert!(host.find().is_none(), "a tunnel beside the proxy");
}

#[test]
fn the_program_and_the_folder_are_those_the_server_saw() {
    let host = Host::serving("python -m vllm.entrypoints.openai.api_server --model=models/m");
    host.write("10/environ", "PATH=/none:/venv/bin:/usr/bin\0");
    for file in ["10/root/venv/bin/python", "10/root/usr/bin/python"] {
        host.write(file, "");
    }
    host.0.link("10/cwd", "/srv");
    let server = host.find().unwrap();
    assert_eq!(server.words[0], "/venv/bin/python");
    assert_eq!(server.process.directory.as_deref(), Some("/srv"));
    assert_eq!(server.process.variable("PATH"), Some("/none:/venv/bin:/usr/bin"));
}

#[test]
fn a_folder_that_was_removed_is_not_entered() {
    let host = Host::serving("vllm serve M");
    host.0.link("10/cwd", "/srv (deleted)");
    assert_eq!(host.find().unwrap().process.directory, None);
}

#[test]
fn the_cpus_are_those_of_all_its_threads_unless_a_new_process_gets_them_anyway() {
    for (ours, launcher, thread, expected) in [
        ("0-63", "0-63", "4", None),
        ("0-63", "0-3,8", "0-3,8", Some("0-3,8")),
        ("0-63", "4", "5-7", Some("4-7")),
        ("0-63", "0", "1-63", None),
        ("0-3", "0-3", "0-3", Some("0-3")),
    ] {
        let host = Host::serving("vllm serve M");
        for (process, cpus) in [("1", "0-63"), ("self", ours), ("10", launcher), ("10/task/11", thread)] {
            host.write(&format!("{process}/status"), &format!("Cpus_allowed_list:\t{cpus}\n"));
        }
        assert_eq!(host.find().unwrap().process.cpus.as_deref(), expected, "{launcher} and {thread}");
    }
}

#[test]
fn its_user_is_named_if_it_is_not_ours() {
    let host = Host::serving("vllm serve M");
    for (ours, expected) in [(0, Some(1000)), (1000, None)] {
        host.write("self/status", &format!("Uid:\t{ours}\n"));
        assert_eq!(host.find().unwrap().process.other_user, expected);
    }
}

#[test]
fn the_control_group_names_the_supervisor() {
    let service = Supervisor::Systemd { unit: "llm.service".to_owned() };
    for (group, expected) in [
        ("/system.slice/llm.service", Some(service)),
        ("/system.slice/docker-0a1b.scope", Some(Supervisor::Container)),
        ("/kubepods.slice/cri-containerd-0a1b.scope", Some(Supervisor::Kubernetes)),
        ("/user.slice/user@1000.service/app.slice/tmux-1.scope", None),
    ] {
        let host = Host::serving("vllm serve M");
        host.write("10/cgroup", &format!("0::{group}\n"));
        assert_eq!(host.find().unwrap().process.supervisor, expected, "{group}");
    }
}

#[test]
fn a_sidecar_knows_its_pod_although_it_sees_no_group_above_its_own() {
    let host = Host::serving("vllm serve M");
    host.write("10/environ", "KUBERNETES_SERVICE_HOST=10.0.0.1\0");
    host.write("10/cgroup", "0::/../0a1b\n");
    assert_eq!(host.find().unwrap().process.supervisor, Some(Supervisor::Kubernetes));
}

#[test]
fn a_shell_inside_a_service_is_no_supervisor() {
    let host = Host::serving("vllm serve M");
    host.spawn(5, 1, "jupyter");
    host.spawn(6, 5, "bash");
    host.write("10/stat", "10 (a) b) S 6 10 6 0");
    host.write("10/cgroup", "0::/system.slice/jupyter.service\n");
    assert_eq!(host.find().unwrap().process.supervisor, None);
}

#[test]
fn our_own_container_supervises_only_its_main_process() {
    let host = Host::serving("vllm serve M");
    host.write("10/environ", "KUBERNETES_SERVICE_HOST=10.0.0.1\0");
    for (init, expected) in [("sleep infinity", None), ("tini -- vllm serve M", Some(Supervisor::Kubernetes))]
    {
        host.spawn(1, 0, init);
        assert_eq!(host.find().unwrap().process.supervisor, expected, "{init}");
    }
}
