use super::{
    Cause, Confidence, Evidence, Finding, NotFired, Rule, Scope, kv_backlog, kv_pressure, slow_steps,
};
use crate::catalog::Parallelism;
use crate::diagnose::candidate::{Candidate, Price};
use crate::diagnose::proposals::{admission, fp8_cache, fp8_weights};
use crate::serving::Change;
use crate::units::Bytes;
use crate::words::{counted, gib, percent};

pub const RULE: Rule = Rule {
    title: "Weights crowd out the KV cache",
    meaning: "The weights leave so little memory that requests wait for KV cache, or some are in host memory \
        and cross the bus at every step.",
    fires: "`kv-pressure` or `kv-backlog` fires and the weights take over 80% of GPU memory. Or \
        `{weight_offload}` is set.",
    remedy: "Halve the weights with `{quantization} fp8`, which can cost accuracy. Or use a smaller \
        checkpoint or more GPUs; `profile ceiling` says how many.",
    scope: Scope::Engine,
    check,
};

/// Above this weight share, halving the weights gains the cache over twice what halving the cache's type does.
const CROWDED: f64 = 0.8;
const ADVICE: &str = "Serve a smaller or 4-bit checkpoint, or spread the model over more GPUs.";

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    if let Some(offloaded) = evidence.setup.offloaded_weights {
        let is_named = evidence.observation.basis.is_log() && slow_steps::has_suspect(evidence).is_some();
        require!(!is_named, "slow-steps names the offloading");
        return Ok(offloading(evidence, offloaded));
    }
    let symptom = kv_pressure::check(evidence).or_else(|_| kv_backlog::check(evidence));
    let symptom = symptom.map_err(|_| "requests are not short of KV cache")?;
    let (weights, memory) = (weights_per_gpu(evidence).zip(evidence.server.gpu_memory))
        .ok_or("the size of the weights or of the GPU is not known")?;
    let share = weights / memory;
    require!(share > CROWDED, "the weights take {} of GPU memory", percent(share));
    require!(share < 1.0, "the weights cannot be as large as they seem");
    Ok(Finding {
        evidence: format!(
            "The weights take {} of {} (est), so the KV cache holds only {}. {}",
            gib(weights),
            gib(memory),
            counted(evidence.total.kv_capacity().unwrap_or(0.0), "request"),
            symptom.evidence,
        ),
        threshold: format!("weights are {} of GPU memory (fires over {})", percent(share), percent(CROWDED)),
        candidates: admission::more_kv(evidence, [fp8_weights(evidence), fp8_cache(evidence)]),
        advice: ADVICE.into(),
        ..symptom
    })
}

/// The weight bytes on each GPU: from the log if it gives them, else from the model's shape.
fn weights_per_gpu(evidence: &Evidence) -> Option<Bytes> {
    let setup = evidence.setup;
    let (data, expert) = (setup.data_parallel_ranks, setup.expert_parallel);
    let by_shape = || {
        let tensor = setup.tensor_parallel?.value;
        Some(evidence.server.model?.shard(Parallelism { tensor, data, expert }).held)
    };
    setup.weights_per_gpu.or_else(by_shape)
}

fn offloading(evidence: &Evidence, offloaded: Bytes) -> Finding {
    let windows = evidence.windows_where(|_| true);
    let quantized = fp8_weights(evidence).map(|candidate| candidate.and(Change::NoWeightOffload));
    let mut ways = [Candidate::new(Change::NoWeightOffload, Price::GpuMemory)].into_iter().chain(quantized);
    let (size, flag) = (gib(offloaded), evidence.setup.launch.spelling().weight_offload);
    Finding {
        evidence: format!("Up to {size} of weights sit in host memory and cross the bus at every step."),
        threshold: "any offloading: the bus is over ten times slower than GPU memory".into(),
        windows,
        confidence: Confidence::of(windows),
        harm: 1.0,
        candidates: ways.find(|candidate| candidate.starts(evidence.server)).into_iter().collect(),
        advice: format!("Remove {flag} if the weights fit without it. {ADVICE}"),
        symptoms: &[Cause::SlowSteps],
    }
}
