//! How one server differs from a typical one: in its step times, its host and its KV pool.

use super::efficiency::{Factor, Factors, StepTimes};
use super::memory::{Ledger, Pool};
use super::step::StepWork;
use crate::serving::{Config, KvSize, Workload};
use crate::stats::GPU_SHARE_ERROR;
use crate::units::{Bytes, Seconds, Tokens};

/// Graphs and compiled code change with the limits in ways that the ledger does not follow. A tenth of this, the prior of
/// [`Factor::Memory`], is their spread over 25 starts on an A10G.
const DOUBTFUL_MEMORY: Bytes = Bytes(4.0 * Bytes::GIB.0);

/// The default is a well-run server that was never measured.
#[derive(Clone, Copy, Default)]
pub struct Calibration<'a> {
    pub factors: Factors,
    pub reference: Option<&'a Reference>,
}

/// A server's measurements under one config, from which its KV pool and host time under another are derived.
#[derive(Clone, Debug)]
pub struct Reference {
    pub config: Config,
    pub batch: f64,
    /// The mean pass through the model.
    pub step_time: Seconds,
    /// The share of a step in which the GPUs waited for the host.
    pub host_share: f64,
    pub pool: Option<Pool>,
    /// How many requests fit in the pool.
    pub capacity: Option<f64>,
    /// The limit that clients put on an answer that is shorter. No metric shows it, but admission may reserve for it.
    pub answer_limit: Tokens,
}

/// The time of a whole step, the host's part included.
#[derive(Clone, Copy)]
pub struct StepClock {
    pub times: StepTimes,
    /// The host needs this long for a step, whatever the GPU does meanwhile.
    host_floor: Seconds,
    /// The GPU waits this long for the host in each step.
    host_gap: Seconds,
    /// The kernels of a larger batch are launched one by one.
    largest_graph: f64,
}

/// The share of one engine's KV pool that a request holds. All zero where the pool is not known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// The part that does not grow with the context, such as a recurrent state.
    pub fixed: f64,
    pub per_token: f64,
    /// The tokens of each context that are stored once for all requests.
    pub shared: Tokens,
}

impl StepClock {
    pub fn time(&self, step: &StepWork) -> Seconds {
        let host = if step.requests > self.largest_graph { self.times.eager_launch } else { self.host_floor };
        self.times.time(step).max(host) + self.host_gap
    }
}

impl Footprint {
    pub fn of(&self, context: Tokens) -> f64 {
        self.fixed + self.per_token * (context - self.shared).0.max(0.0)
    }

    /// In bytes on each GPU, as a straight line that is exact at the mean request.
    fn in_bytes(config: &Config, workload: &Workload) -> Self {
        let (ledger, context) = (Ledger::of(config), workload.mean_context());
        let held = ledger.cache_held(context);
        let per_token = (ledger.cache_held(context * 1.5) - held).0 / (context.0 / 2.0);
        let shared = if config.caches_prefixes { workload.shared_prefix } else { Tokens(0.0) };
        Self { fixed: (held.0 - per_token * context.0).max(0.0), per_token, shared }
    }
}

impl Calibration<'_> {
    pub fn clock(&self, config: &Config, typical: &StepTimes) -> StepClock {
        let (times, none) = (typical.scaled(&self.factors), Seconds(0.0));
        let gap = self.reference.map_or(none, |reference| reference.step_time * reference.host_share);
        let eager = self.reference.filter(|reference| !reference.config.has_cuda_graphs);
        let (host_floor, host_gap) = match (eager, config.has_cuda_graphs) {
            (Some(eager), false) if eager.host_share > GPU_SHARE_ERROR => (eager.step_time, none),
            (Some(_), true) => (none, none),
            (None, false) => (times.eager_launch, gap),
            (Some(_), false) | (None, true) => (none, gap),
        };
        // If some measured steps ran outside the graphs, the factors already hold the cost of launching kernels.
        let largest_graph = config.largest_graph.filter(|_| self.reference.is_none_or(Reference::had_graphs));
        StepClock { times, host_floor, host_gap, largest_graph: largest_graph.unwrap_or(f64::INFINITY) }
    }

    /// One engine's KV pool on each of its GPUs. `None` where the measured pool, or its change, is not known.
    pub fn pool(&self, config: &Config) -> Option<Bytes> {
        let ledger = Ledger::of(config);
        let Some(reference) = self.reference else { return Some(ledger.estimated_pool(&config.gpu)) };
        let (before, measured) = (Ledger::of(&reference.config), reference.pool?);
        let moved = ledger.pool(&before, measured)? - measured.bytes;
        let is_sized_anew = !config.kv_size.is_fixed()
            && !matches!(config.kv_size, KvSize::Static(_))
            && ledger.working_memory() != before.working_memory();
        let doubtful = Bytes(moved.0.abs()) + if is_sized_anew { DOUBTFUL_MEMORY } else { Bytes(0.0) };
        let moved = moved + doubtful * self.factors[Factor::Memory];
        let by_gpu = match config.kv_size {
            KvSize::Bytes(_) | KvSize::Blocks => Bytes(0.0),
            _ => ledger.estimated_pool(&config.gpu) - ledger.estimated_pool(&reference.config.gpu),
        };
        Some(measured.bytes + moved + by_gpu)
    }

    pub fn footprint(&self, config: &Config, workload: &Workload) -> Option<Footprint> {
        // What the measured requests held, over what the ledger gives: blocks are padded, and layers grouped.
        let correction = self.reference.and_then(|reference| {
            let held = Footprint::in_bytes(&reference.config, workload).of(workload.mean_context());
            Some(reference.pool?.bytes.0 / reference.capacity? / held).filter(|factor| factor.is_normal())
        });
        let scale = correction.unwrap_or(1.0) / self.pool(config)?.0.max(1.0);
        let Footprint { fixed, per_token, shared } = Footprint::in_bytes(config, workload);
        Some(Footprint { fixed: fixed * scale, per_token: per_token * scale, shared })
    }
}

impl Reference {
    fn had_graphs(&self) -> bool {
        self.config.has_cuda_graphs
            && self.config.largest_graph.is_none_or(|largest| self.batch.floor() <= largest)
    }
}
