//! The verdict on one model, as it stands over many windows.

use std::rc::Rc;

use super::steady::{Graded, Steady};
use crate::diagnose::cause::Cause;
use crate::session::Round;
use crate::session::status::Status;
use crate::targets::Target;

#[derive(Debug)]
pub struct Standing {
    steady: Steady<Gist>,
    /// The last window that bore the verdict out.
    pub basis: Rc<Round>,
    pub latest: Rc<Round>,
}

/// What of a round is news when it changes.
#[derive(Clone, Debug, PartialEq)]
struct Gist {
    status: Status,
    /// Requests wait, and no cause is named for it.
    has_unexplained_wait: bool,
    cause: Option<Cause>,
    missed: Vec<Target>,
}

/// What a new verdict holds that the one before did not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incident {
    Bottleneck(Cause),
    MissedTarget,
}

impl Incident {
    /// For the name of its capture.
    pub fn label(self) -> String {
        match self {
            Self::Bottleneck(cause) => cause.id(),
            Self::MissedTarget => "slo".to_owned(),
        }
    }
}

/// A verdict that has just come to stand.
#[derive(Debug)]
pub struct Ruling {
    pub round: Rc<Round>,
    pub incident: Option<Incident>,
}

impl Standing {
    /// The first window has nothing to contradict, and counts at once.
    pub fn new(round: Rc<Round>) -> (Self, Ruling) {
        let gist = Gist::of(&round);
        let ruling = Ruling { round: Rc::clone(&round), incident: gist.incident_since(None) };
        (Self { steady: Steady::new(gist), basis: Rc::clone(&round), latest: round }, ruling)
    }

    pub fn see(&mut self, round: Rc<Round>) -> Option<Ruling> {
        let gist = Gist::of(&round);
        let ruling = (self.steady.see(gist.clone()))
            .map(|former| Ruling { round: Rc::clone(&round), incident: gist.incident_since(Some(former)) });
        if *self.steady.stated() == gist {
            self.basis = Rc::clone(&round);
        }
        self.latest = round;
        ruling
    }

    pub fn is_borne_out(&self) -> bool {
        Rc::ptr_eq(&self.basis, &self.latest)
    }

    pub fn gravity(&self) -> impl Ord + use<> {
        self.steady.stated().gravity()
    }
}

impl Gist {
    fn of(round: &Round) -> Self {
        Self {
            status: round.status(),
            has_unexplained_wait: round.diagnosis.verdict.is_unexplained_wait(),
            cause: round.diagnosis.primary().map(|found| found.cause).filter(|cause| !cause.is_shortfall()),
            missed: round.missed().map(|judged| judged.target.clone()).collect(),
        }
    }

    fn incident_since(&self, former: Option<&Self>) -> Option<Incident> {
        let is_new_cause = former.is_none_or(|former| former.cause != self.cause);
        let is_new_miss = |target| former.is_none_or(|former| !former.missed.contains(target));
        (self.cause.filter(|cause| cause.is_bottleneck() && is_new_cause).map(Incident::Bottleneck)).or(self
            .missed
            .iter()
            .any(is_new_miss)
            .then_some(Incident::MissedTarget))
    }
}

impl Graded for Gist {
    /// How many things are wrong, then the status. A doubt that shows no harm is no change for the worse.
    type Gravity = (usize, bool, Status);

    fn gravity(&self) -> Self::Gravity {
        let tells = self.has_unexplained_wait || !matches!(self.status, Status::Idle | Status::Inconclusive);
        (self.missed.len() + usize::from(self.cause.is_some_and(Cause::is_bottleneck)), tells, self.status)
    }

    fn is_certain(&self) -> bool {
        self.cause == Some(Cause::EngineStalled)
    }
}
