//! The ways in which engines' schedulers differ.

use crate::units::Tokens;

/// How a scheduler fills its steps and its KV pool. By default prompts share their steps with the decoding requests, a
/// request is admitted as soon as its prompt fits, and a preempted one is the next to be.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scheduling {
    /// Prompts are computed in steps of their own, and decoding waits until no admitted prompt is left.
    pub prefills_first: bool,
    pub reservation: Option<Reservation>,
    /// A preempted request goes to the end of the queue.
    pub requeues_last: bool,
}

/// The room that admission keeps in the KV pool for answers: all of a newcomer's, and a share of what the running requests
/// have left. The share falls with each decoding step, and a preemption raises it again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reservation {
    /// The share after a time with no requests.
    pub first_share: f64,
    pub least_share: f64,
    /// The decoding steps from the first share to the least.
    pub steps: f64,
    /// The most tokens of one answer that are counted.
    pub longest_answer: Tokens,
}

impl Reservation {
    pub fn times(self, factor: f64) -> Self {
        Self { first_share: self.first_share * factor, least_share: self.least_share * factor, ..self }
    }
}
