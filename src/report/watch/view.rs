//! The live view of a watch: the verdict, the figures, the fix and the recent changes, on one screen.

use std::collections::VecDeque;

use super::{WatchEntry, short_verdict, summary};
use crate::diagnose::cause::Cause;
use crate::observe::DataProblem;
use crate::report::document::{Block, Cell, Document, Row, SEPARATOR, Tone};
use crate::report::{diagnosis, figures, fix, notes, rounds, status};
use crate::session::Round;
use crate::session::watch::Watch;
use crate::session::watch::verdict::ModelVerdict;
use crate::words::{exact_duration, some_of};

/// As many changes as a tall terminal has room for below the rest of the view.
const MOST_CHANGES: usize = 10;
/// The number of main rows: throughput, latency, speed, requests and cache.
const MAIN_FIGURES: usize = 5;

/// The latest changes, newest first, as they are shown.
#[derive(Default)]
pub struct RecentEntries(VecDeque<Entry>);

struct Entry {
    headline: Cell,
    saved: Option<String>,
}

/// How much is shown. A screen that is too short gets less, and never half a command.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Detail {
    Least,
    Fix,
    Command,
    Figures,
    Notes,
}

impl RecentEntries {
    pub fn push(&mut self, entry: &WatchEntry) {
        self.0.truncate(MOST_CHANGES - 1);
        let headline = format!("{}  {}", entry.time.strftime("%b %d %H:%M:%S"), entry.headline());
        self.0.push_front(Entry { headline: entry.tone().cell(headline), saved: entry.saved() });
    }

    /// Replaces the path of the latest capture with why it could not be saved.
    pub fn capture_failed(&mut self, error: String) {
        if let Some(saved) = self.0.iter_mut().find_map(|entry| entry.saved.as_mut()) {
            *saved = error;
        }
    }

    pub fn document(&self) -> Document {
        self.latest(MOST_CHANGES)
    }

    fn latest(&self, count: usize) -> Document {
        let mut rows = Vec::new();
        for entry in self.0.iter().take(count) {
            rows.push(vec![entry.headline.clone()]);
            // The capture's path gets its own line, so that it is not wrapped.
            rows.extend(entry.saved.as_deref().map(|saved| vec![saved.into()]));
        }
        Document::of((!rows.is_empty()).then_some(Block::Table(rows)))
    }
}

/// Renders the view in at most `height` lines.
pub fn screen(watch: &Watch, history: &RecentEntries, height: usize) -> Vec<String> {
    let lines = |detail, changes| {
        let document = body(watch, detail).then(history.latest(changes));
        document.to_text().lines().map(String::from).collect::<Vec<_>>()
    };
    let room = height.saturating_sub(1);
    let fits = |lines: &Vec<String>| lines.len() <= room;
    let detail = [Detail::Notes, Detail::Figures, Detail::Command, Detail::Fix]
        .into_iter()
        .find(|detail| fits(&lines(*detail, 1)))
        .unwrap_or(Detail::Least);
    let mut shown = ((1..=history.0.len()).rev().map(|changes| lines(detail, changes)).find(fits))
        .unwrap_or_else(|| lines(detail, 0));
    shown.resize(room, String::new());
    shown
}

fn body(watch: &Watch, detail: Detail) -> Document {
    let verdicts = watch.verdicts();
    let Some((lead, others)) = verdicts.split_first() else { return without_verdict(watch) };
    let (basis, Round { observation, diagnosis, targets, .. }) = (&*lead.basis, &*lead.latest);
    let mut rows = vec![Row::new("Server", figures::title(observation))];
    if observation.data_problem() != Some(DataProblem::Idle) {
        let count = if detail >= Detail::Figures { usize::MAX } else { MAIN_FIGURES };
        rows.extend(figures::rows(observation, diagnosis).into_iter().take(count));
    }
    rows.extend(targets.iter().map(diagnosis::target));
    rows.extend(others.iter().map(|other| {
        Row::new("Also", format!("{}: {}", other.basis.observation.model(), short_verdict(&other.basis)))
    }));
    rows.extend(down(watch).map(|(names, _)| Row::new("Down", names)));
    if detail >= Detail::Notes {
        rows.extend(notes::rows(observation, diagnosis));
    }
    Document::default()
        .verdict(status::tone(basis.status()), title(basis), disagreement(lead))
        .with(summary(basis).map(Block::Text))
        .rows(rows)
        .then(remedy(basis, detail))
}

fn remedy(Round { observation, diagnosis, .. }: &Round, detail: Detail) -> Document {
    let mut rows = diagnosis.primary().map(|found| fix::rows(found, diagnosis, false)).unwrap_or_default();
    if detail == Detail::Least && diagnosis.fix().is_some() {
        rows.truncate(1);
    }
    fix::with_restart(rows, diagnosis.fix().filter(|_| detail >= Detail::Command), observation)
}

fn title(round: &Round) -> String {
    let title = status::title(round);
    let cause = round.diagnosis.primary().map(|found| found.cause);
    let also_misses = cause != Some(Cause::MissedTarget) && round.missed().next().is_some();
    if also_misses { format!("{title}{SEPARATOR}a target is missed") } else { title.to_owned() }
}

/// A note for when the last window, whose figures are always the ones shown, disagrees with the verdict.
fn disagreement(verdict: &ModelVerdict) -> String {
    if verdict.is_confirmed() {
        return String::new();
    }
    format!("last window, unconfirmed: {}", short_verdict(&verdict.latest))
}

fn without_verdict(watch: &Watch) -> Document {
    let document = Document::default();
    match down(watch) {
        Some((names, reason)) if watch.replicas().all(|(_, why_down)| why_down.is_some()) => {
            document.verdict(Tone::Bad, "Down", "waiting for it").text(format!("{names}: {reason}."))
        }
        _ if watch.elapsed().is_none() && watch.servers.any_has_answered() => document
            .verdict(Tone::Plain, "Warming up", "")
            .text("The first requests after a start say little, and are left out."),
        _ => document.verdict(Tone::Plain, "No verdict yet", ""),
    }
}

/// The names of the servers that are down, and the first one's error.
fn down(watch: &Watch) -> Option<(String, &str)> {
    let (names, reasons): (Vec<_>, Vec<_>) =
        watch.replicas().filter_map(|(name, why_down)| Some((name, why_down?))).unzip();
    Some((some_of(&names), reasons.first()?))
}

/// The bottom line, which changes with each scrape.
pub fn progress_line(watch: &Watch) -> String {
    let progress =
        watch.elapsed().map(|elapsed| rounds::measuring(elapsed, watch.duration, watch.servers.load()));
    let pace = || format!("Reading Prometheus in windows of {}", exact_duration(watch.duration));
    progress.or_else(|| watch.is_stored().then(pace)).map(|progress| progress + SEPARATOR).unwrap_or_default()
        + "q quits"
}
