//! Each thing that vLLM asks of its flags.
//!
//! One condition to a function: a running server that seems to break one must not excuse another.

mod parallel;
mod pool;
mod precision;
mod scheduler;
mod state;

pub use self::parallel::{LORA_UPDATING, splits_heads};
use super::Kind::{Refused, Unsure};
use super::config::{Config, Limit};
use super::{Obstacle, Platform};
use crate::engine::vllm::flag::Flag;

type Outcome = Result<(), Obstacle>;
pub type Constraint = fn(&Config, Platform) -> Outcome;

pub fn all() -> impl Iterator<Item = &'static Constraint> {
    const PARSER: &[Constraint] = &[flags_exist, graph_sizes_agree];
    [PARSER, scheduler::ALL, parallel::ALL, precision::ALL, state::ALL, pool::ALL].into_iter().flatten()
}

fn flags_exist(config: &Config, on: Platform) -> Outcome {
    config.added.iter().try_for_each(|flag| match (flag.since(), flag.gone()) {
        (Some(since), _) if on.version < since => {
            Err(Refused.because(format!("{} came with vLLM {since}", flag.name())))
        }
        (_, Some(gone)) if on.version >= gone => {
            Err(Refused.because(format!("{} went with vLLM {gone}", flag.name())))
        }
        _ => Ok(()),
    })
}

fn graph_sizes_agree(config: &Config, _: Platform) -> Outcome {
    config.graph_conflict.as_ref().map_or(Ok(()), |reason| Err(Refused.because(reason)))
}

fn within(value: Option<f64>, what: &str, limit: Limit, flag: Flag) -> Outcome {
    let (name, most) = (flag.name(), limit.value);
    match value.filter(|value| *value > most) {
        None => Ok(()),
        Some(value) if limit.is_read => {
            Err(Refused.because(format!("{what} {value} must not exceed {name}, which is {most}")))
        }
        Some(value) => {
            Err(Unsure.because(format!("{what} {value} must not exceed {name}, which was not read")))
        }
    }
}

fn fits_a_step(config: &Config, tokens: Option<f64>, what: &str) -> Outcome {
    within(tokens, what, config.scheduler.budget, Flag::MaxNumBatchedTokens)
}
