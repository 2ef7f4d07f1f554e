//! A scrape of dcgm-exporter, as one reading for each GPU or MIG slice.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::sample::GpuReading;
use crate::units::{Bytes, Celsius, Joules, Megahertz, Watts};
use crate::{engine, exposition};

/// DCGM marks a missing reading with a number just under 2^31, or with one from 2^47 on.
/// Real bytes and hertz lie between the two.
const BLANK_32_BIT: Range<f64> = 2_147_483_632.0..2_147_483_648.0;
const BLANK_64_BIT: f64 = 140_737_488_355_328.0;
/// A share can pass 1 by rounding. One above this is a missing-reading marker that was converted from percent.
const LARGEST_SHARE: f64 = 2.0;

const PREFIX: &str = "DCGM_FI_";
const PERCENT: f64 = 100.0;
const PER_MIB: f64 = 1.0 / Bytes::MIB.0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quantity {
    Busy,
    SmActivity,
    MemoryActivity,
    Clock,
    MaxClock,
    ThrottleReasons,
    Temperature,
    Power,
    PowerLimit,
    Energy,
    LinkTraffic,
    Used,
    Free,
    Reserved,
    Capacity,
}

/// The fields to read, each with the divisor to a [`GpuReading`]'s unit. Of a quantity's fields, the first that has a
/// reading is taken. Release 4.9 renamed most, and its names end in their unit.
const FIELDS: &[(&str, Quantity, f64)] = &[
    ("DEV_GPU_UTIL_RATIO", Quantity::Busy, 1.0),
    ("DEV_GPU_UTIL", Quantity::Busy, PERCENT),
    // A MIG slice has only the `PROF_` fields.
    ("PROF_GR_ENGINE_UTIL_RATIO", Quantity::Busy, 1.0),
    ("PROF_GR_ENGINE_ACTIVE", Quantity::Busy, 1.0),
    ("PROF_SM_UTIL_RATIO", Quantity::SmActivity, 1.0),
    ("PROF_SM_ACTIVE", Quantity::SmActivity, 1.0),
    ("PROF_DRAM_UTIL_RATIO", Quantity::MemoryActivity, 1.0),
    ("PROF_DRAM_ACTIVE", Quantity::MemoryActivity, 1.0),
    ("DEV_MEMORY_UTIL_RATIO", Quantity::MemoryActivity, 1.0),
    ("DEV_MEM_COPY_UTIL", Quantity::MemoryActivity, PERCENT),
    ("DEV_SM_CLOCK_HERTZ", Quantity::Clock, 1e6),
    ("DEV_SM_CLOCK", Quantity::Clock, 1.0),
    ("DEV_SM_MAX_CLOCK_HERTZ", Quantity::MaxClock, 1e6),
    ("DEV_MAX_SM_CLOCK", Quantity::MaxClock, 1.0),
    ("DEV_CLOCKS_EVENT_REASONS", Quantity::ThrottleReasons, 1.0),
    ("DEV_CLOCK_THROTTLE_REASONS", Quantity::ThrottleReasons, 1.0),
    ("DEV_GPU_TEMP_CELSIUS", Quantity::Temperature, 1.0),
    ("DEV_GPU_TEMP", Quantity::Temperature, 1.0),
    ("DEV_BOARD_POWER_WATTS", Quantity::Power, 1.0),
    ("DEV_POWER_USAGE", Quantity::Power, 1.0),
    ("DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS", Quantity::PowerLimit, 1.0),
    ("DEV_ENFORCED_POWER_LIMIT", Quantity::PowerLimit, 1.0),
    ("DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS", Quantity::PowerLimit, 1.0),
    ("DEV_POWER_MGMT_LIMIT", Quantity::PowerLimit, 1.0),
    ("DEV_GPU_ENERGY_JOULES_TOTAL", Quantity::Energy, 1.0),
    ("DEV_TOTAL_ENERGY_CONSUMPTION", Quantity::Energy, 1e3),
    ("DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", Quantity::LinkTraffic, 1.0),
    ("DEV_NVLINK_BANDWIDTH_TOTAL", Quantity::LinkTraffic, 1.0),
    ("PROF_NVLINK_TX_BYTES", Quantity::LinkTraffic, 1.0),
    ("DEV_FB_USED_BYTES", Quantity::Used, 1.0),
    ("DEV_FB_USED", Quantity::Used, PER_MIB),
    ("DEV_FB_FREE_BYTES", Quantity::Free, 1.0),
    ("DEV_FB_FREE", Quantity::Free, PER_MIB),
    ("DEV_FB_RESERVED_BYTES", Quantity::Reserved, 1.0),
    ("DEV_FB_RESERVED", Quantity::Reserved, PER_MIB),
    ("DEV_FB_CAPACITY_BYTES", Quantity::Capacity, 1.0),
];

