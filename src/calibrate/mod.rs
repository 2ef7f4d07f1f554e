//! From an observation to the model's inputs: the server's `Config`, its `Workload` and its `Calibration`.

mod config;
pub mod distribution;
mod load;
mod step_model;

pub use self::config::{NotModelled, config_of};
pub use self::load::{Load, measured_stall};
pub use self::step_model::StepModel;
