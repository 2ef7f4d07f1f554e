//! Families built on multi-head or grouped-query attention.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::parts::{
    LayerPart, attention, dense_mlp, full_attention, is_every, mlp, routed, self_attention, shared_expert,
    window,
};
use crate::catalog::block::{Attention, Gate, LayerBlock, LayerEmbedding, Mlp};
use crate::catalog::config::settings::Settings;

pub fn llama(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    Ok(vec![self_attention(attention(settings, layer, false)?), dense_mlp(settings)?])
}

pub fn mistral(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    Ok(vec![self_attention(attention(settings, layer, true)?), dense_mlp(settings)?])
}

pub fn mixtral(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    Ok(vec![self_attention(attention(settings, layer, true)?), routed("block_sparse_moe.experts", settings)?])
}

pub fn gpt_oss(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let slides = !is_every(2, layer);
    Ok(vec![self_attention(attention(settings, layer, slides)?), routed("mlp.experts", settings)?])
}

pub fn opt(settings: &Settings, _layer: u32) -> Result<Vec<LayerPart>> {
    let hidden = settings.size("hidden_size")?;
    let embedding = settings.optional_size("word_embed_proj_dim")?.unwrap_or(hidden);
    ensure!(embedding == hidden, "embeddings narrower than the layers are not understood");
    let block = LayerBlock::Mlp(Mlp { width: settings.size("ffn_dim")?, ungated: true });
    Ok(vec![self_attention(full_attention(settings)?), ("", block)])
}

pub fn chatglm(settings: &Settings, _layer: u32) -> Result<Vec<LayerPart>> {
    ensure!(settings.count("quantization_bit")? == 0, "ChatGLM's own quantization is not understood");
    let mut attention = full_attention(settings)?;
    if settings.is_on("multi_query_attention") {
        attention.kv_heads = settings.size("multi_query_group_num")?;
    }
    Ok(vec![("self_attention", LayerBlock::Attention(attention)), dense_mlp(settings)?])
}

/// Its attention has a gate matrix that no key of the config announces.
pub fn muse_glimmer(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let attention =
        Attention { gate: Some(Gate::Separate), ..attention(settings, layer, !is_every(4, layer))? };
    Ok(vec![self_attention(attention), dense_mlp(settings)?])
}

pub fn qwen(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let slides = settings.is_on("use_sliding_window") && layer >= settings.count("max_window_layers")?;
    Ok([vec![self_attention(attention(settings, layer, slides)?)], qwen_feed_forward(settings, layer)?]
        .concat())
}

pub(super) fn qwen_feed_forward(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let dense_layers = settings.get("mlp_only_layers").and_then(Value::as_array);
    let is_sparse = settings.get("moe_intermediate_size").is_some()
        && is_every(settings.optional_size("decoder_sparse_step")?.unwrap_or(1), layer)
        && !dense_layers.is_some_and(|layers| layers.contains(&layer.into()));
    if !is_sparse {
        return Ok(vec![dense_mlp(settings)?]);
    }
    let mut parts = vec![routed("mlp.experts", settings)?];
    parts.extend(shared_expert("mlp.shared_expert", settings.count("shared_expert_intermediate_size")?));
    Ok(parts)
}

/// Layers with rotary positions attend within a chunk, which costs at most what a window does.
pub fn llama4(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    // Despite its name, `no_rope_layers` holds 1 for the layers that do use rotary positions.
    let is_chunked =
        settings.of_layer("no_rope_layers", layer)?.map_or(!is_every(4, layer), |entry| entry == 1);
    let window = if is_chunked { window(settings, "attention_chunk_size")? } else { None };
    let mut parts = vec![self_attention(Attention { window, ..full_attention(settings)? })];
    if is_every(settings.optional_size("interleave_moe_layer_step")?.unwrap_or(1), layer) {
        parts.push(routed("feed_forward.experts", settings)?);
        parts.push(mlp("feed_forward.shared_expert", settings.size("intermediate_size")?));
    } else {
        parts.push(mlp("feed_forward", settings.size("intermediate_size_mlp")?));
    }
    Ok(parts)
}

pub fn gemma(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let slides = !is_every(settings.size("sliding_window_pattern")?, layer);
    Ok(vec![self_attention(attention(settings, layer, slides)?), dense_mlp(settings)?])
}

pub fn gemma4(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let is_global = settings
        .kind_of_layer("layer_types", layer)?
        .map_or(is_every(6, layer), |kind| kind == "full_attention");
    let mut attention = attention(settings, layer, !is_global)?;
    if is_global {
        attention.head_dim = settings.size("global_head_dim")?;
        attention.value_is_key = settings.is_on("attention_k_eq_v");
        if attention.value_is_key {
            attention.kv_heads =
                settings.optional_size("num_global_key_value_heads")?.unwrap_or(attention.kv_heads);
        }
    }
    attention.borrows_cache =
        layer + settings.count("num_kv_shared_layers")? >= settings.size("num_hidden_layers")?;

    let widening = if attention.borrows_cache && settings.is_on("use_double_wide_mlp") { 2 } else { 1 };
    let mut parts =
        vec![self_attention(attention), mlp("mlp", widening * settings.size("intermediate_size")?)];
    // The experts run beside the dense MLP, not instead of it.
    if settings.is_on("enable_moe_block") {
        parts.push(routed("experts", settings)?);
    }
    if let width @ 1.. = settings.count("hidden_size_per_layer_input")? {
        let vocabulary = settings.first_size(&["vocab_size_per_layer_input", "vocab_size"])?;
        parts.push(("", LayerBlock::LayerEmbedding(LayerEmbedding { vocabulary, width })));
    }
    Ok(parts)
}
