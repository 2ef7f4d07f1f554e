//! The part of the KV pool that admission keeps for answers.

use super::users::User;
use crate::serving::Reservation;
use crate::units::Tokens;

/// What the decoding requests may still generate, and the share of it that is reserved.
pub struct Reserve {
    rule: Reservation,
    /// The limit that clients put on an answer that is shorter.
    answer_limit: Tokens,
    share: f64,
    requests: f64,
    /// The sum of their limits, and what is left of it.
    limits: Tokens,
    left: Tokens,
}

impl Reserve {
    /// On a server that has been busy for a while.
    pub fn new(rule: Reservation, answer_limit: Tokens) -> Self {
        let none = Tokens(0.0);
        Self { rule, answer_limit, share: rule.least_share, requests: 0.0, limits: none, left: none }
    }

    /// The tokens that are kept for a request until its prompt is done.
    pub fn for_newcomer(&self, user: &User) -> Tokens {
        self.left_of(user).min(self.rule.longest_answer)
    }

    /// The tokens that are kept for the decoding requests, and for those that are `starting` to.
    pub fn for_batch<'a>(&self, starting: impl Iterator<Item = &'a User>) -> Tokens {
        let starting = starting.map(|user| self.for_newcomer(user)).sum();
        (self.left.min(self.rule.longest_answer * self.requests) + starting) * self.share
    }

    pub fn join(&mut self, user: &User) {
        self.count(user, 1.0);
    }

    pub fn leave(&mut self, user: &User) {
        self.count(user, -1.0);
    }

    /// So many decoding `steps` generated `tokens`.
    pub fn pass(&mut self, steps: f64, tokens: Tokens) {
        let Reservation { first_share, least_share, steps: to_least, .. } = self.rule;
        self.share = (self.share - (first_share - least_share) * steps / to_least).max(least_share);
        self.left = self.left - tokens;
    }

    /// After a preemption, the batch is expected to use the same share of what it has left as it has used so far.
    pub fn raise(&mut self) {
        self.share = (1.0 - self.left / self.limits.max(Tokens(1.0))).clamp(0.0, 1.0);
    }

    pub fn rest(&mut self) {
        self.share = self.rule.first_share;
    }

    fn count(&mut self, user: &User, sign: f64) {
        self.requests += sign;
        self.limits += user.output.max(self.answer_limit) * sign;
        self.left += self.left_of(user) * sign;
    }

    fn left_of(&self, user: &User) -> Tokens {
        user.left_to_generate + (self.answer_limit - user.output).max(Tokens(0.0))
    }
}
