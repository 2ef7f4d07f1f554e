//! Which format a checkpoint stores each matrix in.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::patterns::ModulePatterns;
use super::settings::{self, Settings, whole_number};
use crate::catalog::format::WeightFormat;

const SKIP_LISTS: [&str; 4] = ["ignore", "exclude_modules", "modules_to_not_convert", "ignored_layers"];

#[derive(Default)]
pub struct Quantization {
    skipped: ModulePatterns,
    /// Formats for the modules that the config names. The first match wins.
    targeted: Vec<(WeightFormat, ModulePatterns)>,
    /// The format of the layers' matrices that no pattern names.
    otherwise: WeightFormat,
    pub fp8_kv: bool,
    pub method: Option<String>,
}

impl Quantization {
    /// Like vLLM, reads the side file only where the config itself declares nothing.
    pub fn read(settings: &Settings, side_file: Option<&str>) -> Result<Self> {
        let declared =
            ["quantization_config", "compression_config"].map(|key| settings.get_at_any_level(key));
        if let Some(config) = declared.into_iter().flatten().next() {
            return Self::declared(config, settings);
        }
        // MLX builds use this key, and vLLM cannot load them.
        ensure!(settings.get_at_any_level("quantization").is_none(), "this quantization is not understood");
        let Some(text) = side_file else { return Ok(Self::default()) };
        let config = settings::parse(text).context("hf_quant_config.json is not a JSON object")?;
        Self::declared(&Value::Object(config), settings)
    }

    pub fn is_declared(&self) -> bool {
        self.otherwise != WeightFormat::Bits16 || !self.targeted.is_empty()
    }

    pub fn format_of(&self, path: &str) -> WeightFormat {
        self.named_format(path).unwrap_or(self.otherwise)
    }

    /// The head is quantized only where the config asks for it by name.
    pub fn head_format(&self) -> WeightFormat {
        self.named_format("lm_head").unwrap_or_default()
    }

    fn named_format(&self, path: &str) -> Option<WeightFormat> {
        if self.skipped.matches(path) {
            return Some(WeightFormat::Bits16);
        }
        self.targeted.iter().find(|(_, targets)| targets.matches(path)).map(|(format, _)| *format)
    }

    fn declared(config: &Value, settings: &Settings) -> Result<Self> {
        let method = config["quant_method"].as_str().or(config["producer"]["name"].as_str());
        let config = config.get("quantization").unwrap_or(config);
        let method = method.or(config.get("quant_algo").map(|_| "modelopt"));
        let method = method.context("the quantization config has no quant_method")?.to_lowercase();

        let skipped = ModulePatterns::new(SKIP_LISTS.iter().flat_map(|key| strings(&config[key])))?;
        let mut quantization = Self { skipped, method: Some(method.clone()), ..Self::default() };
        match method.as_str() {
            "fp8" | "fbgemm_fp8" => quantization.fp8(config, settings)?,
            "mxfp8" => quantization.otherwise = WeightFormat::Mxfp8,
            "mxfp4" => quantization.target(WeightFormat::Mxfp4, "experts")?,
            "awq" => quantization.otherwise = integer(config, "bits", config["zero_point"] != false)?,
            "gptq" => quantization.gptq(config)?,
            "auto-round" | "auto_round" | "intel/auto-round" => quantization.auto_round(config)?,
            "compressed-tensors" | "compressed_tensors" => quantization.compressed_tensors(config)?,
            modelopt if modelopt.starts_with("modelopt") => quantization.modelopt(config)?,
            other => bail!("the quantization method {other:?} is not understood"),
        }
        Ok(quantization)
    }

    fn target(&mut self, format: WeightFormat, pattern: &str) -> Result<()> {
        match self.targeted.iter_mut().find(|(known, _)| *known == format) {
            Some((_, targets)) => targets.add(pattern)?,
            None => self.targeted.push((format, ModulePatterns::new([pattern])?)),
        }
        Ok(())
    }

