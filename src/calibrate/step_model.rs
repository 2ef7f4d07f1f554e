//! The step times of an observed server: a well-run server's as the prior, adjusted to what was measured.

use super::config::config_with_stand_ins;
use super::distribution::{Distribution, Measurement};
use super::load::Load;
use crate::catalog::LinkKind;
use crate::model::Reference;
use crate::model::efficiency::{FACTORS, Factor, Factors, StepTimes};
use crate::model::memory::{Ledger, Pool};
use crate::model::step::TokenCosts;
use crate::observe::window::Activity;
use crate::observe::{ActivitySeries, Basis, Observation};
use crate::serving::{Config, Length};
use crate::stats::Quantiles;
use crate::units::{Bytes, Seconds, Tokens, ratio};

/// The model's error for even a long stretch of a run, since contexts and expert routing are known only as means.
const STRETCH_ERROR: f64 = 0.02;
/// Stretches of one run have correlated errors, so more of them would only overstate the certainty.
const MOST_STRETCHES: usize = 16;
/// A prompt is counted when its prefill ends, which may be in the next stretch. That makes prefill look cheaper
/// than it is, so a stretch is long enough for one prompt to be no more than twice `STRETCH_ERROR` of it.
const PROMPTS_PER_STRETCH: f64 = 0.5 / STRETCH_ERROR;
/// A stretch holds a step more or fewer by chance, which shows as another batch at the same step time. The fit would take
/// that for a step time that does not depend on the batch. This many steps keep it within the error of a stretch.
const STEPS_PER_STRETCH: f64 = 1.0 / STRETCH_ERROR;

/// A server's config, and the factors that fit its step times, with their uncertainty.
#[derive(Clone, Debug)]
pub struct StepModel {
    /// The server's config, with a stand-in for a GPU or a model that is not known.
    pub config: Config,
    pub factors: Distribution,
    pub knows_gpu: bool,
    pub knows_model: bool,
}

impl StepModel {
    /// Fits the model to `observation`, and to any `earlier` runs of the same model on the same GPU.
    pub fn of(observation: &Observation, earlier: &[&Observation]) -> Option<Self> {
        let (config, load) = (config_with_stand_ins(observation)?, Load::of_busiest(observation)?);
        let knows_gpu = observation.deployment.gpu.is_ok() && observation.setup.tensor_parallel.is_some();
        let knows_model = observation.deployment.model.is_ok();
        let identity = |run: &Observation| (run.setup.model.clone(), run.deployment.gpu_name.clone());
        let runs: Vec<_> = (earlier.iter().copied())
            .filter(|run| identity(run) == identity(observation) && run.data_problem().is_none())
            .chain([observation])
            .filter_map(|run| Some((run, config_with_stand_ins(run)?)))
            .collect();
        let measurements: Vec<_> = runs.iter().flat_map(|(run, config)| measurements(run, config)).collect();
        let factors = prior(&config, &load, knows_gpu, knows_model).given(&measurements);
        Some(Self { config, factors, knows_gpu, knows_model })
    }

    /// A well-run server's, for an `observation` that has settings and no activity. `None` unless its model is known.
    pub fn typical(observation: &Observation) -> Option<Self> {
        let config = config_with_stand_ins(observation).filter(|_| observation.deployment.model.is_ok())?;
        let deviations = FACTORS.map(|factor| deviation(factor, &config, true, true));
        let factors = Distribution::independent(Factors::default(), deviations);
        Some(Self { config, factors, knows_gpu: true, knows_model: true })
    }

