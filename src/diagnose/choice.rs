//! Chooses among a cause's candidates by what each is forecast to deliver.

use std::cmp::Reverse;

use super::candidate::{Benefit, Candidate, Price};
use crate::forecast::{Forecast, Forecaster, NoForecast, Preview};
use crate::serving::{Edit, ServerFacts, Severity};
use crate::stats::NOISE_FLOOR;
use crate::targets::Target;

/// The least gain for which answers are put at risk, unless a target needs it. A forecast can be off by this much.
const WORTH_QUALITY: f64 = 3.0 * NOISE_FLOOR;

/// A candidate with its flags and its forecast.
#[derive(Clone, Debug)]
pub struct Fix {
    pub candidate: Candidate,
    pub edits: Vec<Edit>,
    /// The forecast, or the reason that the outcome cannot be known.
    pub forecast: Result<Forecast, String>,
}

/// The fixes that were chosen from one cause's candidates.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// The best fix and the runner-up.
    pub fixes: Vec<Fix>,
    /// The best candidate that would help but was rejected: it would break a target, risk quality for little, or might
    /// not start.
    pub rejected: Option<Fix>,
}

struct Weighed<'a> {
    candidate: &'a Candidate,
    edits: Vec<Edit>,
    preview: Option<Preview>,
}

/// Chooses among `candidates`, leaving out any that changes a flag of the `unhelpful` edits.
pub fn weigh<'a>(
    candidates: &'a [Candidate],
    unhelpful: &[&Edit],
    server: ServerFacts,
    forecaster: Result<&Forecaster, &NoForecast>,
) -> Choice {
    let forecaster = || forecaster.map_err(Clone::clone);
    let is_unhelpful = |edit: &Edit| unhelpful.iter().any(|unhelpful| unhelpful.flag == edit.flag);
    let helpful = |candidate @ Candidate { changes, benefit, .. }: &'a Candidate| {
        let edits = Some(server.edits(changes))
            .filter(|edits| !edits.is_empty() && !edits.iter().any(is_unhelpful))?;
        let preview = match (forecaster().and_then(|forecaster| forecaster.preview(&edits)), benefit) {
            (Err(NoForecast::Forbidden(_)), _) => return None,
            (Err(NoForecast::Unknowable(_)), _) | (_, Benefit::Unmodelled(_)) => None,
            (Ok(preview), Benefit::Forecast) if preview.gain <= 1.0 + NOISE_FLOOR => return None,
            (Ok(preview), _) => Some(preview),
        };
        Some(Weighed { candidate, edits, preview })
    };
    let mut weighed: Vec<_> = candidates.iter().filter_map(helpful).collect();
    sort(&mut weighed);
    let mut doubted = None;
    weighed.retain(|each| match server.obstacle(&each.edits) {
        Some(obstacle) if obstacle.severity == Severity::Unsure && doubted.is_none() => {
            doubted = Some(each.fix(Err(obstacle.to_string())));
            false
        }
        obstacle => obstacle.is_none(),
    });
    let present = forecaster().and_then(|forecaster| forecaster.preview(&[]));
    let missed_now = present.map(|present| present.missed).unwrap_or_default();
    let (mut fixes, mut rejected): (Vec<_>, Vec<_>) =
        weighed.into_iter().partition(|each| each.is_worth_its_price(&missed_now));
    // Sorted again, as the best of all may be among those that were just dropped.
    sort(&mut fixes);
    sort(&mut rejected);
    let best = fixes.first();
    let runner_up = best.and_then(|best| fixes.iter().find(|other| !best.overlaps(other)));

    let with_forecast = |each: &Weighed| {
        each.fix(match each.candidate.benefit {
            Benefit::Unmodelled(reason) => Err(server.setup.spell(reason)),
            _ => forecaster()
                .and_then(|forecaster| forecaster.forecast(&each.edits))
                .map_err(NoForecast::reason),
        })
    };
    Choice {
        fixes: best.into_iter().chain(runner_up).map(with_forecast).collect(),
        rejected: rejected.first().map(with_forecast).or(doubted),
    }
}

/// Sorts by the fewest missed targets, then the lowest price, then the greatest gain. Of those that gain about as much
/// as the best, the rule's own order stands, which has the fewest flags first.
fn sort(weighed: &mut [Weighed]) {
    /// Gains this close count as equal: two starts of one server differ by twice as much.
    const ALIKE: f64 = 1.0 + NOISE_FLOOR / 2.0;
    let class = |each: &Weighed| {
        (each.preview.as_ref().map_or(0, |preview| preview.missed.len()), each.candidate.price.rank())
    };
    weighed.sort_by_key(class);
    for alike in weighed.chunk_by_mut(|one, next| class(one) == class(next)) {
        match alike.iter().filter_map(Weighed::gain).reduce(f64::max) {
            Some(best) => {
                let gain = |each: &Weighed| each.gain().unwrap_or(1.0).min(best / ALIKE);
                alike.sort_by(|one, other| gain(other).total_cmp(&gain(one)));
            }
            // With no forecast to go by, the one that leaves the fewest limits in place is the likeliest to be enough.
            None => alike.sort_by_key(|each| Reverse(each.candidate.changes.len())),
        }
    }
}

impl Weighed<'_> {
    fn gain(&self) -> Option<f64> {
        self.preview.as_ref().map(|preview| preview.gain)
    }

    /// Whether it breaks no target that is met now, and gains enough for any risk to the answers.
    fn is_worth_its_price(&self, missed_now: &[Target]) -> bool {
        let Some(Preview { gain, missed, .. }) = &self.preview else { return true };
        let is_needed = *gain > 1.0 + WORTH_QUALITY || missed.len() < missed_now.len();
        missed.iter().all(|target| missed_now.contains(target))
            && (is_needed || self.candidate.price != Price::OutputQuality)
    }

    /// Whether one of the two makes all the edits of the other.
    fn overlaps(&self, other: &Self) -> bool {
        let includes = |one: &Self, other: &Self| other.edits.iter().all(|edit| one.edits.contains(edit));
        includes(self, other) || includes(other, self)
    }

    fn fix(&self, forecast: Result<Forecast, String>) -> Fix {
        Fix { candidate: self.candidate.clone(), edits: self.edits.clone(), forecast }
    }
}
