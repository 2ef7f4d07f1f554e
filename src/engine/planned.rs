//! A server that does not exist yet, as far as it is the same in any engine.

use anyhow::{Context, ensure};

use crate::catalog::{self, Gpu, Model, WeightFormat};
use crate::serving::{Config, KvType, Obstacle, PlannedFlags};

/// `kv_type` is the one that `flags` name, if the engine has it.
pub fn config(
    gpu: Gpu,
    model: Model,
    flags: &PlannedFlags,
    kv_type: Option<KvType>,
) -> anyhow::Result<Config> {
    let mut model = model.with_dtype(flags.dtype);
    if let Some(method) = flags.quantization.filter(|_| !model.is_quantized()) {
        ensure!(!catalog::is_float32(flags.dtype), "--quantization needs a 16-bit --dtype");
        let format = WeightFormat::named(method)
            .with_context(|| format!("no quantization {method}. Try fp8, awq, gptq, nvfp4 or mxfp4"))?;
        model = model.quantized(format);
    }
    let kv_type = kv_type.with_context(|| format!("no KV cache type {}. Try auto or fp8", flags.kv_type))?;
    Ok(Config {
        tensor_parallel: flags.tensor_parallel,
        engines: flags.data_parallel as usize,
        data_parallel: flags.data_parallel,
        expert_parallel: flags.expert_parallel,
        kv_bytes_per_element: kv_type.bytes_per_element(Some(&model)),
        ..Config::new(gpu, model)
    })
}

/// Fails if `obstacle` forbids the server.
pub fn refuse(obstacle: Option<Obstacle>) -> anyhow::Result<()> {
    obstacle.filter(Obstacle::forbids).map_or(Ok(()), |obstacle| Err(obstacle.into()))
}