    fn fp8(&mut self, config: &Value, settings: &Settings) -> Result<()> {
        self.otherwise = WeightFormat::Fp8;
        // DeepSeek-V4 declares its 4-bit experts outside the quantization config.
        match settings.text("expert_dtype").or(config["expert_dtype"].as_str()) {
            None | Some("fp8") => Ok(()),
            Some("fp4") => self.target(WeightFormat::Mxfp4, "experts"),
            Some(other) => bail!("the expert_dtype {other:?} is not understood"),
        }
    }

    fn gptq(&mut self, config: &Value) -> Result<()> {
        self.otherwise = integer(config, "bits", config["sym"] == false)?;
        if config["lm_head"] == true {
            self.target(self.otherwise, "lm_head")?;
        }
        for rule in config["dynamic"].as_object().into_iter().flat_map(|rules| rules.keys()) {
            let skipped =
                rule.strip_prefix("-:").context("GPTQ with per-layer bit widths is not understood")?;
            self.skipped.add(&format!("re:{skipped}"))?;
        }
        if let Some(stages) = config["modules_in_block_to_quantize"].as_array() {
            let format = std::mem::take(&mut self.otherwise);
            for module in stages.iter().flat_map(|stage| strings(stage).chain(stage.as_str())) {
                self.target(format, module)?;
            }
        }
        Ok(())
    }

