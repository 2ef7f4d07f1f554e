//! Why two measurements cannot be compared, by what they were made from.

use super::{Confounder, Side};
use crate::observe::{Basis, Observation};
use crate::serving::Counter;
use crate::stats::NOISE_FLOOR;

/// With fewer lines, their spread says nothing of the error of their mean.
const FEWEST_LINES: usize = 3;

pub fn confounder(before: &Observation, after: &Observation) -> Option<Confounder> {
    let failed = |run: &Observation| run.server.total.per(Counter::Errors, Counter::Replies);
    match (before.basis, after.basis) {
        (Basis::Metrics, Basis::Metrics) => None,
        // A failed request takes its load away, so the others look faster by about its share.
        (Basis::Benchmark, Basis::Benchmark) => {
            let (from, to) = failed(before).zip(failed(after))?;
            ((to - from).abs() >= NOISE_FLOOR).then_some(Confounder::Failures(from, to))
        }
        (Basis::Benchmark, _) => Some(Confounder::OneBenchmark(Side::Before)),
        (_, Basis::Benchmark) => Some(Confounder::OneBenchmark(Side::After)),
        (Basis::Log(_), Basis::Log(_)) => [(Side::Before, before), (Side::After, after)]
            .into_iter()
            .find(|(_, run)| run.server.windows.len() < FEWEST_LINES)
            .map(|(side, _)| Confounder::FewLines(side)),
        (Basis::Saved(_), _) | (_, Basis::Saved(_)) => Some(Confounder::SavedMetrics),
        (Basis::Log(_), _) => Some(Confounder::OneLog(Side::Before)),
        (_, Basis::Log(_)) => Some(Confounder::OneLog(Side::After)),
    }
}
