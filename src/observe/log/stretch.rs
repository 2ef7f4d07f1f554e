//! Chooses the lines of one server that are judged.

use std::collections::BTreeMap;

use super::prefills;
use super::windows::{self, LATE, Line, LogWindow};
use crate::engine::{self, KINDS};
use crate::serving::{Cadence, Engines, RawSetup, Release, Report, Scrape, Stats, StatsLine};
use crate::source::log::excerpt::ServerLines;
use crate::units::Seconds;

/// A silence this long beside an empty engine ends a stretch: it is longer than the default interval, with its jitter.
pub const PAUSE: Seconds = Seconds(15.0);
/// No server has more data-parallel engines.
const MOST_ENGINES: u32 = 1024;

/// One server's latest unbroken time under load.
pub struct Stretch<'a> {
    /// The place of its kind of engine in [`KINDS`].
    pub kind: usize,
    /// The start-up lines of the process that logged it.
    pub start: Option<&'a str>,
    /// The oldest first. Never empty.
    pub windows: Vec<LogWindow>,
    /// The server was idle before the first window.
    pub follows_idle: bool,
    pub engines: u32,
    /// An engine died while it had requests.
    pub ends_in_crash: bool,
}

impl<'a> Stretch<'a> {
    /// The stretch that holds `last_load`, or else the last before it, cut to `length`.
    pub fn of(log: &'a ServerLines, last_load: Option<Seconds>, length: Seconds) -> Option<Self> {
        let until = last_load.or(Some(log.stats.last()?.0))?;
        let started = log.starts.partition_point(|(time, _)| *time <= until);
        let (since, start) = started.checked_sub(1).map(|at| (log.starts[at].0, &*log.starts[at].1)).unzip();
        let restart = log.starts.get(started).map(|(time, _)| *time);
        let of_process =
            |(time, _): &&(Seconds, String)| Some(*time) >= since && restart.is_none_or(|end| *time <= end);
        let (kind, mut lines) = parse(log.stats.iter().filter(of_process), start)?;
        let crash = lines.iter().rfind(|line| matches!(line.content, Stats::Crash)).map(|line| line.time);
        lines.retain(|line| !matches!(line.content, Stats::Crash));
        let engines = lines.iter().map(|line| (line.rank + 1).max(line.summed)).max()?;

        let first = lines.first()?.time;
        if last_load.is_some() {
            lines.retain(|line| !line.report().is_some_and(Report::is_idle));
        }
        let interval = interval(&lines);
        let pause = interval.map_or(PAUSE, |interval| PAUSE.max(interval * LATE));
        let mut lines = runs(lines, pause).into_iter().take_while(|run| run[0].time <= until).last()?;
        let end = lines.last()?.time;
        let follows_idle = lines[0].time > first && end - lines[0].time < length
            || since.is_some_and(|since| end - since < length);
        lines.retain(|line| end - line.time < length);
        // An empty server that is stopped may log the same error.
        let was_busy =
            lines.iter().rfind(|line| line.content.gauges().is_some()).is_some_and(|it| it.content.is_busy());
        let ends_in_crash = was_busy && crash.is_some_and(|time| (end..=end + pause).contains(&time));
        let windows = windows::of(lines, interval);
        let mut stretch = Self { kind, start, windows, follows_idle, engines, ends_in_crash };
        stretch.trim();
        Some(stretch).filter(|stretch| !stretch.windows.is_empty())
    }

    /// The times of its first and its last window.
    pub fn times(&self) -> [Seconds; 2] {
        [self.windows.first(), self.windows.last()]
            .map(|window| window.map_or(Seconds(0.0), |window| window.end))
    }

    pub fn reports(&self) -> usize {
        let lines = self.windows.iter().flat_map(|window| window.lines.values().flatten());
        lines.filter(|line| line.gauges().is_some()).count()
    }

