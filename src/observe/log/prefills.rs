//! Mends what an engine miscounts that logs each step of prompts.

use std::collections::BTreeMap;

use super::windows::Line;
use crate::serving::{Cadence, Report, SMALLEST_TOKEN_BUDGET, Setup, Stats};
use crate::units::Tokens;

pub fn mend(lines: &mut [Line], setup: &Setup) {
    // For each rank, the steps since its last report that carried prompts beside streams, and those streams' tokens.
    let mut mixed = BTreeMap::<u32, (f64, f64)>::new();
    for Line { rank, content, .. } in lines {
        match content {
            Stats::Prefill { computed, began, found, .. } => {
                // The request that did not fit is counted again in the next step.
                if is_full(*computed, setup) {
                    *began = (*began - 1.0).max(0.0);
                }
                if !setup.scheduling.prefills_first && found.running > 0.0 {
                    let (steps, tokens) = mixed.entry(*rank).or_default();
                    (*steps, *tokens) = (*steps + 1.0, *tokens + found.running);
                }
            }
            Stats::Report(Report { cadence: Cadence::Steps(counted), gauges, output, .. }) => {
                let (steps, tokens) = mixed.remove(rank).unwrap_or_default();
                output.0 *= 1.0 + tokens / (*counted * gauges.running.max(1.0));
                *counted += steps;
            }
            _ => {}
        }
    }
}

/// Budgets are nearly always powers of two.
fn is_full(computed: Tokens, setup: &Setup) -> bool {
    match setup.token_budget {
        Some(budget) => computed >= budget.value,
        None => computed >= SMALLEST_TOKEN_BUDGET && (computed.0 as u64).is_power_of_two(),
    }
}
