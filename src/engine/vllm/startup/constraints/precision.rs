//! Which formats the weights and the KV cache can have. From `model_executor/layers/quantization/`.

use super::{Constraint, EngineArgs, Flag, Platform};
use crate::catalog::{WeightFormat, is_float32};
use crate::engine::obstacles;
use crate::engine::vllm::cache::{self, FP8};
use crate::engine::vllm::startup::platform::Chip;
use crate::serving::Severity::{Refused, Unsure};
use crate::serving::{Obstacle, Version};

/// Values of `--quantization` with the first minor release that has them, and the first that does not.
const METHODS: &[(&str, u32, Option<u32>)] = &[
    ("fp8_per_tensor", 20, None),
    ("auto_gptq", 22, None),
    ("auto_awq", 24, None),
    ("gguf", 0, Some(24)),
    ("bitsandbytes", 0, Some(28)),
];

/// For each checkpoint method, the other values of `--quantization` that vLLM accepts with it. A checkpoint of a method
/// that is not listed, such as ModelOpt's, overrides the flag. From `config/model.py`.
const LOADERS: &[(&str, &[&str])] = &[
    ("awq", &["awq_marlin", "auto_awq", "marlin", "moe_wna16"]),
    ("gptq", &["gptq_marlin", "auto_gptq", "gptq_bitblas", "marlin", "moe_wna16"]),
    ("fp8", &["deepseek_v4_fp8"]),
    ("fbgemm_fp8", &[]),
    ("compressed-tensors", &[]),
];
/// This value of `--quantization` overrides any checkpoint's method.
const LOADS_ANY: &str = "humming";

pub const ALL: &[Constraint] = &[
    the_method_exists,
    the_method_suits_the_checkpoint,
    the_gpu_has_bfloat16,
    a_kernel_has_fp8_weights,
    fp8_weights_have_16_bit_inputs,
    the_cache_type_suits,
    a_backend_reads_the_cache,
    an_fp8_cache_has_16_bit_inputs,
];

fn runs_in_float32(args: &EngineArgs) -> bool {
    args.flags.text(Flag::Dtype).as_deref().is_some_and(is_float32)
}

fn the_method_exists(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let method = args.flags.changed(Flag::Quantization)??;
    let &(_, since, gone) = METHODS.iter().find(|(name, ..)| *name == method)?;
    on.lacks(method, Some(Version::new(since, 0)), gone.map(|minor| Version::new(minor, 0)))
}

fn the_method_suits_the_checkpoint(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let method = args.flags.changed(Flag::Quantization)??;
    let checkpoint = args.server.checkpoint;
    let made_with = checkpoint.and_then(|checkpoint| checkpoint.quant_method.as_deref());
    if let Some((own, others)) = LOADERS.iter().find(|(own, _)| Some(*own) == made_with) {
        let loads =
            [own, &LOADS_ANY].into_iter().chain(*others).any(|name| name.eq_ignore_ascii_case(method));
        return Refused.unless(loads, || {
            format!("the checkpoint was made with {own}, and {method} must agree with it")
        });
    }
    let is_fp8 = method.starts_with(FP8) && WeightFormat::named(method).is_some();
    obstacles::unsuited_method(checkpoint, method, is_fp8 || method == "bitsandbytes")
}

/// With `auto`, vLLM falls back to a type that the GPU has.
fn the_gpu_has_bfloat16(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let gpu = args.gpu_name();
    let has_it = !matches!(on.chip, Chip::Nvidia { capability } if capability < 8.0);
    Refused.unless(has_it || args.flags.text(Flag::Dtype).is_none_or(|dtype| dtype != "bfloat16"), || {
        format!("bfloat16 needs compute capability 8.0, which the {gpu} lacks. Give --dtype half")
    })
}

/// Without fp8 units, Marlin runs fp8 weights: on Ampere in every version, on Turing from 0.14, never on Volta.
fn a_kernel_has_fp8_weights(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let (gpu, oldest) = (args.gpu_name(), if on.since(14, 0) { 7.5 } else { 8.0 });
    match on.chip {
        _ if !args.has_fp8_weights => None,
        Chip::Nvidia { capability } => Refused.unless(capability >= oldest, || {
            format!("there is no kernel for fp8 weights on the {gpu}: they need Ampere, or from 0.14 Turing")
        }),
        Chip::Amd { has_fp8 } => {
            Unsure.unless(has_fp8, || "this GPU has no fp8 units, and ROCm no Marlin kernel".into())
        }
    }
}

fn fp8_weights_have_16_bit_inputs(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let quantizes = args.flags.text(Flag::Quantization).is_some_and(|method| method.starts_with(FP8));
    Refused.unless(!quantizes || !runs_in_float32(args), || "fp8 weights need a 16-bit --dtype".into())
}

fn the_cache_type_suits(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let dtype = args.cache.dtype.as_str();
    let conflict = match dtype {
        "nvfp4" if args.cache.is_latent => Some("latent attention has no nvfp4 KV cache"),
        "fp8_e5m2" if args.has_fp8_weights => Some("fp8 weights take no fp8_e5m2 KV cache"),
        _ => None,
    };
    on.lacks(&format!("the KV cache type {dtype}"), cache::type_since(dtype), None)
        .or_else(|| Some(Refused.because(conflict?)))
}

fn a_backend_reads_the_cache(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    args.cache.check(args.gpu_name(), on)
}

fn an_fp8_cache_has_16_bit_inputs(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    Unsure.unless(!args.cache.dtype.starts_with(FP8) || !runs_in_float32(args), || {
        "FlashAttention and FlashInfer, which have an fp8 KV cache, need a 16-bit --dtype".into()
    })
}
