//! A GPU's rated limits, from `catalog/gpus.toml`.

use serde::{Deserialize, Deserializer};

use super::format::Precision;
use crate::units::{Bytes, BytesPerSecond, DollarsPerHour, FlopsPerSecond, Known, Megahertz, Origin, Watts};

const CATALOG: &str = include_str!(concat!(env!("OUT_DIR"), "/gpus.json"));

/// A type of GPU, with the figures of its data sheet.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    pub name: String,
    #[serde(rename = "memory_gib", deserialize_with = "from_gib")]
    pub memory: Bytes,
    /// The GPU shares its memory with the host, which needs a part of it too.
    #[serde(default)]
    pub unified_memory: bool,
    #[serde(rename = "bandwidth_gbs", deserialize_with = "from_gbs")]
    pub bandwidth: BytesPerSecond,
    pub link: Link,
    #[serde(rename = "boost_mhz")]
    pub boost_clock: Option<Megahertz>,
    #[serde(rename = "power_w")]
    pub rated_power: Option<Watts>,
    /// `None` for AMD.
    pub compute_capability: Option<f64>,
    pub price: Option<RentalPrice>,
    /// Where the figures come from.
    pub source: String,
    pub(super) reported_as: Vec<String>,
    #[serde(default)]
    pub(super) nicknames: Vec<String>,
    #[serde(default)]
    pub(super) pci_ids: Vec<String>,
    teraflops: Teraflops,
}

/// The connection to the other GPUs of a host.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub kind: LinkKind,
    /// The bandwidth in each direction.
    #[serde(default, rename = "gbs", deserialize_with = "from_gbs")]
    pub bandwidth: BytesPerSecond,
}

/// What connects the GPUs of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkKind {
    Pcie,
    /// NVLink or Infinity Fabric.
    Fabric,
    /// An integrated GPU, which has no peers.
    None,
}

/// What a cloud charged for one GPU on a date.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RentalPrice {
    #[serde(rename = "usd_per_hour")]
    pub per_hour: DollarsPerHour,
    pub date: String,
    pub source: String,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Teraflops {
    bits16: f64,
    fp8: Option<f64>,
    int8: Option<f64>,
    fp4: Option<f64>,
}

impl Gpu {
    /// The catalog's price for `count` of these GPUs.
    pub fn price_of(&self, count: u32) -> Option<Known<DollarsPerHour>> {
        Origin::Catalog.of(self.price.as_ref().map(|price| price.per_hour * f64::from(count)))
    }

    /// This card with an NVLink bridge. No reading tells which bridge joins them, so it takes the
    /// fastest there is, NVLink 4: a floor may be too low, but never too high.
    pub fn bridged(self) -> Self {
        let bridge = Link { kind: LinkKind::Fabric, bandwidth: BytesPerSecond(450e9) };
        Self { link: if self.link.kind == LinkKind::Pcie { bridge } else { self.link }, ..self }
    }

    /// The dense peak FLOPS. Without a unit for `precision`, vLLM widens the weights and works in 16 bits.
    pub fn peak(&self, precision: Precision) -> FlopsPerSecond {
        let Teraflops { bits16, fp8, int8, fp4 } = self.teraflops;
        let native = match precision {
            Precision::Bits16 => None,
            Precision::Fp8 => fp8,
            Precision::Int8 => int8,
            Precision::Fp4 => fp4,
        };
        FlopsPerSecond(native.unwrap_or(bits16) * 1e12)
    }
}

pub fn gpus() -> Vec<Gpu> {
    serde_json::from_str(CATALOG).expect("the tests parse the built-in GPU catalog")
}

fn from_gib<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    Ok(Bytes::GIB * f64::deserialize(deserializer)?)
}

fn from_gbs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BytesPerSecond, D::Error> {
    Ok(BytesPerSecond(f64::deserialize(deserializer)? * 1e9))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::gpu_named;

    #[test]
    fn a_missing_unit_falls_back_to_the_16_bit_peak() {
        let h100 = gpu_named("H100 SXM").unwrap();
        assert_eq!(h100.peak(Precision::Fp8), FlopsPerSecond(1979e12));
        assert_eq!(h100.peak(Precision::Fp4), FlopsPerSecond(989e12));

        let a100 = gpu_named("A100 SXM 80GB").unwrap();
        assert_eq!(a100.peak(Precision::Fp8), FlopsPerSecond(312e12));
        assert_eq!(a100.peak(Precision::Int8), FlopsPerSecond(624e12));
    }

    #[test]
    fn every_entry_is_complete() {
        for gpu in gpus() {
            let figures = [gpu.memory.0, gpu.bandwidth.0, gpu.peak(Precision::Bits16).0];
            assert!(figures.iter().all(|figure| *figure > 1e9), "{}", gpu.name);
            assert_eq!(gpu.link.kind == LinkKind::None, gpu.link.bandwidth.0 == 0.0, "{}", gpu.name);
            assert!(gpu.unified_memory || gpu.link.kind != LinkKind::None, "{}", gpu.name);
            assert!(!gpu.source.is_empty() && !gpu.reported_as.is_empty(), "{}", gpu.name);
        }
    }
}
