//! Keeps the stats lines of a log's last minutes under load, and the start-up lines before them.
//!
//! The lines may come in any order: newest first, or pod after pod. They are kept raw with their time, and most are
//! dropped without ever being parsed.

use std::collections::BTreeMap;
use std::io::Read;

use super::blocks::{self, Block};
use super::clock::Clock;
use super::rows::{RawLine, StatsFinder, server_of};
use super::start::StartFilter;
use crate::engine;
use crate::engine::log_time::{DAY, LogTime};
use crate::serving::{Release, Stats, StatsLine};
use crate::source::text::Deadline;
use crate::units::Seconds;

/// Lines are sorted and pruned whenever this many more have come, or as many as were kept.
const BATCH: usize = 4096;
/// The most lines that are kept, which take about 15 MB. Five minutes of eight busy engines need half as many.
const MOST_LINES: usize = 50_000;
/// The most starts and servers that are told apart. A start takes a few kilobytes.
const MOST_STARTS: usize = 1000;
/// Requests that are seen for less than this are a probe or a trial, and not the load that the user asks about.
const LASTING_LOAD: Seconds = Seconds(4.0);
/// Lines further apart than this are not of one load. No engine's default is slower.
const LONGEST_PAUSE: Seconds = Seconds(60.0);
/// Lines of one round of reports may fall on either side of a full second.
const JITTER: Seconds = Seconds(1.0);

/// Which part of a log is wanted.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub length: Seconds,
    pub end: Option<End>,
}

/// A time on the log's own clock.
#[derive(Clone, Copy, Debug)]
pub struct End {
    pub time: LogTime,
    /// Without one it is that time of any day.
    pub has_date: bool,
}

/// What was kept of a log. Its times are seconds from `origin`.
#[derive(Debug, Default)]
pub struct Excerpt {
    /// By the name in their prefix, which is empty in most logs.
    pub servers: BTreeMap<String, ServerLines>,
    /// The time of the latest line under lasting load, or else of the latest with a request.
    pub last_load: Option<Seconds>,
    /// `None` if the lines have no timestamps. Their times then follow from the engine's default cadence.
    pub origin: Option<LogTime>,
    /// The first and the last time of all the stats lines in the log.
    pub span: Option<[Seconds; 2]>,
    pub has_start: bool,
    /// It has a stats line, even if not at the wanted time.
    pub has_stats: bool,
    /// The log is a pipe that we stopped reading before its end.
    pub is_followed: bool,
}

/// One server's lines, the oldest first.
#[derive(Debug, Default)]
pub struct ServerLines {
    pub stats: Vec<(Seconds, String)>,
    /// The essentials of each start.
    pub starts: Vec<(Seconds, String)>,
}

pub fn read(input: impl Read, deadline: &Deadline, wanted: Wanted) -> anyhow::Result<Excerpt> {
    let mut reader = Reader { finder: StatsFinder::new()?, kept: Kept::new(wanted) };
    let is_followed = blocks::read(input, deadline, |block| {
        reader.push(&block);
        reader.kept.span.is_some() || reader.kept.has_start()
    })?;
    Ok(Excerpt { is_followed, ..reader.finish() })
}

struct Reader {
    finder: StatsFinder,
    kept: Kept,
}

impl Reader {
    fn push(&mut self, block: &Block) {
        if block.needs_each_row {
            for row in block.rows() {
                self.flush(|finder| finder.push(&row));
                self.kept.push_startup_row(&row);
            }
        } else {
            self.flush(StatsFinder::finish);
            self.finder.search(block.text).for_each(|line| self.kept.push(line, &self.finder));
        }
    }

    fn flush(&mut self, lines: impl FnOnce(&mut StatsFinder) -> Vec<RawLine>) {
        lines(&mut self.finder).into_iter().for_each(|line| self.kept.push(line, &self.finder));
    }

    fn finish(mut self) -> Excerpt {
        self.flush(StatsFinder::finish);
        self.kept.finish(&self.finder)
    }
}

/// A stats line, with its place in the log.
struct Timed {
    time: Seconds,
    number: i64,
    line: RawLine,
}

/// One start of a server.
struct Start {
    time: Seconds,
    server: String,
    essentials: String,
}

struct Kept {
    wanted: Wanted,
    clock: Clock,
    lines: Vec<Timed>,
    count: i64,
    prune_at: usize,
    span: Option<[Seconds; 2]>,
    /// For each server whose rows are being searched: the filter, and when it first found a start-up line.
    starting: BTreeMap<String, (StartFilter, Option<Seconds>)>,
    starts: Vec<Start>,
}

impl Kept {
    fn new(wanted: Wanted) -> Self {
        let (lines, starting, starts) = Default::default();
        Self {
            wanted,
            clock: Clock::default(),
            lines,
            count: 0,
            prune_at: BATCH,
            span: None,
            starting,
            starts,
        }
    }

    fn has_start(&self) -> bool {
        !self.starts.is_empty() || self.starting.values().any(|(filter, _)| filter.has_start())
    }

    fn push_startup_row(&mut self, row: &str) {
        let server = server_of(row);
        if self.starting.len() < MOST_STARTS || self.starting.contains_key(&server) {
            let (filter, since) = self.starting.entry(server).or_insert_with(|| (StartFilter::new(), None));
            filter.push(row);
            if since.is_none() && filter.has_start() {
                *since = LogTime::of(row).map(|stamp| self.clock.peek(stamp));
            }
        }
    }

