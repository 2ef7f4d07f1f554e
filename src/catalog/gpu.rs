//! A GPU's rated limits, from `catalog/gpus.toml`.

use serde::Deserialize;

use super::format::Precision;
use crate::units::{Bytes, BytesPerSecond, DollarsPerHour, FlopsPerSecond, Megahertz, Watts};

const CATALOG: &str = include_str!(concat!(env!("OUT_DIR"), "/gpus.json"));

/// A type of GPU, with the figures of its data sheet.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Entry")]
pub struct Gpu {
    pub name: String,
    pub memory: Bytes,
    /// Its memory is the host's, which needs a part of it too.
    pub unified_memory: bool,
    pub bandwidth: BytesPerSecond,
    pub link: Link,
    pub boost_clock: Option<Megahertz>,
    pub rated_power: Option<Watts>,
    /// `None` for AMD.
    pub compute_capability: Option<f64>,
    pub price: Option<RentalPrice>,
    /// Where the figures come from.
    pub source: String,
    pub(super) reported_names: Vec<String>,
    pub(super) nicknames: Vec<String>,
    pub(super) pci_ids: Vec<String>,
    teraflops: Teraflops,
}

/// The connection to the other GPUs of a host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub kind: LinkKind,
    /// Per direction.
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
    /// This card with an NVLink bridge. No reading tells which bridge joins them, so it takes the
    /// fastest there is, NVLink 4: a floor may be too low, but never too high.
    pub fn bridged(self) -> Self {
        let bridge = Link { kind: LinkKind::Fabric, bandwidth: BytesPerSecond(450e9) };
        Self { link: if self.link.kind == LinkKind::Pcie { bridge } else { self.link }, ..self }
    }

    /// The dense peak. Without a unit for `precision`, vLLM widens the weights and works in 16 bits.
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

/// A GPU in the units that data sheets use.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    reported_as: Vec<String>,
    #[serde(default)]
    nicknames: Vec<String>,
    #[serde(default)]
    pci_ids: Vec<String>,
    compute_capability: Option<f64>,
    memory_gib: f64,
    #[serde(default)]
    unified_memory: bool,
    bandwidth_gbs: f64,
    teraflops: Teraflops,
    link: LinkKind,
    #[serde(default)]
    link_gbs: f64,
    boost_mhz: Option<Megahertz>,
    power_w: Option<Watts>,
    price: Option<RentalPrice>,
    source: String,
}

impl From<Entry> for Gpu {
    fn from(entry: Entry) -> Self {
        Self {
            name: entry.name,
            memory: Bytes::GIB * entry.memory_gib,
            unified_memory: entry.unified_memory,
            bandwidth: BytesPerSecond(entry.bandwidth_gbs * 1e9),
            link: Link { kind: entry.link, bandwidth: BytesPerSecond(entry.link_gbs * 1e9) },
            boost_clock: entry.boost_mhz,
            rated_power: entry.power_w,
            compute_capability: entry.compute_capability,
            price: entry.price,
            source: entry.source,
            reported_names: entry.reported_as,
            nicknames: entry.nicknames,
            pci_ids: entry.pci_ids,
            teraflops: entry.teraflops,
        }
    }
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
            assert!(!gpu.source.is_empty() && !gpu.reported_names.is_empty(), "{}", gpu.name);
        }
    }
}
