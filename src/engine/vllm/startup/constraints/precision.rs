//! Which formats the weights and the KV cache can have. From `model_executor/layers/quantization/`.

use super::{Checked, Constraint};
use crate::catalog::{WeightFormat, is_float32};
use crate::engine::vllm::cache;
use crate::engine::vllm::cache::FP8;
use crate::engine::vllm::flag::Flag;
use crate::engine::vllm::startup::args::EngineArgs;
use crate::engine::vllm::startup::platform::{Chip, Platform};
use crate::serving::Severity::{Refused, Unsure};
use crate::serving::Version;

/// Values of `--quantization` with the first minor release that has them, and the first that does not.
const METHODS: &[(&str, u32, Option<u32>)] = &[
    ("fp8_per_tensor", 20, None),
    ("auto_gptq", 22, None),
    ("auto_awq", 24, None),
    ("gguf", 0, Some(24)),
    ("bitsandbytes", 0, Some(28)),
];

/// The values of `--quantization` that vLLM takes beside a checkpoint's own method. A checkpoint of a
/// method that is not listed, such as ModelOpt's, overrides the flag. From `config/model.py`.
const LOADERS: &[(&str, &[&str])] = &[
    ("awq", &["awq_marlin", "auto_awq", "marlin", "moe_wna16"]),
    ("gptq", &["gptq_marlin", "auto_gptq", "gptq_bitblas", "marlin", "moe_wna16"]),
    ("fp8", &["deepseek_v4_fp8"]),
    ("fbgemm_fp8", &[]),
    ("compressed-tensors", &[]),
];
/// It overrides the checkpoint's method.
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

fn the_method_exists(args: &EngineArgs, on: Platform) -> Checked {
    let method = args.flags.changed(Flag::Quantization).flatten();
    let Some(&(name, since, gone)) = METHODS.iter().find(|(name, ..)| Some(*name) == method) else {
        return Ok(());
    };
    Refused.unless(on.since(since, 0), || format!("{name} came with vLLM {}", Version::new(since, 0)))?;
    match gone.filter(|gone| on.since(*gone, 0)) {
        Some(gone) => Err(Refused.because(format!("{name} went with vLLM {}", Version::new(gone, 0)))),
        None => Ok(()),
    }
}

fn the_method_suits_the_checkpoint(args: &EngineArgs, _: Platform) -> Checked {
    let Some(method) = args.flags.changed(Flag::Quantization).flatten() else { return Ok(()) };
    let Some(checkpoint) = args.server.checkpoint else {
        return Err(Unsure
            .because(format!("{method} must agree with the checkpoint, which was not read. Give --model")));
    };
    if let Some((own, others)) =
        LOADERS.iter().find(|(own, _)| Some(*own) == checkpoint.quant_method.as_deref())
    {
        let loads =
            [own, &LOADS_ANY].into_iter().chain(*others).any(|name| name.eq_ignore_ascii_case(method));
        return Refused.unless(loads, || {
            format!("the checkpoint was made with {own}, and {method} must agree with it")
        });
    }
    let format = WeightFormat::named(method);
    if checkpoint.is_quantized() {
        return Refused.unless(format.is_none_or(|format| checkpoint.has_weights_in(format)), || {
            format!(
                "the checkpoint is {} already, and {method} must agree with it",
                checkpoint.weight_formats()
            )
        });
    }
    Refused.unless(method.starts_with(FP8) && format.is_some() || method == "bitsandbytes", || {
        format!("{method} needs a checkpoint made that way; {FP8} quantizes at load time")
    })
}

/// With `auto`, vLLM falls back to a type that the GPU has.
fn the_gpu_has_bfloat16(args: &EngineArgs, on: Platform) -> Checked {
    let has_it = !matches!(on.chip, Chip::Nvidia { capability } if capability < 8.0);
    Refused.unless(has_it || args.flags.text(Flag::Dtype).is_none_or(|dtype| dtype != "bfloat16"), || {
        format!(
            "bfloat16 needs compute capability 8.0, which the {} lacks. Give --dtype half",
            args.gpu_name()
        )
    })
}

/// Without fp8 units, Marlin runs them: on Ampere in every version, on Turing from 0.14, and never on Volta.
fn a_kernel_has_fp8_weights(args: &EngineArgs, on: Platform) -> Checked {
    match on.chip {
        _ if !args.has_fp8_weights => Ok(()),
        Chip::Nvidia { capability } => {
            Refused.unless(capability >= if on.since(14, 0) { 7.5 } else { 8.0 }, || {
                format!(
                    "there is no kernel for fp8 weights on the {}: they need Ampere, or from 0.14 Turing",
                    args.gpu_name()
                )
            })
        }
        Chip::Amd { has_fp8 } => {
            Unsure.unless(has_fp8, || "this GPU has no fp8 units, and ROCm no Marlin kernel".into())
        }
    }
}

fn fp8_weights_have_16_bit_inputs(args: &EngineArgs, _: Platform) -> Checked {
    let quantizes = args.flags.text(Flag::Quantization).is_some_and(|method| method.starts_with(FP8));
    Refused.unless(!quantizes || !runs_in_float32(args), || "fp8 weights need a 16-bit --dtype".into())
}

fn the_cache_type_suits(args: &EngineArgs, on: Platform) -> Checked {
    let dtype = args.cache.dtype.as_str();
    if let Some(since) = cache::type_since(dtype).filter(|since| on.version < *since) {
        return Err(Refused.because(format!("the KV cache type {dtype} came with vLLM {since}")));
    }
    Refused.unless(dtype != "nvfp4" || !args.cache.is_latent, || {
        "latent attention has no nvfp4 KV cache".into()
    })?;
    Refused.unless(dtype != "fp8_e5m2" || !args.has_fp8_weights, || {
        "fp8 weights take no fp8_e5m2 KV cache".into()
    })
}

fn a_backend_reads_the_cache(args: &EngineArgs, on: Platform) -> Checked {
    args.cache.check(args.gpu_name(), on)
}

fn an_fp8_cache_has_16_bit_inputs(args: &EngineArgs, _: Platform) -> Checked {
    Unsure.unless(!args.cache.dtype.starts_with(FP8) || !runs_in_float32(args), || {
        "FlashAttention and FlashInfer, which have an fp8 KV cache, need a 16-bit --dtype".into()
    })
}
