//! Throughput, requests, KV cache and GPU over time, with the idle gaps and the restarts marked.

use maud::{Markup, html};

use super::plot::{self, Share, Spot};
use crate::observe::Observation;
use crate::observe::gaps::{GapReason, Gaps};
use crate::observe::window::Activity;
use crate::report::timeline::REASONS;
use crate::serving::Counter;
use crate::session::Round;
use crate::units::{Seconds, ratio};
use crate::words::{count, percent, round_duration};

/// The share of a round's width that is left blank after it, for the time that was not measured.
const PANEL_GAP: f64 = 0.05;
/// As many ticks as fit across a phone.
const MOST_TICKS: f64 = 6.0;
/// The tick spacings in seconds, up to a sixth of the longest measurement.
const TICK_STEPS: [f64; 14] =
    [1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 7200.0, 14_400.0];
/// With more rounds, the word "Round" no longer fits each panel on a phone.
const MOST_NAMED_ROUNDS: usize = 4;

enum Scale {
    Count,
    Share,
}

/// A value for each window of a round. `None` where nothing was read.
type WindowValues = Vec<Option<f64>>;

/// One round's part of the plot. All panels are equally wide, so that a short round shows beside a long one.
struct Panel<'a> {
    observation: &'a Observation,
    gaps: Gaps,
    left: f64,
    width: f64,
    /// The restarts within the round, plus one before it if a setting changed.
    restarts: Vec<Share>,
}

pub fn section(rounds: &[&Round]) -> Markup {
    let panels: Vec<_> =
        rounds.iter().enumerate().map(|(index, round)| Panel::new(round, index, rounds.len())).collect();
    let seen = || rounds.iter().map(|round| &round.observation);
    let windows = |value: fn(&Activity) -> Option<f64>| {
        seen().map(|seen| seen.server.windows.iter().map(value).collect()).collect()
    };
    let busy =
        seen().map(|seen| seen.gpu_usage().map(|gpus| gpus.busy_by_window.clone()).unwrap_or_default());
    let lanes = [
        ("Output tokens per second", Scale::Count, windows(|one| one.per_second(Counter::OutputTokens))),
        ("Requests running", Scale::Count, windows(|one| one.running.mean())),
        ("Requests waiting", Scale::Count, windows(|one| one.waiting.mean())),
        ("KV cache in use", Scale::Share, windows(|one| one.kv_usage.mean())),
        ("GPU busy", Scale::Share, busy.collect()),
    ];
    let lanes = lanes.map(|(name, scale, values)| (name, lane(name, scale, values, &panels)));
    html! {
        @if lanes.iter().any(|(_, drawn)| drawn.is_some()) {
            section.timelines {
                h2 { "Timeline" }
                figure {
                    @for drawn in lanes.iter().flat_map(|(_, drawn)| drawn) { (drawn) }
                    svg.plot.clock { (clock(&panels)) }
                    @for (name, _) in lanes.iter().filter(|(_, drawn)| drawn.is_none()) {
                        p.axis { (name) span { " was not read" } }
                    }
                    figcaption { (key(&panels)) }
                }
            }
        }
    }
}

impl<'a> Panel<'a> {
    fn new(round: &'a Round, index: usize, of: usize) -> Self {
        let pitch = 1.0 / (of as f64 - PANEL_GAP);
        let (left, width) = (pitch * index as f64, pitch * (1.0 - PANEL_GAP));
        let observation = &round.observation;
        let panel = Self { observation, gaps: observation.gaps(), left, width, restarts: Vec::new() };
        let was_changed = index > 0 && round.delta.as_ref().is_some_and(|delta| !delta.settings.is_empty());
        let before = was_changed.then_some(Share(left - pitch * PANEL_GAP / 2.0));
        let within = observation.read_status.restarts.iter().map(|time| panel.x(*time));
        Self { restarts: before.into_iter().chain(within).collect(), ..panel }
    }

    fn duration(&self) -> Seconds {
        self.observation.server.total.duration
    }

    fn x(&self, time: Seconds) -> Share {
        Share(self.left + self.width * ratio(time.0, self.duration().0).unwrap_or(0.0).clamp(0.0, 1.0))
    }

    /// The series as lines, with a flat segment for each window. A line breaks where nothing was read.
    fn lines(&self, values: &[Option<f64>], top: f64) -> Vec<Vec<Spot>> {
        let mut end = Seconds(0.0);
        let stretch = |(window, value): (&Activity, &Option<f64>)| {
            let start = end;
            end += window.duration;
            let y = Share(((*value)? / top).clamp(0.0, 1.0)).upwards();
            Some([start, end].map(|time| Spot { x: self.x(time), y }))
        };
        let stretches: Vec<_> = self.observation.server.windows.iter().zip(values).map(stretch).collect();
        let unbroken = stretches.split(Option::is_none).filter(|run| !run.is_empty());
        unbroken.map(|run| run.iter().flatten().flatten().copied().collect()).collect()
    }

    /// Draws the gaps and the restarts. A gap covers whole windows, so that it lines up with the series.
    fn marks(&self) -> Markup {
        let mut end = Seconds(0.0);
        let gaps = self.gaps.moments.chunk_by(|one, next| one.reason == next.reason).filter_map(|run| {
            let from = self.x(end);
            end += run.iter().map(|moment| moment.duration).sum();
            Some(hatched(run.first()?.reason?, from, Share(self.x(end).0 - from.0)))
        });
        html! {
            @for gap in gaps { (gap) }
            @for x in &self.restarts { (plot::upright("restart", *x)) }
        }
    }
}

