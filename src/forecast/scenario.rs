//! The measured server with other flags, GPUs or traffic.

use crate::calibrate::{ServerModel, StepModel, on_another_gpu};
use crate::catalog::Gpu;
use crate::model::at_batch;
use crate::model::efficiency::{FACTORS, Factors};
use crate::model::memory::Ledger;
use crate::observe::Observation;
use crate::serving::{Change, Config, Demand, Edit, KvSize, Obstacle, ServerFacts, Severity, Workload};
use crate::units::{Bytes, DollarsPerHour, Known, Origin, Seconds, Tokens};
use crate::words::{count, gib};

/// What a forecast is asked for. Whatever it does not name stays as it was measured.
#[derive(Clone, Debug, Default)]
pub struct Question {
    pub edits: Vec<Edit>,
    pub traffic: Option<OtherTraffic>,
    pub gpu: Option<Gpu>,
    /// The price of one GPU, in place of the server's or the catalog's.
    pub price_per_gpu: Option<DollarsPerHour>,
    pub replicas: Option<u32>,
}

/// Another amount of the measured requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OtherTraffic {
    /// So many times the arrival rate, or the users.
    Times(f64),
    /// Arrivals a second that do not wait for answers.
    Rate(f64),
    /// Clients that each send again when they have their answer.
    Clients(f64),
}

/// The server of a [`Question`].
#[derive(Clone, Debug)]
pub struct Scenario {
    pub config: Config,
    /// The price of all its GPUs.
    pub price: Option<DollarsPerHour>,
    /// Whether it is the server as it was measured.
    pub is_present: bool,
    pub has_other_gpu: bool,
    /// How many of its flags differ.
    pub settings: usize,
    max_context: Option<Tokens>,
    traffic: Option<OtherTraffic>,
}

/// Why some flags have no forecast.
#[derive(Clone, Debug, PartialEq)]
pub enum NoForecast {
    Forbidden(Obstacle),
    Unknowable(String),
}

impl NoForecast {
    pub fn reason(self) -> String {
        match self {
            Self::Forbidden(obstacle) => obstacle.to_string(),
            Self::Unknowable(reason) => reason,
        }
    }
}

pub fn require(holds: bool, otherwise: &str) -> Result<(), NoForecast> {
    if holds { Ok(()) } else { Err(NoForecast::Unknowable(otherwise.into())) }
}

impl OtherTraffic {
    /// `measured` with the `other` amount, if there is one.
    pub fn applied(other: Option<Self>, measured: &Workload) -> Workload {
        let (demand, think) = match (other, measured.demand) {
            (None, demand) => (demand, measured.think),
            (Some(Self::Times(factor)), demand) => (demand.times(factor), measured.think),
            (Some(Self::Rate(per_second)), Demand::Arrivals { variation, .. }) => {
                (Demand::Arrivals { per_second, variation }, measured.think)
            }
            (Some(Self::Rate(per_second)), Demand::Users(_)) => {
                (Demand::Arrivals { per_second, variation: 1.0 }, measured.think)
            }
            (Some(Self::Clients(count)), _) => (Demand::Users(count), Seconds(0.0)),
        };
        Workload { demand, think, ..measured.clone() }
    }

    /// The demand that this is where no traffic was measured.
    pub fn absolute(self) -> Option<Demand> {
        match self {
            Self::Times(_) => None,
            Self::Rate(per_second) => Some(Demand::Arrivals { per_second, variation: 1.0 }),
            Self::Clients(count) => Some(Demand::Users(count)),
        }
    }
}

impl Question {
    pub fn of_edits(edits: &[Edit]) -> Self {
        Self { edits: edits.to_vec(), ..Self::default() }
    }

    /// The GPU that is asked about, unless the server already has it.
    fn other_gpu(&self, observation: &Observation) -> Option<&Gpu> {
        self.gpu.as_ref().filter(|gpu| observation.deployment.gpu().is_none_or(|own| own.name != gpu.name))
    }

    /// The facts of the server that would be started.
    pub fn server<'a>(&'a self, observation: &'a Observation) -> ServerFacts<'a> {
        let present = observation.facts();
        self.other_gpu(observation).map_or(present, |gpu| ServerFacts {
            gpu: Some(gpu),
            gpu_memory: Some(gpu.memory),
            has_unified_memory: gpu.unified_memory,
            is_running: false,
            ..present
        })
    }
}

