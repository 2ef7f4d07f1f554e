//! Axes and lines.
//!
//! Places are shares of the plot and not pixels, so that a plot stretches to any width while its text, marks
//! and strokes keep their size.

use std::fmt;

use maud::{Markup, Render, html};

use crate::words::rounded;

/// A position as a share of the plot, from its left edge or from its top.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Share(pub f64);

#[derive(Clone, Copy, Debug)]
pub struct Spot {
    pub x: Share,
    pub y: Share,
}

/// A logarithmic axis. Both ends are above zero.
#[derive(Clone, Copy, Debug)]
pub struct LogAxis {
    pub low: f64,
    high: f64,
}

impl Share {
    /// Flips the position, since SVG's y axis points down.
    pub fn upwards(self) -> Self {
        Self(1.0 - self.0)
    }
}

impl Render for Share {
    fn render(&self) -> Markup {
        html! { (format!("{:.2}%", self.0 * 100.0)) }
    }
}

impl fmt::Display for Spot {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.2},{:.2}", self.x.0 * 100.0, self.y.0 * 100.0)
    }
}

impl LogAxis {
    /// An axis that holds the values, extended by the factor `margin` at both ends.
    pub fn around(values: impl Iterator<Item = f64> + Clone, margin: f64) -> Option<Self> {
        let values = values.filter(|value| value.is_normal() && *value > 0.0);
        let (least, most) = (values.clone().reduce(f64::min)?, values.reduce(f64::max)?);
        Some(Self { low: least / margin, high: (most * margin).min(f64::MAX) })
    }

    pub fn share(self, value: f64) -> Share {
        Share(((value / self.low).ln() / (self.high / self.low).ln()).clamp(0.0, 1.0))
    }

    /// The ticks: round values, and few enough for a phone's width.
    pub fn ticks(self) -> Vec<f64> {
        const MOST_TICKS: usize = 7;
        let decades = self.low.log10().floor() as i32..=self.high.log10().floor() as i32;
        let multiples = |steps: &[f64]| -> Vec<f64> {
            let all =
                decades.clone().flat_map(|decade| steps.iter().map(move |step| step * 10_f64.powi(decade)));
            all.filter(|tick| (self.low..=self.high).contains(tick)).collect()
        };
        let finer = [multiples(&[1.0, 2.0, 5.0]), multiples(&[1.0, 3.0])];
        finer.into_iter().find(|ticks| ticks.len() <= MOST_TICKS).unwrap_or_else(|| multiples(&[1.0]))
    }
}

/// The least round value that is not below `value`, which must be above zero.
pub fn round_up(value: f64) -> f64 {
    let decade = 10_f64.powi(value.log10().floor() as i32);
    let round = [1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0].map(|step| rounded(step * decade, 2));
    round.into_iter().find(|round| *round >= value).unwrap_or(value)
}

pub fn line(class: &str, spots: impl IntoIterator<Item = Spot>) -> Markup {
    let points: Vec<_> = spots.into_iter().map(|spot| spot.to_string()).collect();
    html! {
        svg viewBox="0 0 100 100" preserveAspectRatio="none" {
            polyline class=(class) points=(points.join(" ")) {}
        }
    }
}

/// The area between `spots` and the foot of the plot.
pub fn area(spots: &[Spot]) -> Markup {
    let foot = |spot: &Spot| Spot { y: Share(1.0), ..*spot };
    let (first, last) = (spots.first().map(foot), spots.last().map(foot));
    line("area", first.into_iter().chain(spots.iter().copied()).chain(last))
}

pub fn upright(class: &str, x: Share) -> Markup {
    html! { line class=(class) x1=(x) x2=(x) y1="0" y2="100%" {} }
}

/// A grid line, with its value to the left of the plot.
pub fn level(y: Share, label: &str) -> Markup {
    html! {
        line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
        text.end x="-8" y=(y) dy="4" { (label) }
    }
}

/// A legend entry: a sample of a line or a mark, and what it stands for.
pub fn key(sample: Markup, meaning: Markup) -> Markup {
    html! { li { svg aria-hidden="true" { (sample) } span { (meaning) } } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_thin_out_as_an_axis_grows() {
        let ticks = |low, high| LogAxis { low, high }.ticks();
        assert_eq!(ticks(0.9, 60.0), [1.0, 2.0, 5.0, 10.0, 20.0, 50.0]);
        assert_eq!(ticks(0.9, 500.0), [1.0, 3.0, 10.0, 30.0, 100.0, 300.0]);
        assert_eq!(ticks(0.9, 20_000.0), [1.0, 10.0, 100.0, 1000.0, 10_000.0]);
        assert_eq!([1.0, 16.0, 80.0, 1052.0].map(round_up), [1.0, 20.0, 80.0, 1500.0]);
    }
}
