//! The CPU quotas of a process's control group and of the groups above it, in cgroup v1 and v2.

use std::path::{Component, Path, PathBuf};

use crate::sample::QuotaReading;
use crate::source::kernel_file::{number, parse_number, text};
use crate::source::procfs::Procfs;
use crate::units::{Seconds, ratio};

/// A group that has a quota. The kernel counts throttling there, and not in the groups below.
pub struct Quota {
    folder: PathBuf,
    /// How many levels this group is above the process's own.
    level: usize,
}

/// The hierarchy that has the `cpu` controller.
#[derive(Clone, Copy, PartialEq)]
enum Hierarchy {
    V1,
    V2,
}

pub fn quotas(proc: Procfs, pid: u32) -> Vec<Quota> {
    let memberships = proc.of(pid).text("cgroup").unwrap_or_default();
    let Some((hierarchy, group)) = cpu_group(&memberships) else { return Vec::new() };
    // Try our own mounts first, which reach the groups above a container. From another container only the server's do.
    let found = [proc.own(), proc.of(pid)].into_iter().find_map(|viewer| {
        let mounts = viewer.text("mountinfo")?;
        let (mount_point, below) = mounts.lines().find_map(|mount| locate(mount, hierarchy, group))?;
        Some((viewer.0.join("root").join(mount_point), below))
    });
    let Some((top, below)) = found else { return Vec::new() };
    let groups = below.ancestors().enumerate().map(|(level, group)| Quota { folder: top.join(group), level });
    groups.filter(|group| group.cores().is_some()).collect()
}

fn cpu_group(memberships: &str) -> Option<(Hierarchy, &Path)> {
    let groups = || memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let v1 = groups().find(|(controllers, _)| lists_cpu(controllers)).map(|(_, path)| (Hierarchy::V1, path));
    let v2 = groups().find(|(controllers, _)| controllers.is_empty()).map(|(_, path)| (Hierarchy::V2, path));
    v1.or(v2).map(|(hierarchy, path)| (hierarchy, Path::new(path)))
}

/// For a line of `mountinfo` that shows `group`: its mount point, and the group's path below that.
fn locate<'a>(mount: &str, hierarchy: Hierarchy, group: &'a Path) -> Option<(PathBuf, &'a Path)> {
    let (place, filesystem) = mount.split_once(" - ")?;
    let mounted = match filesystem.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => Hierarchy::V2,
        ["cgroup", _, options] if lists_cpu(options) => Hierarchy::V1,
        _ => return None,
    };
    let mut fields = place.split(' ').skip(3);
    let (root, mount_point) = (fields.next()?, fields.next()?.strip_prefix('/')?);
    let below = group.strip_prefix(root).ok()?;
    // A group outside our cgroup namespace is written with `..`.
    let is_inside = below.components().all(|part| matches!(part, Component::Normal(_)));
    (mounted == hierarchy && is_inside).then(|| (mount_point.into(), below))
}

fn lists_cpu(list: &str) -> bool {
    list.split(',').any(|name| name == "cpu")
}

impl Quota {
    pub fn read(&self) -> Option<QuotaReading> {
        let statistics = text(&self.folder.join("cpu.stat"))?;
        let count = |name| statistics.lines().find_map(|line| parse_number(line.strip_prefix(name)?));
        let v2_time = count("throttled_usec ").map(|microseconds| microseconds / 1e6);
        let v1_time = count("throttled_time ").map(|nanoseconds| nanoseconds / 1e9);
        Some(QuotaReading {
            level: self.level,
            cores: self.cores()?,
            periods: count("nr_periods ")?,
            throttled_periods: count("nr_throttled ")?,
            throttled: Seconds(v2_time.or(v1_time)?),
        })
    }

    /// The quota in cores. `None` for no quota, which is `max` in v2 and `-1` in v1.
    fn cores(&self) -> Option<f64> {
        let file = |name| self.folder.join(name);
        let Some(both) = text(&file("cpu.max")) else {
            return ratio(number(&file("cpu.cfs_quota_us"))?, number(&file("cpu.cfs_period_us"))?);
        };
        let (quota, period) = both.split_once(' ')?;
        ratio(parse_number(quota)?, parse_number(period)?)
    }
}
