//! Reads the server's NVIDIA GPUs through the driver's own library, which is loaded at run time.

mod listing;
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

use self::listing::NvmlGpu;
use super::placement;
use super::process::LocalServer;
use crate::sample::GpuReading;
use crate::units::{Bytes, Celsius, Joules, Megahertz, Watts};

/// Loaded once, however many servers and rounds there are.
static LIBRARY: LazyLock<Result<Nvml, NvmlError>> = LazyLock::new(Nvml::init);

/// The GPUs on which one server runs.
pub struct NvidiaGpus<'nvml>(Vec<Gpu<'nvml>>);

struct Gpu<'nvml> {
    device: Device<'nvml>,
    /// The fields that do not change.
    facts: GpuReading,
    /// From the read before. Hopper and later give their activity between two such samples.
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
        let all: Vec<_> = (0..count)
            .filter_map(|index| Some(NvmlGpu::new(index, nvml.device_by_index(index).ok()?)))
            .collect();
        let visible = listing::visible(&all, &server.process);
        let chosen =
            placement::choose(all.iter().map(|gpu| &gpu.candidate), &server.pids, visible.as_deref())?;
        let mut gpus: Vec<_> =
            all.into_iter().filter(|gpu| chosen.contains(&gpu.candidate.index)).map(Gpu::new).collect();
        let fabric = are_all_linked(&gpus);
        gpus.iter_mut().for_each(|gpu| gpu.facts.fabric = fabric);
        Ok(Self(gpus))
    }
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
    fn new(NvmlGpu { device, candidate, uuid, slices }: NvmlGpu<'nvml>) -> Self {
        let sliced = slices.is_some();
        Self {
            facts: GpuReading {
                id: uuid,
                name: candidate.name,
                max_sm_clock: device.max_clock_info(Clock::SM).ok().map(megahertz),
                sliced,
                ..GpuReading::default()
            },
            // On a sliced GPU they would count the neighbours' work too.
            has_counters: !sliced && device.gpm_support().unwrap_or(false),
            counters: Cell::new(None),
            device,
        }
    }

    fn read(&self) -> GpuReading {
        let device = &self.device;
        let memory = device.memory_info().ok().filter(|_| !self.facts.sliced);
        let percent = device.utilization_rates().ok();
        let [sm_activity, memory_activity] = self
            .activity()
            .unwrap_or_else(|| [None, percent.as_ref().map(|percent| f64::from(percent.memory) / 100.0)]);
        let watts = |milliwatts: u32| Watts(f64::from(milliwatts) / 1000.0);
        GpuReading {
            memory_total: memory.as_ref().map(|memory| Bytes(memory.total as f64)),
            memory_used: memory.as_ref().map(|memory| Bytes(memory.used as f64)),
            busy: percent.as_ref().map(|percent| f64::from(percent.gpu) / 100.0),
            sm_activity,
            memory_activity,
            sm_clock: device.clock_info(Clock::SM).ok().map(megahertz),
            throttle_reasons: device.current_throttle_reasons().ok().map(|reasons| reasons.bits()),
            temperature: device
                .temperature(TemperatureSensor::Gpu)
                .ok()
                .map(|degrees| Celsius(degrees.into())),
            power: device.power_usage().ok().map(watts),
            power_limit: device.enforced_power_limit().ok().map(watts),
            energy: device
                .total_energy_consumption()
                .ok()
                .map(|millijoules| Joules(millijoules as f64 / 1000.0)),
            ..self.facts.clone()
        }
    }

    /// The shares of the SMs and of the memory's bandwidth that were in use since the read before. `None` on a GPU
    /// without these counters.
    fn activity(&self) -> Option<[Option<f64>; 2]> {
        const METRICS: [GpmMetricId; 2] = [GpmMetricId::SmUtil, GpmMetricId::DramBwUtil];
        let now = self.has_counters.then(|| self.device.gpm_sample().ok())??;
        let Some(before) = self.counters.take() else {
            self.counters.set(Some(now));
            return Some([None, None]);
        };
        let results = gpm_metrics_get(now.nvml(), &before, &now, &METRICS).ok();
        self.counters.set(Some(now));
        let shares = results?
            .into_iter()
            .map(|percent| Some(percent.ok()?.value / 100.0).filter(|share| share.is_finite()));
        shares.collect::<Vec<_>>().try_into().ok()
    }
}

fn megahertz(clock: u32) -> Megahertz {
    Megahertz(clock.into())
}
