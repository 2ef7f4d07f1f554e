//! Which attention backends read an fp8 KV cache, for which models and on which GPUs.
//!
//! From `v1/attention/backends/` and `platforms/cuda.py`.

use super::platform::{Chip, Platform};
use crate::catalog::Model;
use crate::engine::vllm::cache::FP8;
use crate::engine::vllm::defaults::is_sm100;
use crate::engine::vllm::edited_flags::Flags;
use crate::engine::vllm::flag::Flag;
use crate::serving::{Obstacle, ServerFacts, Severity, Version};

const VARIABLE: &str = "VLLM_ATTENTION_BACKEND";
const VARIABLE_GONE: Version = Version::new(15, 0);
const BATCH_INVARIANT: &str = "VLLM_BATCH_INVARIANT";
const AMPERE: f64 = 8.0;
/// The first compute capability with fp8 units.
const ADA: f64 = 8.9;
const HOPPER: f64 = 9.0;

#[derive(Clone, Copy, PartialEq)]
enum Backend {
    FlashAttention,
    FlashInfer,
    Triton,
    TritonMla,
    /// A backend that has fp8 kernels on every GPU that it runs on.
    WithFp8,
    Without,
    Unlisted,
}

/// Backends by a substring of their name. The first match wins.
const BACKENDS: &[(&str, Backend)] = &[
    ("FLASH_ATTN_MLA", Backend::Without),
    ("AITER", Backend::WithFp8),
    ("TRITON_MLA", Backend::TritonMla),
    ("MLA", Backend::WithFp8),
    ("ROCM_ATTN", Backend::WithFp8),
    ("TRITON", Backend::Triton),
    ("FLASH_ATTN", Backend::FlashAttention),
    ("FLASHINFER", Backend::FlashInfer),
    ("FLEX_ATTENTION", Backend::Without),
    ("TREE_ATTN", Backend::Without),
    ("XFORMERS", Backend::Without),
];

/// The KV cache's type, and the settings that decide which attention backend reads it.
pub struct AttentionArgs {
    pub dtype: String,
    is_fp8: bool,
    by_flag: Option<(String, Backend)>,
    by_variable: Option<(String, Backend)>,
    pub is_latent: bool,
    is_batch_invariant: bool,
    has_sinks: bool,
    sees_whole_images: bool,
    head_dims: Vec<u32>,
}

impl AttentionArgs {
    /// An unread model is assumed to have no special attention features.
    pub fn resolve(server: ServerFacts, flags: Flags) -> Self {
        let present = flags.setup.kv_type_name.as_ref().map(|dtype| dtype.value.as_str());
        let dtype = flags.changed(Flag::KvCacheDtype).unwrap_or(present).unwrap_or("auto");
        let has = |test: fn(&Model) -> bool| server.model.is_some_and(test);
        let configured = || flags.object(Flag::AttentionConfig)["backend"].as_str().map(String::from);
        Self {
            dtype: dtype.to_owned(),
            is_fp8: dtype.starts_with(FP8) || dtype == "auto" && has(Model::declares_fp8_kv),
            by_flag: flags.text(Flag::AttentionBackend).or_else(configured).as_deref().and_then(named),
            by_variable: flags.variable(VARIABLE).and_then(named),
            is_latent: has(Model::has_latent_attention),
            is_batch_invariant: (flags.variable(BATCH_INVARIANT))
                .is_some_and(|value| value.trim().parse().is_ok_and(|number: i64| number != 0)),
            has_sinks: has(|model| model.attention_sinks),
            sees_whole_images: has(|model| model.sees_whole_images) && !flags.is_on(Flag::LanguageModelOnly),
            head_dims: server.model.map(Model::head_dims).unwrap_or_default(),
        }
    }

