//! Each thing that vLLM asks of its flags.
//!
//! One condition to a function: a running server that seems to break one must not excuse another.

pub mod parallel;
pub mod parser;
pub mod pool;
pub mod precision;
pub mod scheduler;
pub mod state;

use super::args::{Cap, EngineArgs};
use super::platform::Platform;
use crate::engine::vllm::flag::Flag;
use crate::serving::Obstacle;
use crate::serving::Severity::{Refused, Unsure};

type Checked = Result<(), Obstacle>;
pub type Constraint = fn(&EngineArgs, Platform) -> Checked;

fn within(value: Option<f64>, what: &str, limit: Cap, flag: Flag) -> Checked {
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

fn fits_a_step(args: &EngineArgs, tokens: Option<f64>, what: &str) -> Checked {
    within(tokens, what, args.scheduler.budget, Flag::MaxNumBatchedTokens)
}
