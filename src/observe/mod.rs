//! Folds samples into [`Observation`]s as they come. No clock, no I/O, and no raw scrape is kept.
//!
//! ```text
//! samples ─► fleet ─► server ─► window (scrapes), context (all else) ─► Observation
//! ```

pub mod application;
mod basis;
pub mod benchmark;
mod context;
pub mod deployment;
pub mod figure;
pub mod fleet;
mod front_end;
pub mod gaps;
pub mod gpu;
pub mod histogram;
pub mod host;
pub mod inference;
pub mod log;
pub mod measured;
mod observation;
pub mod planned;
pub mod quantile;
pub mod queue_period;
pub mod replica;
pub mod saved;
pub mod series;
pub mod server;
pub mod stall;
mod timeline;
pub mod traffic;
pub mod window;

pub use self::basis::{Basis, LogStretch, SavedPeriod};
pub use self::observation::{DataProblem, OUTAGE, Observation};
pub use self::series::ActivitySeries;
