//! The decoding requests that wait while prompts are computed in steps of their own.

use std::mem::replace;

use crate::units::Seconds;

/// Since when they have waited. A request whose own prompt ended during the stall has waited less than the others.
#[derive(Default)]
pub struct Stall {
    /// From each time on, so many waited in all.
    levels: Vec<(Seconds, usize)>,
}

impl Stall {
    /// From `now` on, all of `batch` wait.
    pub fn include(&mut self, batch: usize, now: Seconds) {
        self.levels.push((now, batch));
    }

    /// Ends the stall for those of `batch` that were not preempted. Gives since when how many of them waited.
    pub fn end(&mut self, batch: usize) -> impl Iterator<Item = (Seconds, f64)> {
        self.levels.drain(..).scan(0, move |before, (since, level)| {
            let level = level.min(batch).max(*before);
            Some((since, (level - replace(before, level)) as f64))
        })
    }
}
