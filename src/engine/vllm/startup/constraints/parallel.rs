//! How many ranks and API servers there can be. From `config/model.py`, `config/parallel.py` and
//! `entrypoints/cli/serve.py`.

use super::{Checked, Constraint};
use crate::engine::vllm::flag::Flag;
use crate::engine::vllm::startup::args::EngineArgs;
use crate::engine::vllm::startup::platform::{LORA_UPDATING, Platform};
use crate::model::memory::splits_heads;
use crate::serving::Severity::{Futile, Refused, Unsure};

const RUST_FRONT_END: &str = "VLLM_USE_RUST_FRONTEND";

pub const ALL: &[Constraint] = &[
    the_gpus_divide_the_heads,
    context_ranks_divide_the_gpus,
    context_ranks_share_a_head,
    other_hosts_keep_their_ranks,
    one_api_server_updates_lora,
    api_servers_are_started,
];

/// Why this server has one API server, whatever its flags say.
fn keeps_one_api_server(args: &EngineArgs, on: Platform) -> Option<String> {
    let name = Flag::ApiServerCount.name();
    if args.flags.is_started_as_module() {
        Some(format!("only `vllm serve` takes {name}, and this server was started as a Python module"))
    } else if args.flags.launch.has_rust_front_end
        || on.since(22, 0) && args.flags.is_enabled_by_variable(RUST_FRONT_END) == Some(true)
    {
        Some(format!("the Rust front end ignores {name}"))
    } else {
        (args.flags.switch(Flag::EnableElasticEp) == Some(true))
            .then(|| format!("elastic expert parallelism ignores {name}"))
    }
}

fn the_gpus_divide_the_heads(args: &EngineArgs, _: Platform) -> Checked {
    let (Some(model), gpus) = (args.server.model, args.parallel.tensor) else { return Ok(()) };
    Refused.unless(splits_heads(model, gpus), || match model.kv_heads().next() {
        Some(heads) if model.attention_heads.is_multiple_of(gpus) => {
            format!("{gpus} GPUs do not divide the model's {heads} KV heads")
        }
        _ => format!("{gpus} GPUs do not divide the model's {} attention heads", model.attention_heads),
    })
}

fn context_ranks_divide_the_gpus(args: &EngineArgs, _: Platform) -> Checked {
    let (tensor, context) = (args.parallel.tensor, args.parallel.context);
    Refused.unless(tensor.is_multiple_of(context), || {
        let (whole, part) = (Flag::TensorParallelSize.name(), Flag::DecodeContextParallelSize.name());
        format!("{whole} {tensor} must be a multiple of {part} {context}")
    })
}

fn context_ranks_share_a_head(args: &EngineArgs, on: Platform) -> Checked {
    let (tensor, context, name) =
        (args.parallel.tensor, args.parallel.context, Flag::DecodeContextParallelSize.name());
    if context == 1 || !on.since(11, 1) {
        return Ok(());
    }
    let Some(model) = args.server.model else {
        let moves =
            args.flags.moves(Flag::TensorParallelSize) || args.flags.moves(Flag::DecodeContextParallelSize);
        return Unsure.unless(!moves, || format!("{name} depends on the model's heads. Give --model"));
    };
    model.kv_heads().filter(|heads| *heads > 0).try_for_each(|heads| {
        Refused.unless(context <= tensor / heads && (model.attention_heads / heads).is_multiple_of(context), || {
            format!("{name} {context} needs that many GPUs for each of the model's {heads} KV heads, and must divide their queries")
        })
    })
}

fn other_hosts_keep_their_ranks(args: &EngineArgs, _: Platform) -> Checked {
    let moves = args.flags.moves(Flag::TensorParallelSize) || args.flags.moves(Flag::DataParallelSize);
    match args.parallel.placed_by {
        Some(flag) if moves && !args.flags.moves(flag) => Err(Unsure.because(format!(
            "{} places the ranks, and would have to change with their number",
            flag.name()
        ))),
        _ => Ok(()),
    }
}

fn one_api_server_updates_lora(args: &EngineArgs, on: Platform) -> Checked {
    let parallel = &args.parallel;
    let implied = parallel.data > 1 && on.since(15, 0) && parallel.placed_by.is_none();
    let has_several = parallel.api_servers.map_or(implied, |count| count > 1.0);
    Refused.unless(!on.updates_lora || !has_several || keeps_one_api_server(args, on).is_some(), || {
        let why = if parallel.api_servers.is_some() {
            ""
        } else {
            ", and data parallelism starts one for each engine"
        };
        format!("{LORA_UPDATING} allows only one API server{why}")
    })
}

fn api_servers_are_started(args: &EngineArgs, on: Platform) -> Checked {
    if !args.flags.moves(Flag::ApiServerCount) || args.parallel.api_servers <= Some(1.0) {
        return Ok(());
    }
    for flag in [Flag::EnableFaultTolerance, Flag::DataParallelMultiPortExternalLb] {
        Refused.unless(args.flags.switch(flag) != Some(true), || {
            format!("{} allows only one API server", flag.name())
        })?;
    }
    keeps_one_api_server(args, on).map_or(Ok(()), |reason| Err(Futile.because(reason)))
}