impl Scenario {
    pub fn new(
        question: &Question,
        observation: &Observation,
        steps: &StepModel,
        model: &ServerModel,
    ) -> Result<Self, NoForecast> {
        let (Question { edits, traffic, replicas, .. }, server) = (question, question.server(observation));
        if let Some(obstacle) = server.obstacle(edits).filter(Obstacle::forbids) {
            return Err(NoForecast::Forbidden(obstacle));
        }
        let (present, other_gpu) = (&steps.config, question.other_gpu(observation));
        let mut scenario = Self {
            config: present.clone(),
            price: None,
            is_present: edits.is_empty() && traffic.is_none() && replicas.is_none() && other_gpu.is_none(),
            settings: edits.len(),
            has_other_gpu: other_gpu.is_some(),
            max_context: server.setup.max_context.map(|length| length.value),
            traffic: *traffic,
        };
        if let Some(gpu) = other_gpu {
            require(steps.knows_gpu, "the server's own GPUs were not read. Give --gpu and their number")?;
            require(steps.knows_model, "another GPU needs the model's size. Give --model")?;
            scenario.move_to(gpu, server);
        }
        for edit in edits {
            for change in server.setup.launch.changes(server, edit, edits).map_err(NoForecast::Unknowable)? {
                let needs_size = format!("{} needs the model's size. Give --model", edit.flag);
                require(steps.knows_model || !needs_model_size(change, present), &needs_size)?;
                scenario.apply(change, observation, server, steps)?;
            }
        }
        let config = &mut scenario.config;
        if let Some(replicas) = replicas {
            config.engines = config.engines / server.setup.replicas * *replicas as usize;
        }

        let pool = model.calibration(model.factors.mean).pool(config);
        require(pool.is_some() || !model.has_pool(), "the GPU's memory was not read. Give --gpu")?;
        require(
            present.has_cuda_graphs || !config.has_cuda_graphs || observation.gpu_usage().is_some(),
            "only the GPU's busy share shows what eager mode costs. Give --gpu-url",
        )?;
        if let Some(gpu) = other_gpu {
            let pool = pool.unwrap_or_else(|| Ledger::of(config).estimated_pool(gpu));
            let longest = scenario.max_context.or(config.model.max_context.map(|most| Tokens(most.into())));
            fits(config, pool, longest, observation)?;
        }
        let own_price = observation.deployment.price.map(|all| all.value / f64::from(present.gpus()));
        let listed_price = other_gpu.map_or(own_price, |gpu| gpu.price_of(1).map(|price| price.value));
        scenario.price = question.price_per_gpu.or(listed_price).map(|each| each * f64::from(config.gpus()));
        Ok(scenario)
    }

    /// This scenario's traffic, given one `reading` of the measured traffic.
    pub fn workload(&self, reading: &Workload) -> Workload {
        OtherTraffic::applied(self.traffic, reading)
    }

    /// How long a mean request takes on a well-run server that has no other.
    pub fn lone_lifetime(&self, workload: &Workload) -> Seconds {
        let alone =
            at_batch(&self.config, &workload.mean_request(&self.config), 1.0, Some(&Factors::default()));
        alone.prefill + alone.between_tokens * workload.mean_output().0
    }

    /// This scenario's factors, given the `measured` server's. `deviations` are a draw of what another GPU would add.
    pub fn factors(&self, measured: Factors, deviations: [f64; FACTORS.len()]) -> Factors {
        if self.has_other_gpu { on_another_gpu(measured, &self.config, deviations) } else { measured }
    }

    /// Limits that no flag sets are those that the engine chooses for `gpu`.
    fn move_to(&mut self, gpu: &Gpu, ServerFacts { setup, .. }: ServerFacts) {
        fn is_default<T>(setting: Option<Known<T>>) -> bool {
            setting.is_none_or(|setting| setting.origin == Origin::Default)
        }
        let config = &mut self.config;
        config.gpu = gpu.clone();
        let Some(defaults) = setup.launch.default_limits(setup, &gpu.name, gpu.memory) else { return };
        if let Some(budget) = defaults.token_budget.filter(|_| is_default(setup.token_budget)) {
            config.token_budget = budget;
        }
        config.largest_graph = defaults.largest_graph.or(config.largest_graph);
        if let Some(share) = defaults.static_share.filter(|_| !config.kv_size.is_fixed()) {
            config.kv_size = KvSize::Static(share);
        }
        if is_default(setup.seats) {
            config.seats = Some(defaults.seats.min(config.token_budget.0));
        }
    }

