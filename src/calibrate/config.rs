//! The [`Config`] of an observed server.

use crate::catalog::{self, Gpu, Model};
use crate::observe::Observation;
use crate::observe::deployment::Unidentified;
use crate::serving::{Config, Counter, KvType};

/// Stand-ins for a GPU or a model that was not read. The priors are then so wide that only their proportions matter.
const STAND_IN_GPU: &str = "H100 SXM";
const STAND_IN_MODEL: &str = "meta-llama/Llama-3.1-8B-Instruct";

/// Why the performance model does not apply to a server, which then has no ceiling.
#[derive(Clone, Debug, PartialEq)]
pub enum NotModelled {
    Unidentified(Unidentified),
    TensorParallelUnread,
    KvTypeUnknown,
    WeightsOffloaded,
    NotJudged,
    NoWorkload,
    /// The measurement is impossible for this GPU and model, so one of the two was misidentified.
    Contradicted,
}

/// The observed server's config. Fails unless every setting that matters is known.
pub fn config_of(observation: &Observation) -> Result<Config, NotModelled> {
    let gpu = observation.deployment.gpu.clone().map_err(NotModelled::Unidentified)?.value;
    observation.setup.tensor_parallel.ok_or(NotModelled::TensorParallelUnread)?;
    config_on(
        observation,
        gpu,
        observation.deployment.model.clone().map_err(NotModelled::Unidentified)?.value,
    )
}

pub fn config_with_stand_ins(observation: &Observation) -> Option<Config> {
    let deployment = &observation.deployment;
    let gpu = deployment.gpu().cloned().or_else(|| catalog::gpu_named(STAND_IN_GPU).ok())?;
    let model = deployment.model().cloned().or_else(|| catalog::model_named(STAND_IN_MODEL))?;
    config_on(observation, gpu, model).ok()
}

/// The observed server on `gpu`, if it ran `model` in at most 16 bits and with all its weights on the GPU.
pub fn well_run_config(observation: &Observation, gpu: Gpu, model: &Model) -> Option<Config> {
    let (setup, model) = (&observation.setup, model.clone().with_dtype("auto"));
    let kv_bytes = setup.kv_type.unwrap_or(KvType::Bits16).bytes_per_element(Some(&model));
    setup.unjudged.is_none().then(|| with_settings(observation, gpu, model, kv_bytes))
}

fn config_on(observation: &Observation, gpu: Gpu, model: Model) -> Result<Config, NotModelled> {
    let setup = &observation.setup;
    if setup.unjudged.is_some() {
        return Err(NotModelled::NotJudged);
    }
    if setup.offloaded_weights.is_some() {
        return Err(NotModelled::WeightsOffloaded);
    }
    let kv_bytes = observation.facts().kv_bytes_per_element().ok_or(NotModelled::KvTypeUnknown)?;
    Ok(with_settings(observation, gpu, model, kv_bytes))
}

fn with_settings(observation: &Observation, gpu: Gpu, model: Model, kv_bytes_per_element: f64) -> Config {
    let (setup, total) = (&observation.setup, &observation.server.total);
    Config {
        gpu,
        model,
        engines: setup.engines,
        tensor_parallel: setup.tensor_parallel.map_or(1, |size| size.value),
        data_parallel: setup.data_parallel_ranks,
        expert_parallel: setup.expert_parallel,
        context_parallel: setup.context_parallel,
        kv_bytes_per_element,
        kv_size: setup.kv_size,
        kv_offload: setup.kv_offload,
        seats: setup.seats.map(|seats| seats.value),
        token_budget: setup.token_budget_or_smallest(),
        scheduling: setup.scheduling,
        caches_prefixes: setup.prefix_caching.is_none_or(|on| on.value) || total.prefix_hits() > Some(0.0),
        speculates: total.counts[Counter::DraftTokens] > Some(0.0),
        has_cuda_graphs: setup.has_cuda_graphs,
        largest_graph: setup.largest_graph,
    }
}
