//! DeepSeek's families, and those that borrow their attention or their experts.

use anyhow::{Context, Result, ensure};

use super::parts::{LayerPart, dense_mlp, full_attention, routed, self_attention, shared_expert};
use crate::catalog::block::{CompressedAttention, FINE_RATIO, Indexer, LatentAttention, LayerBlock};
use crate::catalog::config::settings::{Settings, whole_number};

pub fn deepseek(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let top_k = settings.optional_size("index_topk")?;
    let attention = LatentAttention {
        query_rank: settings.optional_size("q_lora_rank")?,
        kv_rank: settings.size("kv_lora_rank")?,
        nope_dim: settings.size("qk_nope_head_dim")?,
        rope_dim: settings.size("qk_rope_head_dim")?,
        value_dim: settings.size("v_head_dim")?,
        top_k,
    };
    let mut parts = vec![("self_attn", LayerBlock::LatentAttention(attention))];
    // A "shared" layer reuses the tokens that an earlier layer's indexer picked.
    if top_k.is_some() && settings.kind_of_layer("indexer_types", layer)? != Some("shared") {
        parts.push(indexer("self_attn.indexer", settings, None)?);
    }
    parts.extend(feed_forward(settings, layer)?);
    Ok(parts)
}

pub fn glm_moe(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    Ok([vec![self_attention(full_attention(settings)?)], feed_forward(settings, layer)?].concat())
}

pub fn deepseek_v4(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let ratio = settings.of_layer("compress_ratios", layer)?.context("the config has no compress_ratios")?;
    let ratio = Some(whole_number("compress_ratios", ratio, 0, u32::MAX)?).filter(|ratio| *ratio > 1);
    let is_sparse = ratio == Some(FINE_RATIO);
    let attention = CompressedAttention {
        query_rank: settings.size("q_lora_rank")?,
        head_dim: settings.size("head_dim")?,
        rope_dim: settings.size("qk_rope_head_dim")?,
        output_groups: settings.size("o_groups")?,
        output_rank: settings.size("o_lora_rank")?,
        window: settings.size("sliding_window")?,
        ratio,
        top_k: is_sparse.then(|| settings.size("index_topk")).transpose()?,
    };
    let mut parts = vec![("attn", LayerBlock::CompressedAttention(attention))];
    if is_sparse {
        parts.push(indexer("attn.indexer", settings, ratio)?);
    }
    parts.push(routed("ffn.experts", settings)?);
    parts.extend(shared_expert("ffn.shared_experts", shared_width(settings)?));
    Ok(parts)
}

fn indexer(module: &'static str, settings: &Settings, ratio: Option<u32>) -> Result<LayerPart> {
    let indexer = Indexer {
        heads: settings.size("index_n_heads")?,
        head_dim: settings.size("index_head_dim")?,
        query_rank: settings.size("q_lora_rank")?,
        ratio,
    };
    Ok((module, LayerBlock::Indexer(indexer)))
}

fn feed_forward(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let is_sparse = match settings.kind_of_layer("mlp_layer_types", layer)? {
        Some(kind) => kind != "dense",
        None => {
            settings.get("n_routed_experts").is_some()
                && layer >= settings.count("first_k_dense_replace")?
                && layer.is_multiple_of(settings.optional_size("moe_layer_freq")?.unwrap_or(1))
        }
    };
    if !is_sparse {
        return Ok(vec![dense_mlp(settings)?]);
    }
    let mut parts = vec![routed("mlp.experts", settings)?];
    parts.extend(shared_expert("mlp.shared_experts", shared_width(settings)?));
    Ok(parts)
}

/// Several shared experts are stored as one wide MLP.
fn shared_width(settings: &Settings) -> Result<u32> {
    let shared = settings.count("n_shared_experts")?;
    ensure!(shared <= 64, "{shared} shared experts is not plausible");
    Ok(shared * settings.size("moe_intermediate_size")?)
}
