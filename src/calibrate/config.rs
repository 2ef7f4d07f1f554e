//! The [`Config`] of an observed server.

use crate::catalog::{self, Gpu, Model};
use crate::observe::Observation;
use crate::observe::deployment::Unidentified;
use crate::serving::Config;

/// These stand in for what was not read, with priors so wide that only their proportions are left.
const STAND_IN_GPU: &str = "H100 SXM";
const STAND_IN_MODEL: &str = "meta-llama/Llama-3.1-8B-Instruct";

/// Why the model does not describe a server, which then has no ceiling.
#[derive(Clone, Debug, PartialEq)]
pub enum NotModelled {
    Unidentified(Unidentified),
    TensorParallelUnread,
    KvTypeUnknown,
    WeightsOffloaded,
    NotJudged,
    NoWorkload,
    /// The server did what this GPU and model cannot, so one of them is not what it was taken for.
    Contradicted,
}

/// Where all that matters about the server is known.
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

fn config_on(observation: &Observation, gpu: Gpu, model: Model) -> Result<Config, NotModelled> {
    let setup = &observation.setup;
    if setup.unjudged.is_some() {
        return Err(NotModelled::NotJudged);
    }
    if setup.offloaded_weights.is_some() {
        return Err(NotModelled::WeightsOffloaded);
    }
    Ok(Config {
        gpu,
        model,
        engines: setup.engines,
        tensor_parallel: setup.tensor_parallel.map_or(1, |size| size.value),
        context_parallel: setup.context_parallel,
        kv_bytes_per_element: observation
            .deployment
            .kv_bytes_per_element
            .ok_or(NotModelled::KvTypeUnknown)?,
        kv_size: setup.kv_size,
        seats: setup.seats.map(|seats| seats.value),
        token_budget: setup.token_budget_or_smallest(),
        has_cuda_graphs: setup.has_cuda_graphs,
        largest_graph: setup.largest_graph,
    })
}
