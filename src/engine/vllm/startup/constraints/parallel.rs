//! How many ranks and API servers there can be. From `config/model.py`, `config/parallel.py` and
//! `entrypoints/cli/serve.py`.

use super::{Constraint, Outcome};
use crate::catalog::Model;
use crate::engine::vllm::flag::Flag;
use crate::engine::vllm::startup::Kind::{Futile, Refused, Unsure};
use crate::engine::vllm::startup::Platform;
use crate::engine::vllm::startup::config::Config;

pub const LORA_UPDATING: &str = "VLLM_ALLOW_RUNTIME_LORA_UPDATING";
const RUST_FRONT_END: &str = "VLLM_USE_RUST_FRONTEND";

pub const ALL: &[Constraint] = &[
    the_gpus_divide_the_heads,
    context_ranks_divide_the_gpus,
    context_ranks_share_a_head,
    other_hosts_keep_their_ranks,
    one_api_server_updates_lora,
    api_servers_are_started,
];

/// Whether tensor parallelism can give each of `gpus` whole heads. With too few KV heads it copies them.
pub fn splits_heads(model: &Model, gpus: u32) -> bool {
    model.attention_heads.is_multiple_of(gpus)
        && model.kv_heads().all(|heads| heads.is_multiple_of(gpus) || gpus.is_multiple_of(heads))
}

/// Why this server has one API server, whatever its flags say.
fn keeps_one_api_server(config: &Config, on: Platform) -> Option<String> {
    let name = Flag::ApiServerCount.name();
    if config.flags.setup.is_started_as_module() {
        Some(format!("only `vllm serve` takes {name}, and this server was started as a Python module"))
    } else if config.flags.setup.has_rust_front_end
        || on.since(22, 0) && config.flags.is_enabled_by_variable(RUST_FRONT_END) == Some(true)
    {
        Some(format!("the Rust front end ignores {name}"))
    } else {
        (config.flags.switch(Flag::EnableElasticEp) == Some(true))
            .then(|| format!("elastic expert parallelism ignores {name}"))
    }
}

fn the_gpus_divide_the_heads(config: &Config, _: Platform) -> Outcome {
    let (Some(model), gpus) = (config.start.model, config.parallel.tensor) else { return Ok(()) };
    Refused.unless(splits_heads(model, gpus), || match model.kv_heads().next() {
        Some(heads) if model.attention_heads.is_multiple_of(gpus) => {
            format!("{gpus} GPUs do not divide the model's {heads} KV heads")
        }
        _ => format!("{gpus} GPUs do not divide the model's {} attention heads", model.attention_heads),
    })
}

fn context_ranks_divide_the_gpus(config: &Config, _: Platform) -> Outcome {
    let (tensor, context) = (config.parallel.tensor, config.parallel.context);
    Refused.unless(tensor.is_multiple_of(context), || {
        let (whole, part) = (Flag::TensorParallelSize.name(), Flag::DecodeContextParallelSize.name());
        format!("{whole} {tensor} must be a multiple of {part} {context}")
    })
}

fn context_ranks_share_a_head(config: &Config, on: Platform) -> Outcome {
    let (tensor, context, name) =
        (config.parallel.tensor, config.parallel.context, Flag::DecodeContextParallelSize.name());
    if context == 1 || !on.since(11, 1) {
        return Ok(());
    }
    let Some(model) = config.start.model else {
        let moves = config.flags.moves(Flag::TensorParallelSize)
            || config.flags.moves(Flag::DecodeContextParallelSize);
        return Unsure.unless(!moves, || format!("{name} depends on the model's heads. Give --model"));
    };
    model.kv_heads().filter(|heads| *heads > 0).try_for_each(|heads| {
        Refused.unless(context <= tensor / heads && (model.attention_heads / heads).is_multiple_of(context), || {
            format!("{name} {context} needs that many GPUs for each of the model's {heads} KV heads, and must divide their queries")
        })
    })
}

fn other_hosts_keep_their_ranks(config: &Config, _: Platform) -> Outcome {
    let moves = config.flags.moves(Flag::TensorParallelSize) || config.flags.moves(Flag::DataParallelSize);
    match config.parallel.placed_by {
        Some(flag) if moves && !config.flags.moves(flag) => Err(Unsure.because(format!(
            "{} places the ranks, and would have to change with their number",
            flag.name()
        ))),
        _ => Ok(()),
    }
}

fn one_api_server_updates_lora(config: &Config, on: Platform) -> Outcome {
    let parallel = &config.parallel;
    let implied = parallel.data > 1 && on.since(15, 0) && parallel.placed_by.is_none();
    let has_several = parallel.api_servers.map_or(implied, |count| count > 1.0);
    Refused.unless(!on.updates_lora || !has_several || keeps_one_api_server(config, on).is_some(), || {
        let why = if parallel.api_servers.is_some() {
            ""
        } else {
            ", and data parallelism starts one for each engine"
        };
        format!("{LORA_UPDATING} allows only one API server{why}")
    })
}

fn api_servers_are_started(config: &Config, on: Platform) -> Outcome {
    if !config.flags.moves(Flag::ApiServerCount) || config.parallel.api_servers <= Some(1.0) {
        return Ok(());
    }
    for flag in [Flag::EnableFaultTolerance, Flag::DataParallelMultiPortExternalLb] {
        Refused.unless(config.flags.switch(flag) != Some(true), || {
            format!("{} allows only one API server", flag.name())
        })?;
    }
    keeps_one_api_server(config, on).map_or(Ok(()), |reason| Err(Futile.because(reason)))
}
