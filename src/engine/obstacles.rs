//! What keeps any engine from starting.

use crate::catalog::{Model, WeightFormat};
use crate::model::memory::splits_heads;
use crate::serving::Severity::{Futile, Refused, Unsure};
use crate::serving::{Obstacle, ServerFacts};

/// Refuses the `value` of a flag unless it `is_valid`. `what` says what the flag takes.
pub fn takes(flag: &str, value: &str, is_valid: bool, what: &str) -> Option<Obstacle> {
    Refused.unless(is_valid, || format!("{flag} takes {what}, not '{value}'"))
}

pub fn one_of(flag: &str, value: &str, choices: &[&str]) -> Option<Obstacle> {
    takes(flag, value, choices.contains(&value), &format!("one of {}", choices.join(", ")))
}

pub fn undivided_heads(model: &Model, gpus: u32) -> Option<Obstacle> {
    Refused.unless(splits_heads(model, gpus), || match model.kv_heads().next() {
        Some(heads) if model.attention_heads.is_multiple_of(gpus) => {
            format!("{gpus} GPUs do not divide the model's {heads} KV heads")
        }
        _ => format!("{gpus} GPUs do not divide the model's {} attention heads", model.attention_heads),
    })
}

/// Refuses a quantization `method` that is not the checkpoint's, unless the engine can apply it `at_load_time`.
pub fn unsuited_method(checkpoint: Option<&Model>, method: &str, at_load_time: bool) -> Option<Obstacle> {
    let Some(checkpoint) = checkpoint else {
        let reason = format!("{method} must agree with the checkpoint, which was not read. Give --model");
        return Some(Unsure.because(reason));
    };
    if checkpoint.is_quantized() {
        return Refused.unless(
            WeightFormat::named(method).is_none_or(|format| checkpoint.has_weights_in(format)),
            || {
                let formats = checkpoint.weight_formats();
                format!("the checkpoint is {formats} already, and {method} must agree with it")
            },
        );
    }
    Refused.unless(at_load_time, || {
        format!("{method} needs a checkpoint made that way; fp8 quantizes at load time")
    })
}

/// Keeping the KV cache in host memory gains nothing where the GPU has none of its own.
pub fn shared_host_memory(server: ServerFacts) -> Option<Obstacle> {
    Futile.unless(!server.has_unified_memory, || "this GPU's memory is the host's already".into())
}
