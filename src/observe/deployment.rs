//! Which model runs on which GPUs, and what they cost.

use super::gpu::Telemetry;
use crate::catalog::{self, Gpu, Model, WeightFormat};
use crate::sample::Hints;
use crate::serving::Setup;
use crate::units::{Bytes, DollarsPerHour, Known, Megahertz, Origin, Watts};

/// Why a part of the deployment is not known.
#[derive(Clone, Debug, PartialEq)]
pub enum Unidentified {
    GpuUnread,
    GpuUnlisted(String),
    GpuSliced,
    ModelUnread,
    ModelNotUnderstood(String),
}

/// A `--gpu`, `--model` or `--command` that is ignored, because what was read contradicts it.
#[derive(Clone, Debug, PartialEq)]
pub enum HintConflict {
    Gpu { typed: String, read: String },
    Model,
    CommandWasRead,
    CommandOfOtherEngine,
    CommandOfOtherModel,
}

/// The model and the GPUs of a server, as far as they are known.
#[derive(Clone, Debug)]
pub struct Deployment {
    pub gpu: Result<Known<Gpu>, Unidentified>,
    /// The model as it is served, including any quantization at load time.
    pub model: Result<Known<Model>, Unidentified>,
    /// The model as it is stored. Set only if it is quantized at load time.
    pub checkpoint: Option<Model>,
    /// The GPU's name in the catalog, or else the driver's name for it.
    pub gpu_name: Option<String>,
    /// The memory of one GPU.
    pub gpu_memory: Option<Bytes>,
    /// The GPU shares its memory with the host.
    pub has_unified_memory: bool,
    pub gpu_count: Option<u32>,
    /// The SM clock that one GPU should reach under load.
    pub rated_clock: Option<Known<Megahertz>>,
    /// One GPU's power limit. An operator may have set it below the catalog's figure, which only the driver shows.
    pub power_limit: Option<Known<Watts>>,
    /// The price of all the server's GPUs together.
    pub price: Option<Known<DollarsPerHour>>,
    pub conflicts: Vec<HintConflict>,
}

/// A model's own files, as they were read.
#[derive(Clone, Debug, Default)]
pub struct ModelFiles {
    pub config: Option<String>,
    pub quant_config: Option<String>,
}

/// The files that tell which model is served.
#[derive(Clone, Debug, Default)]
pub struct ModelEvidence {
    /// The files that were found for the server's model.
    pub found: ModelFiles,
    /// The files that the user gave with `--model`.
    pub given: ModelFiles,
}

/// Identifies the GPU. `--gpu` is used only if no GPU from the catalog was read.
pub fn identify_gpu(hints: &Hints, telemetry: Option<&Telemetry>) -> Result<Known<Gpu>, Unidentified> {
    if telemetry.is_some_and(|telemetry| telemetry.sliced) {
        return Err(Unidentified::GpuSliced);
    }
    let reported = telemetry.and_then(|telemetry| telemetry.name.as_ref());
    let by_pci_id = || catalog::gpu_with_pci_id(telemetry?.pci_id.as_ref()?);
    let read = reported.and_then(|name| catalog::gpu_reported_as(name).or_else(by_pci_id));
    let (found, name, origin) = match (&hints.gpu, reported) {
        (Some(typed), _) if read.is_none() => (catalog::gpu_named(typed).ok(), typed, Origin::Typed),
        (_, Some(reported)) => (read, reported, Origin::Driver),
        (_, None) => return Err(Unidentified::GpuUnread),
    };
    let has_fabric = telemetry.and_then(|telemetry| telemetry.own.as_ref()?.fabric) == Some(true);
    origin
        .of(found.map(|gpu| if has_fabric { gpu.bridged() } else { gpu }))
        .ok_or_else(|| Unidentified::GpuUnlisted(name.clone()))
}

impl Deployment {
    pub fn new(
        gpu: Result<Known<Gpu>, Unidentified>,
        setup: &Setup,
        evidence: &ModelEvidence,
        hints: &Hints,
        telemetry: Option<&Telemetry>,
    ) -> Self {
        let listed = gpu.as_ref().ok().map(|gpu| &gpu.value);
        let (stored, model_conflict) = identify_model(setup, evidence, hints);
        let dtype = setup.dtype.as_deref().unwrap_or_default();
        let stored = stored.map(|model| Known { value: model.value.with_dtype(dtype), origin: model.origin });
        let checkpoint =
            stored.clone().ok().filter(|_| setup.quantization.is_some()).map(|model| model.value);
        let model = stored.and_then(|model| as_served(model, setup));
        let gpu_count = setup.gpu_count();
        let slowest = telemetry.and_then(|telemetry| telemetry.own.as_ref()?.slowest);
        // A desktop GPU never sustains the driver's maximum clock, so take the lower of that and the catalog's.
        let boost_clock = listed.and_then(|gpu| gpu.boost_clock);
        let max_clock = slowest
            .and_then(|gpu| gpu.max_sm_clock)
            .filter(|max| boost_clock.is_none_or(|boost| *max <= boost));
        Self {
            rated_clock: Origin::Driver.of(max_clock).or(Origin::Catalog.of(boost_clock)),
            power_limit: Origin::Driver
                .of(slowest.and_then(|gpu| gpu.power_limit))
                .or(Origin::Catalog.of(listed.and_then(|gpu| gpu.rated_power))),
            gpu_name: listed.map(|gpu| gpu.name.clone()).or_else(|| telemetry?.name.clone()),
            gpu_memory: telemetry.and_then(|telemetry| telemetry.memory).or(listed.map(|gpu| gpu.memory)),
            has_unified_memory: has_unified_memory(listed, telemetry),
            gpu_count,
            price: Origin::Typed.of(hints.cost_per_hour).or_else(|| listed?.price_of(gpu_count?)),
            conflicts: gpu_conflict(hints, listed).into_iter().chain(model_conflict).collect(),
            gpu,
            model,
            checkpoint,
        }
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref().ok().map(|gpu| &gpu.value)
    }

