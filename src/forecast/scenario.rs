//! A server as the forecast sees it: the one that was measured, or that one with other flags.

use crate::observe::Observation;
use crate::roofline::calibration::StepModel;
use crate::roofline::load::Load;
use crate::roofline::plan::WORKING_MEMORY;
use crate::roofline::step::{Machine, Workload};
use crate::units::{Bytes, Tokens};
use crate::vllm::defaults;
use crate::vllm::setup::Graphs;

/// A token's activations, in bytes per hidden unit: chiefly the MLP's three 16-bit buffers, each
/// about four times the hidden size, beside the residual stream and attention's own.
const ACTIVATION_BYTES_PER_HIDDEN: f64 = 32.0;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub machine: Machine,
    pub workload: Workload,
    pub engines: usize,
    /// `None` where no cap was read and none showed.
    pub seats: Option<f64>,
    pub max_model_len: Option<Tokens>,
    pub sizing: Sizing,
    pub graphs: Graphs,
    /// Whether requests still share the blocks of a common prefix, if they did.
    pub shares_prefixes: bool,
}

/// What decides the size of the KV pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizing {
    /// What is left of this share of the GPU's memory.
    Share(f64),
    Bytes(Bytes),
    /// As many tokens as were measured, whatever each of them takes.
    Blocks,
    /// The pool stays as it is.
    Unread,
}

/// The pool that was measured, on each GPU.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub bytes: Bytes,
    /// One GPU's memory, where it and the model are known, so that bytes can be moved between uses.
    pub gpu_memory: Option<Bytes>,
}

impl Scenario {
    pub fn measured(observation: &Observation, model: &StepModel, load: &Load) -> Self {
        let setup = &observation.setup;
        let unset = (setup.cache.block_size.is_some() || setup.arguments.is_some())
            .then(|| defaults::memory_share(setup.version, setup.can_extend_cache()));
        let sizing = match (setup.cache.fixed_bytes, setup.memory_share.map(|share| share.value).or(unset)) {
            _ if setup.cache.fixed_blocks.is_some() => Sizing::Blocks,
            (Some(bytes), _) => Sizing::Bytes(bytes),
            (None, share) => share.map_or(Sizing::Unread, Sizing::Share),
        };
        Self {
            machine: model.machine.clone(),
            workload: load.workload,
            engines: setup.engines,
            seats: setup.seats.map(|seats| seats.value),
            max_model_len: setup.max_model_len.map(|length| length.value),
            sizing,
            graphs: setup.graphs(),
            shares_prefixes: true,
        }
    }

    pub fn gpus(&self) -> u32 {
        self.machine.tensor_parallel.saturating_mul(self.engines as u32)
    }

    /// What each GPU holds besides the pool, as far as flags change it.
    fn overhead(&self) -> Bytes {
        let activations =
            self.workload.token_budget.0 * f64::from(self.machine.model.hidden) * ACTIVATION_BYTES_PER_HIDDEN;
        self.machine.weights_per_gpu() + Bytes(activations / f64::from(self.machine.tensor_parallel))
    }

    /// This scenario's pool on each GPU, given the one that `measured` had.
    /// `None` where it changes by an amount that cannot be known.
    pub fn pool(&self, measured: &Self, pool: Pool) -> Option<Bytes> {
        let freed = measured.overhead() - self.overhead();
        match (measured.sizing, self.sizing, pool.gpu_memory) {
            (_, Sizing::Bytes(bytes), _) => Some(bytes),
            (_, Sizing::Blocks, _) => {
                let held = |scenario: &Self| scenario.machine.cache_held(measured.workload.context);
                Some(pool.bytes * (held(self) / held(measured)))
            }
            (Sizing::Share(was), Sizing::Share(share), Some(memory)) => {
                Some(pool.bytes + memory * (share - was) + freed)
            }
            (_, Sizing::Share(share), Some(memory)) => {
                Some(memory * share - self.overhead() - WORKING_MEMORY)
            }
            (Sizing::Share(was), Sizing::Share(share), None) => {
                // The pool is what the rest leaves of the share, and so that share is the two together.
                let taken = pool.bytes + measured.overhead() + WORKING_MEMORY;
                Some(pool.bytes + taken * (share / was - 1.0) + freed)
            }
            (Sizing::Bytes(_) | Sizing::Blocks | Sizing::Unread, Sizing::Share(_), None) => None,
            (_, Sizing::Unread, _) => Some(pool.bytes),
        }
    }
}

impl Pool {
    pub fn measured(observation: &Observation, model: &StepModel, load: &Load) -> Option<Self> {
        let (setup, machine) = (&observation.setup, &model.machine);
        // vLLM counts the pool in tokens of requests of the greatest length.
        let longest = setup.max_model_len.map_or(load.workload.context, |length| length.value);
        let by_tokens = setup.kv_pool.map(|pool| machine.cache_held(longest) * (pool.value / longest));
        let by_requests = load.capacity.map(|capacity| machine.cache_held(load.workload.context) * capacity);
        let logged = setup.cache.fixed_bytes.or(setup.log.kv_memory_per_gpu).filter(|_| model.knows_model);
        Some(Self {
            bytes: logged.or(by_tokens).or(by_requests)?,
            gpu_memory: observation
                .deployment
                .gpu_memory
                .filter(|_| model.knows_model && setup.tensor_parallel.is_some()),
        })
    }
}
