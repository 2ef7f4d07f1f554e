//! Reads the server's NVIDIA GPUs through the driver's own library, which is loaded at run time.

#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::sync::LazyLock;

use anyhow::{Context, anyhow};
use nvml_wrapper::enum_wrappers::device::{Clock, P2pCapabilitiesIndex, P2pStatus, TemperatureSensor};
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::{Device, Nvml};

use super::placement::{self, HostGpu, are_alike};
use super::process::LocalServer;
use crate::sample::GpuReading;
use crate::serving::{Process, VISIBLE_DEVICES};
use crate::units::{Bytes, Celsius, Joules, Megahertz, Watts};

/// Loaded once, however many servers and rounds there are.
static LIBRARY: LazyLock<Result<Nvml, NvmlError>> = LazyLock::new(Nvml::init);

/// The GPUs on which one server runs.
pub struct NvidiaGpus<'nvml>(Vec<Gpu<'nvml>>);

struct Gpu<'nvml> {
    device: Device<'nvml>,
    candidate: HostGpu,
    /// The UUIDs of its slices, if MIG is on.
    slices: Vec<String>,
    /// The fields that do not change.
    facts: GpuReading,
    /// The previous read's counter sample. Hopper and later give their activity between two such samples.
    counters: Cell<Option<GpmSample<'nvml>>>,
    has_counters: bool,
}

impl<'nvml> NvidiaGpus<'nvml> {
    pub fn open(server: &LocalServer) -> anyhow::Result<Self> {
        Self::choose(&LIBRARY, server)
    }

    /// One reading for each GPU. What a GPU does not support is `None`.
    pub fn read(&self) -> Vec<GpuReading> {
        self.0.iter().map(Gpu::read).collect()
    }

    fn choose(loaded: &'nvml Result<Nvml, NvmlError>, server: &LocalServer) -> anyhow::Result<Self> {
        let nvml = loaded.as_ref().map_err(|error| match error {
            NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => {
                anyhow!("no NVIDIA driver library here")
            }
            error => anyhow!("NVML did not start: {error}"),
        })?;
        let count = nvml.device_count().context("NVML cannot list the GPUs")?;
        let mut gpus: Vec<_> =
            (0..count).filter_map(|index| Some(Gpu::new(index, nvml.device_by_index(index).ok()?))).collect();
        let visible = visible(&gpus, &server.process);
        let chosen =
            placement::choose(gpus.iter().map(|gpu| &gpu.candidate), &server.pids, visible.as_deref())?;
        gpus.retain(|gpu| chosen.contains(&gpu.candidate.index));
        let fabric = are_all_linked(&gpus);
        gpus.iter_mut().for_each(|gpu| gpu.facts.fabric = fabric);
        Ok(Self(gpus))
    }
}

/// The indices of the GPUs that the server may use. `None` if it lists none, or numbers them differently from NVML.
fn visible(all: &[Gpu], server: &Process) -> Option<Vec<u32>> {
    let entries: Vec<_> = server.variable(VISIBLE_DEVICES)?.split(',').map(str::trim).collect();
    // Unless told otherwise CUDA numbers the fastest GPU first, and NVML always goes by bus.
    let numbers_agree = server.variable("CUDA_DEVICE_ORDER") == Some("PCI_BUS_ID")
        || are_alike(all.iter().map(|gpu| &gpu.candidate));
    let named = all.iter().filter(|gpu| entries.iter().any(|entry| gpu.is_named_by(entry)));
    (numbers_agree || entries.iter().all(|entry| entry.parse::<u32>().is_err()))
        .then(|| named.map(|gpu| gpu.candidate.index).collect())
}

/// Whether NVLink joins every pair. Bridges join only some, and an all-reduce then waits for PCIe.
fn are_all_linked(gpus: &[Gpu]) -> Option<bool> {
    let pairs =
        gpus.iter().enumerate().flat_map(|(index, one)| gpus[..index].iter().map(move |other| (one, other)));
    let is_linked = |(one, other): (&Gpu, &Gpu)| {
        let status = one.device.p2p_status(&other.device, P2pCapabilitiesIndex::NvLink).ok()?;
        (status != P2pStatus::Unknown).then_some(status == P2pStatus::Ok)
    };
    pairs.map(is_linked).reduce(|all, one| Some(all? & one?))?
}

