//! How many ranks and API servers there can be. From `config/model.py`, `config/parallel.py` and
//! `entrypoints/cli/serve.py`.

use super::{Constraint, EngineArgs, Flag, Platform};
use crate::engine::obstacles;
use crate::engine::vllm::startup::platform::LORA_UPDATING;
use crate::serving::Obstacle;
use crate::serving::Severity::{Futile, Refused, Unsure};

const RUST_FRONT_END: &str = "VLLM_USE_RUST_FRONTEND";
/// The flags that say which ranks run on this host.
const PLACEMENT: [Flag; 4] =
    [Flag::DataParallelSizeLocal, Flag::DataParallelRank, Flag::DataParallelStartRank, Flag::Nnodes];

pub const ALL: &[Constraint] = &[
    the_gpus_divide_the_heads,
    expert_parallelism_has_experts,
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
    } else if args.flags.launch.stated.has_rust_front_end
        || on.since(22, 0) && args.flags.is_enabled_by_variable(RUST_FRONT_END) == Some(true)
    {
        Some(format!("the Rust front end ignores {name}"))
    } else {
        args.flags.is_on(Flag::EnableElasticEp).then(|| format!("elastic expert parallelism ignores {name}"))
    }
}

fn placed_by(args: &EngineArgs) -> Option<Flag> {
    PLACEMENT.into_iter().find(|&flag| match flag {
        Flag::Nnodes => args.flags.number(flag) > Some(1.0),
        _ => args.flags.text(flag).is_some(),
    })
}

fn the_gpus_divide_the_heads(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    obstacles::undivided_heads(args.server.model?, args.flags.tensor_parallel())
}

fn expert_parallelism_has_experts(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let flag = Flag::EnableExpertParallel;
    Refused.unless(!args.flags.is_on(flag) || args.server.model?.has_experts(), || {
        format!("{} needs a model with experts", flag.name())
    })
}

fn context_ranks_divide_the_gpus(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let (tensor, context) = (args.flags.tensor_parallel(), args.flags.context_parallel());
    Refused.unless(tensor.is_multiple_of(context), || {
        let (whole, part) = (Flag::TensorParallelSize.name(), Flag::DecodeContextParallelSize.name());
        format!("{whole} {tensor} must be a multiple of {part} {context}")
    })
}

fn context_ranks_share_a_head(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let (tensor, context) = (args.flags.tensor_parallel(), args.flags.context_parallel());
    let name = Flag::DecodeContextParallelSize.name();
    if context == 1 || !on.since(11, 1) {
        return None;
    }
    let Some(model) = args.server.model else {
        let moves =
            args.flags.moves(Flag::TensorParallelSize) || args.flags.moves(Flag::DecodeContextParallelSize);
        return Unsure.unless(!moves, || format!("{name} depends on the model's heads. Give --model"));
    };
    model.kv_heads().filter(|heads| *heads > 0).find_map(|heads| {
        Refused.unless(context <= tensor / heads && (model.attention_heads / heads).is_multiple_of(context), || {
            format!("{name} {context} needs that many GPUs for each of the model's {heads} KV heads, and must divide their queries")
        })
    })
}

fn other_hosts_keep_their_ranks(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    let moves = args.flags.moves(Flag::TensorParallelSize) || args.flags.moves(Flag::DataParallelSize);
    let flag = placed_by(args).filter(|flag| moves && !args.flags.moves(*flag))?.name();
    Some(Unsure.because(format!("{flag} places the ranks, and would have to change with their number")))
}

fn one_api_server_updates_lora(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    let engines = args.flags.number_or(Flag::DataParallelSize, Some(args.flags.setup.data_parallel() as f64));
    let implied = engines >= Some(2.0) && on.since(15, 0) && placed_by(args).is_none();
    let (has_several, why) = match args.flags.number(Flag::ApiServerCount) {
        Some(count) => (count > 1.0, ""),
        None => (implied, ", and data parallelism starts one for each engine"),
    };
    Refused.unless(!on.updates_lora || !has_several || keeps_one_api_server(args, on).is_some(), || {
        format!("{LORA_UPDATING} allows only one API server{why}")
    })
}

fn api_servers_are_started(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    if args.flags.number_or(Flag::ApiServerCount, None) <= Some(1.0) {
        return None;
    }
    let exclusive = [Flag::EnableFaultTolerance, Flag::DataParallelMultiPortExternalLb];
    Some(match exclusive.into_iter().find(|flag| args.flags.is_on(*flag)) {
        Some(flag) => Refused.because(format!("{} allows only one API server", flag.name())),
        None => Futile.because(keeps_one_api_server(args, on)?),
    })
}
