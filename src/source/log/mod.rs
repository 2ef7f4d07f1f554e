//! A server's log of any length, from a file or a pipe that may never end.
//!
//! ```text
//! blocks ─► start (`--server-log`: the newest start-up lines)
//!        └► rows ─► excerpt (`--from`: the last lines under load, and the start before them)
//! ```

mod backlog;
mod blocks;
mod clock;
pub mod excerpt;
mod rows;
pub mod start;

pub use self::blocks::CAUGHT_UP;
