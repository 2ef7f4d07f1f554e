//! The candidates that several rules propose. Each is offered only where it is not yet in force.

pub mod admission;
pub mod offload;

use std::iter::{once, successors};

use super::candidate::{Candidate, Price};
use super::evidence::Evidence;
use crate::catalog::{Precision, WeightFormat};
use crate::model::memory::UNIFIED_SHARE;
use crate::serving::{Change, Counter, KvSize, KvType, Release, SMALLEST_TOKEN_BUDGET, Scheduling};
use crate::units::Tokens;

pub const NO_MORE_KV: &str =
    "No flag enlarges the KV cache by enough here. Add a replica, or a GPU with more memory.";

/// The largest memory share to propose. The rest is for the driver, NCCL and fragmentation, which go uncounted.
const SAFE_MEMORY_SHARE: f64 = 0.95;
/// A step this large keeps any GPU busy with arithmetic, even when it is shared among experts.
const AMPLE_TOKEN_BUDGET: Tokens = Tokens(8192.0);

/// The largest whole number up to `most` for which `holds` is true, given that it is true from `least` up to there.
fn largest(mut least: f64, most: f64, holds: impl Fn(f64) -> bool) -> f64 {
    if most <= least || holds(most) {
        return most;
    }
    let mut too_large = most;
    while too_large - least > 1.0 {
        let middle = f64::midpoint(least, too_large).floor().max(least + 1.0);
        if holds(middle) { least = middle } else { too_large = middle }
    }
    least
}

/// The advice where no candidate enlarges the KV pool. A few pasted lines say too little to rule the flags out.
pub fn no_more_kv(evidence: &Evidence) -> String {
    let setup = evidence.setup;
    if !evidence.observation.basis.is_log() || setup.release != Release::Unread && setup.knows_flags {
        return NO_MORE_KV.into();
    }
    evidence.spell(
        "A higher {memory_share} or an fp8 {kv_type} usually helps. Which of them this server takes depends on its \
         version and flags: give its log from its start.",
    )
}

/// Candidates with a larger KV pool. An fp8 cache goes before fp8 weights, as it works with any checkpoint.
pub fn more_kv(evidence: &Evidence) -> Vec<Candidate> {
    admission::more_kv(evidence, [fp8_cache(evidence), fp8_weights(evidence)])
}

/// A candidate that gives the KV pool the GPU memory which a flag now withholds from it.
pub fn more_memory(evidence: &Evidence) -> Option<Candidate> {
    let (setup, server) = (evidence.setup, evidence.server);
    if let Some(size) = setup.launch.largest_static_pool(server) {
        return Some(Candidate::new(Change::KvSize(size), Price::GpuMemory));
    } else if matches!(setup.kv_size, KvSize::Static(_)) {
        return None;
    }
    let used = evidence.observation.gpu_usage().and_then(|own| Some(own.memory_used? / server.gpu_memory?));
    let (is_fixed, is_unified) = (setup.kv_size.is_fixed(), server.has_unified_memory);
    // No metric gives a log's share, so there the flags that do not set it leave the default.
    let is_default =
        evidence.observation.basis.is_log() && setup.knows_flags && setup.release != Release::Unread;
    let present =
        setup.memory_share.map(|share| share.value).or(is_default.then_some(setup.default_memory_share));
    let taken = if is_fixed { used } else { Some(present?) };
    // An engine does not start if less is free than it is told to take. Its own use runs over its share by
    // about the margin, so only what is beyond that is another process's.
    let others = used.zip(taken).map_or(0.0, |(used, taken)| (used - taken).max(0.0));
    let (share, reachable) = if is_fixed && is_unified && present.is_none_or(|share| share > UNIFIED_SHARE) {
        (UNIFIED_SHARE, UNIFIED_SHARE)
    } else if is_fixed {
        (present.unwrap_or(setup.default_memory_share), present.unwrap_or(SAFE_MEMORY_SHARE))
    } else if setup.default_memory_share == 1.0 && !is_unified {
        // With no flag the engine takes only what is free, so another process's memory is safe.
        (1.0, 1.0 - others)
    } else {
        let safe = if is_unified { UNIFIED_SHARE } else { SAFE_MEMORY_SHARE };
        let share = ((safe - (others - (1.0 - SAFE_MEMORY_SHARE)).max(0.0)) * 100.0 + 1e-9).floor() / 100.0;
        (share, share)
    };
    let candidate = Candidate::new(Change::KvSize(KvSize::Share(share)), Price::GpuMemory);
    taken.is_none_or(|taken| reachable > taken).then_some(candidate)
}

