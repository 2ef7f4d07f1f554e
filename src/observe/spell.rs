//! Stretches of time with a queue that chance does not explain. A mean over the whole measurement hides them.

use std::collections::BTreeMap;

use super::gpu::Telemetry;
use super::measured::Measured;
use super::stall::LONGEST_STEP;
use super::traffic::Traffic;
use super::window::Activity;
use super::{Observation, Series};
use crate::stats::{BEYOND_CHANCE, NOISE_FLOOR};
use crate::units::Seconds;

/// A measurement of the usual length, had it fallen on this spell, would have seen nothing else.
pub const LASTING: Seconds = Seconds(30.0);
/// Requests that arrive together wait for a few steps, and no step takes seconds on a server in use.
pub const BRIEF: Seconds = Seconds(2.5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spell {
    pub duration: Seconds,
    /// From its end to the measurement's.
    pub ago: Seconds,
    pub waiting: f64,
}

impl Spell {
    pub fn is_ongoing(&self) -> bool {
        self.ago == Seconds(0.0)
    }
}

impl Series {
    /// The latest first.
    fn spells(&self) -> Vec<Spell> {
        let is_queued = |window: &Activity| window.queue.waiting.count() > window.in_flight.count() / 2.0;
        let (mut spells, mut ago) = (Vec::new(), Seconds(0.0));
        for windows in self.windows.chunk_by(|one, next| is_queued(one) == is_queued(next)).rev() {
            let Activity { duration, queue, .. } = Activity::total(windows);
            let (waiting, running) =
                (queue.waiting.mean().unwrap_or(0.0), queue.running.peak().unwrap_or(0.0));
            // Independent arrivals make the requests in flight wander by the root of their number.
            let least = (BEYOND_CHANCE * running.max(1.0).sqrt()).max(NOISE_FLOOR * running);
            if windows.iter().all(is_queued) && waiting >= least {
                spells.push(Spell { duration, ago, waiting });
            }
            ago += duration;
        }
        spells
    }

    fn late_spell(&self) -> Option<Spell> {
        let spells = self.spells();
        let (last, earlier) = spells.split_first()?;
        let is_like =
            |before: &Spell| before.duration * 2.0 >= last.duration && before.waiting * 2.0 >= last.waiting;
        (last.is_ongoing() && last.duration > BRIEF && !earlier.iter().any(is_like)).then_some(*last)
    }

    /// Its windows whose middle lies in `spell`.
    fn during(&self, spell: &Spell) -> Self {
        let mut left = self.total.duration;
        let is_within = |window: &&Activity| {
            left = left - window.duration;
            (spell.ago..spell.ago + spell.duration).contains(&(left + window.duration / 2.0))
        };
        Self::new(self.name.clone(), self.windows.iter().filter(is_within).copied())
    }
}

impl Observation {
    /// The latest spell, in any engine, that is long enough to be judged by itself.
    pub fn lasting_spell(&self) -> Option<Spell> {
        let lasting = self.engines.iter().flat_map(Series::spells).filter(|spell| spell.duration >= LASTING);
        lasting.min_by(|one, other| one.ago.0.total_cmp(&other.ago.0))
    }

    /// A queue that stands at the end, and is unlike any that the server was seen to work off.
    pub fn late_spell(&self) -> Option<Spell> {
        [&self.server].into_iter().chain(&self.newcomers).find_map(Series::late_spell)
    }

    /// Whether an engine has stood still at the end for longer than a step takes.
    pub fn ends_stalled(&self) -> bool {
        self.engines.iter().chain(&self.newcomers).any(|engine| engine.total.last_stall > LONGEST_STEP)
    }

    /// As if only `spell` had been measured. What is known only for the whole time is left out.
    pub fn during(&self, spell: &Spell) -> Self {
        let server = self.server.during(spell);
        let engines = self.engines.iter().map(|engine| engine.during(spell));
        let price = self.deployment.price.map(|price| price.value);
        Self {
            measured: Measured::new(&server.windows, BTreeMap::new(), price, None),
            traffic: Traffic::of(&server.windows),
            engines: engines.filter(|engine| !engine.windows.is_empty()).collect(),
            server,
            newcomers: Vec::new(),
            telemetry: self.telemetry.clone().map(|all| Telemetry { own: None, ..all }),
            host: None,
            application: None,
            end: self.end - spell.ago,
            ..self.clone()
        }
    }
}
