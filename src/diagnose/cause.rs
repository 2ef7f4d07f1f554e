//! The causes, and the one table that ranks them.

use clap::ValueEnum;
use serde::Serialize;

use super::rules::{self, Rule};
use crate::observe::Basis;

/// A fault or an advice that a rule can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    EngineStalled,
    FailingRequests,
    GpuThrottled,
    SlowReplica,
    KvLeak,
    WeightsOverflow,
    ReplicaImbalance,
    KvPressure,
    KvBacklog,
    ConcurrencyLimit,
    LoraSlots,
    HostOverhead,
    SlowKernel,
    SlowSteps,
    SpeculationWaste,
    InterconnectBound,
    LowPrefixReuse,
    PrefillBound,
    Regression,
    MissedTarget,
    IdleGaps,
    ConfigHeadroom,
    UnderBatching,
}

/// A fault in an earlier layer shows as symptoms in the later ones, so the earliest that fires wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    /// Requests get no answer at all.
    Outage,
    Machine,
    Routing,
    Admission,
    Waste,
    /// The server falls short of what is expected of it. Named only where no earlier layer says why.
    Shortfall,
    /// No harm was done: these never outrank another layer and never fail a check.
    Tuning,
}

/// A cause's row in the table that ranks them.
pub struct CauseRow {
    pub layer: Layer,
    /// When this cause fires, these others are only its symptoms.
    pub silences: &'static [Cause],
    pub rule: &'static Rule,
}

impl Cause {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    pub fn id(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn entry(self) -> CauseRow {
        use {Cause::*, Layer::*};
        let (layer, silences, rule): (_, &[Cause], _) = match self {
            EngineStalled => (
                Outage,
                &[
                    SlowReplica,
                    ReplicaImbalance,
                    KvBacklog,
                    ConcurrencyLimit,
                    HostOverhead,
                    SlowSteps,
                    SpeculationWaste,
                    InterconnectBound,
                    PrefillBound,
                ],
                &rules::engine_stalled::RULE,
            ),
            FailingRequests => (Outage, &[], &rules::failing_requests::RULE),
            GpuThrottled => (Machine, &[SlowReplica, SlowSteps], &rules::gpu_throttled::RULE),
            SlowReplica => (Machine, &[ReplicaImbalance], &rules::slow_replica::RULE),
            KvLeak => {
                (Machine, &[WeightsOverflow, KvPressure, KvBacklog, LowPrefixReuse], &rules::kv_leak::RULE)
            }
            WeightsOverflow => (Machine, &[KvPressure, KvBacklog], &rules::weights_overflow::RULE),
            ReplicaImbalance => (
                Routing,
                &[KvPressure, KvBacklog, ConcurrencyLimit, LoraSlots],
                &rules::replica_imbalance::RULE,
            ),
            KvPressure => (Admission, &[KvBacklog], &rules::kv_pressure::RULE),
            KvBacklog => (Admission, &[], &rules::kv_backlog::RULE),
            ConcurrencyLimit => (Admission, &[], &rules::concurrency_limit::RULE),
            LoraSlots => (Admission, &[], &rules::lora_slots::RULE),
            HostOverhead => (Waste, &[SlowSteps], &rules::host_overhead::RULE),
            SlowKernel => (Waste, &[SlowSteps, InterconnectBound, PrefillBound], &rules::slow_kernel::RULE),
            SlowSteps => {
                (Waste, &[SpeculationWaste, InterconnectBound, PrefillBound], &rules::slow_steps::RULE)
            }
            SpeculationWaste => (Waste, &[], &rules::speculation_waste::RULE),
            InterconnectBound => (Waste, &[PrefillBound], &rules::interconnect_bound::RULE),
            LowPrefixReuse => (Waste, &[PrefillBound], &rules::low_prefix_reuse::RULE),
            PrefillBound => (Waste, &[], &rules::prefill_bound::RULE),
            Regression => (Shortfall, &[], &rules::regression::RULE),
            MissedTarget => (Shortfall, &[], &rules::missed_target::RULE),
            IdleGaps => (Tuning, &[UnderBatching], &rules::idle_gaps::RULE),
            ConfigHeadroom => (Tuning, &[UnderBatching], &rules::config_headroom::RULE),
            UnderBatching => (Tuning, &[], &rules::under_batching::RULE),
        };
        CauseRow { layer, silences, rule }
    }

    pub fn is_bottleneck(self) -> bool {
        self.entry().layer != Layer::Tuning
    }

    pub fn is_outage(self) -> bool {
        self.entry().layer == Layer::Outage
    }

    pub fn is_shortfall(self) -> bool {
        self.entry().layer == Layer::Shortfall
    }

    /// Whether this cause can be detected in a server that finishes no step. Other rules would misread such a server.
    pub fn shows_without_tokens(self) -> bool {
        matches!(self, Self::EngineStalled | Self::FailingRequests | Self::KvLeak | Self::PrefillBound)
    }

    /// Whether this source can show the cause. Totals have no course over time, and a log's lines no GPUs or idle
    /// seconds.
    pub fn shows_in(self, basis: Basis) -> bool {
        use Cause::*;
        let in_totals = self.is_shortfall()
            || matches!(
                self,
                FailingRequests | KvBacklog | ConcurrencyLimit | SlowKernel | SlowSteps | SpeculationWaste
            );
        match basis {
            Basis::Metrics => true,
            Basis::Benchmark => in_totals,
            Basis::Saved(_) => in_totals || matches!(self, WeightsOverflow | KvPressure),
            Basis::Log(_) => !matches!(self, GpuThrottled | KvLeak | LoraSlots | IdleGaps),
        }
    }

    pub fn title(self) -> &'static str {
        self.entry().rule.title
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_run_one_way_so_they_form_no_cycle() {
        for cause in Cause::all() {
            for silenced in cause.entry().silences {
                assert!(cause < *silenced && cause.entry().layer <= silenced.entry().layer, "{cause:?}");
            }
        }
    }
}