    fn auto_round(&mut self, config: &Value) -> Result<()> {
        for (module, own) in config["extra_config"].as_object().into_iter().flatten() {
            // vLLM treats a key with any of these characters as a regex, and searches the whole path for it.
            let is_regex = module.contains(|c| r"*+?^$()[]{}|\".contains(c));
            let pattern = if is_regex { format!("re:.*(?:{module})") } else { module.clone() };
            match auto_round_format(config, own)? {
                WeightFormat::Bits16 => self.skipped.add(&pattern)?,
                format => self.target(format, &pattern)?,
            }
        }
        let format = auto_round_format(config, &Value::Null)?;
        let blocks = &config["block_name_to_quantize"];
        let blocks: Vec<_> =
            strings(blocks).chain(blocks.as_str()).flat_map(|list| list.split(',')).collect();
        // Numbered blocks are single layers. Others are whole stacks of layers, including the decoder's.
        if !blocks.is_empty() && blocks.iter().all(|block| block.ends_with(|c: char| c.is_ascii_digit())) {
            self.targeted.push((format, ModulePatterns::new(blocks)?));
        } else {
            self.otherwise = format;
        }
        Ok(())
    }

    fn compressed_tensors(&mut self, config: &Value) -> Result<()> {
        let sparsity = config["sparsity_config"]["format"].as_str();
        ensure!(sparsity.is_none_or(|format| format == "dense"), "sparse weights are not understood");
        self.fp8_kv = config["kv_cache_scheme"]["num_bits"] == 8;
        for group in config["config_groups"].as_object().into_iter().flat_map(|groups| groups.values()) {
            if group["weights"].is_null() {
                continue;
            }
            let format = scheme_format(&group["weights"], &group["input_activations"])?;
            for target in strings(&group["targets"]) {
                match target {
                    "Linear" => self.otherwise = format,
                    pattern => self.target(format, pattern)?,
                }
            }
        }
        Ok(())
    }

    fn modelopt(&mut self, config: &Value) -> Result<()> {
        let kv_algorithm = config["kv_cache_quant_algo"].as_str().or(config["kv_cache_scheme"].as_str());
        self.fp8_kv = config["kv_cache_scheme"]["num_bits"] == 8
            || kv_algorithm.is_some_and(|algorithm| algorithm.eq_ignore_ascii_case("fp8"));
        if config["quant_algo"] != "MIXED_PRECISION" {
            self.otherwise = modelopt_format(config)?;
            return Ok(());
        }
        let layers = config["quantized_layers"].as_object().context("the config has no quantized_layers")?;
        layers.iter().try_for_each(|(module, scheme)| self.target(modelopt_format(scheme)?, module))
    }
}

/// The format of a module whose `own` settings override the config's.
fn auto_round_format(config: &Value, own: &Value) -> Result<WeightFormat> {
    let setting = |key| own.get(key).unwrap_or(&config[key]);
    let packing = config["packing_format"].as_str().unwrap_or("auto_round:auto_gptq");
    let data_type = config["data_type"].as_str().unwrap_or("int");
    Ok(match (data_type, setting("bits").as_u64()) {
        (_, Some(16..)) => WeightFormat::Bits16,
        ("int", _) if packing.starts_with("auto_round") => {
            let scheme = json!({ "bits": setting("bits"), "group_size": setting("group_size") });
            integer(&scheme, "bits", packing.contains("awq") || setting("sym") == false)?
        }
        ("fp" | "fp8", Some(8)) => WeightFormat::Fp8,
        (_, Some(8)) if data_type.starts_with("mx_fp") => WeightFormat::Mxfp8,
        (_, Some(4)) if data_type.starts_with("mx_fp") => WeightFormat::Mxfp4,
        _ => bail!("AutoRound's {data_type:?} packed as {packing:?} is not understood"),
    })
}

fn modelopt_format(scheme: &Value) -> Result<WeightFormat> {
    let algorithm = scheme["quant_algo"].as_str().context("the quantization config has no quant_algo")?;
    Ok(match algorithm.to_uppercase().as_str() {
        "FP8" | "FP8_PER_CHANNEL_PER_TOKEN" | "FP8_PB_WO" => WeightFormat::Fp8,
        "MXFP8" => WeightFormat::Mxfp8,
        "NVFP4" => WeightFormat::Nvfp4,
        "W4A16_NVFP4" => WeightFormat::Nvfp4WeightOnly,
        _ => bail!("the quantization algorithm {algorithm:?} is not understood"),
    })
}

/// The format of one compressed-tensors group.
fn scheme_format(weights: &Value, activations: &Value) -> Result<WeightFormat> {
    let bits = |scheme: &Value| scheme["num_bits"].as_u64();
    let activation_bits = bits(activations).filter(|bits| *bits < 16);
    Ok(match (weights["type"].as_str(), bits(weights), weights["group_size"].as_u64(), activation_bits) {
        (Some("float"), Some(8), Some(32), Some(8)) => WeightFormat::Mxfp8,
        (Some("float"), Some(8), _, Some(8)) => WeightFormat::Fp8,
        (Some("float"), Some(8), _, None) => WeightFormat::Fp8WeightOnly,
        (Some("float"), Some(4), Some(16), Some(4)) => WeightFormat::Nvfp4,
        (Some("float"), Some(4), Some(16), None) => WeightFormat::Nvfp4WeightOnly,
        (Some("float"), Some(4), Some(32), Some(_)) => WeightFormat::Mxfp4,
        (Some("float"), Some(4), Some(32), None) => WeightFormat::Mxfp4WeightOnly,
        (Some("int"), Some(8), _, Some(8)) => WeightFormat::Int8,
        (Some("int"), _, _, None) => integer(weights, "num_bits", weights["symmetric"] == false)?,
        _ => bail!("this compressed-tensors scheme is not understood"),
    })
}

fn integer(scheme: &Value, bits_key: &str, zero_points: bool) -> Result<WeightFormat> {
    let group = match &scheme["group_size"] {
        whole_rows if whole_rows.is_null() || whole_rows == -1 => None,
        size => Some(whole_number("group_size", size, 8, 1 << 16)?),
    };
    let bits = whole_number(bits_key, &scheme[bits_key], 2, 8)?;
    Ok(WeightFormat::IntWeightOnly { bits, group, zero_points })
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
