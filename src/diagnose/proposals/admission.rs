//! The fixes for a queue. Seats, the KV pool and the token budget each limit the batch, so a fix that raises one is also
//! offered with those that would bind next.

use std::iter::{once, successors};

use super::{budgets_above, fp8_cache, fp8_weights, largest, more_memory, with_step_capacities};
use crate::diagnose::candidate::{Benefit, Candidate, Price};
use crate::diagnose::evidence::Evidence;
use crate::diagnose::kv_room::KvRoom;
use crate::observe::traffic::TrafficPattern;
use crate::serving::{Change, Obstacle};
use crate::stats::NOISE_FLOOR;
use crate::units::Tokens;

/// A fix adds this margin of seats: half a minute does not show peak demand, and a second restart costs more.
pub const SEAT_MARGIN: f64 = 1.25;
/// The margin where no number of clients limits a burst. The sizes of bursts have an exponential tail, so the largest
/// of an hour is about twice the largest of a minute. A seat that stays empty costs nothing.
const BURST_MARGIN: f64 = 2.0;
/// The least seat growth worth a restart. Steps lengthen with the batch, so it must grow by twice the gain.
const LEAST_SEAT_GROWTH: f64 = 1.0 + 2.0 * NOISE_FLOOR;
/// What an fp8 cache does to the pool. It stands for any change of the pool whose size cannot be worked out.
const USUAL_POOL_GROWTH: f64 = 2.0;
const SEATS_ALONE: Candidate =
    Candidate { changes: Vec::new(), price: Price::TokenLatency, benefit: Benefit::Forecast };

/// The seats that a pool for `capacity` requests can hold with few preemptions. The total size of `n` requests varies
/// by about √n requests times their relative spread, which is usually a half, so stay that far below.
pub fn seats_that_fit(capacity: f64) -> f64 {
    (capacity - capacity.sqrt() / 2.0).floor()
}

/// The seats with which no request would wait for one.
pub fn seats_wanted(evidence: &Evidence) -> f64 {
    use TrafficPattern::{Arrivals, Bursts};
    let peak = most_in_flight(evidence);
    let is_open = |kind| matches!(kind, Arrivals | Bursts);
    let burst = match evidence.observation.traffic.is_some_and(|traffic| is_open(traffic.kind)) {
        true => (peak * BURST_MARGIN).min(evidence.observation.sessions.unwrap_or(f64::MAX)),
        false => peak,
    };
    burst.max(peak * SEAT_MARGIN)
}

fn most_in_flight(evidence: &Evidence) -> f64 {
    evidence.total.in_flight.peak().unwrap_or(0.0)
}

/// Candidates with `wanted` seats, or as many as fit: first in the present pool, then in larger ones.
pub fn more_seats(evidence: &Evidence, wanted: f64) -> Vec<Candidate> {
    let lacks_room = fitting(evidence, &SEATS_ALONE) < wanted.min(most_in_flight(evidence));
    let larger = lacks_room.then(|| larger_pools(evidence, [fp8_cache(evidence), fp8_weights(evidence)]));
    let larger = (larger.into_iter().flatten())
        .map(|pool| Candidate { price: pool.price.max(SEATS_ALONE.price), ..pool });
    let mut candidates = Vec::new();
    for (base, most) in once(SEATS_ALONE).chain(larger).filter_map(|pool| most_seats(evidence, pool, wanted))
    {
        candidates.push(with_seats(&base, most));
        candidates.extend(with_budget(evidence, &with_seats(&base, most), most));
        // A latency target may need any number of fewer seats. Without one, the next lower serves as the runner-up.
        if base.price == SEATS_ALONE.price {
            let tries = if evidence.expectations.targets.is_empty() { 1 } else { usize::MAX };
            let fewer = successors(Some(most), |seats| Some((seats / SEAT_MARGIN).floor())).skip(1);
            let fewer = fewer.take(tries).take_while(|seats| is_worth_a_restart(evidence, *seats));
            candidates.extend(fewer.map(|seats| with_seats(&base, seats)));
        }
    }
    candidates
}

/// What keeps the server from starting with the fewest added seats that would be worth a restart.
pub fn seat_obstacle(evidence: &Evidence) -> Option<Obstacle> {
    let seats = (evidence.setup.seats?.value * LEAST_SEAT_GROWTH).floor() + 1.0;
    with_seats(&SEATS_ALONE, seats).obstacle(evidence.server)
}

/// Candidates with a larger KV pool: from the GPU's unused memory, and then from each of the `costly` ways.
pub fn more_kv(evidence: &Evidence, costly: [Option<Candidate>; 2]) -> Vec<Candidate> {
    larger_pools(evidence, costly).into_iter().flat_map(|pool| filling(evidence, pool)).collect()
}

fn larger_pools(evidence: &Evidence, costly: [Option<Candidate>; 2]) -> Vec<Candidate> {
    let costly = costly.into_iter().flatten().flat_map(|pool| and_unused_memory(evidence, pool));
    more_memory(evidence).into_iter().chain(costly).collect()
}