    /// Drops the windows in which the load came or went, as they hold idle time and a wave of prompts.
    fn trim(&mut self) {
        let half_of_median = |figure: fn(&LogWindow) -> f64| {
            let mut figures: Vec<_> = self.windows.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures.get(figures.len() / 2).map_or(0.0, |median| median / 2.0)
        };
        let (few, little) = (half_of_median(LogWindow::in_flight), half_of_median(LogWindow::output));
        let has_few = |window: &&LogWindow| window.in_flight() < few;
        self.windows.truncate(self.windows.len() - self.windows.iter().rev().take_while(has_few).count());
        // An early line with the usual output and few requests fell between two bursts.
        let is_ramp = |window: &&LogWindow| has_few(window) && window.output() < little;
        let ramp = self.windows.iter().take_while(is_ramp).count() + usize::from(self.follows_idle);
        // The only prompts are kept, since nothing else tells how long they are.
        if ramp > 0 && self.windows.iter().skip(ramp).any(LogWindow::has_prompts) {
            self.windows.drain(..ramp);
            self.follows_idle = false;
        }
    }
}

/// Parses the lines of the kind of engine that wrote the last of them.
fn parse<'a>(
    texts: impl DoubleEndedIterator<Item = &'a (Seconds, String)> + Clone,
    start: Option<&str>,
) -> Option<(usize, Vec<Line>)> {
    let (kind, _) = texts.clone().rev().find_map(|(_, text)| engine::stats_line(text, Release::Unread))?;
    let raw = RawSetup { log: start.map(String::from), ..RawSetup::default() };
    let setup = KINDS[kind].setup(raw, &Scrape::default(), 1);
    let (mut lines, mut latest) = (Vec::new(), BTreeMap::new());
    let (mut rank, mut summed, mut is_repeat) = (0, 1, false);
    for (time, text) in texts {
        let Some(StatsLine { engines, content }) = KINDS[kind].parse_stats_line(text, setup.release) else {
            continue;
        };
        (rank, summed) = match engines {
            Engines::Rank(rank) => (rank.min(MOST_ENGINES - 1), 1),
            Engines::All(count) => (0, count.clamp(1, MOST_ENGINES)),
            Engines::Unnamed => (rank, summed),
        };
        // Two log handlers write each line twice.
        if let Stats::Report(Report { cadence: Cadence::Every(_), .. }) = content {
            is_repeat = latest.insert(rank, *time) == Some(*time);
        }
        if !is_repeat || matches!(content, Stats::Preemptions(_) | Stats::Crash) {
            lines.push(Line { time: *time, rank, summed, content });
        }
    }
    prefills::mend(&mut lines, &setup);
    Some((kind, lines))
}

/// The time between an engine's reports. `None` for one that reports by steps.
fn interval(lines: &[Line]) -> Option<Seconds> {
    /// With fewer gaps, a long one is as likely to be lines that were left out as another setting.
    const FEWEST_GAPS: usize = 3;
    let Cadence::Every(default) = lines.iter().find_map(Line::report)?.cadence else { return None };
    let (mut latest, mut gaps) = (BTreeMap::new(), Vec::new());
    for line in lines.iter().filter(|line| line.report().is_some()) {
        gaps.extend(latest.insert(line.rank, line.time).map(|last| (line.time - last).0));
    }
    gaps.sort_by(f64::total_cmp);
    // The lower quartile, since the longer gaps may be pauses.
    Some(if gaps.len() < FEWEST_GAPS { default } else { Seconds(gaps[gaps.len() / 4]) })
}

/// Splits the lines at each silence in which the server was empty. One between busy lines is only a gap in a paste.
fn runs(lines: Vec<Line>, pause: Seconds) -> Vec<Vec<Line>> {
    let (mut runs, mut levels) = (Vec::<Vec<Line>>::new(), BTreeMap::new());
    for line in lines {
        let finds_none = matches!(line.content, Stats::Prefill { found, .. } if found.running == 0.0);
        let was_empty = finds_none || levels.values().all(|in_flight| *in_flight == 0.0);
        levels.extend(line.content.gauges().map(|gauges| (line.rank, gauges.in_flight())));
        match runs
            .last_mut()
            .filter(|run| !was_empty || run.last().is_some_and(|last| line.time - last.time < pause))
        {
            Some(run) => run.push(line),
            None => runs.push(vec![line]),
        }
    }
    runs
}