/// What an exporter says of who uses a GPU.
#[derive(Clone, Debug, Default)]
pub struct DcgmLabels {
    /// The GPU's index on its host.
    pub index: Option<String>,
    pub pod: Option<String>,
    /// The name of the pod or of its container mentions an engine, such as vLLM.
    pub mention_an_engine: bool,
}

struct Entry {
    name: Option<String>,
    sliced: bool,
    labels: DcgmLabels,
    /// The readings, keyed by their field's index in `FIELDS`.
    values: BTreeMap<usize, f64>,
}

/// The names of all the series that are read.
pub fn names() -> impl Iterator<Item = String> {
    FIELDS.iter().map(|(field, ..)| format!("{PREFIX}{field}"))
}

pub fn has_a_reading(body: &str) -> bool {
    entries(body).values().any(|entry| !entry.values.is_empty())
}

pub fn parse(body: &str) -> impl Iterator<Item = (GpuReading, DcgmLabels)> {
    entries(body).into_iter().map(|(id, entry)| (entry.reading(id), entry.labels))
}

/// Parses a scrape by GPU. A field that is not in `FIELDS` still gives the GPU's name.
fn entries(body: &str) -> BTreeMap<String, Entry> {
    let mut gpus = BTreeMap::new();
    for line in exposition::lines(body) {
        let Some(field) = line.name.strip_prefix(PREFIX) else { continue };
        let Some((labels, value)) = line.parse() else { continue };
        // Azure's Prometheus gives the names of labels in lower case.
        let label = |name: &str| {
            labels.get(name).or_else(|| labels.get(&name.to_lowercase())).filter(|value| !value.is_empty())
        };
        let Some(gpu) = label("UUID").or_else(|| label("gpu")) else { continue };
        // The slices of a GPU all carry its UUID.
        let id = label("GPU_I_ID").map_or_else(|| gpu.to_string(), |slice| format!("{gpu}/{slice}"));
        let entry = gpus.entry(id).or_insert_with(|| Entry {
            name: label("modelName").map(String::from),
            sliced: label("GPU_I_PROFILE").is_some(),
            labels: DcgmLabels {
                index: label("gpu").map(String::from),
                pod: label("pod").map(String::from),
                mention_an_engine: ["pod", "container"].into_iter().filter_map(label).any(|name| {
                    engine::KINDS.iter().any(|kind| name.contains(&kind.spelling().engine.to_lowercase()))
                }),
            },
            values: BTreeMap::new(),
        });
        let is_blank = BLANK_32_BIT.contains(&value) || !(0.0..BLANK_64_BIT).contains(&value);
        let place = FIELDS.iter().position(|(name, ..)| *name == field).filter(|_| !is_blank);
        entry.values.extend(place.map(|place| (place, value / FIELDS[place].2)));
    }
    gpus
}

impl Entry {
    fn all(&self, quantity: Quantity) -> impl Iterator<Item = f64> {
        self.values.iter().filter(move |(place, _)| FIELDS[**place].1 == quantity).map(|(_, value)| *value)
    }

    fn reading(&self, id: String) -> GpuReading {
        use Quantity::*;
        let first = |quantity| self.all(quantity).next();
        let share = |quantity| Some(self.all(quantity).find(|share| *share < LARGEST_SHARE)?.min(1.0));
        let sum = || Some(first(Used)? + first(Free)? + first(Reserved).unwrap_or(0.0));
        GpuReading {
            id,
            name: self.name.clone(),
            pci_id: None,
            memory_total: first(Capacity).or_else(sum).map(Bytes),
            memory_used: first(Used).map(Bytes),
            busy: share(Busy),
            sm_activity: share(SmActivity),
            memory_activity: share(MemoryActivity),
            sm_clock: first(Clock).map(Megahertz),
            max_sm_clock: first(MaxClock).map(Megahertz),
            throttle_reasons: first(ThrottleReasons).map(|reasons| reasons as u64),
            temperature: first(Temperature).map(Celsius),
            power: first(Power).map(Watts),
            power_limit: first(PowerLimit).map(Watts),
            energy: first(Energy).map(Joules),
            // Zero NVLink traffic proves nothing: the link may be idle, and GPUs without one report zero too.
            fabric: self.all(LinkTraffic).any(|traffic| traffic > 0.0).then_some(true),
            sliced: self.sliced,
        }
    }
}
