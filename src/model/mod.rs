//! The physics of serving.

pub mod belief;
pub mod steady;
pub mod step;
pub mod typical;
