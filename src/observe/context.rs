//! Collects a server's samples other than scrapes: its GPUs, its CPUs, its settings and its model.

use std::collections::BTreeMap;

use super::basis::Basis;
use super::deployment::{self, Deployment, HintConflict, ModelEvidence, ModelFiles};
use super::gpu::{ExpectedGpus, GpuTrackers, Telemetry};
use super::histogram::Histogram;
use super::host::CpuCounters;
use super::inference;
use super::measured::Measured;
use super::observation::{Observation, ReadStatus};
use super::series::ActivitySeries;
use super::traffic::Traffic;
use crate::sample::{Hints, Sample, Source, USER};
use crate::serving::{Quantity, RawSetup, Scrape, ServedModel, Setup, VISIBLE_DEVICES};
use crate::units::{Known, Seconds};
use crate::{catalog, engine};

/// Energy per token is given only if the GPUs that were read match those that made the tokens to within this share,
/// which is about the accuracy of a power sensor.
const POWER_TOLERANCE: f64 = 0.05;

/// No server has more data-parallel engines, and each takes memory to judge.
const MOST_ENGINES: usize = 1024;

/// What was read about a server apart from its metrics.
#[derive(Clone, Debug, Default)]
pub struct ServerContext {
    pub basis: Basis,
    pub devices: GpuTrackers,
    cpus: CpuCounters,
    raw: RawSetup,
    hints: Hints,
    /// The words of `--command`.
    typed_command: Option<Vec<String>>,
    model: ModelEvidence,
}

/// What the metrics showed.
pub struct ScrapedMetrics<'a> {
    pub latest: &'a Scrape,
    /// The time of `latest`, at which the last window ends.
    pub end: Seconds,
    pub server: ActivitySeries,
    pub engines: Vec<ActivitySeries>,
    pub histograms: BTreeMap<Quantity, Histogram>,
    pub read_status: ReadStatus,
}

/// What the observation of these engines needs to know about the rest of their fleet.
#[derive(Clone, Copy)]
pub struct Peers {
    /// How many identical servers the engines belong to.
    pub replicas: usize,
    /// The tensor-parallel size, as one of those servers showed it.
    pub tensor_parallel: Option<Known<u32>>,
    /// The GPUs that were read include another server's, or miss some of these engines' own.
    pub share_gpus: bool,
    /// The mean number of servers that were present, as a share of `replicas`.
    pub share_present: f64,
}

impl Peers {
    pub const NONE: Self = Self { replicas: 1, tensor_parallel: None, share_gpus: false, share_present: 1.0 };
}

impl ServerContext {
    /// A server that is known only by what the user `described`, as that of a benchmark is.
    pub fn described_by(described: impl Iterator<Item = Sample>) -> Self {
        let raw = RawSetup { assumes_newest_defaults: true, ..RawSetup::default() };
        let mut context = Self { basis: Basis::Benchmark, raw, ..Self::default() };
        for Sample { time, source, target, reply } in described {
            reply.into_iter().for_each(|body| context.push(time, source, &target, body));
        }
        context
    }

    /// The number of engines that was `saved`, or else that `--command` starts, for where no metric shows it.
    pub fn engines(&self, saved: Option<usize>) -> usize {
        let command = self.typed_command.as_deref().and_then(engine::read_command);
        saved.or(command.and_then(|command| command.engines)).unwrap_or(1).clamp(1, MOST_ENGINES)
    }

    /// The place in `engine::KINDS` of the kind that `--command` starts.
    pub fn typed_kind(&self) -> Option<usize> {
        engine::place_of_command(self.typed_command.as_deref()?)
    }

    /// Takes `--command` for the server's, unless its own was read or it certainly runs another engine or model.
    fn adopt_typed_command(&mut self, latest: &Scrape) -> Option<HintConflict> {
        let typed = self.typed_command.take()?;
        let shape = |name: String| catalog::model_named(&name).map(|model| (model.layers, model.hidden));
        let loaded =
            self.raw.models.as_deref().and_then(ServedModel::from_reply).and_then(|served| served.root);
        // A served name may be an alias, and then the command has it too.
        let served = latest.model_name.clone().filter(|name| !typed.iter().any(|word| word.ends_with(name)));
        let named = engine::read_command(&typed).and_then(|command| command.model);
        if self.raw.command.is_some() {
            Some(HintConflict::CommandWasRead)
        } else if engine::place_of_command(&typed).is_some_and(|kind| kind != latest.kind) {
            Some(HintConflict::CommandOfOtherEngine)
        } else if named
            .and_then(shape)
            .zip(loaded.or(served).and_then(shape))
            .is_some_and(|both| both.0 != both.1)
        {
            Some(HintConflict::CommandOfOtherModel)
        } else {
            self.raw.command = Some(typed);
            None
        }
    }

