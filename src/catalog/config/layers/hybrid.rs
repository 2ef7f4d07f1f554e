//! Families that replace most attention layers with a recurrent state.

use anyhow::{Context, Result, bail, ensure};

use super::parts::{LayerPart, experts, full_attention, is_every, routed, self_attention, shared_expert};
use super::transformer::qwen_feed_forward;
use crate::catalog::block::{Attention, DeltaNet, Experts, Gate, LayerBlock, Mamba, Mlp};
use crate::catalog::config::settings::Settings;

pub fn qwen_hybrid(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let attends = match settings.kind_of_layer("layer_types", layer)? {
        None => is_every(settings.optional_size("full_attention_interval")?.unwrap_or(4), layer),
        Some("full_attention") => true,
        Some("linear_attention") => false,
        Some(other) => bail!("the layer type {other:?} is not understood"),
    };
    let mixer = if attends {
        let gate = settings.flag("attn_output_gate").unwrap_or(true).then_some(Gate::InQuery);
        self_attention(Attention { gate, ..full_attention(settings)? })
    } else {
        let net = DeltaNet {
            key_heads: settings.size("linear_num_key_heads")?,
            key_dim: settings.size("linear_key_head_dim")?,
            value_heads: settings.size("linear_num_value_heads")?,
            value_dim: settings.size("linear_value_head_dim")?,
            kernel: settings.size("linear_conv_kernel_dim")?,
            state_bytes: element_bytes(settings.text("mamba_ssm_dtype").unwrap_or("auto")),
        };
        ("linear_attn", LayerBlock::DeltaNet(net))
    };
    Ok([vec![mixer], qwen_feed_forward(settings, layer)?].concat())
}

/// Each layer is a single block, named by one letter of a pattern. Its MLPs have no gate.
pub fn nemotron_h(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let mixer = |block| ("mixer", block);
    let mlp = |width| LayerBlock::Mlp(Mlp { width, ungated: true });
    let pattern =
        settings.text("hybrid_override_pattern").context("the config has no hybrid_override_pattern")?;
    Ok(match pattern.chars().nth(layer as usize) {
        Some('*') => vec![mixer(LayerBlock::Attention(full_attention(settings)?))],
        Some('-') => vec![mixer(mlp(settings.size("intermediate_size")?))],
        Some('M') => vec![mixer(LayerBlock::Mamba(Mamba {
            heads: settings.size("mamba_num_heads")?,
            head_dim: settings.size("mamba_head_dim")?,
            groups: settings.size("n_groups")?,
            state: settings.size("ssm_state_size")?,
            kernel: settings.size("conv_kernel")?,
            // Only for this family does vLLM default to a float32 state.
            state_bytes: element_bytes(settings.text("mamba_ssm_cache_dtype").unwrap_or("float32")),
        }))],
        Some('E') => {
            ensure!(settings.get("moe_latent_size").is_none(), "latent experts are not understood");
            ensure!(settings.count("n_shared_experts")? == 1, "only one shared expert is understood");
            let experts = Experts { ungated: true, ..experts(settings)? };
            let shared = mlp(settings.size("moe_shared_expert_intermediate_size")?);
            vec![("mixer.experts", LayerBlock::Experts(experts)), ("mixer.shared_experts", shared)]
        }
        _ => bail!("hybrid_override_pattern is not understood at layer {layer}"),
    })
}

pub fn granite_hybrid(settings: &Settings, layer: u32) -> Result<Vec<LayerPart>> {
    let mixer =
        match settings.kind_of_layer("layer_types", layer)?.context("the config has no layer_types")? {
            "attention" | "full_attention" => self_attention(full_attention(settings)?),
            "mamba" | "linear_attention" => {
                let mamba = Mamba {
                    heads: settings.size("mamba_n_heads")?,
                    head_dim: settings.size("mamba_d_head")?,
                    groups: settings.size("mamba_n_groups")?,
                    state: settings.size("mamba_d_state")?,
                    kernel: settings.size("mamba_d_conv")?,
                    state_bytes: element_bytes("auto"),
                };
                ("mamba", LayerBlock::Mamba(mamba))
            }
            other => bail!("the layer type {other:?} is not understood"),
        };
    let mut parts = vec![mixer];
    if settings.count("num_local_experts")? > 0 {
        parts.push(routed("block_sparse_moe.experts", settings)?);
    }
    parts.extend(shared_expert("shared_mlp", settings.count("shared_intermediate_size")?));
    Ok(parts)
}

/// "auto" follows the activations, which are 16-bit.
fn element_bytes(dtype: &str) -> u32 {
    if dtype == "float32" { 4 } else { 2 }
}