    pub fn model(&self) -> Option<&Model> {
        self.model.as_ref().ok().map(|model| &model.value)
    }
}

fn has_unified_memory(listed: Option<&Gpu>, read: Option<&Telemetry>) -> bool {
    // Drivers report no total for a GPU that has no memory of its own, nor for a slice.
    let has_no_total = |read: &Telemetry| {
        let is_one_kind = read.name.is_some() || read.pci_id.is_some();
        is_one_kind && !read.sliced && read.memory.is_none_or(|total| total <= Bytes(0.0))
    };
    read.and_then(|read| read.name.as_deref()).is_some_and(catalog::is_integrated)
        || listed.map_or(read.is_some_and(has_no_total), |gpu| gpu.unified_memory)
}

fn gpu_conflict(hints: &Hints, used: Option<&Gpu>) -> Option<HintConflict> {
    let (typed, read) = (catalog::gpu_named(hints.gpu.as_ref()?).ok()?.name, used?.name.clone());
    (typed != read).then_some(HintConflict::Gpu { typed, read })
}

/// `--model` is used unless the server certainly runs another model.
fn identify_model(
    setup: &Setup,
    evidence: &ModelEvidence,
    hints: &Hints,
) -> (Result<Known<Model>, Unidentified>, Option<HintConflict>) {
    let name = setup.model.as_deref().unwrap_or_default();
    let own = evidence.found.model(name).or_else(|| Origin::Catalog.of(catalog::model_named(name)).map(Ok));
    let listed = Origin::Typed.of(hints.model.as_deref().and_then(catalog::model_named));
    let is_sure = evidence.found.config.is_some() || setup.is_model_certain;
    // What is typed for a quantized build that is not known is mostly the model that it was made from.
    let format = WeightFormat::in_name(name).filter(|_| own.is_none());
    let as_named = |model: Known<Model>| match format {
        Some(format) => Known { value: model.value.quantized(format), ..model },
        None => model,
    };
    match (listed.map(Ok).or_else(|| evidence.given.model(name)).map(|typed| typed.map(as_named)), own) {
        (Some(Ok(typed)), Some(Ok(own))) if is_sure && !may_be_served_as(&own.value, &typed.value) => {
            (Ok(own), Some(HintConflict::Model))
        }
        (typed, own) => (typed.or(own).unwrap_or(Err(Unidentified::ModelUnread)), None),
    }
}

/// Whether `stored` could run as `typed`. A 16-bit checkpoint may be quantized at load time by an unread flag.
fn may_be_served_as(stored: &Model, typed: &Model) -> bool {
    /// Builds of one model differ by this much, in padding and in the small matrices that they leave unquantized.
    const LEEWAY: f64 = 0.02;
    let is_near = |ratio: f64| (ratio - 1.0).abs() <= LEEWAY;
    (stored.layers, stored.hidden) == (typed.layers, typed.hidden)
        && is_near(stored.text_parameters() / typed.text_parameters())
        && (!stored.is_quantized() || is_near(stored.weight_bytes() / typed.weight_bytes()))
}

impl ModelFiles {
    fn model(&self, name: &str) -> Option<Result<Known<Model>, Unidentified>> {
        Some(match Model::from_config(name, self.config.as_ref()?, self.quant_config.as_deref()) {
            Ok(value) => Ok(Known { value, origin: Origin::ModelConfig }),
            Err(reason) => Err(Unidentified::ModelNotUnderstood(format!("{reason:#}"))),
        })
    }
}

fn as_served(mut model: Known<Model>, setup: &Setup) -> Result<Known<Model>, Unidentified> {
    if let Some(method) = setup.quantization.as_ref().filter(|_| !model.value.is_quantized()) {
        let format = WeightFormat::named(&method.value).ok_or_else(|| {
            Unidentified::ModelNotUnderstood(format!("its quantization, {}, is not known", method.value))
        })?;
        model.value = model.value.quantized(format);
    }
    Ok(model)
}