    /// The server's measured KV pool and host overhead under `load`.
    pub fn reference(&self, observation: &Observation, load: &Load) -> Reference {
        let (setup, ledger, context) = (&observation.setup, Ledger::of(&self.config), load.requests.context);
        let longest = setup.max_context.map_or(context, |length| length.value);
        let is_plausible = |pool: &Bytes| {
            self.knows_gpu && self.knows_model && ledger.requests_in(*pool, context) >= load.running
        };
        // A pool size in bytes is usable only with the real model: a stand-in has other bytes per token.
        let bytes = (setup.kv_pool_bytes.filter(|_| self.knows_model))
            .or(setup.kv_pool.map(|pool| ledger.pool_of_tokens(pool.value, longest)))
            .or(load.capacity.map(|capacity| ledger.cache_held(context) * capacity))
            .or(Some(ledger.estimated_pool(&self.config.gpu)).filter(is_plausible));
        let gpu_memory =
            observation.deployment.gpu_memory.filter(|_| self.knows_model && setup.tensor_parallel.is_some());
        Reference {
            config: self.config.clone(),
            batch: load.batch,
            step_time: load.step_time() / load.steps(&self.config).passes(),
            host_share: Load::host_share(observation),
            pool: bytes.map(|bytes| Pool { bytes, gpu_memory, context }),
            capacity: load.capacity,
            answer_limit: Tokens(0.0),
        }
    }
}

/// The `factors` of a measured server, on the GPU of `config`. `deviations` are a draw of what is that GPU's own.
pub fn on_another_gpu(factors: Factors, config: &Config, deviations: [f64; FACTORS.len()]) -> Factors {
    /// The engine's version and the model stay, and the kernels change. Neither is known to matter more.
    const CORRELATION: f64 = 0.5;
    Factors(FACTORS.map(|factor| match factor {
        Factor::PerRequest | Factor::Launch | Factor::FrontEnd | Factor::Memory | Factor::Drafting => {
            factors[factor]
        }
        _ => {
            let own = deviation(factor, config, true, true) * (1.0 - CORRELATION.powi(2)).sqrt();
            CORRELATION * factors[factor] + own * deviations[factor as usize]
        }
    }))
}

/// The prior for a factor, as a standard deviation of its logarithm: 0.1 is 10% either way, 0.7 a factor of two.
fn deviation(factor: Factor, config: &Config, knows_gpu: bool, knows_model: bool) -> f64 {
    match factor {
        // GPUs differ tenfold in bandwidth, and models more than that in size.
        Factor::Speed if !(knows_gpu && knows_model) => 1.5,
        // Clocks and cooling vary between GPUs of one type.
        Factor::Speed => 0.1,
        // Measured kernels reach 0.7 to 0.9 of bandwidth.
        Factor::Weights => 0.1,
        Factor::Cache if !knows_model => 0.8,
        Factor::Cache => 0.15,
        // GPUs range from 40 to 420 operations per byte of bandwidth, and MoE models do less arithmetic per byte.
        Factor::Arithmetic if !(knows_gpu && knows_model) => 0.6,
        // Measured kernels reach 0.45 to 0.9 of the peak.
        Factor::Arithmetic => 0.25,
        Factor::Quantized => 0.12,
        // Without peer-to-peer transfers, PCIe runs at a fraction of its rate.
        Factor::Link if matches!(config.gpu.link.kind, LinkKind::Pcie) || !knows_gpu => 0.7,
        Factor::Link => 0.3,
        // These depend on the host's CPU and the engine's version.
        Factor::PerLayer | Factor::Overlap => 0.6,
        // Hosts' cores are seldom under half, or over twice, as fast as a typical one.
        Factor::PerRequest => 0.35,
        // Drafting costs vary a thousandfold, from an n-gram look-up to a drafter slower than the model.
        Factor::Drafting => 1.5,
        Factor::Launch => 0.35,
        // The pool also depends on the engine's own estimate of its activations and graphs.
        Factor::Memory => 0.1,
        // It depends on the host's CPU, the tokenizer and, for a benchmark, the network and the client.
        Factor::FrontEnd => 0.7,
    }
}

fn prior(config: &Config, load: &Load, knows_gpu: bool, knows_model: bool) -> Distribution {
    let mut mean = Factors::default();
    if let Some(capacity) = load.capacity.filter(|_| !knows_model) {
        // Weights take from a fifth to four fifths of memory, so a full pool is about their size.
        let full = TokenCosts::new(config, &load.requests).step(capacity, Tokens(0.0));
        mean.0[Factor::Cache as usize] = (full.weights / full.cache).ln();
    }
    Distribution::independent(mean, FACTORS.map(|factor| deviation(factor, config, knows_gpu, knows_model)))
}

