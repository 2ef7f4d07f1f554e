//! `profile ceiling`: the roofline with no server.

use anyhow::{Context, anyhow};

use crate::catalog::{self, Model, WeightFormat};
use crate::ceiling::plan::{Plan, Requests};
use crate::cli::args::CeilingArgs;
use crate::cli::exit::Failure;
use crate::cli::inputs::{self, ModelChoice};
use crate::engine::vllm::cache;
use crate::engine::vllm::flag::{Flag, Setting};
use crate::engine::vllm::setup::Setup;
use crate::engine::vllm::startup::{Obstacle, Start};
use crate::model::step::Machine;
use crate::report;
use crate::serving::Version;
use crate::units::{Origin, Tokens};

pub fn run(args: &CeilingArgs) -> Result<(), Failure> {
    let gpu = catalog::gpu_named(&args.gpu).map_err(Failure::Usage)?;
    let model = match inputs::find_model(&args.model)? {
        ModelChoice::Listed(model) => *model,
        ModelChoice::Files(files) => {
            Model::from_config(&args.model, &files.config, files.quant_config.as_deref())
                .with_context(|| format!("no ceiling, as {} is not understood", args.model))?
        }
    };
    let machine = machine(args, gpu, model.with_dtype(&args.dtype)).map_err(Failure::Usage)?;
    let listed = machine.gpu.price.as_ref().map(|price| price.per_hour * f64::from(machine.tensor_parallel));
    let price = Origin::Typed.of(args.cost_per_hour).or(Origin::Catalog.of(listed));
    let requests = Requests {
        concurrency: args.concurrency.into(),
        prompt: Tokens(args.prompt_tokens),
        output: Tokens(args.output_tokens),
    };
    let plan = Plan::new(machine, requests);
    Ok(args.output.print(|| report::plan::document(&plan, price), || report::json::ceiling(&plan, price))?)
}

fn machine(args: &CeilingArgs, gpu: catalog::Gpu, mut model: Model) -> anyhow::Result<Machine> {
    if let Some(method) = args.quantization.as_deref().filter(|_| !model.is_quantized()) {
        anyhow::ensure!(!catalog::is_float32(&args.dtype), "--quantization needs a 16-bit --dtype");
        let format = WeightFormat::named(&method.to_lowercase());
        model =
            model
                .quantized(format.ok_or_else(|| {
                    anyhow!("no quantization {method}. Try fp8, awq, gptq, nvfp4 or mxfp4")
                })?);
    }
    let dtype = args.kv_cache_dtype.to_lowercase();
    let kv_bytes_per_element = cache::bytes_per_element(&dtype, Some(&model))
        .ok_or_else(|| anyhow!("no KV cache type {}. Try auto or fp8", args.kv_cache_dtype))?;
    let machine = Machine { gpu, model, tensor_parallel: args.tensor_parallel_size, kv_bytes_per_element };
    match starts(&machine, args, &dtype) {
        Err(obstacle) if obstacle.forbids() => Err(obstacle.into()),
        _ => Ok(machine),
    }
}

/// With the newest release.
fn starts(machine: &Machine, args: &CeilingArgs, kv_dtype: &str) -> Result<(), Obstacle> {
    let mut setup = Setup::default();
    setup.version = Some(Version::NEWEST);
    let start = Start {
        setup: &setup,
        gpu: Some(&machine.gpu),
        gpu_memory: Some(machine.gpu.memory),
        has_unified_memory: machine.gpu.unified_memory,
        model: Some(&machine.model),
        checkpoint: Some(&machine.model),
        kv_bytes_per_element: Some(machine.kv_bytes_per_element),
        has_lora: false,
        is_running: false,
    };
    // With a 16-bit checkpoint, the method stands for a build of it that is quantized that way.
    let method = args.quantization.as_ref().filter(|_| machine.model.quant_method.is_some());
    let changes = [
        setup.change(Flag::TensorParallelSize, Some(&machine.tensor_parallel)),
        setup.change(Flag::Dtype, Some(&args.dtype.to_lowercase())),
        setup.change(Flag::KvCacheDtype, Some(&kv_dtype)),
    ];
    let method = method.map(|method| setup.change(Flag::Quantization, Some(&method.to_lowercase())));
    start.check(&changes.iter().chain(&method).map(Setting::from).collect::<Vec<_>>())
}