    pub(super) fn check(&self, gpu: &str, on: Platform) -> Option<Obstacle> {
        if !self.is_fp8 {
            return None;
        }
        let forced =
            self.by_flag.as_ref().or(self.by_variable.as_ref().filter(|_| on.version < VARIABLE_GONE));
        let capability = match (on.chip, forced) {
            (_, Some((name, Backend::Unlisted))) => {
                return Some(
                    Severity::Unsure
                        .because(format!("the backend {name} is not known to read an fp8 KV cache")),
                );
            }
            (Chip::Nvidia { capability }, _) => capability,
            // No backend checks an AMD GPU's generation, so treat it as one with fp8 units.
            (Chip::Amd { .. }, _) => ADA,
        };
        let reads = |backend| self.is_read_by(backend, capability, on);
        let (holds, reason) = match forced {
            _ if capability < AMPERE => {
                (false, format!("there is no attention backend for an fp8 KV cache on the {gpu}"))
            }
            // The V0 engine switches by itself to a backend that supports fp8.
            _ if !on.since(8, 0) => return None,
            Some((name, backend)) => (
                reads(*backend),
                format!("the backend {name} lacks an fp8 KV cache for this GPU, model or version"),
            ),
            // Even where FlashInfer is batch invariant, vLLM takes it only if it is named.
            None if self.is_batch_invariant => (
                match self.is_latent {
                    true => reads(Backend::TritonMla),
                    false => reads(Backend::FlashAttention) || on.since(16, 0) && reads(Backend::Triton),
                },
                format!("with {BATCH_INVARIANT} no backend has an fp8 KV cache on the {gpu}"),
            ),
            None if self.is_latent => (
                on.since(10, 2) && (capability == HOPPER || is_sm100(capability))
                    || reads(Backend::TritonMla),
                "with latent attention an fp8 KV cache needs Hopper or a B200, or from 0.18 Ada or later"
                    .into(),
            ),
            None if matches!(on.chip, Chip::Amd { .. }) => return None,
            None if !on.since(11, 1) => (
                reads(Backend::FlashAttention) || on.since(10, 2) && is_sm100(capability),
                "before 0.11.1 vLLM picks a backend for an fp8 KV cache only on Hopper and the B200".into(),
            ),
            None => (
                reads(Backend::Triton) || reads(Backend::FlashInfer),
                "before Ada only FlashInfer has an fp8 KV cache, and it does not run this model's attention"
                    .into(),
            ),
        };
        if on.since(8, 0) && !on.since(11, 0) && capability >= AMPERE {
            return Severity::Futile
                .unless(holds, || format!("{reason}, so it falls back to the slower V0 engine"));
        }
        Severity::Refused.unless(holds, || reason)
    }

    fn is_read_by(&self, backend: Backend, capability: f64, on: Platform) -> bool {
        // From 0.16 only FlashAttention and Triton are batch invariant.
        let takes_mode = !self.is_batch_invariant || !on.since(16, 0);
        match backend {
            Backend::FlashAttention => {
                let has_kernel = capability == HOPPER || is_sm100(capability) && on.since(27, 0);
                has_kernel && self.dtype != "fp8_e5m2" && !(self.sees_whole_images && on.since(13, 0))
            }
            Backend::FlashInfer => {
                let takes_head = |dim: &u32| [64, 128, 256].contains(dim) || *dim == 512 && on.since(22, 0);
                // vLLM gives a model with heads of several sizes to Triton.
                let takes_heads = self.head_dims.len() <= 1 && self.head_dims.iter().all(takes_head);
                let takes_sinks = !self.has_sinks || capability >= HOPPER;
                let takes_images = !self.sees_whole_images || !on.since(13, 0) || on.since(35, 0);
                on.since(10, 2) && takes_heads && takes_sinks && takes_images && takes_mode
            }
            Backend::Triton => on.since(10, 2) && capability >= ADA,
            Backend::TritonMla => on.since(18, 0) && capability >= ADA,
            Backend::WithFp8 => on.since(10, 2) && takes_mode,
            Backend::Without | Backend::Unlisted => false,
        }
    }
}

fn named(name: &str) -> Option<(String, Backend)> {
    let name = name.to_uppercase();
    let backend =
        BACKENDS.iter().find(|(part, _)| name.contains(part)).map_or(Backend::Unlisted, |known| known.1);
    (!matches!(name.as_str(), "" | "AUTO")).then_some((name, backend))
}
