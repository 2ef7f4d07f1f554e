//! The roofline of a server that does not exist yet.

use crate::engine::vllm::defaults;
pub use crate::engine::vllm::startup::memory::WORKING_MEMORY;
use crate::engine::vllm::startup::splits_heads;
use crate::model::step::{Demands, Machine, Workload};
use crate::model::typical::Pace;
use crate::serving::Version;
use crate::units::{Bytes, Seconds, Tokens, TokensPerSecond};

/// The largest tensor-parallel size that is ever proposed.
pub const MOST_GPUS: u32 = 64;
/// vLLM's defaults. Which one a GPU gets is no limit of the GPU's, so a ceiling takes the best.
const TOKEN_BUDGETS: [f64; 3] = [2048.0, 8192.0, 16384.0];

#[derive(Clone, Copy, Debug)]
pub struct Requests {
    pub concurrency: f64,
    pub prompt: Tokens,
    pub output: Tokens,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub machine: Machine,
    pub requests: Requests,
    pub fit: Fit,
}

#[derive(Clone, Copy, Debug)]
pub enum Fit {
    Fits(Outlook),
    /// The least tensor-parallel size that holds the model and one request, if there is one.
    Needs(Option<u32>),
}

#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    /// Requests that the cache holds.
    pub capacity: f64,
    /// At the concurrency asked for, or as much of it as fits.
    pub asked: Point,
    pub fullest: Point,
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub batch: f64,
    pub tpot_floor: Seconds,
    pub tpot_expected: Seconds,
    pub ceiling: TokensPerSecond,
    pub expected: TokensPerSecond,
}

impl Plan {
    pub fn new(machine: Machine, requests: Requests) -> Self {
        let fits = |machine: &Machine| {
            cache_memory(machine) >= machine.cache_held(requests.prompt + requests.output)
        };
        let fit = if fits(&machine) {
            let context = requests.prompt + requests.output / 2.0;
            let capacity =
                (cache_memory(&machine) / machine.cache_held(context).max(Bytes(1.0))).floor().max(1.0);
            let at = |batch| point(&machine, requests, batch);
            Fit::Fits(Outlook {
                capacity,
                asked: at(requests.concurrency.min(capacity)),
                fullest: at(capacity),
            })
        } else {
            let mut sizes = (1..=MOST_GPUS).filter(|size| splits_heads(&machine.model, *size));
            // Other sizes may divide the heads, but seldom every matrix as well.
            Fit::Needs(sizes.find(|&size| {
                size.is_power_of_two() && fits(&Machine { tensor_parallel: size, ..machine.clone() })
            }))
        };
        Self { machine, requests, fit }
    }
}

pub fn cache_memory(machine: &Machine) -> Bytes {
    machine.usable_memory() - machine.weights_per_gpu() - WORKING_MEMORY
}

fn point(machine: &Machine, requests: Requests, batch: f64) -> Point {
    let limits = defaults::limits(Version::NEWEST, &machine.gpu.name, machine.gpu.memory);
    let workload = Workload {
        context: requests.prompt + requests.output / 2.0,
        prefill_per_token: requests.prompt / requests.output,
        computed_prompt: requests.prompt,
        prefill_context: requests.prompt / 2.0,
        token_budget: limits.token_budget.unwrap_or(defaults::SMALLEST_TOKEN_BUDGET),
        drafts: 0.0,
        tokens_per_step: 1.0,
    };
    let pace = Pace::typical(machine);
    let typical = |step: &Demands| pace.time(step);
    let ceiling = |budget| {
        machine.throughput(&Workload { token_budget: Tokens(budget), ..workload }, batch, Demands::floor)
    };
    let seen = machine.costs(&workload).steps(batch, workload.prefill_seen_in(batch));
    Point {
        batch,
        // Requests that start together can all be through prefill before any of them decodes.
        tpot_floor: seen.plain.floor(),
        tpot_expected: seen.mean(typical),
        ceiling: TOKEN_BUDGETS.map(ceiling).into_iter().fold(TokensPerSecond(0.0), TokensPerSecond::max),
        expected: machine.throughput(&workload, batch, typical),
    }
}
