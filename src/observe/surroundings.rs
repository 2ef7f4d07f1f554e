//! Folds every sample but the metrics: what the server runs on, and what is said about its setup.

use super::deployment::{self, Deployment, ModelEvidence, ModelFiles};
use super::gpu::{Devices, Expected, Telemetry};
use super::host::{CpuCounters, HostLoad};
use super::{Series, inference};
use crate::engine;
use crate::sample::{Hints, Source, USER};
use crate::serving::{RawSetup, Scrape, Setup, VISIBLE_DEVICES};
use crate::units::{Known, Seconds, Watts};

#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    devices: Devices,
    cpus: CpuCounters,
    raw: RawSetup,
    hints: Hints,
    model: ModelEvidence,
}

/// What the metrics showed.
pub struct Scraped<'a> {
    pub latest: Scrape,
    /// The time of `latest`, at which the last window ends.
    pub end: Seconds,
    pub server: &'a Series,
    pub engines: &'a [Series],
    pub peers: Peers,
}

/// How the rest of a fleet bears on these engines.
#[derive(Clone, Copy)]
pub struct Peers {
    /// How many like servers the engines are of.
    pub replicas: usize,
    /// As one of them showed it.
    pub tensor_parallel: Option<Known<u32>>,
    /// The GPUs that were read are not just theirs, or not all of theirs.
    pub share_gpus: bool,
}

impl Peers {
    pub const NONE: Self = Self { replicas: 1, tensor_parallel: None, share_gpus: false };
}

/// The surroundings, weighed against each other and against the metrics.
pub struct Resolved {
    pub setup: Setup,
    pub deployment: Deployment,
    pub telemetry: Option<Telemetry>,
    pub host: Option<HostLoad>,
    /// Of all the server's GPUs together.
    pub power: Option<Watts>,
    pub end: Seconds,
}

impl Surroundings {
    pub fn push(&mut self, time: Seconds, source: Source, target: &str, body: String) {
        let files = if target == USER { &mut self.model.given } else { &mut self.model.found };
        match source {
            Source::Dcgm => self.devices.push_dcgm(time, target, &body),
            Source::Nvml | Source::Amdgpu => self.devices.push_driver(time, &body),
            Source::Host => self.cpus.push(time, &body),
            Source::Version => self.raw.version = Some(body),
            Source::Models => self.raw.models = Some(body),
            Source::Cmdline => self.raw.command = serde_json::from_str(&body).ok(),
            Source::Process => self.raw.process = serde_json::from_str(&body).ok(),
            Source::ServerConfig => self.raw.config_file = Some(body),
            Source::ServerInfo => self.raw.server_info = Some(body),
            Source::ServerLog => self.raw.log = Some(body),
            Source::ModelConfig => *files = ModelFiles { config: Some(body), quant_config: None },
            Source::QuantConfig => files.quant_config = Some(body),
            Source::Hints => {
                let hints: Hints = serde_json::from_str(&body).unwrap_or_default();
                self.hints = hints.or(std::mem::take(&mut self.hints));
            }
            Source::Metrics | Source::Unknown => {}
        }
    }

    pub fn add_gpus_of(&mut self, other: &Self) {
        self.devices.add(&other.devices);
    }

    pub fn resolve(self, scraped: Scraped) -> Resolved {
        let Scraped { latest, end, server, engines, peers } = scraped;
        let cost_per_hour = self.hints.cost_per_hour.map(|each| each * peers.replicas as f64);
        let hints = Hints { cost_per_hour, ..self.hints };
        let mut setup = engine::KINDS[latest.kind].setup(self.raw, &latest, engines.len() / peers.replicas);
        (setup.engines, setup.replicas) = (setup.engines * peers.replicas, peers.replicas);
        if peers.replicas > 1 {
            setup.share();
        }
        inference::add_hints(&mut setup, &hints);
        setup.tensor_parallel = setup.tensor_parallel.or(peers.tensor_parallel);
        let telemetry = self.devices.summarize(expected_gpus(&setup), &server.windows, end);
        let telemetry = telemetry.map(|all| Telemetry { own: all.own.filter(|_| !peers.share_gpus), ..all });
        let gpu = deployment::identify_gpu(&hints, telemetry.as_ref());
        inference::complete(&mut setup, engines, gpu.as_ref().ok().map(|gpu| &gpu.value), telemetry.as_ref());
        let deployment = Deployment::new(gpu, &setup, &self.model, &hints, telemetry.as_ref());
        let own = telemetry.as_ref().and_then(|telemetry| telemetry.own.as_ref());
        // With some of the server's GPUs out of sight, their sum is not the server's power.
        let all_seen = own.filter(|own| deployment.gpu_count.is_none_or(|count| count as usize == own.count));
        Resolved {
            end,
            power: all_seen.and_then(|own| own.power),
            setup,
            deployment,
            telemetry,
            host: self.cpus.summarize(),
        }
    }
}

fn expected_gpus(setup: &Setup) -> Expected<'_> {
    // A container numbers its GPUs afresh, so there only UUIDs mean the same to an exporter.
    let visible = setup.process.as_ref().and_then(|process| {
        process.variable(VISIBLE_DEVICES).filter(|list| list.starts_with("GPU-") || !process.is_contained())
    });
    Expected { count: setup.gpu_count().map(|count| count as usize), visible }
}
