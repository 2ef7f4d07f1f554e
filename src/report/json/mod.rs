//! The reports for scripts. Units are in the names, and what was not read is `null`.
//!
//! docs/schema.json is generated from these structs, and their doc comments are its descriptions. Scripts
//! rely on the fields' names and types. A new field is marked `optional`, so that older outputs stay valid.

pub mod catalog;
pub mod common;
mod delta;
pub mod fleet_round;
pub mod forecast;
mod group;
mod measured;
pub mod plan;
mod reading;
mod speed;
mod timeline;
pub mod trace;

pub use self::catalog::{catalog, ceiling};
pub use self::fleet_round::{compare, diagnose, watch};
pub use self::forecast::forecast;
pub use self::plan::plan;
pub use self::trace::trace;
