//! Whether the config of an unlisted architecture describes a plain dense decoder, and nothing else.
//!
//! Each key must be known to leave the weights and the cache as a Llama has them. Any other may stand for
//! experts, a smaller cache or shared layers, and reading past it would overstate the floor.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::layers::parts::window;
use super::settings::Settings;
use crate::words::lists;

/// The keys that give the shape, and keys that look as if they did but are harmless.
const KNOWN: &str = "architectures auto_map compression_config dim_model_base head_dim hidden_act hidden_size \
    intermediate_size layer_types max_window_layers model_type num_attention_heads num_hidden_layers \
    num_key_value_heads pretraining_tp quantization_config sliding_window tie_word_embeddings use_cache \
    use_parallel_residual use_sliding_window vocab_size";

/// Words that mark a key as harmless: norms, biases, positions, scaling, training and bookkeeping.
const HARMLESS_WORDS: &str = "bias checkpointing clip dropout dtype eps epsilon id implementation init initializer \
    layernorm length multiplier norm path position rope rotary scale scaling softcapping version";

/// Words that mark a shape key even beside a harmless word, as in `mamba_conv_bias` and `qk_rope_head_dim`.
const SHAPE_WORDS: &str = "conv dim expert experts heads lora mamba moe rank router shared sink size ssm";

/// Only these imply an MLP of three matrices. With GELU or ReLU it has two in some models.
const GATED_ACTIVATIONS: [&str; 3] = ["silu", "swiglu", "swish"];

pub fn check(settings: &Settings) -> Result<()> {
    // A nested config omits the defaults of its class, which are not known here.
    ensure!(!settings.is_nested(), "it is nested in another model's config");
    if let Some(key) = settings.keys().find(|key| !is_harmless(key)) {
        bail!("its {key} may change its shape");
    }
    let classes = settings.get("architectures").and_then(Value::as_array).into_iter().flatten();
    if let Some(class) = classes.filter_map(Value::as_str).find(|class| !class.ends_with("ForCausalLM")) {
        bail!("its architectures name {class:?}, which may be no decoder");
    }
    ensure!(
        settings.text("hidden_act").is_some_and(|name| GATED_ACTIVATIONS.contains(&name)),
        "its hidden_act does not tell whether its MLPs have a gate"
    );
    let slides =
        settings.flag("use_sliding_window") != Some(false) && window(settings, "sliding_window")?.is_some();
    ensure!(
        !slides || settings.of_layer("layer_types", 0)?.is_some(),
        "it has a sliding_window, and no layer_types to tell which layers use it"
    );
    Ok(())
}

fn is_harmless(key: &str) -> bool {
    let has_any = |words: &str| key.split('_').any(|part| lists(words, part));
    lists(KNOWN, key) || has_any(HARMLESS_WORDS) && !has_any(SHAPE_WORDS)
}
