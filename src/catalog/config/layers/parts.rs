//! The blocks that several families share.

use anyhow::{Result, bail, ensure};

use crate::catalog::block::{Attention, Experts, LayerBlock, Mlp};
use crate::catalog::config::settings::Settings;

/// A module within a layer, as quantization configs name it, and the block that it holds.
pub type LayerPart = (&'static str, LayerBlock);

pub fn full_attention(settings: &Settings) -> Result<Attention> {
    let heads = settings.size("num_attention_heads")?;
    let kv_heads = settings.optional_size("num_key_value_heads")?.unwrap_or(heads);
    ensure!(kv_heads <= heads, "the config has more KV heads than attention heads");
    let head_dim = match settings.optional_size("head_dim")?.or(settings.optional_size("attention_head_dim")?)
    {
        Some(head_dim) => head_dim,
        None => settings.size("hidden_size")? / heads,
    };
    ensure!(head_dim > 0, "the config has more attention heads than hidden_size can hold");
    Ok(Attention { kv_heads, head_dim, ..Attention::default() })
}

/// Attention that slides if `layer_types` says so or, without that list, if `slides_by_default`.
pub fn attention(settings: &Settings, layer: u32, slides_by_default: bool) -> Result<Attention> {
    let slides = match settings.kind_of_layer("layer_types", layer)? {
        None => slides_by_default,
        Some("full_attention") => false,
        Some("sliding_attention") => true,
        Some(other) => bail!("the layer type {other:?} is not understood"),
    };
    let is_used = slides && settings.flag("use_sliding_window") != Some(false);
    let window = if is_used { window(settings, "sliding_window")? } else { None };
    Ok(Attention { window, ..full_attention(settings)? })
}

/// Reads a window's size. `None` also for a window that covers the longest context.
pub fn window(settings: &Settings, key: &str) -> Result<Option<u32>> {
    let max_context = settings.max_context()?.unwrap_or(u32::MAX);
    Ok(settings.optional_size(key)?.filter(|window| *window < max_context))
}

/// Whether `layer` is the last in a run of `period` layers.
pub fn is_every(period: u32, layer: u32) -> bool {
    (layer + 1).is_multiple_of(period)
}

pub fn self_attention(attention: Attention) -> LayerPart {
    ("self_attn", LayerBlock::Attention(attention))
}

pub fn mlp(module: &'static str, width: u32) -> LayerPart {
    (module, LayerBlock::Mlp(Mlp { width, ungated: false }))
}

pub fn dense_mlp(settings: &Settings) -> Result<LayerPart> {
    Ok(mlp("mlp", settings.size("intermediate_size")?))
}

pub fn experts(settings: &Settings) -> Result<Experts> {
    let total = settings.first_size(&["n_routed_experts", "num_local_experts", "num_experts"])?;
    let active = settings.first_size(&["num_experts_per_tok", "top_k_experts", "experts_per_token"])?;
    ensure!(active <= total, "the config routes each token to more experts than it has");
    let width =
        settings.first_size(&["moe_intermediate_size", "expert_intermediate_size", "intermediate_size"])?;
    Ok(Experts { total, active, width, ungated: false })
}

pub fn routed(module: &'static str, settings: &Settings) -> Result<LayerPart> {
    Ok((module, LayerBlock::Experts(experts(settings)?)))
}

/// A shared expert, or `None` where the width is zero.
pub fn shared_expert(module: &'static str, width: u32) -> Option<LayerPart> {
    (width > 0).then(|| mlp(module, width))
}
