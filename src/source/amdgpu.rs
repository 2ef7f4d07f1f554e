//! Reads the server's AMD GPUs from the amdgpu driver's files in `/sys`.

#[cfg(test)]
mod tests;
mod topology;

use std::fs;
use std::path::{Path, PathBuf};

use self::topology::KfdNode;
use super::kernel_file::{number, text};
use super::placement::{self, HostGpu};
use super::process::LocalServer;
use super::procfs::Procfs;
use crate::sample::GpuReading;
use crate::units::{Bytes, Celsius, Megahertz, Watts};

/// The GPUs on which one server runs.
pub struct AmdGpus(Vec<Gpu>);

struct Gpu {
    folder: PathBuf,
    sensors: Option<PathBuf>,
    /// The fields that do not change.
    facts: GpuReading,
}

impl AmdGpus {
    /// `None` if the server does not use ROCm, so that a desktop's Radeon is not taken for its GPU.
    pub fn open(sys_root: &Path, proc: Procfs, server: &LocalServer) -> Option<anyhow::Result<Self>> {
        let mut nodes = topology::nodes(sys_root, proc, &server.pids)?;
        let candidate = |node: &KfdNode| HostGpu {
            index: node.index,
            name: Gpu::new(sys_root, node, None).facts.name,
            pids: node.pids.clone(),
        };
        let candidates: Vec<_> = nodes.iter().map(candidate).collect();
        let visible = topology::visible(&nodes, &server.process);
        Some(placement::choose(&candidates, &server.pids, visible.as_deref()).map(|chosen| {
            nodes.retain(|node| chosen.contains(&node.index));
            // A virtual machine may hide the hive (the Infinity Fabric group), so without one the link is unknown.
            let is_one_hive = nodes.iter().all(|node| node.hive.is_some() && node.hive == nodes[0].hive);
            let fabric = (nodes.len() > 1 && is_one_hive).then_some(true);
            Self(nodes.iter().map(|node| Gpu::new(sys_root, node, fabric)).collect())
        }))
    }

    /// One reading for each GPU. What a GPU does not support is `None`.
    pub fn read(&self) -> Vec<GpuReading> {
        self.0.iter().map(Gpu::read).collect()
    }
}

impl Gpu {
    fn new(sys_root: &Path, node: &KfdNode, fabric: Option<bool>) -> Self {
        let folder = sys_root.join(format!("class/drm/renderD{}/device", node.render_minor));
        let file = |name| Some(text(&folder.join(name))?.trim().to_owned()).filter(|text| !text.is_empty());
        let hex = |name| Some(file(name)?.trim_start_matches("0x").to_owned());
        let pci_id = ["vendor", "device", "revision"].into_iter().map(hex).collect::<Option<Vec<_>>>();
        let facts = GpuReading {
            id: format!("renderD{}", node.render_minor),
            // Only server cards carry their name.
            name: file("product_name").or_else(|| Some(format!("AMD device {}", hex("device")?))),
            max_sm_clock: file("pp_dpm_sclk").and_then(|levels| highest_clock(&levels)),
            // Only a GPU's first partition is a PCI device.
            sliced: pci_id.is_none() || file("current_compute_partition").is_some_and(|mode| mode != "SPX"),
            pci_id: pci_id.map(|parts| parts.join(":")),
            fabric,
            ..GpuReading::default()
        };
        let sensors =
            fs::read_dir(folder.join("hwmon")).ok().and_then(|mut all| Some(all.next()?.ok()?.path()));
        Self { folder, sensors, facts }
    }

    fn read(&self) -> GpuReading {
        // A partition gets no readings: the files describe the whole GPU, including other partitions' work.
        if self.facts.sliced {
            return self.facts.clone();
        }
        let file = |name| number(&self.folder.join(name));
        let sensor = |name| number(&self.sensors.as_ref()?.join(name));
        let share = |percent: f64| (percent / 100.0).min(1.0);
        let watts = |microwatts: f64| Watts(microwatts / 1e6);
        // Ignore VRAM if more system memory is in use: an integrated GPU keeps the model there.
        let memory_used = file("mem_info_vram_used").filter(|used| Some(*used) >= file("mem_info_gtt_used"));
        GpuReading {
            memory_total: memory_used.and(file("mem_info_vram_total")).map(Bytes),
            memory_used: memory_used.map(Bytes),
            busy: file("gpu_busy_percent").map(share),
            memory_activity: file("mem_busy_percent").map(share),
            sm_clock: sensor("freq1_input").map(|hertz| Megahertz(hertz / 1e6)),
            // Prefer the junction temperature, which drives throttling. Older GPUs measure only the edge temperature.
            temperature: sensor("temp2_input")
                .or_else(|| sensor("temp1_input"))
                .map(|thousandths| Celsius(thousandths / 1e3)),
            power: sensor("power1_average").or_else(|| sensor("power1_input")).map(watts),
            power_limit: sensor("power1_cap").filter(|cap| *cap > 0.0).map(watts),
            ..self.facts.clone()
        }
    }
}

/// The highest clock in lines such as `1: 2100Mhz *`.
fn highest_clock(levels: &str) -> Option<Megahertz> {
    let clock = |line: &str| line.split_once(':')?.1.split_once(['M', 'm'])?.0.trim().parse::<u32>().ok();
    levels.lines().filter_map(clock).max().map(|clock| Megahertz(clock.into()))
}
