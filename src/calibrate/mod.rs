//! From an observation to the inputs of the model.

pub mod calibration;
pub mod load;
