//! `profile ceiling`: the roofline with no server.

use anyhow::Context;

use crate::catalog::{self, Model};
use crate::ceiling::planned::{PlannedCeiling, PlannedLoad};
use crate::cli::args::CeilingArgs;
use crate::cli::exit::RunError;
use crate::cli::inputs::{self, ModelChoice};
use crate::serving::PlannedFlags;
use crate::units::Tokens;
use crate::{engine, report};

pub fn run(args: &CeilingArgs) -> Result<(), RunError> {
    let gpu = catalog::gpu_named(&args.gpu).map_err(RunError::Usage)?;
    let model = match inputs::find_model(&args.model)? {
        ModelChoice::Listed(model) => *model,
        ModelChoice::Files(files) => {
            Model::from_config(&args.model, &files.config, files.quant_config.as_deref())
                .with_context(|| format!("no ceiling, as {} is not understood", args.model))?
        }
    };
    let flags = PlannedFlags {
        tensor_parallel: args.tensor_parallel_size,
        data_parallel: args.data_parallel_size,
        expert_parallel: args.enable_expert_parallel,
        dtype: &args.dtype,
        quantization: args.quantization.as_deref(),
        kv_type: &args.kv_cache_dtype,
    };
    let engine = args.engine.unwrap_or(engine::DEFAULT);
    let config = engine.planned_config(gpu, model, &flags).map_err(RunError::Usage)?;
    let load = PlannedLoad {
        concurrency: args.concurrency.into(),
        prompt: Tokens(args.prompt_tokens),
        output: Tokens(args.output_tokens),
    };
    let plan = PlannedCeiling::new(config, load, args.cost_per_hour);
    args.output.print(
        || report::ceiling::document(&plan, engine.spelling().engine),
        || report::json::ceiling(&plan),
    )?;
    Ok(())
}
