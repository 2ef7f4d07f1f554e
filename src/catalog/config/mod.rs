//! Reading a model's shape from its Hugging Face `config.json`.
//!
//! A config says little about how its numbers are used, so reading an unknown one like a Llama could give a
//! plausible and wrong roofline. Beside the [`families`], only what is [`plain`] is accepted.

mod families;
mod layers;
mod patterns;
mod plain;
mod quantization;
mod settings;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, ensure};

use self::families::Family;
use self::layers::parts::LayerPart;
use self::quantization::Quantization;
use self::settings::Settings;
use super::block::{LayerBlock, SharedSizes};
use super::format::WeightFormat;
use super::model::{BlockGroup, Model};

const MOST_LAYERS: u32 = 1024;
const MOST_PARAMETERS: f64 = 1e14;

impl Model {
    /// `hf_quant_config_json` is the side file in which older ModelOpt builds declare their format.
    pub fn from_config(name: &str, config_json: &str, hf_quant_config_json: Option<&str>) -> Result<Self> {
        let root = settings::parse(config_json).context("config.json is not a JSON object")?;
        let mut settings = Settings::of_text_model(&root);
        let family = Family::of(&settings)?;
        (settings.synonyms, settings.defaults) = (family.synonyms, family.defaults);
        ensure!(settings.get("per_layer_config").is_none(), "per-layer overrides are not understood");
        let quantization = Quantization::read(&settings, hf_quant_config_json)?;

        let tied_head = settings.flag("tie_word_embeddings").unwrap_or(family.ties_head);
        let max_context = settings.max_context()?;
        let is_gemma_vision =
            root.get("model_type").is_some_and(|kind| kind == "gemma3" || kind == "paligemma");
        let mut model = Self {
            name: name.to_owned(),
            layers: settings.size("num_hidden_layers")?,
            hidden: settings.size("hidden_size")?,
            attention_heads: settings.size("num_attention_heads")?,
            max_context,
            attention_sinks: (family.has_sinks)(&settings),
            sees_whole_images: is_gemma_vision
                || settings.text("use_bidirectional_attention") == Some("vision"),
            quant_method: quantization.method.clone(),
            aliases: Vec::new(),
            vocabulary: settings.size("vocab_size")?,
            tied_head,
            learned_positions: max_context.filter(|_| family.learns_positions).unwrap_or(0),
            head_format: if tied_head { WeightFormat::Bits16 } else { quantization.head_format() },
            fp8_kv: quantization.fp8_kv,
            float32: false,
            blocks: Vec::new(),
        };
        ensure!(model.layers <= MOST_LAYERS, "{} layers is not plausible", model.layers);

        for layer in 0..model.layers {
            for part in (family.layer)(&settings, layer)? {
                let group = stored(part, layer, model.sizes(), family, &quantization);
                add(&mut model.blocks, group);
            }
        }
        ensure!(model.text_parameters() <= MOST_PARAMETERS, "the sizes add up to an implausibly large model");
        ensure!(
            model.is_quantized() || !quantization.is_declared(),
            "the quantization config names none of the model's layers"
        );
        Ok(model)
    }
}

/// One block with the format of each of its matrices.
fn stored(
    (module, block): LayerPart,
    layer: u32,
    sizes: SharedSizes,
    family: &Family,
    quantization: &Quantization,
) -> BlockGroup {
    // vLLM needs a layer's experts in one format, so the first gives the format of all.
    let expert = if matches!(block, LayerBlock::Experts(_)) { ".0" } else { "" };
    let format_of = |matrix| {
        let matrix = family.checkpoint_name(matrix);
        quantization.format_of(&format!("model.layers.{layer}.{module}{expert}.{matrix}").replace("..", "."))
    };
    let formats: Vec<_> =
        block.matrices(sizes).into_iter().map(|(name, _)| (name, format_of(name))).collect();
    let uses = |format: &WeightFormat| formats.iter().filter(|(_, other)| other == format).count();
    let format = formats.iter().map(|(_, format)| *format).max_by_key(uses).unwrap_or_default();
    let others = formats.into_iter().filter(|(_, other)| *other != format);
    let except = others.map(|(name, format)| (name.to_owned(), format)).collect();
    BlockGroup { count: 1, format, except, block }
}

fn add(groups: &mut Vec<BlockGroup>, new: BlockGroup) {
    let is_alike = |old: &&mut BlockGroup| {
        (&old.block, old.format, &old.except) == (&new.block, new.format, &new.except)
    };
    match groups.iter_mut().find(is_alike) {
        Some(old) => old.count += new.count,
        None => groups.push(new),
    }
}
