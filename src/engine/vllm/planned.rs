//! A server that does not exist yet, as the newest release would run it.

use super::defaults::{self, NEWEST};
use super::flag::Flag;
use super::statements::Statements;
use super::{cache, setup};
use crate::catalog::{Gpu, Model};
use crate::engine::planned;
use crate::serving::{Config, Edit, FlagValue, Obstacle, PlannedFlags, SMALLEST_TOKEN_BUDGET, ServerFacts};

pub fn config(gpu: Gpu, model: Model, flags: &PlannedFlags) -> anyhow::Result<Config> {
    let token_budget =
        defaults::limits(NEWEST, &gpu.name, gpu.memory).token_budget.unwrap_or(SMALLEST_TOKEN_BUDGET);
    let config = planned::config(gpu, model, flags, cache::kv_type(&flags.kv_type.to_lowercase()))?;
    planned::refuse(obstacle(&config, flags))?;
    Ok(Config { token_budget, ..config })
}

fn obstacle(config: &Config, flags: &PlannedFlags) -> Option<Obstacle> {
    let setup = setup::resolve(Statements { version: Some(NEWEST.to_string()), ..Statements::default() }, 1);
    let server = ServerFacts::planned(&setup, config);
    let values = [
        (Flag::TensorParallelSize, Some(&*flags.tensor_parallel.to_string())),
        (Flag::EnableExpertParallel, flags.expert_parallel.then_some("")),
        (Flag::Dtype, Some(flags.dtype)),
        (Flag::KvCacheDtype, Some(flags.kv_type)),
        // With a 16-bit checkpoint, the method stands for a build of it that is quantized that way.
        (Flag::Quantization, flags.quantization.filter(|_| config.model.quant_method.is_some())),
    ]
    .map(|(flag, value)| {
        Some(Edit { flag: flag.name().into(), from: None, to: Some(FlagValue::new(value?.to_lowercase())) })
    });
    server.obstacle(&values.into_iter().flatten().collect::<Vec<_>>())
}
