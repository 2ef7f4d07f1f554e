//! The GPUs that NVML lists, and which of them `CUDA_VISIBLE_DEVICES` names.

use nvml_wrapper::Device;

use crate::serving::{Process, VISIBLE_DEVICES};
use crate::source::placement::{HostGpu, are_alike};

pub struct NvmlGpu<'nvml> {
    pub device: Device<'nvml>,
    pub candidate: HostGpu,
    pub uuid: String,
    /// The UUIDs of its slices, if MIG is on.
    pub slices: Option<Vec<String>>,
}

impl<'nvml> NvmlGpu<'nvml> {
    pub fn new(index: u32, device: Device<'nvml>) -> Self {
        const MIG_ENABLED: u32 = 1;
        let slice = |index| device.mig_device_by_index(index).ok()?.uuid().ok();
        let is_sliced = device.mig_mode().is_ok_and(|mode| mode.current == MIG_ENABLED);
        let pids = device.running_compute_processes().into_iter().flatten().map(|process| process.pid);
        Self {
            candidate: HostGpu { index, name: device.name().ok(), pids: pids.collect() },
            uuid: device.uuid().unwrap_or_else(|_| index.to_string()),
            slices: is_sliced
                .then(|| (0..device.mig_device_count().unwrap_or(0)).filter_map(slice).collect()),
            device,
        }
    }

    fn is_named_by(&self, entry: &str) -> bool {
        // Older drivers name a slice `MIG-<the GPU's UUID>/<instance>/<instance>`.
        let whole = entry.strip_prefix("MIG-").and_then(|slice| slice.split('/').next()).unwrap_or(entry);
        entry.parse() == Ok(self.candidate.index)
            || whole.starts_with("GPU-") && self.uuid.starts_with(whole)
            || entry.starts_with("MIG-") && self.slices.iter().flatten().any(|uuid| uuid.starts_with(entry))
    }
}

/// The indices of the GPUs that the server may use. `None` if it names none, or by numbers that are not NVML's.
pub fn visible(all: &[NvmlGpu], server: &Process) -> Option<Vec<u32>> {
    let entries: Vec<_> = server.variable(VISIBLE_DEVICES)?.split(',').map(str::trim).collect();
    // Unless told otherwise CUDA numbers the fastest GPU first, and NVML always goes by bus.
    let numbers_agree = server.variable("CUDA_DEVICE_ORDER") == Some("PCI_BUS_ID")
        || are_alike(all.iter().map(|gpu| &gpu.candidate));
    let named = all.iter().filter(|gpu| entries.iter().any(|entry| gpu.is_named_by(entry)));
    (numbers_agree || entries.iter().all(|entry| entry.parse::<u32>().is_err()))
        .then(|| named.map(|gpu| gpu.candidate.index).collect())
}
