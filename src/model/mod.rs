//! The physics of serving: memory, the time of a step, and the steady state under load. Nothing here knows
//! what was observed, or which engine runs.

pub mod efficiency;
pub mod memory;
mod predict;
mod steady;
pub mod step;

pub use self::predict::{Calibration, Reference, predict};
pub use self::steady::{Bound, Prediction, solve};
