//! Chooses among a cause's candidates by what each is forecast to deliver.

use std::cmp::Reverse;

use super::levers::{Benefit, Candidate};
use crate::engine::vllm::flag::Setting;
use crate::engine::vllm::startup::{Kind, Obstacle};
use crate::forecast::{Forecast, Forecaster, NoForecast, Outlook};
use crate::observe::Observation;
use crate::stats::NOISE_FLOOR;

#[derive(Clone, Debug)]
pub struct Fix {
    pub candidate: Candidate,
    /// Or why the outcome cannot be known from here.
    pub forecast: Result<Forecast, String>,
}

/// The candidates of one cause, weighed.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// The best, and the runner-up.
    pub fixes: Vec<Fix>,
    /// The best of those that would help, were it not for a target that they would break or a doubt
    /// that they start.
    pub barred: Option<Fix>,
}

impl Candidate {
    pub fn settings(&self) -> Vec<Setting> {
        self.changes.iter().map(Setting::from).collect()
    }

    pub fn obstacle(&self, observation: &Observation) -> Option<Obstacle> {
        observation.startup().check(&self.settings()).err()
    }
}

pub fn weigh(
    candidates: &[Candidate],
    observation: &Observation,
    forecaster: Result<&Forecaster, &NoForecast>,
) -> Choice {
    let forecaster = || forecaster.map_err(Clone::clone);
    let outlook = |settings: &[Setting]| forecaster()?.outlook(settings);
    let mut weighed: Vec<_> = (candidates.iter())
        .filter_map(|candidate| match (outlook(&candidate.settings()), candidate.benefit) {
            (Err(NoForecast::Forbidden(_)), _) => None,
            (Err(NoForecast::Unknowable(_)), _) | (_, Benefit::Unmodelled(_)) => Some((candidate, None)),
            (Ok(outlook), Benefit::Forecast) if outlook.gain <= 1.0 + NOISE_FLOOR => None,
            (Ok(outlook), _) => Some((candidate, Some(outlook))),
        })
        .collect();
    weighed.sort_by_key(|(candidate, outlook)| preference(candidate, outlook.as_ref()));
    let mut doubted = None;
    weighed.retain(|&(candidate, _)| match candidate.obstacle(observation) {
        Some(obstacle) if obstacle.kind == Kind::Unsure && doubted.is_none() => {
            doubted = Some(Fix { candidate: candidate.clone(), forecast: Err(obstacle.to_string()) });
            false
        }
        obstacle => obstacle.is_none(),
    });
    let missed_now = outlook(&[]).map(|present| present.missed).unwrap_or_default();
    let (fixes, barred): (Vec<_>, Vec<_>) = weighed.into_iter().partition(|(_, outlook)| {
        outlook.iter().flat_map(|outlook| &outlook.missed).all(|target| missed_now.contains(target))
    });

    let with_forecast = |&(candidate, _): &(&Candidate, _)| {
        let forecast = match candidate.benefit {
            Benefit::Unmodelled(reason) => Err(reason.to_owned()),
            _ => (forecaster().and_then(|forecaster| forecaster.forecast(&candidate.settings())))
                .map_err(NoForecast::reason),
        };
        Fix { candidate: candidate.clone(), forecast }
    };
    Choice {
        fixes: fixes.iter().take(2).map(with_forecast).collect(),
        barred: barred.first().map(with_forecast).or(doubted),
    }
}

/// The fewest missed targets, then the lowest price, then the greatest gain. The sort is stable, so
/// without forecasts the rule's own order stands.
fn preference(candidate: &Candidate, outlook: Option<&Outlook>) -> impl Ord + use<> {
    // Gains within a percent of each other are the same gain.
    let gain = outlook.map_or(0, |outlook| (outlook.gain.ln() * 100.0).round() as i64);
    (outlook.map_or(0, |outlook| outlook.missed.len()), candidate.price, Reverse(gain))
}
