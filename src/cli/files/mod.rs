//! The files that a run writes.

pub mod clashes;
pub mod page;
pub mod recording;
pub mod rounds;
