//! The step model of the server in front of us: the roofline as a prior, bent to what was measured.

use super::load::Load;
use crate::catalog::{self, LinkKind};
use crate::ceiling::NoCeiling;
use crate::model::belief::{Belief, Measurement};
use crate::model::step::Machine;
use crate::model::typical::{FACTORS, Factor, Factors, Pace};
use crate::observe::Observation;
use crate::observe::deployment::Unknown;
use crate::observe::window::Activity;
use crate::units::{Seconds, Tokens};

/// Stand in for what is not known, with priors so wide that only their proportions are left.
const STAND_IN_GPU: &str = "H100 SXM";
const STAND_IN_MODEL: &str = "meta-llama/Llama-3.1-8B-Instruct";
/// Contexts and routing are known only as means, so even a long stretch is off by about this much.
const STRETCH_ERROR: f64 = 0.02;
/// Stretches of one run share their errors, so more of them would add certainty and no knowledge.
const MOST_STRETCHES: usize = 16;
/// A prompt is counted when it ends, perhaps in the stretch after its work. This many in a stretch
/// keep that small.
const PROMPTS_PER_STRETCH: f64 = 8.0;

#[derive(Clone, Debug)]
pub struct StepModel {
    pub machine: Machine,
    pub belief: Belief,
    pub knows_gpu: bool,
    pub knows_model: bool,
}

impl StepModel {
    /// Learns from `earlier` runs of the same model on the same GPU too.
    pub fn of(observation: &Observation, earlier: &[&Observation]) -> Result<Self, NoCeiling> {
        let machine = machine_or_stand_in(observation)?;
        let (knows_gpu, knows_model) =
            (Machine::gpus_of(observation).is_ok(), observation.deployment.model.is_ok());
        let load = Load::of_busiest(observation).ok_or(NoCeiling::NoWorkload)?;
        let identity = |run: &Observation| (run.setup.model.clone(), run.deployment.gpu_name.clone());
        let runs: Vec<_> = (earlier.iter().copied())
            .filter(|run| identity(run) == identity(observation) && run.doubt().is_none())
            .chain([observation])
            .filter_map(|run| Some((run, machine_or_stand_in(run).ok()?)))
            .collect();
        let measurements: Vec<_> =
            runs.iter().flat_map(|(run, machine)| measurements(run, machine)).collect();
        let belief = prior(&machine, &load, knows_gpu, knows_model).given(&measurements);
        Ok(Self { machine, belief, knows_gpu, knows_model })
    }

    pub fn pace(&self) -> Pace {
        Pace::new(&self.machine, &self.belief.mean)
    }
}

fn machine_or_stand_in(observation: &Observation) -> Result<Machine, NoCeiling> {
    let deployment = &observation.deployment;
    let gpu = deployment.gpu().cloned().or_else(|| catalog::gpu_named(STAND_IN_GPU).ok());
    let model = deployment.model().cloned().or_else(|| catalog::model_named(STAND_IN_MODEL));
    let (gpu, model) = gpu.zip(model).ok_or(NoCeiling::Unknown(Unknown::GpuUnread))?;
    Machine::serving(observation, gpu, model, observation.setup.tensor_parallel.map_or(1, |size| size.value))
}

/// Deviations of the logarithms: 0.1 is a tenth either way, and 0.7 a factor of two.
fn prior(machine: &Machine, load: &Load, knows_gpu: bool, knows_model: bool) -> Belief {
    let deviation = |factor| match factor {
        // GPUs differ tenfold in bandwidth, and models more than that in size.
        Factor::Speed if !(knows_gpu && knows_model) => 1.5,
        // Clocks and cooling.
        Factor::Speed => 0.1,
        // Measured kernels reach 0.7 to 0.9 of bandwidth.
        Factor::Weights => 0.1,
        Factor::Cache if !knows_model => 0.8,
        Factor::Cache => 0.15,
        // GPUs have from 40 to 420 operations for each byte of bandwidth, and experts fewer still.
        Factor::Arithmetic if !(knows_gpu && knows_model) => 0.6,
        // Measured kernels reach 0.45 to 0.9 of the peak.
        Factor::Arithmetic => 0.25,
        Factor::Quantized => 0.12,
        // Without peer-to-peer transfers, PCIe runs at a fraction of its rate.
        Factor::Link if matches!(machine.gpu.link.kind, LinkKind::Pcie) || !knows_gpu => 0.7,
        Factor::Link => 0.3,
        // These follow the host's CPU and the version.
        Factor::PerLayer | Factor::PerRequest | Factor::Overlap => 0.6,
        // From a look-up of n-grams to a drafter that takes longer than the model: a thousandfold.
        Factor::Drafting => 1.5,
        Factor::Launch => 0.35,
        // vLLM's own estimate of its activations and graphs takes part.
        Factor::Memory => 0.1,
    };
    let mut mean = Factors::default();
    if let Some(capacity) = load.capacity.filter(|_| !knows_model) {
        // Weights take from a fifth to four fifths of memory, so a full pool is about their size.
        let full = machine.costs(&load.workload).demands(capacity, Tokens(0.0));
        mean.0[Factor::Cache as usize] = (full.weights / full.cache).ln();
    }
    Belief::independent(mean, FACTORS.map(deviation))
}

/// The GPU's time per step in each stretch of the run. Stretches differ in batch, context and
/// prefill, which is what tells the factors apart.
fn measurements<'a>(run: &Observation, machine: &'a Machine) -> Vec<Measurement<'a>> {
    let (mut measurements, host_share) = (Vec::new(), Load::host_share(run));
    let loaded: Vec<_> =
        run.engines.iter().filter_map(|engine| Some((engine, Load::of(&engine.total, run)?))).collect();
    for &(engine, whole) in loaded.iter().step_by(loaded.len().div_ceil(MOST_STRETCHES).max(1)) {
        let prompt_time = prompt_time(machine, &whole);
        let by_prompts = (engine.total.duration / (prompt_time * PROMPTS_PER_STRETCH)) as usize;
        let stretches = by_prompts.min(MOST_STRETCHES / run.engines.len()).max(1);
        for windows in engine.windows.chunks(engine.windows.len().div_ceil(stretches).max(1)) {
            let stretch = Activity::total(windows);
            let Some(load) = Load::of(&stretch, run) else { continue };
            let steps = machine.costs(&load.workload).steps(load.batch, load.prefill_per_step());
            // Where the load comes and goes, scrapes tell the busy time only to about one of their intervals.
            let edges =
                if load.occupied < 1.0 { 1.0 / (load.occupied * stretch.occupied.count()) } else { 0.0 };
            measurements.push(Measurement {
                value: (load.step_time().0 * (1.0 - host_share)).ln(),
                deviation: STRETCH_ERROR.hypot(prompt_time / stretch.duration / 2.0).hypot(edges),
                model: Box::new(move |factors| {
                    let pace = Pace::new(machine, factors);
                    steps.mean(|step| pace.time(step)).0.ln()
                }),
            });
        }
    }
    measurements
}

/// About what one prompt adds to the steps that carry it.
fn prompt_time(machine: &Machine, load: &Load) -> Seconds {
    let pace = Pace::typical(machine);
    let with = |prompt| pace.time(&machine.costs(&load.workload).demands(load.batch, prompt));
    with(load.workload.computed_prompt) - with(Tokens(0.0))
}