impl<'nvml> Gpu<'nvml> {
    fn new(index: u32, device: Device<'nvml>) -> Self {
        const MIG_ENABLED: u32 = 1;
        let sliced = device.mig_mode().is_ok_and(|mode| mode.current == MIG_ENABLED);
        let slices = if sliced { device.mig_device_count().unwrap_or(0) } else { 0 };
        let slice = |index| device.mig_device_by_index(index).ok()?.uuid().ok();
        let pids = device.running_compute_processes().into_iter().flatten().map(|process| process.pid);
        let facts = GpuReading {
            id: device.uuid().unwrap_or_else(|_| index.to_string()),
            name: device.name().ok(),
            max_sm_clock: device.max_clock_info(Clock::SM).ok().map(megahertz),
            sliced,
            ..GpuReading::default()
        };
        Self {
            candidate: HostGpu { index, name: facts.name.clone(), pids: pids.collect() },
            slices: (0..slices).filter_map(slice).collect(),
            // On a MIG GPU the counters would include the other slices' work.
            has_counters: !sliced && device.gpm_support().unwrap_or(false),
            counters: Cell::new(None),
            facts,
            device,
        }
    }

    fn is_named_by(&self, entry: &str) -> bool {
        // Older drivers name a slice `MIG-<the GPU's UUID>/<instance>/<instance>`.
        let whole = entry.strip_prefix("MIG-").and_then(|slice| slice.split('/').next()).unwrap_or(entry);
        entry.parse() == Ok(self.candidate.index)
            || whole.starts_with("GPU-") && self.facts.id.starts_with(whole)
            || entry.starts_with("MIG-") && self.slices.iter().any(|uuid| uuid.starts_with(entry))
    }

    fn read(&self) -> GpuReading {
        let device = &self.device;
        let memory = device.memory_info().ok().filter(|_| !self.facts.sliced);
        let percent = device.utilization_rates().ok();
        let [sm_activity, memory_activity] = self
            .activity()
            .unwrap_or_else(|| [None, percent.as_ref().map(|percent| f64::from(percent.memory) / 100.0)]);
        let temperature = device.temperature(TemperatureSensor::Gpu).ok();
        let millijoules = device.total_energy_consumption().ok();
        let watts = |milliwatts: u32| Watts(f64::from(milliwatts) / 1000.0);
        GpuReading {
            memory_total: memory.as_ref().map(|memory| Bytes(memory.total as f64)),
            memory_used: memory.as_ref().map(|memory| Bytes(memory.used as f64)),
            busy: percent.as_ref().map(|percent| f64::from(percent.gpu) / 100.0),
            sm_activity,
            memory_activity,
            sm_clock: device.clock_info(Clock::SM).ok().map(megahertz),
            throttle_reasons: device.current_throttle_reasons().ok().map(|reasons| reasons.bits()),
            temperature: temperature.map(|degrees| Celsius(degrees.into())),
            power: device.power_usage().ok().map(watts),
            power_limit: device.enforced_power_limit().ok().map(watts),
            energy: millijoules.map(|millijoules| Joules(millijoules as f64 / 1000.0)),
            ..self.facts.clone()
        }
    }

    /// The shares of the SMs and of the memory's bandwidth that were in use since the read before. `None` on a GPU
    /// without these counters.
    fn activity(&self) -> Option<[Option<f64>; 2]> {
        const METRICS: [GpmMetricId; 2] = [GpmMetricId::SmUtil, GpmMetricId::DramBwUtil];
        let now = self.has_counters.then(|| self.device.gpm_sample().ok())??;
        let results = self.counters.take().map(|before| gpm_metrics_get(now.nvml(), &before, &now, &METRICS));
        self.counters.set(Some(now));
        let Some(results) = results else { return Some([None, None]) };
        let shares = results
            .ok()?
            .into_iter()
            .map(|percent| Some(percent.ok()?.value / 100.0).filter(|share| share.is_finite()));
        shares.collect::<Vec<_>>().try_into().ok()
    }
}

fn megahertz(clock: u32) -> Megahertz {
    Megahertz(clock.into())
}
