//! From an observation to the model's inputs: the server's `Config`, its `Workload` and its `Calibration`.

mod config;
mod demand;
pub mod distribution;
mod lengths;
mod load;
mod server_model;
mod step_model;
mod traffic_model;

pub use self::config::{NotModelled, config_of, well_run_config};
pub use self::load::{Load, measured_stall};
pub use self::server_model::{MAIN_TRIAL, ServerModel};
pub use self::step_model::{StepModel, on_another_gpu};
pub use self::traffic_model::{TrafficModel, Unknown, WorkloadErrors};