    /// A server's stats line ends its start, so that a later start does not replace this one.
    fn end_start(&mut self, server: String) {
        let Some((filter, since)) = self.starting.remove(&server) else { return };
        let time = since.unwrap_or(self.clock.now);
        self.starts.extend(filter.finish().map(|essentials| Start { time, server, essentials }));
    }

    fn push(&mut self, line: RawLine, finder: &StatsFinder) {
        if !self.starting.is_empty() {
            self.end_start(server_of(&String::from_utf8_lossy(&line.text)));
        }
        let time = match line.stamp {
            Some(stamp) => self.clock.set(stamp),
            None => self.clock.advance(parse(&line, finder).as_ref()),
        };
        self.span = Some(self.span.map_or([time; 2], |[first, last]| [first.min(time), last.max(time)]));
        self.count += 1;
        if self.wanted.holds(line.stamp) {
            self.lines.push(Timed { time, number: self.count, line });
        }
        if self.lines.len() >= self.prune_at || self.starts.len() > 2 * MOST_STARTS {
            self.prune(finder);
        }
    }

    /// Drops the lines that cannot be in the stretch, whatever is still to come. Returns the time of the last load.
    fn prune(&mut self, finder: &StatsFinder) -> Option<Seconds> {
        let order = if self.clock.runs_backwards() { -1 } else { 1 };
        self.lines.sort_by(|one, other| {
            one.time.0.total_cmp(&other.time.0).then((one.number * order).cmp(&(other.number * order)))
        });
        let newest = self.lines.last().map_or(self.clock.now, |line| line.time);
        let last_load = last_load(self.lines.iter().rev().map(|it| (it.time, parse(&it.line, finder))));
        let end = last_load.unwrap_or(newest);
        let stretch = end - self.wanted.length - LONGEST_PAUSE..=end + LONGEST_PAUSE;
        // The newest lines may be the beginning of the next load.
        self.lines.retain(|line| stretch.contains(&line.time) || line.time >= newest - LONGEST_PAUSE);
        self.lines.drain(..self.lines.len().saturating_sub(MOST_LINES));
        self.prune_at = self.lines.len() + self.lines.len().max(BATCH);
        self.starts.sort_by(|one, other| (one.time - end).0.abs().total_cmp(&(other.time - end).0.abs()));
        // A server that restarts again and again must not push out the start that served the load.
        if let Some(served) = self.starts.iter().position(|start| start.time <= end) {
            self.starts.swap(0, served);
        }
        self.starts.truncate(MOST_STARTS);
        last_load
    }

    fn finish(mut self, finder: &StatsFinder) -> Excerpt {
        self.starting
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|server| self.end_start(server));
        let (has_start, last_load) = (self.has_start(), self.prune(finder));
        let mut servers = BTreeMap::<_, ServerLines>::new();
        for Timed { time, line, .. } in self.lines {
            let server = servers.entry(server_of(&String::from_utf8_lossy(&line.text))).or_default();
            server.stats.extend(finder.message(&line).map(|message| (time, message)));
        }
        self.starts.sort_by(|one, other| one.time.0.total_cmp(&other.time.0));
        for Start { time, server, essentials } in self.starts {
            servers.entry(server).and_modify(|server| server.starts.push((time, essentials)));
        }
        let has_gauges = |(_, text): &(_, String)| {
            engine::stats_line(text, Release::Unread).is_some_and(|(_, line)| line.content.gauges().is_some())
        };
        servers.retain(|_, server| server.stats.iter().any(has_gauges));
        let has_stats = !servers.is_empty() || self.wanted.end.is_some() && self.span.is_some();
        Excerpt {
            servers,
            last_load,
            origin: self.clock.origin,
            span: self.span,
            has_start,
            has_stats,
            is_followed: false,
        }
    }
}

fn parse(line: &RawLine, finder: &StatsFinder) -> Option<StatsLine> {
    engine::stats_line(&finder.message(line)?, Release::Unread).map(|(_, line)| line)
}

/// The time of the latest line under lasting load, or else of the latest with a request. `lines` are the newest first.
fn last_load(lines: impl Iterator<Item = (Seconds, Option<StatsLine>)>) -> Option<Seconds> {
    let (mut latest_work, mut latest_busy) = (None, None);
    // The end of the run of busy lines, and the time of the earliest so far.
    let mut run: Option<(Seconds, Seconds)> = None;
    let mut empty_at = None;
    for (time, line) in lines.filter_map(|(time, line)| Some((time, line?.content))) {
        if line.is_busy() {
            // One engine may be empty while another, in the same round of reports, is busy.
            let was_empty = |since: Seconds| {
                empty_at.is_some_and(|empty| empty > time + JITTER && empty < since - JITTER)
            };
            let end = run.filter(|(_, since)| *since - time <= LONGEST_PAUSE && !was_empty(*since));
            let end = end.map_or(time, |(end, _)| end);
            if end - time >= LASTING_LOAD {
                return Some(end);
            }
            (run, latest_busy) = (Some((end, time)), latest_busy.or(Some(time)));
        } else if let Stats::Report(report) = line {
            empty_at = Some(time);
            latest_work = latest_work.or((!report.is_idle()).then_some(time));
        }
    }
    latest_busy.or(latest_work)
}

impl Wanted {
    fn holds(&self, stamp: Option<LogTime>) -> bool {
        let Some(End { time, has_date }) = self.end else { return true };
        let before_end = stamp.map(|stamp| time.seconds_after(stamp));
        let before_end = before_end.map(|seconds| if has_date { seconds } else { seconds.rem_euclid(DAY) });
        before_end.is_some_and(|seconds| (0.0..=self.length.0).contains(&(seconds as f64)))
    }
}
