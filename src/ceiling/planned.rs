//! The ceiling of a server that does not exist yet.

use crate::model::efficiency::Factors;
use crate::model::memory::{Ledger, splits_heads, usable_memory};
use crate::model::{Calibration, predict};
use crate::serving::{Config, Requests};
use crate::units::{Bytes, DollarsPerHour, Known, Origin, Seconds, Tokens, TokensPerSecond};

/// The largest tensor-parallel size that is ever proposed.
pub const MOST_GPUS: u32 = 64;
/// The usual defaults. Which one a GPU gets is no limit of the GPU's, so a ceiling takes the best.
const TOKEN_BUDGETS: [f64; 3] = [2048.0, 8192.0, 16384.0];

/// The traffic that a server is planned for.
#[derive(Clone, Copy, Debug)]
pub struct PlannedLoad {
    pub concurrency: f64,
    pub prompt: Tokens,
    pub output: Tokens,
}

/// What a planned server would hold and deliver.
#[derive(Clone, Debug)]
pub struct PlannedCeiling {
    pub config: Config,
    pub load: PlannedLoad,
    pub fit: Fit,
    /// The price of all its GPUs.
    pub price: Option<Known<DollarsPerHour>>,
}

/// Whether the model and one request fit the GPUs.
#[derive(Clone, Copy, Debug)]
pub enum Fit {
    Fits(PlannedFit),
    TooLarge(Shortage),
}

/// Of a server that fits.
#[derive(Clone, Copy, Debug)]
pub struct PlannedFit {
    /// On each GPU.
    pub kv_pool: Bytes,
    /// Requests that the pool holds.
    pub capacity: f64,
    /// At the concurrency asked for, or as much of it as fits.
    pub asked: BatchPoint,
    pub fullest: BatchPoint,
}

/// Of a server that does not fit. The bytes are each GPU's.
#[derive(Clone, Copy, Debug)]
pub struct Shortage {
    pub weights: Bytes,
    /// For the engine's own work and one request.
    pub besides_weights: Bytes,
    pub kept_by_host: Bytes,
    /// The least tensor-parallel size that fits, if there is one.
    pub gpus_needed: Option<u32>,
}

/// The bounds at one batch size, beside what a well-run server reaches.
#[derive(Clone, Copy, Debug)]
pub struct BatchPoint {
    pub batch: f64,
    pub tpot_floor: Seconds,
    pub tpot_expected: Seconds,
    pub ceiling: TokensPerSecond,
    pub expected: TokensPerSecond,
}

impl BatchPoint {
    /// Dollars for a million output tokens, at the expected throughput.
    pub fn cost(&self, price: DollarsPerHour) -> f64 {
        price.per_million_tokens_at_one_a_second() / self.expected.0
    }
}

impl PlannedCeiling {
    pub fn new(config: Config, load: PlannedLoad, typed_price: Option<DollarsPerHour>) -> Self {
        let ledger = Ledger::of(&config);
        let (gpu, longest) = (&config.gpu, load.prompt + load.output);
        let fits = |ledger: Ledger| ledger.estimated_pool(gpu) >= ledger.cache_held(longest);
        let fit = if fits(ledger) {
            let (requests, kv_pool) =
                (Requests::of_lengths(load.prompt, load.output), ledger.estimated_pool(gpu));
            let capacity = ledger.requests_in(kv_pool, requests.context).floor().max(1.0);
            let at = |batch| point(&config, requests, batch);
            Fit::Fits(PlannedFit {
                kv_pool,
                capacity,
                asked: at(load.concurrency.min(capacity)),
                fullest: at(capacity),
            })
        } else {
            // Other sizes may divide the heads, but seldom every matrix as well.
            let mut sizes =
                (1..=MOST_GPUS).filter(|size| size.is_power_of_two() && splits_heads(&config.model, *size));
            Fit::TooLarge(Shortage {
                weights: ledger.weights(),
                besides_weights: ledger.working_memory() + ledger.cache_held(longest),
                kept_by_host: gpu.memory - usable_memory(gpu),
                gpus_needed: sizes.find(|size| fits(Ledger { tensor_parallel: *size, ..ledger })),
            })
        };
        let price = Origin::Typed.of(typed_price).or(gpu.price_of(config.gpus()));
        Self { config, load, fit, price }
    }
}

fn point(config: &Config, requests: Requests, batch: f64) -> BatchPoint {
    let workload = requests.in_batch(batch);
    let likely = predict(config, &workload, &Calibration::Steps(Factors::default()));
    let at_best = TOKEN_BUDGETS.map(|budget| {
        predict(
            &Config { token_budget: Tokens(budget), ..config.clone() },
            &workload,
            &Calibration::Datasheet,
        )
    });
    BatchPoint {
        batch,
        // Requests that start together can all be through prefill before any of them decodes.
        tpot_floor: at_best[0].between_tokens_plain,
        tpot_expected: likely.between_tokens,
        ceiling: at_best.iter().map(|best| best.throughput).fold(TokensPerSecond(0.0), TokensPerSecond::max),
        expected: likely.throughput,
    }
}
