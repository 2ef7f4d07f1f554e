//! What one engine step asks of a GPU, and the least time that takes.

use crate::catalog::{Gpu, LinkKind, Model, Precision, Streamed};
use crate::engine::vllm::startup::memory::UNIFIED_SHARE;
use crate::units::{Bytes, BytesPerSecond, Flops, FlopsPerSecond, Seconds, Tokens};

/// A layer all-reduces twice: after attention and after its MLP.
pub const ALL_REDUCES_PER_LAYER: f64 = 2.0;
const ACTIVATION_BYTES: f64 = 2.0;

/// One engine: a model spread over its GPUs.
#[derive(Clone, Debug)]
pub struct Machine {
    pub gpu: Gpu,
    pub model: Model,
    pub tensor_parallel: u32,
    pub kv_bytes_per_element: f64,
}

/// The shape of the traffic, whatever its volume.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// What a decoding request attends to.
    pub context: Tokens,
    /// Prompt tokens computed for each token generated.
    pub prefill_per_token: f64,
    /// The part of a prompt that is computed.
    pub computed_prompt: Tokens,
    /// What a token of that part attends to, on average.
    pub prefill_context: Tokens,
    pub token_budget: Tokens,
    /// Draft tokens verified for each request in a step.
    pub drafts: f64,
    /// Tokens that a step gives a request: 1, plus the accepted drafts.
    pub tokens_per_step: f64,
}

/// The time that each part of a step takes on one GPU at its datasheet rates.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demands {
    pub weights: Seconds,
    pub cache: Seconds,
    pub matmul: Seconds,
    pub attention: Seconds,
    pub link: Seconds,
    pub requests: f64,
    pub drafts: f64,
}

/// What a workload's tokens cost on a machine, worked out once for the thousands of steps that a forecast tries.
pub struct Costs {
    workload: Workload,
    weights: Streamed,
    /// Of all the GPUs together.
    bandwidth: BytesPerSecond,
    cache_per_request: Seconds,
    layers_per_token: Seconds,
    head_per_sample: Seconds,
    attention_per_sample: Seconds,
    attention_per_prompt_token: Seconds,
    link_per_token: Seconds,
}

/// The steps of an engine: most only decode, and some carry a chunk of a prompt as well.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    pub plain: Demands,
    pub with_prefill: Demands,
    pub share_with_prefill: f64,
    /// The steps that one prompt takes.
    pub pieces: f64,
}

impl Demands {
    /// Memory and arithmetic may overlap wholly. vLLM's all-reduce overlaps with neither.
    pub fn floor(&self) -> Seconds {
        (self.weights + self.cache).max(self.matmul + self.attention) + self.link
    }
}

impl Steps {
    pub fn mean(&self, time: impl Fn(&Demands) -> Seconds) -> Seconds {
        self.blend(time(&self.plain), time(&self.with_prefill))
    }

    pub fn blend(&self, plain: Seconds, with_prefill: Seconds) -> Seconds {
        plain * (1.0 - self.share_with_prefill) + with_prefill * self.share_with_prefill
    }
}

impl Workload {
    /// The prompt tokens per step that keep `batch` requests decoding.
    pub fn prefill_for(&self, batch: f64) -> Tokens {
        Tokens(batch * self.tokens_per_step * self.prefill_per_token)
    }

    /// The part of that which a decoding request has to sit through: its own prompt came before.
    pub fn prefill_seen_in(&self, batch: f64) -> Tokens {
        self.prefill_for((batch - 1.0).max(0.0))
    }
}

impl Costs {
    /// The steps that decode `batch` requests and compute `prefill` prompt tokens on average.
    pub fn steps(&self, batch: f64, prefill: Tokens) -> Steps {
        let workload = &self.workload;
        let room = workload.token_budget - Tokens(batch * (1.0 + workload.drafts));
        // A prompt is cut into as few steps as the budget allows.
        let pieces = (workload.computed_prompt / room.max(Tokens(1.0))).ceil().max(1.0);
        let chunk = (workload.computed_prompt / pieces).max(prefill).max(Tokens(1.0));
        Steps {
            plain: self.demands(batch, Tokens(0.0)),
            with_prefill: self.demands(batch, chunk),
            share_with_prefill: prefill / chunk,
            pieces,
        }
    }

