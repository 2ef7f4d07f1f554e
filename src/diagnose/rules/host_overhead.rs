mod front_end;

use super::slow_steps;
use super::slow_steps::suspects::{self, Suspect};
use super::{Confidence, Evidence, Finding, NotFired, PERSISTENT, RECURRING, Rule, Scope, fires_at};
use crate::calibrate::Load;
use crate::diagnose::candidate::{Candidate, Price};
use crate::observe::gaps::HOST_GAP;
use crate::serving::{Change, Setup};
use crate::stats::GPU_SHARE_ERROR;
use crate::words::{count, counted, duration, percent};

pub const RULE: Rule = Rule {
    title: "The GPU waits for the host",
    meaning: "The CPU is the limit: CUDA graphs are off or too small, a CPU quota stops the engine, or the API server \
        cannot keep up. Eager mode that costs nothing is no fault.",
    fires: "While requests run, the GPU idles 15% of the time with no graph for its steps or a spent quota, or a third \
        with neither. With no GPU reading, the quota runs out in half of its periods. Or requests spend 25% \
        of their latency, and 100 ms, in the API server.",
    remedy: "Remove `{eager}` or `{no_optimization}`, or raise `{largest_graph}`. Raise the CPU limit, and set `OMP_NUM_THREADS` to it. \
        Or raise `{api_servers}`, {api_servers_condition}.",
    scope: Scope::Server,
    check,
};

/// The idle share that fires if a cause is known. Normal idling and reading error are each a few percent.
pub(super) const GAP_WITH_A_REASON: f64 = 3.0 * GPU_SHARE_ERROR;

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    match (in_the_step(evidence), front_end::check(evidence)) {
        (Ok(step), Ok(front_end)) => Ok(if front_end.harm > step.harm { front_end } else { step }),
        (step, front_end) => front_end.or(step),
    }
}

fn in_the_step(evidence: &Evidence) -> Result<Finding, NotFired> {
    let observation = evidence.observation;
    let host = observation.host.unwrap_or_default();
    let starved = host.throttled_periods.zip(host.quota_cores).filter(|(periods, _)| *periods >= PERSISTENT);
    let quota = starved.map(|(periods, cores)| {
        let (cores, periods) = (counted(cores, "core"), percent(periods));
        format!("The CPU quota of {cores} runs out in {periods} of its periods.")
    });
    let quota_advice = starved.map(|(_, cores)| {
        format!("Raise the CPU limit, and set OMP_NUM_THREADS to it ({} today).", count(cores.ceil()))
    });
    let Some(gap) = Load::measured_host_share(observation) else {
        let (periods, _) =
            starved.filter(|(periods, _)| *periods >= 0.5).ok_or("the GPU's busy share was not read")?;
        return Ok(Finding {
            evidence: quota.unwrap_or_default() + " Each time, the engine stands still until the next.",
            threshold: format!("{} of periods (fires at 50%)", percent(periods)),
            windows: evidence.windows_where(|_| true),
            confidence: Confidence::Medium,
            // On average the quota runs out half-way through a period.
            harm: periods / 2.0,
            candidates: Vec::new(),
            advice: quota_advice.unwrap_or_default(),
            symptoms: &[],
        });
    };

    let eager = !evidence.setup.has_cuda_graphs;
    let missing_graphs = suspects::missing_graphs(evidence);
    let has_reason = eager || missing_graphs.is_some() || starved.is_some();
    let least = if has_reason { GAP_WITH_A_REASON } else { HOST_GAP };
    require!(gap >= least, "the GPU is idle for {} of a step", percent(gap));
    require!(
        has_reason || slow_steps::has_suspect(evidence) != Some(true),
        "a setting explains the slow steps"
    );
    let is_well_read = observation.gpu_usage().is_some_and(|usage| usage.readings >= RECURRING);
    require!(is_well_read || least < HOST_GAP, "a reading or two of the GPU may be a passing dip");
    // A busy share far under the floor's is stale or another GPU's. The floor rests on means, so it gets a margin.
    let is_possible = evidence.times_the_floor().is_none_or(|times| times * (1.0 - gap) >= 1.0 - PERSISTENT);
    require!(is_possible, "the GPU's busy share is too low for the work that it did");

    let step = evidence.total.step_time().map(|step| format!(" of {}", duration(step))).unwrap_or_default();
    let reasons = [
        eager.then(|| "CUDA graphs are off, so each kernel is launched from Python.".to_owned()),
        missing_graphs.map(|suspect| suspect.evidence(evidence)),
        quota,
        host.engine_cores.map(|cores| format!("The engine uses {} of a core.", percent(cores))),
    ];
    let reasons: String = reasons.into_iter().flatten().map(|reason| format!(" {reason}")).collect();

    let windows = evidence.windows_where(|window| window.has_tokens());
    let graphs_on = Candidate::new(Change::CudaGraphs(true), Price::SlowerStart);
    let is_sure = is_well_read && least < HOST_GAP;
    Ok(Finding {
        evidence: format!("The GPU is idle for {} of each step{step}.{reasons}", percent(gap)),
        threshold: fires_at(format!("idle {} while requests run", percent(gap)), least),
        windows,
        confidence: if is_sure { Confidence::of(windows) } else { Confidence::Medium },
        harm: gap,
        candidates: vec![missing_graphs.and_then(Suspect::candidate).unwrap_or(graphs_on)],
        advice: match missing_graphs.filter(|suspect| *suspect == Suspect::WithoutGraphs) {
            Some(suspect) => suspect.advice(evidence),
            None => quota_advice.unwrap_or_else(|| evidence.spell(advice(evidence.setup))),
        },
        symptoms: &[],
    })
}

fn advice(setup: &Setup) -> &'static str {
    if setup.given_flags.is_none() && !(setup.knows_flags && setup.launch.spelling().reports_flags) {
        "Look for {eager} in its arguments and for a CPU limit on its container. --server-log shows the first."
    } else if !setup.has_cuda_graphs {
        "[[Take `{graph_mode}` out of {compilation}, so that CUDA graphs are on|Read in {engine}'s log why CUDA graphs \
         are off]]."
    } else if setup.lacks_async_scheduling {
        "[[Upgrade {engine}: from {async_scheduling_since}|Remove {no_optimization}, so that]] it schedules the next \
         step while the GPU runs this one."
    } else {
        "Give the engine a fast core of its own, or put a second server on this GPU."
    }
}
