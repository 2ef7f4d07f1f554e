//! What the hardware could deliver for the traffic that it was given.

pub mod budget;
pub mod plan;
pub mod roof;

use self::budget::Budget;
use crate::calibrate::calibration::StepModel;
use crate::calibrate::load::Load;
use crate::catalog::{Gpu, Model};
use crate::model::step::{Demands, Machine, Workload};
use crate::observe::deployment::Unknown;
use crate::observe::{Observation, Series};
use crate::serving::Latency;
use crate::units::{Seconds, Tokens, TokensPerSecond};

#[derive(Clone, Debug)]
pub struct Ceiling {
    /// Per token, at the present batch, context and prefill share.
    pub itl_floor: Seconds,
    /// Of the whole server, at `batch`.
    pub throughput: TokensPerSecond,
    /// The largest batch of this traffic that fits one engine's GPUs.
    pub batch: f64,
    pub budget: Budget,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NoCeiling {
    Unknown(Unknown),
    TensorParallelUnread,
    KvTypeUnknown,
    WeightsOffloaded,
    NotJudged,
    NoWorkload,
    /// The server did what this GPU and model cannot, so one of them is not what we took it for.
    Contradicted,
}

impl Machine {
    /// One of the server's engines, if a roofline describes it.
    pub fn serving(
        observation: &Observation,
        gpu: Gpu,
        model: Model,
        tensor_parallel: u32,
    ) -> Result<Self, NoCeiling> {
        if observation.setup.unjudged.is_some() {
            return Err(NoCeiling::NotJudged);
        }
        if observation.setup.offloaded_weights.is_some() {
            return Err(NoCeiling::WeightsOffloaded);
        }
        let kv_bytes_per_element =
            observation.deployment.kv_bytes_per_element.ok_or(NoCeiling::KvTypeUnknown)?;
        Ok(Self { gpu, model, tensor_parallel, kv_bytes_per_element })
    }

    /// An engine's GPU, and how many of them it has.
    pub fn gpus_of(observation: &Observation) -> Result<(Gpu, u32), NoCeiling> {
        let gpu = observation.deployment.gpu.clone().map_err(NoCeiling::Unknown)?.value;
        Ok((gpu, observation.setup.tensor_parallel.ok_or(NoCeiling::TensorParallelUnread)?.value))
    }

    /// The server's engine, where all that matters about it is known.
    fn of(observation: &Observation) -> Result<Self, NoCeiling> {
        let (gpu, size) = Self::gpus_of(observation)?;
        let model = observation.deployment.model.clone().map_err(NoCeiling::Unknown)?.value;
        Self::serving(observation, gpu, model, size)
    }

    /// Tokens per second with `batch` requests decoding, at the step times that `time` gives.
    pub fn throughput(
        &self,
        workload: &Workload,
        batch: f64,
        time: impl Fn(&Demands) -> Seconds,
    ) -> TokensPerSecond {
        let steps = self.costs(workload).steps(batch, workload.prefill_for(batch));
        Tokens(batch * workload.tokens_per_step) / steps.mean(time)
    }
}

impl Ceiling {
    /// The floor and the ceiling come from the datasheet alone; `model` only divides up the time.
    pub fn of(observation: &Observation, model: Option<&StepModel>) -> Result<Self, NoCeiling> {
        let machine = Machine::of(observation)?;
        let (model, busiest) = model.zip(Load::of_busiest(observation)).ok_or(NoCeiling::NoWorkload)?;
        let loads: Vec<_> =
            observation.engines.iter().map(|engine| Load::of(&engine.total, observation)).collect();

        let fits = machine.most_requests(busiest.workload.context).max(busiest.capacity.unwrap_or(0.0));
        let batch = fits.max(busiest.running);
        let throughput =
            machine.throughput(&busiest.workload, batch, Demands::floor) * observation.mean_engines;
        let delivered = observation.measured.throughput.map_or(0.0, |throughput| throughput.value);
        let memory = observation.deployment.gpu_memory.unwrap_or(machine.gpu.memory);
        if machine.weights_per_gpu() > memory || delivered > throughput.0 {
            return Err(NoCeiling::Contradicted);
        }

        let budget = |(load, engine): (&Option<Load>, &Series)| {
            load.map_or(Budget::idle(), |load| {
                Budget::of(model, &load, &engine.windows, &engine.total, observation)
            })
        };
        Ok(Self {
            itl_floor: itl_floor(&machine, &loads, observation).ok_or(NoCeiling::Contradicted)?,
            throughput,
            batch,
            budget: Budget::mean(&loads.iter().zip(&observation.engines).map(budget).collect::<Vec<_>>()),
        })
    }
}

/// `None` if the server beat it.
fn itl_floor(machine: &Machine, loads: &[Option<Load>], observation: &Observation) -> Option<Seconds> {
    let active = || loads.iter().flatten();
    let floor = |prefill: fn(&Load) -> Tokens| {
        let per_token = |load: &Load| {
            let steps = machine.costs(&load.workload).steps(load.batch, prefill(load));
            steps.mean(Demands::floor) / load.workload.tokens_per_step
        };
        active().map(|load| per_token(load) * load.decoded()).sum::<Seconds>()
            / active().map(Load::decoded).sum::<f64>()
    };
    let measured = observation.measured.mean(Latency::BetweenTokens).map(|mean| Seconds(mean.value));
    // Clients that start together are all through prefill before they decode, and see none of it.
    let floors = [floor(|load| load.workload.prefill_seen_in(load.batch)), floor(|_| Tokens(0.0))];
    floors.into_iter().find(|floor| measured.is_none_or(|measured| *floor <= measured))
}