/// One figure across all rounds. `None` if it was read in none.
fn lane(name: &str, scale: Scale, values: Vec<WindowValues>, panels: &[Panel]) -> Option<Markup> {
    let peak = values.iter().flatten().flatten().copied().reduce(f64::max)?;
    let (top, show): (_, fn(f64) -> String) = match scale {
        Scale::Count => (plot::round_up(peak.max(1.0)), count),
        Scale::Share => (1.0, percent),
    };
    let has_holes = values.iter().any(|values| values.is_empty() || values.contains(&None));
    Some(html! {
        p.axis {
            (name)
            span { " peak " (show(peak)) @if has_holes { ", blank where no new reading came" } }
        }
        svg.plot.lane role="img" aria-label={ (name) " over time" } {
            (plot::level(Share(0.0), &show(top)))
            (plot::level(Share(1.0), &show(0.0)))
            @for (panel, values) in panels.iter().zip(&values) {
                (panel.marks())
                @for line in panel.lines(values, top) {
                    // Fill only a lane with no missing values, which would look like a fall to zero.
                    @if !has_holes { (plot::area(&line)) }
                    (plot::line("series", line))
                }
            }
        }
    })
}

/// The time axis: ticks for one round, or each round's name and length for several.
fn clock(panels: &[Panel]) -> Markup {
    if let [only] = panels {
        let duration = only.duration().0.round();
        let step = TICK_STEPS.into_iter().find(|step| duration / step <= MOST_TICKS);
        let step = step.unwrap_or(duration / MOST_TICKS);
        let ticks = (0..=(duration / step) as u32).map(|index| Seconds(step * f64::from(index)));
        return html! {
            @for tick in ticks {
                @let x = only.x(tick);
                line.grid x1=(x) x2=(x) y1="0" y2="5" {}
                text.middle x=(x) y="18" { (elapsed(tick, step)) }
            }
        };
    }
    html! {
        @for (panel, number) in panels.iter().zip(1..) {
            @let x = Share(panel.left + panel.width / 2.0);
            text.middle.name x=(x) y="18" { @if panels.len() <= MOST_NAMED_ROUNDS { "Round " } (number) }
            text.middle x=(x) y="34" { (rough_length(panel.duration())) }
        }
    }
}

/// Formats `time` in the largest unit that is no longer than `step`.
fn elapsed(time: Seconds, step: f64) -> String {
    let units = [(3600.0, "h"), (60.0, "min")];
    let (size, unit) = units.into_iter().find(|(size, _)| step >= *size).unwrap_or((1.0, "s"));
    format!("{} {unit}", count((time.0 / size).round()))
}

/// Formats `time` in whole units, which are small enough that the rounding does not matter.
fn rough_length(time: Seconds) -> String {
    elapsed(time, time.0 / MOST_TICKS)
}

fn key(panels: &[Panel]) -> Markup {
    let whole: Seconds = panels.iter().map(Panel::duration).sum();
    let idle =
        |reason| panels.iter().map(|panel| panel.duration() * panel.gaps.idle_share(reason)).sum::<Seconds>();
    let period = panels.last().filter(|_| panels.len() == 1).and_then(|only| only.gaps.period());
    let windows = panels.iter().flat_map(|panel| &panel.observation.server.windows);
    let mut lengths: Vec<_> = windows.map(|window| window.duration.0).collect();
    lengths.sort_by(f64::total_cmp);
    let step = lengths.get(lengths.len() / 2).filter(|median| median.round() > 1.0);
    html! {
        ul.key {
            @if let Some(step) = step.map(|step| Seconds(*step)) {
                @let sample = [(0.0, 0.7), (0.5, 0.7), (0.5, 0.3), (1.0, 0.3)];
                (plot::key(plot::line("series", sample.map(|(x, y)| Spot { x: Share(x), y: Share(y) })), html! {
                    b { "Step" } " a mean over about " (rough_length(step)) ", which can hide a short peak"
                }))
            }
            @for (reason, _, name) in REASONS.into_iter().filter(|(reason, ..)| idle(*reason).0 > 0.0) {
                (plot::key(hatched(reason, Share(0.0), Share(1.0)), html! {
                    b { "Idle gap" } " " (name) ", " (percent(idle(reason) / whole)) " of the time"
                    @if let Some(period) = period.filter(|_| reason == GapReason::NoRequest) {
                        ", one every " (round_duration(period))
                    }
                }))
            }
            @if panels.iter().any(|panel| !panel.restarts.is_empty()) {
                (plot::key(plot::upright("restart", Share(0.5)), html! { b { "Restart" } }))
            }
        }
    }
}

/// A pattern's name and its stroke. They differ in shape, so that they need no colour.
fn hatching(reason: GapReason) -> (&'static str, &'static str) {
    match reason {
        GapReason::NoRequest => ("no-request", "M0 6 6 0"),
        GapReason::Kv => ("kv", "M0 6 6 0M0 0 6 6"),
        GapReason::Host => ("host", "M2 3h2"),
    }
}

fn hatched(reason: GapReason, x: Share, width: Share) -> Markup {
    html! { rect.gap x=(x) width=(width) height="100%" fill={ "url(#" (hatching(reason).0) ")" } {} }
}

/// The patterns that the gaps refer to, once for the page.
pub fn hatchings() -> Markup {
    html! {
        svg.hatchings aria-hidden="true" {
            @for (name, stroke) in REASONS.map(|(reason, ..)| hatching(reason)) {
                pattern id=(name) width="6" height="6" patternUnits="userSpaceOnUse" { path d=(stroke) {} }
            }
        }
    }
}
