//! From a profiler's file to what each GPU did with its time.
//!
//! ```text
//! file ─► pytorch | nsight ─► collect ─► sort ─► sweep ─► summary ─► bound ─► advice
//! ```
//!
//! Profilers do not write in time order, so each event is cut down to a few numbers, sorted, and
//! swept once. Every table has a size limit, so memory use does not grow with the trace.

pub mod advice;
pub mod bound;
pub mod class;
mod collect;
mod event;
mod file;
mod gaps;
mod index;
mod json;
mod kernel;
mod names;
mod nsight;
mod pytorch;
pub mod resource;
mod sort;
pub mod summary;
mod sweep;

pub use self::file::read;