/// Measures the GPU's time per step in each stretch (a run of consecutive windows). Stretches differ in batch, context
/// and prefill, which lets the fit tell the factors apart.
fn measurements<'a>(run: &Observation, config: &'a Config) -> Vec<Measurement<'a>> {
    let (mut measurements, host_share) = (Vec::new(), Load::host_share(run));
    let typical = StepTimes::typical(config);
    let computed = |load: Load| {
        Quantiles::of_histogram(run.measured.lengths(Length::ComputedPrompt), load.requests.computed_prompt.0)
    };
    let variation = Load::of_busiest(run).and_then(computed).map_or(0.0, |lengths| lengths.variation());
    let loaded: Vec<_> =
        run.engines.iter().filter_map(|engine| Some((engine, Load::of(&engine.total, run)?))).collect();
    for &(engine, whole) in loaded.iter().step_by(loaded.len().div_ceil(MOST_STRETCHES).max(1)) {
        let prompt_time = prompt_time(config, &whole);
        let by_prompts = (engine.total.duration / (prompt_time * PROMPTS_PER_STRETCH)) as usize;
        let by_steps = (whole.steps_per_second * engine.total.duration.0 / STEPS_PER_STRETCH) as usize;
        let stretches = by_prompts.min(by_steps).min(MOST_STRETCHES / run.engines.len()).max(1);
        // A log's step time is its batch over its throughput, so chance in the one would look like a cost of the other.
        let (stretches, sampling) =
            if run.basis.is_log() { (1, sampling_error(engine)) } else { (stretches, 0.0) };
        for windows in engine.windows.chunks(engine.windows.len().div_ceil(stretches).max(1)) {
            let stretch = Activity::total(windows);
            let Some(mut load) = Load::of(&stretch, run) else { continue };
            // Attention grows with the square of a prompt, so prompts that vary cost more than their mean.
            load.requests.prefill_context += load.requests.computed_prompt * (variation.powi(2) / 2.0);
            let steps = load.steps(config);
            // Under intermittent load, the busy time is known only to about one scrape interval.
            let edges = if load.occupied < 1.0 && run.basis == Basis::Metrics {
                1.0 / (load.occupied * stretch.occupied.count())
            } else {
                0.0
            };
            measurements.push(Measurement {
                value: (load.step_time().0 * (1.0 - host_share)).ln(),
                deviation: STRETCH_ERROR
                    .hypot(prompt_time / stretch.duration / 2.0)
                    .hypot(edges)
                    .hypot(sampling),
                model: Box::new(move |factors| {
                    let times = typical.scaled(factors);
                    steps.mean(|step| times.time(step)).0.ln()
                }),
            });
        }
    }
    measurements
}

/// The relative error of a step time from a log, whose running requests were counted at a few moments.
fn sampling_error(engine: &ActivitySeries) -> f64 {
    let running = engine.total.running;
    // One reading has no spread, and is as uncertain as a count.
    let variance = running.variance().filter(|_| running.count() > 1.0).or(running.mean()).unwrap_or(0.0);
    ratio((variance / running.count()).sqrt(), running.mean().unwrap_or(0.0)).unwrap_or(0.0)
}

/// Estimates the time that one prompt adds to the steps that carry it.
fn prompt_time(config: &Config, load: &Load) -> Seconds {
    let times = StepTimes::typical(config);
    let (costs, prompt) = (TokenCosts::new(config, &load.requests), load.requests.computed_prompt);
    let time = |batch, prompt| times.time(&costs.step(batch, prompt));
    match config.scheduling.prefills_first {
        true => time(0.0, prompt),
        false => time(load.batch, prompt) - time(load.batch, Tokens(0.0)),
    }
}