/// Proposes that admission keep less room for answers. Not where it already keeps too little, as preemptions show.
pub fn smaller_reserve(evidence: &Evidence) -> Option<Candidate> {
    /// The factor that SGLang's guide to tuning gives for clients that ask for far more tokens than they get.
    const KEPT: f64 = 0.3;
    let (present, was_enough) =
        (evidence.setup.scheduling, evidence.total.counts[Counter::Preemptions] == Some(0.0));
    let reservation = present.reservation.filter(|_| was_enough)?.times(KEPT);
    let change = Change::Scheduling(Scheduling { reservation: Some(reservation), ..present });
    Some(Candidate::new(change, Price::Preemptions))
}

/// Proposes that streams go on beside a prompt, where prompts have steps of their own.
pub fn mixed_steps(evidence: &Evidence) -> Option<Candidate> {
    let present = Some(evidence.setup.scheduling).filter(|present| present.prefills_first)?;
    Some(Candidate::new(
        Change::Scheduling(Scheduling { prefills_first: false, ..present }),
        Price::LongPrompts,
    ))
}

pub fn fp8_cache(evidence: &Evidence) -> Option<Candidate> {
    evidence.server.kv_bytes_per_element().filter(|bytes| *bytes >= 2.0)?;
    let alone = Candidate::new(Change::KvType(KvType::Bits8), Price::OutputQuality);
    // With recurrent layers, fp8 doubles a block's tokens, and the step may have to grow to hold a block.
    let starts =
        with_step_capacities(evidence, alone.clone()).find(|candidate| candidate.starts(evidence.server));
    Some(starts.unwrap_or(alone))
}

/// Proposes fp8 weights, but only for a checkpoint that is known not to be quantized already.
pub fn fp8_weights(evidence: &Evidence) -> Option<Candidate> {
    let change = Change::Quantization(Some(WeightFormat::Fp8));
    (!evidence.server.model?.is_quantized()).then(|| Candidate::new(change, Price::OutputQuality))
}

/// Proposes fp8 weights for speed, but only on a GPU with fp8 units.
pub fn faster_arithmetic(evidence: &Evidence) -> Option<Candidate> {
    let gpu = evidence.server.gpu?;
    fp8_weights(evidence).filter(|_| gpu.peak(Precision::Fp8) > gpu.peak(Precision::Bits16))
}

/// Token budgets above the present one, the smallest first: a smaller step stalls the streams less.
pub fn larger_steps(evidence: &Evidence) -> Vec<Candidate> {
    let Some(present) = present_budget(evidence) else { return Vec::new() };
    let candidate = |budget| Candidate::new(Change::TokenBudget(budget), Price::TokenLatency);
    let starts = |budget| candidate(Tokens(budget)).starts(evidence.server);
    budgets_between(present, Tokens(largest(present.0.floor(), AMPLE_TOKEN_BUDGET.0, starts)))
        .flat_map(|budget| admission::and_room_for_more(evidence, candidate(budget)))
        .collect()
}

/// `base` as it is, and then with ever larger step capacities.
fn with_step_capacities(evidence: &Evidence, base: Candidate) -> impl Iterator<Item = Candidate> {
    let larger = present_budget(evidence).into_iter().flat_map(budgets_above);
    once(base.clone()).chain(larger.map(move |tokens| base.clone().and(Change::StepCapacity(tokens))))
}

fn present_budget(evidence: &Evidence) -> Option<Tokens> {
    evidence.setup.token_budget.map(|budget| budget.value).or(evidence.total.tokens_per_step())
}

fn budgets_above(present: Tokens) -> impl Iterator<Item = Tokens> {
    budgets_between(present, AMPLE_TOKEN_BUDGET)
}

fn budgets_between(present: Tokens, most: Tokens) -> impl Iterator<Item = Tokens> {
    successors(Some(SMALLEST_TOKEN_BUDGET.min(most.max(Tokens(1.0)))), |budget| Some(*budget * 2.0))
        .take_while(move |budget| *budget <= most)
        .filter(move |budget| *budget > present)
}
