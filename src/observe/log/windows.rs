//! Groups a server's lines into windows that all its engines share.

use std::collections::BTreeMap;

use crate::serving::{Gauges, Report, Stats};
use crate::units::Seconds;

/// The reports of one window are within this time. It is under the shortest default interval, and holds enough of the
/// lines that come by steps for whole-second timestamps to time them.
const ROUND: Seconds = Seconds(3.5);
/// A report may come this many times its interval after the last. Any later, and lines between them are missing.
pub const LATE: f64 = 1.5;

/// One round of reports, with the other lines since the round before.
pub struct LogWindow {
    /// The time of its last report.
    pub end: Seconds,
    pub duration: Seconds,
    /// The part of `duration` that its reports do not cover, in which the engine finished no step.
    pub silence: Seconds,
    /// Lines between the window before and this one are missing, or it is the first.
    pub follows_gap: bool,
    /// By rank. An aggregated line is under rank 0.
    pub lines: BTreeMap<u32, Vec<Stats>>,
    /// The number of engines whose sum its lines give.
    pub summed: u32,
}

/// A stats line with its time.
pub struct Line {
    pub time: Seconds,
    pub rank: u32,
    pub summed: u32,
    pub content: Stats,
}

impl LogWindow {
    /// The window that `line` opens. `events` are the lines since the `last` window.
    fn new(line: &Line, last: Option<&Self>, events: &[Line], interval: Option<Seconds>) -> Self {
        let since_last = last.map(|last| line.time - last.end);
        // An engine that reports by the clock falls silent while it gives no token, as during a long prompt.
        let was_silent = last.is_some_and(Self::is_held_up);
        let gap =
            since_last.filter(|gap| was_silent || interval.is_none_or(|interval| *gap <= interval * LATE));
        let usual = interval.or(line.report().map(Report::usual_period)).unwrap_or(ROUND);
        // The first report by steps counts the pause before it, although the load began with a prefill.
        let since_prefill = events.first().filter(|_| interval.is_none()).map(|first| line.time - first.time);
        let duration = gap.unwrap_or(since_prefill.map_or(usual, |since| usual.min(since + Seconds(1.0))));
        let silence =
            interval.filter(|interval| duration > *interval * LATE).map(|interval| duration - interval);
        Self {
            end: line.time,
            duration,
            silence: silence.unwrap_or_default(),
            follows_gap: gap.is_none(),
            lines: BTreeMap::new(),
            summed: line.summed,
        }
    }

    fn is_held_up(&self) -> bool {
        let has_tokens = |line: &Stats| matches!(line, Stats::Report(report) if report.has_tokens());
        self.in_flight() > 0.0 && !self.lines.values().flatten().any(has_tokens)
    }

    pub fn in_flight(&self) -> f64 {
        self.lines.values().filter_map(|lines| last_gauges(lines)).map(Gauges::in_flight).sum()
    }

    /// The output tokens per second, by each engine's last report.
    pub fn output(&self) -> f64 {
        let rate = |line: &Stats| if let Stats::Report(report) = line { Some(report.output.0) } else { None };
        self.lines.values().filter_map(|lines| lines.iter().rev().find_map(rate)).sum()
    }

    pub fn has_prompts(&self) -> bool {
        self.lines.values().flatten().any(|line| match line {
            Stats::Report(report) => report.prompts.is_some_and(|rate| rate.logged().0 > 0.0),
            other => matches!(other, Stats::Prefill { .. }),
        })
    }
}

/// The gauges of the last report. A prefill's stand in only where there is none, as they are read when requests have left.
pub fn last_gauges(lines: &[Stats]) -> Option<Gauges> {
    lines
        .iter()
        .rev()
        .min_by_key(|line| (!matches!(line, Stats::Report(_)), line.gauges().is_none()))
        .and_then(|line| {
            let began = if let Stats::Prefill { began, .. } = line { *began } else { 0.0 };
            line.gauges().map(|gauges| Gauges { running: gauges.running + began, ..gauges })
        })
}

impl Line {
    pub fn report(&self) -> Option<&Report> {
        if let Stats::Report(report) = &self.content { Some(report) } else { None }
    }
}

/// `interval` is `None` for an engine that reports by steps, whose lines cover all the time between them.
pub fn of(lines: Vec<Line>, interval: Option<Seconds>) -> Vec<LogWindow> {
    // A server that only computes prompts has no reports.
    let has_reports = lines.iter().any(|line| line.report().is_some());
    let (mut windows, mut events, mut opened) = (Vec::<LogWindow>::new(), Vec::new(), Seconds(f64::MIN));
    let round = interval.map_or(ROUND, |interval| ROUND.min(interval / 2.0));
    for line in lines {
        let is_report = line.report().is_some() || !has_reports && line.content.gauges().is_some();
        let belongs_to_next = matches!(line.content, Stats::Prefill { .. } | Stats::Preemptions(_));
        if !is_report && belongs_to_next {
            events.push(line);
            continue;
        }
        if is_report && line.time - opened > round {
            opened = line.time;
            windows.push(LogWindow::new(&line, windows.last(), &events, interval));
        }
        let Some(window) = windows.last_mut() else { continue };
        if is_report && interval.is_none() {
            (window.duration, window.end) = (window.duration + (line.time - window.end), line.time);
        }
        let earlier = if is_report { std::mem::take(&mut events) } else { Vec::new() };
        for line in earlier.into_iter().chain([line]) {
            window.lines.entry(line.rank).or_default().push(line.content);
        }
    }
    windows
}
