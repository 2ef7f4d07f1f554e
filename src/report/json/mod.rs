//! The reports for scripts. Units are in the names, and what was not read is `null`.
//!
//! docs/schema.json is generated from these structs, and their doc comments are its descriptions. Scripts
//! rely on the fields' names and types. A new field is marked `optional`, so that older outputs stay valid.

mod catalog;
mod common;
mod delta;
mod forecast;
mod group;
mod measured;
#[cfg(test)]
mod schema;
mod survey;
mod timeline;
mod trace;

pub use self::catalog::{catalog, ceiling};
pub use self::forecast::forecast;
pub use self::survey::{compare, diagnose, watch};
pub use self::trace::trace;
