use super::{Confidence, Evidence, Finding, NotFired, Rule, Scope};
use crate::ceiling::planned::MOST_GPUS;
use crate::ceiling::time_shares::TimeUse;
use crate::diagnose::candidate::{Candidate, Price};
use crate::model::at_batch;
use crate::model::efficiency::Factors;
use crate::serving::{Change, Config};
use crate::stats::NOISE_FLOOR;
use crate::words::{counted, percent};

pub const RULE: Rule = Rule {
    title: "The link between the GPUs is the limit",
    meaning: "Tensor parallelism's all-reduce takes longer than the split saves, as over PCIe or with a \
        small model. Utilization does not show it, since a waiting GPU counts as busy.",
    fires: "By the calibrated step model, all-reduce takes 25% of the GPUs' time, and smaller replicas on \
        the same GPUs would deliver over 5% more. They must also gain where the link is as fast as usual.",
    remedy: "Lower `{tensor_parallel}` and raise `{data_parallel}` by the same factor, which leaves less KV \
        cache. For a model with experts start separate servers, as data parallelism still spreads the \
        experts.",
    scope: Scope::Server,
    check,
};

/// The least all-reduce share that fires. Below it, even a free link would give only a third more, and smaller replicas
/// lose most of that: each reads all the weights for a part of the batch.
const LARGE_SHARE: f64 = 0.25;

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let setup = evidence.setup;
    let size = setup.tensor_parallel.ok_or("the number of GPUs is not known")?.value;
    require!(size > 1, "each engine has one GPU");
    let share =
        evidence.share_of_gpu_time(TimeUse::Interconnect).ok_or("the GPU or the model is not known")?;
    require!(share >= LARGE_SHARE, "all-reduce is about {} of the GPUs' time", percent(share));

    let helpful: Vec<_> = (1..size.min(MOST_GPUS + 1))
        .filter(|smaller| size.is_multiple_of(*smaller))
        .filter(|smaller| well_run_gain(evidence, size, *smaller) > Some(1.0))
        .filter_map(|smaller| Some((smaller, gain(evidence, size, smaller)?)))
        .filter(|(_, gain)| *gain > 1.0 + NOISE_FLOOR)
        .collect();
    let &(best, _) = (helpful.iter().max_by(|one, other| one.1.total_cmp(&other.1)))
        .ok_or("on fewer GPUs the model would not fit, or run no faster")?;

    let has_experts = evidence.server.model.is_some_and(|model| model.has_experts());
    let windows = evidence.windows_where(|window| window.has_tokens());
    let splits = helpful.iter().map(|(smaller, _)| split(evidence, size, *smaller));
    let gpus = counted(best.into(), "GPU");
    Ok(Finding {
        evidence: format!(
            "All-reduce between {size} GPUs takes about {} of their time, although the model fits on {gpus}.",
            percent(share)
        ),
        threshold: format!("{} of their time (est; fires at {})", percent(share), percent(LARGE_SHARE)),
        windows,
        // No reading tells a GPU that waits for its peers from one that works.
        confidence: Confidence::Medium,
        harm: share,
        candidates: if has_experts { Vec::new() } else { splits.collect() },
        advice: format!("Start {} separate servers on {gpus} each, behind a balancer.", size / best),
        symptoms: &[],
    })
}

/// The gain from engines of `smaller` GPUs on a well-run server. The calibration gives the link most of any time that
/// it cannot explain, since a link varies the most, so its gain alone would rest on a guess.
fn well_run_gain(evidence: &Evidence, size: u32, smaller: u32) -> Option<f64> {
    let (config, load) = (&evidence.model?.config, evidence.load?);
    let throughput = |gpus: u32| {
        let (config, engines) = (Config { tensor_parallel: gpus, ..config.clone() }, f64::from(size / gpus));
        at_batch(&config, &load.requests, load.batch / engines, Some(&Factors::default())).throughput
            * engines
    };
    Some(throughput(smaller) / throughput(size))
}

/// The gain from engines of `smaller` GPUs. With experts they are separate servers, as one server's would share those.
fn gain(evidence: &Evidence, size: u32, smaller: u32) -> Option<f64> {
    let mut split = split(evidence, size, smaller);
    if !evidence.server.model?.has_experts() {
        return evidence.gain_from(&split);
    }
    split.changes.retain(|change| !matches!(change, Change::DataParallel(_)));
    evidence.gain_on_replicas(&split, (size / smaller).saturating_mul(evidence.setup.replicas as u32))
}

/// Splits the same GPUs into engines of `smaller` GPUs each, with as much context parallelism as those allow.
fn split(evidence: &Evidence, size: u32, smaller: u32) -> Candidate {
    let setup = evidence.setup;
    let replicas = (size / smaller).saturating_mul(setup.data_parallel() as u32);
    let split =
        Candidate::new(Change::TensorParallel(smaller), Price::KvCache).and(Change::DataParallel(replicas));
    let with_context = |context| match context == setup.context_parallel {
        true => split.clone(),
        false => split.clone().and(Change::ContextParallel(context)),
    };
    let mut sizes = (2..=setup.context_parallel.min(smaller)).rev().map(with_context);
    sizes.find(|candidate| candidate.starts(evidence.server)).unwrap_or_else(|| with_context(1))
}