    pub fn push(&mut self, time: Seconds, source: Source, target: &str, body: String) {
        let files = if target == USER { &mut self.model.given } else { &mut self.model.found };
        match source {
            Source::Nvml | Source::Amdgpu => self.devices.push_driver(time, &body),
            Source::Host => self.cpus.push(time, &body),
            Source::Version => self.raw.version = Some(body),
            Source::Models => self.raw.models = Some(body),
            Source::Cmdline if target == USER => self.typed_command = serde_json::from_str(&body).ok(),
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
            Source::Metrics | Source::Dcgm | Source::Unknown => {}
        }
    }

    /// Combines this context with the metrics into an observation. The caller adds the replicas.
    pub fn observe(mut self, scraped: ScrapedMetrics, peers: Peers) -> Observation {
        let ScrapedMetrics { latest, end, server, engines, histograms, read_status } = scraped;
        let command_conflict = self.adopt_typed_command(latest);
        let cost_per_hour = self.hints.cost_per_hour.map(|each| each * peers.replicas as f64);
        let hints = Hints { cost_per_hour, ..self.hints };
        let mut setup = engine::KINDS[latest.kind].setup(self.raw, latest, engines.len() / peers.replicas);
        (setup.engines, setup.replicas) = (setup.engines * peers.replicas, peers.replicas);
        if peers.replicas > 1 {
            setup.stand_for_several();
        }
        inference::add_hints(&mut setup, &hints);
        setup.tensor_parallel = setup.tensor_parallel.or(peers.tensor_parallel);
        let telemetry = self.devices.summarize(expected_gpus(&setup), &server.windows, end);
        let telemetry = telemetry.map(|all| Telemetry { own: all.own.filter(|_| !peers.share_gpus), ..all });
        let gpu = deployment::identify_gpu(&hints, telemetry.as_ref());
        let listed = gpu.as_ref().ok().map(|gpu| &gpu.value);
        setup.command_is_partial = command_conflict.is_none() && hints.command_is_partial == Some(true);
        inference::complete(&mut setup, &engines, self.basis, listed, telemetry.as_ref());
        let mut deployment = Deployment::new(gpu, &setup, &self.model, &hints, telemetry.as_ref());
        deployment.conflicts.extend(command_conflict);
        let own = telemetry.as_ref().and_then(|telemetry| telemetry.own.as_ref());
        // If some of the server's GPUs were not read, their sum is not the server's power.
        let all_seen = own.filter(|own| deployment.gpu_count.is_none_or(|count| count as usize == own.count));
        // Scale the price to the replicas that were present, so that it covers only the GPUs that made the tokens.
        deployment.price.iter_mut().for_each(|price| price.value = price.value * peers.share_present);
        let price = deployment.price.map(|price| price.value);
        let power = all_seen
            .and_then(|own| own.power)
            .filter(|_| (peers.share_present - 1.0).abs() <= POWER_TOLERANCE);
        Observation {
            target: server.name.clone(),
            basis: self.basis,
            stated_load: None,
            measured: Measured::new(&server.windows, histograms, price, power),
            traffic: Traffic::of(&server.windows),
            sessions: hints.sessions.map(f64::from),
            mean_engines: engines.len() as f64 * peers.share_present,
            host: self.cpus.summarize(),
            read_status,
            setup,
            deployment,
            telemetry,
            server,
            engines,
            new_engines: Vec::new(),
            replicas: Vec::new(),
            end,
            application: None,
        }
    }
}

fn expected_gpus(setup: &Setup) -> ExpectedGpus<'_> {
    // A container renumbers its GPUs, so there only UUIDs can be matched with an exporter's.
    let visible = setup.process.as_ref().and_then(|process| {
        process.variable(VISIBLE_DEVICES).filter(|list| list.starts_with("GPU-") || !process.is_contained())
    });
    ExpectedGpus { count: setup.gpu_count().map(|count| count as usize), visible }
}
