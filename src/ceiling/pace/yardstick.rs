//! The well-run server that a pace is compared with. What was not read is taken to be the slowest that it can be.

use crate::calibrate::{Load, well_run_config};
use crate::catalog::{self, Gpu, Model, WeightFormat};
use crate::model::at_batch;
use crate::model::efficiency::{Factor, Factors, StepTimes};
use crate::model::memory::{Ledger, usable_memory};
use crate::model::step::{StepWork, TokenCosts};
use crate::observe::Observation;
use crate::observe::deployment::Unidentified;
use crate::observe::window::Activity;
use crate::serving::Config;
use crate::units::Seconds;

/// The shape that is scaled to stand for an unread model. A dense one reads and multiplies by all its weights, few are
/// deeper, and four bits put the most arithmetic in a byte.
const SLOWEST_SHAPE: &str = "meta-llama/Llama-3.1-70B-Instruct";
const SLOWEST_FORMAT: WeightFormat = WeightFormat::IntWeightOnly { bits: 4, group: None, zero_points: false };
/// The widest of the formats that GGUF and the like quantize to.
const WIDEST_FORMAT: WeightFormat =
    WeightFormat::IntWeightOnly { bits: 8, group: Some(32), zero_points: false };
/// The sizes of a tensor-parallel group within one host.
const GROUP_SIZES: [u32; 4] = [1, 2, 4, 8];

/// What was not read. If any was not, the expected times are only upper bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Assumed {
    pub gpu: bool,
    pub gpu_count: bool,
    pub model: bool,
    /// The model is known, but not how it is quantized.
    pub format: bool,
}

pub struct Yardstick<'a> {
    pub assumed: Assumed,
    observation: &'a Observation,
    engine: &'a Activity,
    load: Load,
    gpus: Vec<Gpu>,
    model: Model,
}

impl Assumed {
    pub fn is_nothing(self) -> bool {
        self == Self::default()
    }

    /// The servers for which the upper bound holds, as the end of a sentence.
    pub fn scope(self) -> &'static str {
        match self {
            Self { gpu: true, model: true, .. } => " on any GPU, with any model that fits it",
            Self { gpu: true, .. } => " on any GPU that holds this model",
            Self { model: true, .. } => " on this GPU, even with the largest model",
            Self { gpu_count: true, .. } => " on any number of these GPUs",
            Self { format: true, .. } => " with 8-bit weights",
            _ => "",
        }
    }
}

impl<'a> Yardstick<'a> {
    /// `None` for a GPU that may be slower than any in the catalog.
    pub fn of(observation: &'a Observation, engine: &'a Activity, load: Load) -> Option<Self> {
        let (deployment, setup) = (&observation.deployment, &observation.setup);
        let gpus = match &deployment.gpu {
            Ok(gpu) => vec![gpu.value.clone()],
            Err(Unidentified::GpuUnread) => catalog::gpus(),
            Err(_) => return None,
        };
        // A model's config does not say how many bits its GGUF file has.
        let served = deployment.model().filter(|_| !setup.is_gguf).cloned();
        let stored = deployment.checkpoint.as_ref().or(deployment.model()).filter(|_| served.is_none());
        let model = served.or_else(|| Some(stored?.quantized(WIDEST_FORMAT)));
        let assumed = Assumed {
            gpu: deployment.gpu.is_err(),
            gpu_count: setup.tensor_parallel.is_none(),
            model: model.is_none(),
            format: stored.is_some(),
        };
        let slowest = || Some(catalog::model_named(SLOWEST_SHAPE)?.quantized(SLOWEST_FORMAT));
        Some(Self { assumed, observation, engine, load, gpus, model: model.or_else(slowest)? })
    }

    /// The time between two tokens of a request, with its share of its own prefill or without.
    pub fn token(&self, with_own_prefill: bool) -> Option<Seconds> {
        let Load { requests, batch, .. } = self.load;
        self.slowest(|config| {
            let factors = scaled(self.size(config));
            if !with_own_prefill {
                return at_batch(config, &requests, batch, Some(&factors)).between_tokens;
            }
            let times = StepTimes::typical(config).scaled(&factors);
            self.load.steps(config).mean(|step| times.time(step)) / requests.tokens_per_step
        })
    }

    /// The time to the first token of so many prompts that come `together`, on a server whose steps take `step`.
    pub fn prompts(&self, together: f64, step: Seconds) -> Option<Seconds> {
        let Load { requests, batch, .. } = self.load;
        self.slowest(|config| {
            let (typical, size) = (StepTimes::typical(config), self.size(config));
            let steps = TokenCosts::new(config, &requests).steps(batch, requests.prefill_for(1.0));
            let reading = typical.kernels(&StepWork { weights: steps.plain.weights, ..StepWork::default() });
            // A token is multiplied by no more weights than a step has time to read. A prompt may read all the experts.
            let (active, all) = match self.assumed.model {
                true => (size.min(step / reading), reading * size),
                false => (size, Seconds(0.0)),
            };
            // Steps with a prompt are seldom in a CUDA graph.
            let piece =
                typical.scaled(&scaled(active)).time(&steps.with_prefill) + all + typical.eager_launch;
            (piece * steps.pieces + typical.front_end(requests.computed_prompt)) * together
        })
    }

    /// The longest `time` among the servers that this one may be.
    fn slowest(&self, time: impl Fn(&Config) -> Seconds) -> Option<Seconds> {
        let read = self.observation.setup.tensor_parallel.map(|size| vec![size.value]);
        let sizes = read.unwrap_or(GROUP_SIZES.into());
        let mut config = well_run_config(self.observation, self.gpus.first()?.clone(), &self.model)?;
        let mut times = Vec::new();
        for gpu in &self.gpus {
            config.gpu = gpu.clone();
            for size in &sizes {
                config.tensor_parallel = *size;
                times.extend(self.may_be(&config).then(|| time(&config)));
            }
        }
        times.into_iter().filter(|time| time.0.is_normal()).reduce(Seconds::max)
    }

    fn may_be(&self, config: &Config) -> bool {
        let logged = self.observation.setup.weights_per_gpu.unwrap_or_default();
        let is_unsized = self.assumed.model || self.assumed.format;
        let weights = if is_unsized { logged } else { Ledger::of(config).weights() };
        !(self.assumed.gpu || self.assumed.gpu_count) || weights < usable_memory(&config.gpu)
    }

    /// The size of the model, as a multiple of that in `config`. An unread one is as large as all that a step can read.
    fn size(&self, config: &Config) -> f64 {
        if !self.assumed.model {
            return 1.0;
        }
        let (memory, setup) = (usable_memory(&config.gpu), &self.observation.setup);
        let cache = memory * self.engine.kv_usage.mean().unwrap_or(1.0);
        let most = setup.weights_per_gpu.map_or(memory, |weights| (weights + cache).min(memory));
        most / config.model.shard(config.parallelism()).streamed
    }
}

/// The factors of a server whose GPUs have `size` times the work.
fn scaled(size: f64) -> Factors {
    let mut factors = Factors::default();
    factors.0[Factor::Speed as usize] = size.ln();
    factors
}
