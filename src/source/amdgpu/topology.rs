//! The GPUs that ROCm's kernel driver, KFD, lists, and the processes that hold memory on each.

use std::collections::BTreeSet;
use std::path::Path;

use crate::serving::{Process, VISIBLE_DEVICES};
use crate::source::kernel_file::{number, numbered, text};
use crate::source::procfs::Procfs;
use crate::units::Bytes;

/// The least memory that counts as using a GPU. ROCm takes some megabytes of every GPU, and a model gigabytes.
const HOLDS_A_MODEL: Bytes = Bytes::GIB;

pub struct KfdNode {
    /// ROCm's index for this GPU.
    pub index: u32,
    pub render_minor: u64,
    /// An id shared by the GPUs that Infinity Fabric joins.
    pub hive: Option<u64>,
    pub pids: Vec<u32>,
    unique_id: Option<u64>,
}

/// Lists the GPUs. `None` unless one of the `server` processes uses KFD. In a container, KFD describes only the GPUs
/// that the container was given.
pub fn nodes(sys_root: &Path, proc: Procfs, server: &[u32]) -> Option<Vec<KfdNode>> {
    let kfd = sys_root.join("class/kfd/kfd");
    let folders: BTreeSet<_> = numbered(&kfd.join("topology/nodes")).collect();
    folders.first()?;
    // KFD lists host process ids, which differ in a container. Open files show KFD use in any PID namespace.
    let clients: Vec<_> = numbered(&kfd.join("proc")).collect();
    let files: Vec<_> = (server.iter())
        .flat_map(|&pid| {
            proc.of(pid).open_files().into_iter().flatten().map(move |(fd, target)| (pid, fd, target))
        })
        .filter(|(_, _, target)| target.starts_with("/dev"))
        .collect();
    let opens_kfd = files.iter().any(|(_, _, target)| target == Path::new("/dev/kfd"));
    if !opens_kfd && !server.iter().any(|pid| clients.contains(pid)) {
        return None;
    }

    let holders = |gpu_id: &str, render_minor: u64| {
        let by_kfd = clients
            .iter()
            .map(|&pid| (pid, number(&kfd.join(format!("proc/{pid}/vram_{gpu_id}"))).map(Bytes)));
        let by_file = (files.iter())
            .filter(|(_, _, target)| target.ends_with(format!("dri/renderD{render_minor}")))
            .map(|(pid, fd, _)| {
                (*pid, proc.of(*pid).text(&format!("fdinfo/{fd}")).as_deref().and_then(memory_held))
            });
        let holders = by_kfd.chain(by_file).filter(|(_, held)| *held >= Some(HOLDS_A_MODEL));
        holders.map(|(pid, _)| pid).collect()
    };
    let mut nodes = Vec::new();
    for folder in folders.iter().map(|number| kfd.join(format!("topology/nodes/{number}"))) {
        let properties = text(&folder.join("properties")).unwrap_or_default();
        let property = |name| {
            let value = properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
            value.parse::<u64>().ok().filter(|value| *value > 0)
        };
        // A CPU is a node too, without SIMD units.
        let Some(render_minor) = property("simd_count").and(property("drm_render_minor")) else {
            continue;
        };
        nodes.push(KfdNode {
            index: nodes.len() as u32,
            render_minor,
            hive: property("hive_id"),
            pids: holders(text(&folder.join("gpu_id")).unwrap_or_default().trim(), render_minor),
            unique_id: property("unique_id"),
        });
    }
    Some(nodes)
}

/// The indices of the GPUs that the server's variables allow. HIP's list indexes into the result of ROCr's.
pub fn visible(nodes: &[KfdNode], server: &Process) -> Option<Vec<u32>> {
    let variable = |name| server.variable(name).filter(|list| !list.is_empty());
    let lists =
        [variable("ROCR_VISIBLE_DEVICES"), variable("HIP_VISIBLE_DEVICES").or(variable(VISIBLE_DEVICES))];
    lists.iter().flatten().next()?;
    let left = lists.into_iter().flatten().fold(nodes.iter().collect(), pick);
    Some(left.iter().map(|node| node.index).collect())
}

/// The nodes that a list names by position or by `GPU-` and their unique id, in its order.
fn pick<'a>(nodes: Vec<&'a KfdNode>, list: &str) -> Vec<&'a KfdNode> {
    let named = |entry: &str| match entry.strip_prefix("GPU-") {
        Some(hex) => {
            let id = u64::from_str_radix(hex, 16).ok()?;
            nodes.iter().find(|node| node.unique_id == Some(id))
        }
        None => nodes.get(entry.parse::<usize>().ok()?),
    };
    list.split(',').map(str::trim).filter_map(named).copied().collect()
}

/// The VRAM held, from a render node's `fdinfo`. The kernel picks the unit.
fn memory_held(fdinfo: &str) -> Option<Bytes> {
    let amount = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let (number, unit) = value.trim().split_once(' ')?;
        let unit = match unit {
            "KiB" => Bytes(1024.0),
            "MiB" => Bytes::MIB,
            _ => return None,
        };
        matches!(name, "drm-memory-vram" | "drm-resident-vram").then_some(unit * number.parse::<f64>().ok()?)
    };
    fdinfo.lines().find_map(amount)
}
