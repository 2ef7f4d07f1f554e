//! How weights are stored, and which arithmetic unit multiplies them.

use std::fmt;

use serde::Deserialize;

use crate::units::Bytes;

/// The unit a matrix product runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Bits16,
    Fp8,
    Int8,
    Fp4,
}

/// How a matrix is stored. Weight-only formats are widened on the fly and multiplied in 16 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum WeightFormat {
    #[default]
    #[serde(rename = "16-bit")]
    Bits16,
    Fp8,
    Fp8WeightOnly,
    Mxfp8,
    Int8,
    Nvfp4,
    Nvfp4WeightOnly,
    Mxfp4,
    Mxfp4WeightOnly,
    /// AWQ, GPTQ and the like. Each `group` of weights shares a 16-bit scale; without one a whole
    /// row does, which costs next to nothing.
    IntWeightOnly {
        bits: u32,
        group: Option<u32>,
        zero_points: bool,
    },
}

impl WeightFormat {
    /// The format behind a value of vLLM's `--quantization`. `None` for methods such as
    /// `compressed-tensors`, where only the checkpoint can tell.
    pub fn named(vllm_quantization_value: &str) -> Option<Self> {
        let int4 = |zero_points| Self::IntWeightOnly { bits: 4, group: Some(128), zero_points };
        Some(match vllm_quantization_value.to_lowercase().replace('-', "_").as_str() {
            "fp8" | "fp8_per_tensor" | "fp8_per_block" | "fp8_per_channel" => Self::Fp8,
            "fbgemm_fp8" | "ptpc_fp8" | "modelopt" => Self::Fp8,
            "mxfp8" | "modelopt_mxfp8" => Self::Mxfp8,
            "nvfp4" | "modelopt_fp4" => Self::Nvfp4,
            "nvfp4_weight_only" => Self::Nvfp4WeightOnly,
            "mxfp4" | "gpt_oss_mxfp4" => Self::Mxfp4,
            "awq" | "awq_marlin" | "auto_awq" => int4(true),
            "gptq" | "gptq_marlin" | "auto_gptq" => int4(false),
            _ => return None,
        })
    }

    /// The format that a checkpoint's name gives, as `Qwen3-14B-AWQ` does.
    pub fn in_name(model: &str) -> Option<Self> {
        let name = super::model_lookup::last_part(model.trim_end_matches('/')).to_lowercase();
        let words: Vec<_> = name.split(['-', '_', '.']).collect();
        let has = |any: &[&str]| any.iter().any(|word| words.contains(word));
        match () {
            () if has(&["unquantized", "dequantized", "bf16"]) => None,
            () if has(&["w8a8"]) && !has(&["fp8"]) => Some(Self::Int8),
            () if has(&["int8", "8bit", "w8a16"]) => {
                Some(Self::IntWeightOnly { bits: 8, group: Some(128), zero_points: false })
            }
            () => words.iter().rev().find_map(|word| match *word {
                "int4" | "4bit" | "w4a16" => Self::named("gptq"),
                word => Self::named(word),
            }),
        }
    }

    /// Whether both formats store the same type of number, whatever their groups and however they are multiplied.
    pub(super) fn is_variant_of(self, other: Self) -> bool {
        match (self, other) {
            (Self::Fp8WeightOnly | Self::Mxfp8, Self::Fp8)
            | (Self::Nvfp4 | Self::Nvfp4WeightOnly, Self::Nvfp4 | Self::Nvfp4WeightOnly)
            | (Self::Mxfp4 | Self::Mxfp4WeightOnly, Self::Mxfp4 | Self::Mxfp4WeightOnly) => true,
            (Self::IntWeightOnly { bits, .. }, Self::IntWeightOnly { bits: wanted, .. }) => bits == wanted,
            _ => self == other,
        }
    }

    /// The bits per weight, including scales and zero points.
    fn bits_per_weight(self) -> f64 {
        match self {
            Self::Bits16 => 16.0,
            Self::Fp8 | Self::Fp8WeightOnly | Self::Int8 => 8.0,
            Self::Mxfp8 => 8.0 + 8.0 / 32.0,
            Self::Nvfp4 | Self::Nvfp4WeightOnly => 4.0 + 8.0 / 16.0,
            Self::Mxfp4 | Self::Mxfp4WeightOnly => 4.0 + 8.0 / 32.0,
            Self::IntWeightOnly { bits, group, zero_points } => {
                let bits = f64::from(bits);
                let per_group = if zero_points { 16.0 + bits } else { 16.0 };
                bits + group.map_or(0.0, |group| per_group / f64::from(group))
            }
        }
    }

    pub(super) fn bytes(self, parameters: f64) -> Bytes {
        Bytes(parameters * self.bits_per_weight() / 8.0)
    }

    pub fn precision(self) -> Precision {
        match self {
            Self::Fp8 | Self::Mxfp8 => Precision::Fp8,
            Self::Int8 => Precision::Int8,
            Self::Nvfp4 | Self::Mxfp4 => Precision::Fp4,
            Self::Bits16 | Self::IntWeightOnly { .. } => Precision::Bits16,
            Self::Fp8WeightOnly | Self::Nvfp4WeightOnly | Self::Mxfp4WeightOnly => Precision::Bits16,
        }
    }
}

/// Whether this value of vLLM's `--dtype` means float32.
pub fn is_float32(dtype: &str) -> bool {
    ["float32", "float"].iter().any(|name| dtype.eq_ignore_ascii_case(name))
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bits16 => f.pad("16-bit"),
            Self::Fp8 | Self::Fp8WeightOnly => f.pad("fp8"),
            Self::Mxfp8 => f.pad("mxfp8"),
            Self::Int8 => f.pad("int8"),
            Self::Nvfp4 | Self::Nvfp4WeightOnly => f.pad("nvfp4"),
            Self::Mxfp4 | Self::Mxfp4WeightOnly => f.pad("mxfp4"),
            Self::IntWeightOnly { bits, .. } => f.pad(&format!("int{bits}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scales_count_towards_the_size_and_weight_only_formats_compute_in_16_bits() {
        for (name, bits, precision) in [
            ("fp8_per_tensor", 8.0, Precision::Fp8),
            ("modelopt_fp4", 4.5, Precision::Fp4),
            ("nvfp4_weight_only", 4.5, Precision::Bits16),
            ("mxfp4", 4.25, Precision::Fp4),
            ("AWQ", 4.15625, Precision::Bits16),
            ("gptq_marlin", 4.125, Precision::Bits16),
        ] {
            let format = WeightFormat::named(name).unwrap();
            assert_eq!((format.bits_per_weight(), format.precision()), (bits, precision), "{name}");
        }
    }

    #[test]
    fn a_container_method_names_no_format() {
        assert_eq!(WeightFormat::named("compressed-tensors"), None);
    }
}
