//! What vLLM's argument parser takes. From `engine/arg_utils.py`.

use super::{Checked, Constraint};
use crate::engine::vllm::startup::args::EngineArgs;
use crate::engine::vllm::startup::platform::Platform;
use crate::serving::Severity::Refused;

pub const ALL: &[Constraint] = &[flags_exist, graph_sizes_agree];

fn flags_exist(args: &EngineArgs, on: Platform) -> Checked {
    args.added.iter().try_for_each(|flag| match (flag.since(), flag.gone()) {
        (Some(since), _) if on.version < since => {
            Err(Refused.because(format!("{} came with vLLM {since}", flag.name())))
        }
        (_, Some(gone)) if on.version >= gone => {
            Err(Refused.because(format!("{} went with vLLM {gone}", flag.name())))
        }
        _ => Ok(()),
    })
}

fn graph_sizes_agree(args: &EngineArgs, _: Platform) -> Checked {
    args.graph_conflict.as_ref().map_or(Ok(()), |reason| Err(Refused.because(reason)))
}
