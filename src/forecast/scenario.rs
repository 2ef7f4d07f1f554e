//! A server as the forecast sees it: the one that was measured, or that one with other flags.

use crate::calibrate::calibration::StepModel;
use crate::calibrate::load::Load;
use crate::catalog;
use crate::engine::vllm::graphs;
use crate::engine::vllm::setup::Graphs;
use crate::engine::vllm::startup::Start;
use crate::engine::vllm::startup::flags::Flags;
use crate::engine::vllm::startup::memory::{Layout, Pool, Sizing};
use crate::model::step::{Machine, Workload};
use crate::observe::Observation;
use crate::observe::gpu::Telemetry;
use crate::units::Bytes;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub machine: Machine,
    pub workload: Workload,
    pub engines: usize,
    pub context_parallel: u32,
    /// `None` where no cap was read and none showed.
    pub seats: Option<f64>,
    pub sizing: Sizing,
    pub graphs: Graphs,
    /// A larger batch has no graph. `None` where vLLM chooses the sizes.
    pub captured_requests: Option<f64>,
    /// Whether requests still share the blocks of a common prefix, if they did.
    pub shares_prefixes: bool,
}

impl Scenario {
    pub fn measured(observation: &Observation, model: &StepModel, load: &Load) -> Self {
        let (setup, flags) = (&observation.setup, Flags::of(&observation.setup));
        Self {
            machine: model.machine.clone(),
            workload: load.workload,
            engines: setup.engines,
            context_parallel: flags.context_parallel(),
            seats: setup.seats.map(|seats| seats.value),
            sizing: Sizing::of(flags),
            graphs: setup.graphs(),
            captured_requests: graphs::captured_requests(flags),
            shares_prefixes: true,
        }
    }

    pub fn gpus(&self) -> u32 {
        self.machine.tensor_parallel.saturating_mul(self.engines as u32)
    }

    pub fn layout(&self) -> Layout<'_> {
        Layout {
            model: &self.machine.model,
            tensor_parallel: self.machine.tensor_parallel,
            context_parallel: self.context_parallel,
            kv_bytes_per_element: self.machine.kv_bytes_per_element,
            token_budget: self.workload.token_budget,
            offloaded: Bytes(0.0),
            sizing: self.sizing,
        }
    }

    /// This scenario's pool on each GPU, given the one that `measured` had.
    pub fn pool(&self, measured: &Self, pool: Pool) -> Option<Bytes> {
        self.layout().pool(&measured.layout(), pool)
    }

    /// The pool of the scenario that was measured.
    pub fn measured_pool(&self, observation: &Observation, model: &StepModel, load: &Load) -> Option<Pool> {
        let (setup, layout, context) = (&observation.setup, self.layout(), load.workload.context);
        let by_tokens =
            layout.counted_pool(setup, setup.max_model_len.map_or(context, |length| length.value));
        let by_requests = load.capacity.map(|capacity| layout.cache_held(context) * capacity);
        let logged = setup.cache.fixed_bytes.or(setup.log.kv_memory_per_gpu).filter(|_| model.knows_model);
        let gpu_memory = observation
            .deployment
            .gpu_memory
            .filter(|_| model.knows_model && setup.tensor_parallel.is_some());
        Some(Pool { bytes: logged.or(by_tokens).or(by_requests)?, gpu_memory, context })
    }
}

impl Observation {
    /// What a restart of this server has to satisfy.
    pub fn startup(&self) -> Start<'_> {
        let (setup, deployment) = (&self.setup, &self.deployment);
        Start {
            setup,
            gpu: deployment.gpu(),
            gpu_memory: deployment.gpu_memory,
            has_unified_memory: self.has_unified_memory(),
            model: deployment.model(),
            checkpoint: deployment.checkpoint.as_ref().or(deployment.model()),
            kv_bytes_per_element: deployment.kv_bytes_per_element,
            has_lora: setup.lora_slots.is_some() || self.server.total.adapter_slots.peak().is_some(),
            is_running: true,
        }
    }

    fn has_unified_memory(&self) -> bool {
        let read = self.telemetry.as_ref();
        // Drivers report no total for a GPU that has no memory of its own, nor for a slice.
        let has_no_total = |read: &Telemetry| {
            let is_one_kind = read.name.is_some() || read.pci_id.is_some();
            is_one_kind && !read.sliced && read.memory.is_none_or(|total| total <= Bytes(0.0))
        };
        read.and_then(|read| read.name.as_deref()).is_some_and(catalog::is_integrated)
            || self.deployment.gpu().map_or(read.is_some_and(has_no_total), |gpu| gpu.unified_memory)
    }
}
