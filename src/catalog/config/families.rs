//! The architectures whose layout is known, by `model_type`.

use anyhow::{Context, Result};

use super::layers::parts::LayerPart;
use super::settings::Settings;
use super::{layers, plain};

/// Gives the blocks of the layer with this number.
type LayerReader = fn(&Settings, u32) -> Result<Vec<LayerPart>>;

pub struct Family {
    model_types: &'static [&'static str],
    pub layer: LayerReader,
    /// Keys that its configs name in their own way: (usual name, theirs).
    pub synonyms: &'static [(&'static str, &'static str)],
    /// The sizes that Transformers assumes where a config leaves them out.
    pub defaults: &'static [(&'static str, u32)],
    /// What an absent `tie_word_embeddings` means.
    pub ties_head: bool,
    pub learns_positions: bool,
    pub has_sinks: fn(&Settings) -> bool,
    /// Matrices that checkpoints fuse or name in their own way: (usual name, theirs).
    renames: &'static [(&'static str, &'static str)],
}

impl Family {
    const fn new(model_types: &'static [&'static str], layer: LayerReader) -> Self {
        Self {
            model_types,
            layer,
            synonyms: &[],
            defaults: &[],
            ties_head: false,
            learns_positions: false,
            has_sinks: |_| false,
            renames: &[],
        }
    }

    pub fn of(settings: &Settings) -> Result<&'static Self> {
        let model_type = settings.text("model_type").context("the config has no model_type")?;
        let stem = model_type.strip_suffix("_text").unwrap_or(model_type);
        if let Some(family) = FAMILIES.iter().find(|family| family.model_types.contains(&stem)) {
            return Ok(family);
        }
        plain::check(settings)
            .with_context(|| format!("the architecture {model_type:?} is not understood"))?;
        Ok(&PLAIN)
    }

    pub fn checkpoint_name(&self, matrix: &'static str) -> &'static str {
        self.renames.iter().find(|(usual, _)| *usual == matrix).map_or(matrix, |(_, theirs)| theirs)
    }
}

/// Transformers ties the head unless a config says otherwise.
static PLAIN: Family = Family { ties_head: true, ..Family::new(&[], layers::llama) };

static FAMILIES: &[Family] = &[
    Family::new(&["llama", "olmo", "olmo2", "seed_oss"], layers::llama),
    Family {
        has_sinks: |settings| {
            settings.flag("attention_sinks").unwrap_or(settings.get("layer_types").is_some())
        },
        ..Family::new(&["granite", "granite_swa"], layers::llama)
    },
    Family { ties_head: true, ..Family::new(&["smollm3", "cohere"], layers::llama) },
    Family::new(&["mistral", "ministral", "ministral3"], layers::mistral),
    Family {
        renames: &[
            ("q_proj", "qkv_proj"),
            ("k_proj", "qkv_proj"),
            ("v_proj", "qkv_proj"),
            ("gate_proj", "gate_up_proj"),
            ("up_proj", "gate_up_proj"),
        ],
        ..Family::new(&["phi3"], layers::mistral)
    },
    Family {
        synonyms: &[
            ("num_hidden_layers", "num_layers"),
            ("intermediate_size", "ffn_hidden_size"),
            ("head_dim", "kv_channels"),
            ("vocab_size", "padded_vocab_size"),
            ("max_position_embeddings", "seq_length"),
        ],
        defaults: &[("multi_query_group_num", 1)],
        renames: &[
            ("q_proj", "query_key_value"),
            ("k_proj", "query_key_value"),
            ("v_proj", "query_key_value"),
            ("o_proj", "dense"),
            ("gate_proj", "dense_h_to_4h"),
            ("up_proj", "dense_h_to_4h"),
            ("down_proj", "dense_4h_to_h"),
        ],
        ..Family::new(&["chatglm"], layers::chatglm)
    },
    Family { ties_head: true, learns_positions: true, ..Family::new(&["opt"], layers::opt) },
    Family {
        renames: &[("gate_proj", "w1"), ("down_proj", "w2"), ("up_proj", "w3")],
        ..Family::new(&["mixtral", "minimax_m2"], layers::mixtral)
    },
    Family { has_sinks: |_| true, ..Family::new(&["gpt_oss"], layers::gpt_oss) },
    Family::new(&["llama4"], layers::llama4),
    Family::new(&["muse_glimmer"], layers::muse_glimmer),
    Family::new(&["qwen2", "qwen2_vl", "qwen2_5_vl", "qwen2_moe", "qwen3_moe", "qwen3_vl_moe"], layers::qwen),
    Family { defaults: &[("head_dim", 128)], ..Family::new(&["qwen3", "qwen3_vl"], layers::qwen) },
    Family {
        renames: &[
            ("in_proj_qkv", "in_proj_qkvz"),
            ("in_proj_z", "in_proj_qkvz"),
            ("in_proj_a", "in_proj_ba"),
            ("in_proj_b", "in_proj_ba"),
        ],
        ..Family::new(&["qwen3_next"], layers::qwen_hybrid)
    },
    Family::new(&["qwen3_5", "qwen3_5_moe"], layers::qwen_hybrid),
    Family { ties_head: true, defaults: &[("head_dim", 256)], ..Family::new(&["gemma"], layers::llama) },
    Family {
        ties_head: true,
        defaults: &[("head_dim", 256), ("sliding_window", 4096), ("sliding_window_pattern", 2)],
        ..Family::new(&["gemma2"], layers::gemma)
    },
    Family {
        ties_head: true,
        defaults: &[
            ("vocab_size", 262_208),
            ("num_attention_heads", 8),
            ("num_key_value_heads", 4),
            ("head_dim", 256),
            ("max_position_embeddings", 131_072),
            ("sliding_window", 4096),
            ("sliding_window_pattern", 6),
        ],
        ..Family::new(&["gemma3"], layers::gemma)
    },
    Family { ties_head: true, ..Family::new(&["gemma4"], layers::gemma4) },
    Family::new(&["glm4_moe", "glm4v_moe"], layers::glm_moe),
    Family::new(
        &["deepseek_v2", "deepseek_v3", "deepseek_v32", "kimi_k2", "glm_moe_dsa", "glm4_moe_lite"],
        layers::deepseek,
    ),
    Family { has_sinks: |_| true, ..Family::new(&["deepseek_v4"], layers::deepseek_v4) },
    Family::new(&["nemotron_h"], layers::nemotron_h),
    Family {
        renames: &[
            ("gate_proj", "input_linear"),
            ("up_proj", "input_linear"),
            ("down_proj", "output_linear"),
        ],
        ..Family::new(&["granitemoehybrid"], layers::granite_hybrid)
    },
];
