//! The loop of measuring, restarting and measuring again, apart from any terminal or clock.

pub mod fleet_round;
pub mod measurement;
mod round;
pub mod server;
pub mod servers;
pub mod status;
pub mod wait;
pub mod watch;

use self::fleet_round::FleetRound;
pub use self::round::{NextStep, Round};
use crate::observe::fleet::Fleet;
use crate::targets::Target;

/// The rounds of one run of `diagnose` or `compare`.
#[derive(Debug, Default)]
pub struct Session {
    targets: Vec<Target>,
    kept: Vec<FleetRound>,
    /// The last kept round is a baseline that the user gave.
    is_against_baseline: bool,
}

impl Session {
    pub fn new(targets: Vec<Target>) -> Self {
        Self { targets, ..Self::default() }
    }

    /// The rounds of the group that leads in the last measurement.
    pub fn rounds(&self) -> Vec<&Round> {
        self.kept.last().map_or(Vec::new(), |last| self.rounds_up_to(last.lead()))
    }

    /// The rounds of one group, given its round in the last measurement.
    pub fn rounds_up_to(&self, latest: &Round) -> Vec<&Round> {
        let groups = self.kept.last().map_or(0, |last| last.rounds().len());
        FleetRound::counterparts(&self.kept, &latest.observation, groups)
    }

    /// The rounds that were kept, oldest first.
    pub fn kept(&self) -> &[FleetRound] {
        &self.kept
    }

    pub fn judge(&self, fleet: Fleet) -> FleetRound {
        FleetRound::new(fleet, &self.targets, &self.kept, self.is_against_baseline)
            .with_fleet_gaps(self.is_against_baseline)
    }

    /// Keeps a round, so that the next one is compared with it.
    pub fn keep(&mut self, judged: FleetRound) {
        self.kept.push(judged);
        self.is_against_baseline = false;
    }

    /// As `keep`, and the next round is not called healthy unless it can be compared.
    pub fn keep_baseline(&mut self, baseline: Fleet) {
        self.keep(self.judge(baseline));
        self.is_against_baseline = true;
    }
}