    pub fn demands(&self, batch: f64, prefill: Tokens) -> Demands {
        let sampled = batch * (1.0 + self.workload.drafts);
        let tokens = sampled + prefill.0;
        Demands {
            weights: self.weights.in_step_of(tokens) / self.bandwidth,
            cache: self.cache_per_request * batch,
            matmul: self.layers_per_token * tokens + self.head_per_sample * sampled,
            attention: self.attention_per_sample * sampled + self.attention_per_prompt_token * prefill.0,
            link: self.link_per_token * tokens,
            requests: batch,
            drafts: self.workload.drafts,
        }
    }
}

impl Machine {
    pub fn costs(&self, workload: &Workload) -> Costs {
        let Self { gpu, model, .. } = self;
        let gpus = f64::from(self.tensor_parallel);
        let matmul = |(unit, flops): (_, Flops)| flops / gpus / gpu.peak(unit);
        let attention = |context| model.attention_flops(context) / gpus / self.attention_peak();
        let cache = model.cache_read(workload.context, self.kv_bytes_per_element, self.tensor_parallel);
        Costs {
            workload: *workload,
            weights: model.streamed(),
            bandwidth: gpu.bandwidth * gpus,
            cache_per_request: cache / gpu.bandwidth,
            layers_per_token: model.matmul_flops().into_iter().map(matmul).sum(),
            head_per_sample: matmul(model.head_flops()),
            attention_per_sample: attention(workload.context),
            attention_per_prompt_token: attention(workload.prefill_context),
            link_per_token: self.all_reduce(),
        }
    }

    /// With an fp8 cache, attention may run in fp8 too.
    fn attention_peak(&self) -> FlopsPerSecond {
        self.gpu.peak(if self.kv_bytes_per_element < 2.0 { Precision::Fp8 } else { Precision::Bits16 })
    }

    /// Of one token. In a ring each GPU sends its part twice: once to be summed and once to be shared.
    fn all_reduce(&self) -> Seconds {
        let gpus = f64::from(self.tensor_parallel);
        if self.tensor_parallel == 1 || matches!(self.gpu.link.kind, LinkKind::None) {
            return Seconds(0.0);
        }
        let message = Bytes(f64::from(self.model.hidden) * ACTIVATION_BYTES);
        let sent =
            message * (2.0 * (gpus - 1.0) / gpus) * ALL_REDUCES_PER_LAYER * f64::from(self.model.layers);
        sent / self.gpu.link.bandwidth
    }

    /// Whether some of the layers run on the GPU's 8- or 4-bit units.
    pub fn computes_quantized(&self) -> bool {
        self.model
            .matmul_flops()
            .iter()
            .any(|(unit, _)| self.gpu.peak(*unit) > self.gpu.peak(Precision::Bits16))
    }

    pub fn weights_per_gpu(&self) -> Bytes {
        self.model.weight_bytes() / f64::from(self.tensor_parallel)
    }

    /// On each GPU.
    pub fn cache_held(&self, context: Tokens) -> Bytes {
        self.model.cache_held(context, self.kv_bytes_per_element, self.tensor_parallel)
    }

    /// Of each GPU. The host keeps a part of unified memory.
    pub fn usable_memory(&self) -> Bytes {
        self.gpu.memory * if self.gpu.unified_memory { UNIFIED_SHARE } else { 1.0 }
    }

    /// The requests that would fit if all the memory that the weights leave were cache.
    pub fn most_requests(&self, context: Tokens) -> f64 {
        ((self.usable_memory() - self.weights_per_gpu()) / self.cache_held(context).max(Bytes(1.0))).max(0.0)
    }
}
