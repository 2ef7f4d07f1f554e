//! Settings that were not read, but that the server's behaviour shows.

use super::basis::Basis;
use super::gpu::Telemetry;
use super::series::{ActivitySeries, most_running};
use super::window::Activity;
use crate::catalog::Gpu;
use crate::sample::Hints;
use crate::serving::{Counter, KvSize, Release, Setup};
use crate::stats::NOISE_FLOOR;
use crate::units::{Origin, Tokens};

/// A plateau must hold in this share of the scrapes that found a queue. Up to a fifth of them fall between a request's
/// end and its successor's admission, and by chance a short window holds more.
const FLAT: f64 = 2.0 / 3.0;

/// The smallest default seat cap in any release. It is the default for CPUs, and every GPU's is higher.
const FEWEST_DEFAULT_SEATS: f64 = 128.0;

/// What the user typed is used where nothing was read, and overrides a default.
pub fn add_hints(setup: &mut Setup, hints: &Hints) {
    setup.seats = setup.seats.or(Origin::Typed.of(hints.max_num_seqs.map(f64::from)));
    let read = setup.tensor_parallel.filter(|size| size.origin != Origin::Default);
    setup.tensor_parallel = read.or(Origin::Typed.of(hints.tensor_parallel_size)).or(setup.tensor_parallel);
    setup.is_past = hints.is_past;
}

pub fn complete(
    setup: &mut Setup,
    engines: &[ActivitySeries],
    basis: Basis,
    gpu: Option<&Gpu>,
    telemetry: Option<&Telemetry>,
) {
    let reported = telemetry.and_then(|telemetry| telemetry.name.as_deref().zip(telemetry.memory));
    let gpu = reported.or(gpu.map(|gpu| (gpu.name.as_str(), gpu.memory)));
    if let Some(defaults) = gpu.and_then(|(name, memory)| setup.launch.default_limits(setup, name, memory)) {
        setup.token_budget = setup.token_budget.or(Origin::Default.of(defaults.token_budget));
        let seats = setup.token_budget.map_or(f64::MAX, |budget| budget.value.0).min(defaults.seats);
        setup.seats = setup.seats.or(Origin::Default.of(Some(seats)));
        setup.largest_graph = setup.largest_graph.or(defaults.largest_graph);
        if let Some(share) = defaults.static_share.filter(|_| setup.memory_share.is_none()) {
            setup.memory_share = Origin::Default.of(Some(share));
            setup.kv_size = if setup.kv_size.is_fixed() { setup.kv_size } else { KvSize::Static(share) };
        }
    }

    let peak = most_running(engines);
    let plateau = (engines.iter().filter(|engine| !has_unfinished_prompt(engine, setup)))
        .filter_map(|engine| plateau(engine, basis))
        .find(|plateau| *plateau == peak && !may_be_reserve(setup, peak));
    let is_flat = plateau.is_some();
    // If no flag sets the cap, a default applies, so a plateau below every default is not the seat cap.
    let has_default_cap = setup.knows_flags
        && (setup.release != Release::Unread || basis.is_log())
        && setup.seats.is_none_or(|cap| cap.origin == Origin::Default);
    let plateau = plateau.filter(|level| !has_default_cap || *level >= FEWEST_DEFAULT_SEATS);
    // Drop a cap that the running requests exceeded: it is out of date. Totals give them only roughly.
    let slack = if basis.is_totals() { 1.0 + NOISE_FLOOR } else { 1.0 };
    setup.seats = setup.seats.filter(|cap| cap.value * slack >= peak).or(Origin::Inferred.of(plateau));

    // Where prompts go first, any number of them may be computed between two tokens.
    // A log's tokens per step are too rough to tell a full step from a cap that its few lines missed.
    if setup.token_budget.is_none() && !is_flat && !setup.scheduling.prefills_first && !basis.is_log() {
        setup.token_budget =
            Origin::Inferred.of(engines.iter().find_map(|engine| spent_budget(engine, setup, basis)));
    }

    let seen = telemetry.and_then(|telemetry| telemetry.own.as_ref()).map(|own| own.count);
    let each =
        seen.filter(|seen| seen.is_multiple_of(setup.engines)).map(|seen| (seen / setup.engines) as u32);
    setup.tensor_parallel = setup.tensor_parallel.or(Origin::Inferred.of(each));
}

/// The level at which the running requests stay flat while others wait and KV memory is free.
fn plateau(engine: &ActivitySeries, basis: Basis) -> Option<f64> {
    let total = &engine.total;
    let peak = total.running.peak()?;
    let (mut flat, mut queued) = (0.0, 0.0);
    for window in engine.windows.iter().filter(|window| window.queue.running.count() > 0.0) {
        queued += window.queue.running.count();
        if window.queue_is_at(peak, total) && !window.queue_lacks_kv(None) {
            flat += window.queue.running.count();
        }
    }
    (queued >= basis.fewest_readings() && flat >= FLAT * queued).then_some(peak)
}

/// Whether admission's reserve for answers could fill the pool at this `level`, which nobody would type as a cap.
fn may_be_reserve(setup: &Setup, level: f64) -> bool {
    let fills_half = (setup.scheduling.reservation.zip(setup.kv_pool))
        .is_some_and(|(rule, pool)| rule.longest_answer * (level + 1.0) >= pool.value / 2.0);
    fills_half && level > 4.0 && level % 4.0 != 0.0 && level % 5.0 != 0.0
}

/// Whether a long prefill is under way, which keeps the running requests as flat as a cap would. It shows as the KV
/// cache growing by more than twice the tokens that were counted.
fn has_unfinished_prompt(engine: &ActivitySeries, setup: &Setup) -> bool {
    let usage = |window: Option<&Activity>| window?.kv_usage.mean();
    let ends = usage(engine.windows.first()).zip(usage(engine.windows.last()));
    let counted = [Counter::PromptTokens, Counter::OutputTokens].map(|counter| engine.total.counts[counter]);
    let counted = counted.into_iter().sum::<Option<f64>>().map(Tokens);
    (ends.zip(setup.kv_pool).zip(counted))
        .is_some_and(|(((first, last), pool), counted)| pool.value * (last - first) > counted * 2.0)
}

/// Infers the token budget as the mean tokens per step, if a standing queue with free seats and KV shows full steps.
fn spent_budget(engine: &ActivitySeries, setup: &Setup, basis: Basis) -> Option<Tokens> {
    /// The share of scrapes that must find a queue. With fewer, some steps are part empty and the mean is too low.
    const STANDING: f64 = 0.9;
    let total = &engine.total;
    let always_queued =
        total.queue.waiting.count() >= (STANDING * total.in_flight.count()).max(basis.fewest_readings());
    let at_cap = setup.seats.is_some_and(|seats| total.queue_is_at(seats.value, total));
    let prefill_leads = total.computed_prompt_tokens()?.0 > total.counts[Counter::OutputTokens]?;
    let tokens = total
        .tokens_per_step()
        .filter(|_| always_queued && prefill_leads && !at_cap && !total.queue_lacks_kv(None))?;
    // Budgets are nearly always powers of two.
    let round = tokens.0.log2().round().exp2();
    Some(Tokens(if tokens.0.min(round) >= STANDING * tokens.0.max(round) { round } else { tokens.0.round() }))
}