    fn apply(
        &mut self,
        change: Change,
        observation: &Observation,
        server: ServerFacts,
        model: &StepModel,
    ) -> Result<(), NoForecast> {
        let config = &mut self.config;
        match change {
            Change::Seats(seats) => config.seats = seats,
            Change::TokenBudget(tokens) | Change::StepCapacity(tokens) => config.token_budget = tokens,
            Change::Scheduling(scheduling) => config.scheduling = scheduling,
            Change::MaxContext(limit) => {
                keeps_requests(limit, observation)?;
                self.max_context = limit;
            }
            Change::KvSize(size) => config.kv_size = size,
            Change::KvType(kv_type) => config.kv_bytes_per_element = kv_type.bytes_per_element(server.model),
            Change::KvOffload(bytes) => config.kv_offload = bytes,
            Change::PrefixCaching(true) => require(
                server.setup.prefix_caching.is_some_and(|on| on.value),
                &format!(
                    "with caching off, {} does not count how much the prompts share",
                    server.setup.engine()
                ),
            )?,
            Change::PrefixCaching(false) => config.caches_prefixes = false,
            Change::Quantization(format) => {
                let stored = server.checkpoint.unwrap_or(&model.config.model);
                config.model = format.map_or_else(|| stored.clone(), |format| stored.quantized(format));
            }
            Change::NoSpeculation => config.speculates = false,
            Change::CudaGraphs(on) => config.has_cuda_graphs = on,
            Change::LargestGraph(batch) => config.largest_graph = batch,
            Change::TensorParallel(gpus) => {
                require(
                    model.knows_gpu,
                    "the GPUs and their link were not read. Give --gpu and their number",
                )?;
                config.tensor_parallel = gpus;
            }
            Change::ContextParallel(gpus) => config.context_parallel = gpus,
            Change::DataParallel(engines) => {
                (config.engines, config.data_parallel) = (engines as usize * server.setup.replicas, engines);
            }
            Change::ExpertParallel(on) => config.expert_parallel = on,
            Change::PrefillChunk(_)
            | Change::NoFloat32
            | Change::NoWeightOffload
            | Change::ApiServers(_)
            | Change::LoraSlots(_) => {
                return Err(NoForecast::Unknowable("the effect of this change is not modelled".into()));
            }
        }
        Ok(())
    }
}

/// Refuses a GPU whose `pool` would not hold the longest request that the server accepts.
fn fits(
    config: &Config,
    pool: Bytes,
    longest: Option<Tokens>,
    observation: &Observation,
) -> Result<(), NoForecast> {
    let (ledger, gpu) = (Ledger::of(config), &config.gpu.name);
    let reason = match ledger.cache_held(longest.unwrap_or_default()) {
        _ if pool <= Bytes(0.0) => {
            format!(
                "the weights ({} a GPU) would leave no memory for the KV cache on {gpu}",
                gib(ledger.weights())
            )
        }
        needed if needed > pool => {
            let (flag, needed) = (observation.setup.launch.spelling().max_context, gib(needed));
            format!(
                "one request of {flag} needs {needed} of KV cache, and {gpu} would leave about {}",
                gib(pool)
            )
        }
        _ => return Ok(()),
    };
    Err(NoForecast::Forbidden(Severity::Refused.because(reason).of(observation.setup.engine())))
}

/// Whether its effect depends on the model's size in bytes, which a stand-in gets wrong.
fn needs_model_size(change: Change, present: &Config) -> bool {
    match change {
        Change::KvSize(size) => !size.is_fixed() || size != present.kv_size,
        Change::Quantization(_) | Change::TensorParallel(_) | Change::ExpertParallel(_) => true,
        _ => false,
    }
}

/// Refuses a lower context limit under twice the mean request length: lengths vary, so it would reject many.
fn keeps_requests(limit: Option<Tokens>, observation: &Observation) -> Result<(), NoForecast> {
    let lengths = [observation.measured.prompt_tokens, observation.measured.output_tokens];
    let mean: f64 = lengths.iter().flatten().map(|length| length.value).sum();
    let present = observation.setup.max_context.map(|length| length.value);
    require(
        !limit.is_some_and(|limit| limit.0 < 2.0 * mean && Some(limit) < present),
        &format!(
            "requests average {} tokens, so {} would refuse the longer ones",
            count(mean),
            observation.setup.engine()
        ),
    )
}
