use super::*;
use crate::sample::QuotaReading;
use crate::testing::Tree;
use crate::units::Seconds;

const V2_MOUNT: &str = "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n";
const V2_STATISTICS: &str = "usage_usec 9\nnr_periods 400\nnr_throttled 300\nthrottled_usec 2500000\n";

fn read(proc: &Tree, family: &[u32]) -> CpuReading {
    CpuReader::open(Procfs(proc.path()), family).unwrap().read()
}

fn quota(level: usize, cores: f64) -> QuotaReading {
    QuotaReading { level, cores, periods: 400.0, throttled_periods: 300.0, throttled: Seconds(2.5) }
}

#[test]
fn a_process_is_charged_its_user_and_system_time_but_not_its_childrens() {
    let proc = Tree::new();
    proc.write("10/stat", "10 (vllm) S 1 10 10 0 -1 4194560 5 6 7 8 1200 34 9000 9000 20 0");
    proc.write("11/stat", "11 (VLLM::EngineCor) R 10 10 10 0 -1 4194560 5 6 7 8 50 0 0 0 20 0");
    proc.write("11/cmdline", "VLLM::EngineCore\0\0\0\0");
    let expected = [
        ProcessTime { pid: 10, role: Role::ApiServer, cpu: Seconds(12.34) },
        ProcessTime { pid: 11, role: Role::Engine, cpu: Seconds(0.5) },
    ];
    assert_eq!(read(&proc, &[10, 11, 12]), CpuReading { processes: expected.into(), quotas: Vec::new() });
}

#[test]
fn a_quota_may_sit_on_a_parent_group() {
    let proc = Tree::new();
    proc.write("10/cgroup", "0::/kubepods/pod1/server\n");
    proc.write("self/mountinfo", V2_MOUNT);
    for (group, limit) in [("kubepods", "max"), ("kubepods/pod1", "600000"), ("kubepods/pod1/server", "max")]
    {
        proc.write(&format!("self/root/sys/fs/cgroup/{group}/cpu.max"), &format!("{limit} 100000\n"));
        proc.write(&format!("self/root/sys/fs/cgroup/{group}/cpu.stat"), V2_STATISTICS);
    }
    assert_eq!(read(&proc, &[10]).quotas, [quota(1, 6.0)]);
}

#[test]
fn version_1_mounts_the_containers_own_group_and_counts_in_nanoseconds() {
    let proc = Tree::new();
    proc.write("10/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/0a1b\n0::/\n");
    let mounts = [
        V2_MOUNT,
        "36 35 0:31 /docker/0a1b /cg/cpuset rw - cgroup cgroup rw,cpuset\n",
        "37 35 0:32 /docker/0a1b /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n",
    ];
    proc.write("self/mountinfo", &mounts.concat());
    let write = |file, text| proc.write(&format!("self/root/cg/cpu,cpuacct/{file}"), text);
    write("cpu.cfs_period_us", "100000\n");
    write("cpu.stat", "nr_periods 400\nnr_throttled 300\nthrottled_time 2500000000\n");
    write("cpu.cfs_quota_us", "150000\n");
    assert_eq!(read(&proc, &[10]).quotas, [quota(0, 1.5)]);
    write("cpu.cfs_quota_us", "-1\n");
    assert_eq!(read(&proc, &[10]).quotas, []);
}

#[test]
fn from_a_neighbouring_container_the_quota_is_the_servers_and_not_ours() {
    let proc = Tree::new();
    proc.write("10/cgroup", "0::/../server\n");
    proc.write("self/mountinfo", V2_MOUNT);
    proc.write("10/mountinfo", &V2_MOUNT.replacen(" / ", " /../server ", 1));
    for (viewer, limit) in [("self", "10000 100000"), ("10", "200000 100000")] {
        proc.write(&format!("{viewer}/root/sys/fs/cgroup/cpu.max"), limit);
        proc.write(&format!("{viewer}/root/sys/fs/cgroup/cpu.stat"), V2_STATISTICS);
    }
    assert_eq!(read(&proc, &[10]).quotas, [quota(0, 2.0)]);
}
