//! Chooses among a cause's candidates by what each is forecast to deliver.

use std::cmp::Reverse;

use super::candidate::{Benefit, Candidate};
use crate::forecast::{Forecast, Forecaster, NoForecast, Preview};
use crate::serving::{Edit, ServerFacts, Severity};
use crate::stats::NOISE_FLOOR;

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
    /// The best candidate that would help but was rejected, because it would break a target or might not start.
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
    weighed.sort_by_key(Weighed::preference);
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
    let (fixes, rejected): (Vec<_>, Vec<_>) = weighed.iter().partition(|each| {
        each.preview.iter().flat_map(|preview| &preview.missed).all(|target| missed_now.contains(target))
    });

    let with_forecast = |each: &&Weighed| {
        each.fix(match each.candidate.benefit {
            Benefit::Unmodelled(reason) => Err(reason.to_owned()),
            _ => forecaster()
                .and_then(|forecaster| forecaster.forecast(&each.edits))
                .map_err(NoForecast::reason),
        })
    };
    Choice {
        fixes: fixes.iter().take(2).map(with_forecast).collect(),
        rejected: rejected.first().map(with_forecast).or(doubted),
    }
}

impl Weighed<'_> {
    /// The sort key: the fewest missed targets, then the lowest price, then the greatest gain. The sort is stable, so
    /// without forecasts the rule's own order stands.
    fn preference(&self) -> impl Ord + use<> {
        let preview = self.preview.as_ref();
        // Gains within a percent of each other count as equal.
        let gain = preview.map_or(0, |preview| (preview.gain.ln() * 100.0).round() as i64);
        (preview.map_or(0, |preview| preview.missed.len()), self.candidate.price, Reverse(gain))
    }

    fn fix(&self, forecast: Result<Forecast, String>) -> Fix {
        Fix { candidate: self.candidate.clone(), edits: self.edits.clone(), forecast }
    }
}
