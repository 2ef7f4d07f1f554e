//! A forecast figure with its uncertainty.

use crate::stats::{Estimate, NOISE_FLOOR};

/// A normal distribution holds nine outcomes in ten within this many standard deviations.
pub(super) const NINE_IN_TEN: f64 = 1.645;
/// The model's error grows with the size of the forecast change. Its standard deviation is this share of the change's
/// logarithm.
const EXTRAPOLATION_ERROR: f64 = 0.05;
/// An extra error for the time to first token, which depends on the API server's speed and on how prompts bunch up. The
/// step model covers neither.
pub const FIRST_TOKEN_ERROR: f64 = 0.25;

/// A figure with the interval that holds nine outcomes in ten.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    pub mid: f64,
    /// How far the logarithm may fall and rise.
    fall: f64,
    rise: f64,
}

impl Range {
    /// Adds restart noise to the range. The noise floor is about two standard deviations of that noise.
    pub(super) fn new(mid: f64, (fall, rise): (f64, f64)) -> Self {
        Self { mid, fall, rise }.widened(NOISE_FLOOR / 2.0)
    }

    /// Rescales this range by `measured / modelled`, and widens it for measurement and extrapolation error.
    pub(super) fn anchored(self, modelled: f64, measured: Estimate) -> Self {
        let change = self.mid / modelled;
        // An estimate from a single batch has an infinite error, so the relative error is capped at 50%.
        let noise = (measured.error / measured.value).min(0.5);
        Self { mid: measured.value * change, ..self }
            .widened(noise)
            .widened(EXTRAPOLATION_ERROR * change.ln())
    }

    /// Widens the range by an independent error with this relative standard deviation.
    pub(super) fn widened(self, deviation: f64) -> Self {
        let more = NINE_IN_TEN * deviation;
        Self { fall: self.fall.hypot(more), rise: self.rise.hypot(more), ..self }
    }

    pub(super) fn inverse_times(self, amount: f64) -> Self {
        Self { mid: amount / self.mid, fall: self.rise, rise: self.fall }
    }

    pub fn low(self) -> f64 {
        self.mid / self.fall.exp()
    }

    pub fn high(self) -> f64 {
        self.mid * self.rise.exp()
    }

    pub fn holds(self, outcome: f64) -> bool {
        (self.low()..=self.high()).contains(&outcome)
    }
}