/// `base`, and then `base` with the GPU's unused memory.
pub fn and_unused_memory(evidence: &Evidence, base: Candidate) -> impl Iterator<Item = Candidate> + use<> {
    let larger =
        more_memory(evidence).map(|memory| memory.changes.into_iter().fold(base.clone(), Candidate::and));
    once(base).chain(larger)
}

/// `base`, which has a larger token budget, and then `base` with the seats and the memory for a larger batch.
pub fn and_room_for_more(evidence: &Evidence, base: Candidate) -> Vec<Candidate> {
    let lacks_room = fitting(evidence, &base) < most_in_flight(evidence);
    let pools = and_unused_memory(evidence, base).take(if lacks_room { 2 } else { 1 });
    pools.flat_map(|pool| filling(evidence, pool)).collect()
}

/// `base`, then with the seats that the demand would fill in its pool, then with the token budget for that batch.
pub fn filling(evidence: &Evidence, base: Candidate) -> Vec<Candidate> {
    let (demand, seats) =
        (most_in_flight(evidence), evidence.setup.seats.map_or(f64::MAX, |seats| seats.value));
    let more = (demand > seats).then(|| most_seats(evidence, base.clone(), seats_wanted(evidence))).flatten();
    let batch = more.as_ref().map_or(seats, |(_, seats)| *seats).min(demand).min(fitting(evidence, &base));
    let seated = more.map(|(base, seats)| with_seats(&base, seats));
    let outgrows_graphs =
        seated.is_none() && evidence.setup.largest_graph.is_some_and(|largest| largest < batch);
    let graphs =
        outgrows_graphs.then(|| Change::LargestGraph(Some(seats.min(in_eights(batch * SEAT_MARGIN)))));
    let base = graphs.into_iter().fold(base, Candidate::and);
    let budgeted = with_budget(evidence, seated.as_ref().unwrap_or(&base), batch);
    [Some(base), seated, budgeted].into_iter().flatten().collect()
}

/// The seats that fit the KV pool which `candidate` leaves.
fn fitting(evidence: &Evidence, candidate: &Candidate) -> f64 {
    let resizes =
        |change: &Change| matches!(change, Change::KvSize(_) | Change::KvType(_) | Change::Quantization(_));
    let growth = match candidate.changes.iter().any(resizes) {
        true => evidence.pool_growth(candidate).unwrap_or(USUAL_POOL_GROWTH),
        false => 1.0,
    };
    let capacity = evidence.total.kv_capacity().or_else(|| KvRoom::of(evidence).map(|room| room.most));
    capacity.map_or(f64::MAX, |capacity| seats_that_fit(capacity * growth))
}

/// The most seats up to `wanted` that fit and start with `base`, and `base` with what else they need to start.
fn most_seats(evidence: &Evidence, base: Candidate, wanted: f64) -> Option<(Candidate, f64)> {
    let (present, most) = (evidence.setup.seats?.value, in_eights(wanted).min(fitting(evidence, &base)));
    // A step needs a token for each seat, so its capacity may have to rise with the cap.
    let bases =
        with_step_capacities(evidence, base.clone()).take(if sets_budget(&base) { 1 } else { usize::MAX });
    let seated = |base| {
        let seats = largest(present, most, |seats| with_seats(&base, seats).starts(evidence.server));
        (base, seats)
    };
    bases.map(seated).find(|(_, seats)| is_worth_a_restart(evidence, *seats))
}

/// Rounds up to a batch for which engines capture a CUDA graph.
fn in_eights(batch: f64) -> f64 {
    (batch / 8.0).ceil() * 8.0
}

fn is_worth_a_restart(evidence: &Evidence, seats: f64) -> bool {
    evidence.setup.seats.is_some_and(|present| seats > present.value * LEAST_SEAT_GROWTH)
}

/// `base` with `seats`, and with the CUDA graphs that they need.
fn with_seats(base: &Candidate, seats: f64) -> Candidate {
    base.clone().and(Change::Seats(Some(seats))).and(Change::LargestGraph(Some(seats)))
}

/// `base` with a token budget that holds `batch` streams and their share of prompts, if the present one does not.
fn with_budget(evidence: &Evidence, base: &Candidate, batch: f64) -> Option<Candidate> {
    let (requests, present) = (evidence.load?.requests, evidence.setup.token_budget?.value);
    let streams =
        if evidence.setup.scheduling.prefills_first { 0.0 } else { batch * (1.0 + requests.drafts) };
    let needed = Tokens(streams) + requests.prefill_for(batch);
    let budgets: Vec<_> = budgets_above(present).filter(|_| needed > present && !sets_budget(base)).collect();
    let budget = budgets.iter().find(|budget| **budget >= needed).or(budgets.last())?;
    Some(base.clone().and(Change::TokenBudget(*budget)))
}

fn sets_budget(candidate: &Candidate) -> bool {
    candidate.changes.iter().any(|change| change.step_tokens().is_some())
}
