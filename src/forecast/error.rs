//! The simulation's own error, which no doubt about its inputs covers. It grows with the distance from what was measured.
//!
//! The figures are from load sweeps and changes of flags on real GPUs; docs/accuracy.md gives the sources and the method.

use crate::observe::figure::Figure;
use crate::serving::{Demand, Latency, Workload};

/// The standard deviation of the logarithm of `figure`, where the forecast changes it by the factor `change` with so many
/// other `settings`. Each setting brings kernels and buffers that were not measured.
pub fn model_error(figure: Figure, change: f64, settings: usize) -> f64 {
    let (near, per_distance, per_setting, settings): (f64, f64, f64, _) = match figure {
        Figure::Mean(Latency::FirstToken) | Figure::Quantile(..) => (0.04, 0.07, 0.05, settings),
        Figure::Mean(_) => (0.02, 0.035, 0.05, settings),
        // The noise between two starts, which every range has, covers the first setting.
        Figure::Throughput | Figure::Cost | Figure::Energy => (0.0, 0.06, 0.035, settings.saturating_sub(1)),
    };
    near.hypot(per_distance * change.ln()).hypot(per_setting * (settings as f64).sqrt())
}

/// A further error where GPUs share a model's experts, and the batch changes by the factor `change`. The kernels for experts
/// and for the links are chosen batch by batch, and all GPUs wait for the busiest. On one GPU, the other errors suffice.
pub fn experts_error(change: f64) -> f64 {
    /// Nine in ten of 155 published runs of two such models are within 0.12, of which the other errors cover 0.05.
    const PER_DISTANCE: f64 = 0.11;
    PER_DISTANCE * change.ln().abs()
}

/// The same as `model_error` for a capacity at which an engine delivers `change` times what it was measured to. Near
/// saturation, costs of the host show that a lighter load hides.
pub fn capacity_error(workload: &Workload, change: f64) -> f64 {
    /// A third of a throughput's, as the draws of a capacity already carry the error of each latency.
    const PER_DISTANCE: f64 = 0.02;
    match workload.demand {
        // Waiting clients fill the seats and the cache by their number, however fast the server is.
        Demand::Users(_) if !workload.has_thinking_users() => 0.0,
        _ => PER_DISTANCE * change.ln().abs(),
    }
}
