//! What the application did during a measurement, by its own spans.

use std::collections::BTreeMap;
use std::ops::Range;

use super::gaps::{Gap, GapReason, Gaps};
use crate::span::{Span, SpanKind};
use crate::stats::totals_by_key;
use crate::units::{Seconds, ratio};

type Interval = Range<Seconds>;

/// A task that the application spent time on. All model calls are one task, whatever their spans are named.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AppTask {
    pub kind: SpanKind,
    pub name: String,
}

/// Where the calling application's time went.
#[derive(Clone, Debug, Default)]
pub struct Application {
    /// Each task's time, summed over all agents, the longest first. Empty if no span fell in the measurement.
    pub time: Vec<(AppTask, Seconds)>,
    /// The task that explains each of the measurement's gaps, in their order.
    pub gap_owners: Vec<Option<AppTask>>,
    /// The mean number of agents at work, while any was.
    pub agents_at_once: Option<f64>,
}

/// The time in a span that none of its children covers.
struct Piece<'a> {
    task: AppTask,
    agent: &'a str,
    time: Interval,
}

impl Application {
    pub fn of(spans: &[Span], start: Seconds, gaps: &Gaps) -> Self {
        let pieces = pieces(spans, &(start..start + gaps.duration()));
        let owner = |gap: &Gap| {
            owner(&pieces, &(start + gap.start..start + gap.start + gap.length))
                .filter(|_| gap.reason == GapReason::NoRequest)
        };
        Self {
            time: totals_by_key(pieces.iter().map(|piece| (piece.task.clone(), length(&piece.time)))),
            gap_owners: gaps.list.iter().map(owner).collect(),
            agents_at_once: agents_at_once(&pieces),
        }
    }

    /// For each task, the number and the idle time of the no-request gaps that it explains, longest first.
    pub fn idle_by_task(&self, gaps: &Gaps) -> Vec<(Option<&AppTask>, f64, Seconds)> {
        let mut totals = Vec::<(Option<&AppTask>, f64, Seconds)>::new();
        let owned = gaps.list.iter().zip(&self.gap_owners);
        for (gap, owner) in owned.filter(|(gap, _)| gap.reason == GapReason::NoRequest) {
            match totals.iter_mut().find(|(task, ..)| *task == owner.as_ref()) {
                Some((_, number, idle)) => (*number, *idle) = (*number + 1.0, *idle + gap.idle),
                None => totals.push((owner.as_ref(), 1.0, gap.idle)),
            }
        }
        totals.sort_by(|one, other| other.2.0.total_cmp(&one.2.0));
        totals
    }

    /// Whether the mean number of agents at work is nearer to two than to one.
    pub fn ran_in_parallel(&self) -> Option<bool> {
        self.agents_at_once.map(|agents| agents >= 1.5)
    }
}

fn pieces<'a>(spans: &'a [Span], window: &Interval) -> Vec<Piece<'a>> {
    /// A depth beyond any real trace. It ends the walk if spans name each other as parents.
    const DEEPEST: usize = 64;
    let by_id: BTreeMap<_, _> = spans.iter().map(|span| (span.id.as_str(), span)).collect();
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for span in spans {
        children.entry(span.parent.as_deref()).or_default().push(span.time.clone());
    }
    let mut pieces = Vec::new();
    for span in spans {
        let lineage = || {
            std::iter::successors(Some(span), |span| by_id.get(span.parent.as_deref()?).copied())
                .take(DEEPEST)
        };
        // A tool's own HTTP call is that tool's time.
        let call = lineage()
            .find(|span| span.kind != SpanKind::Step)
            .filter(|span| span.kind != SpanKind::Agent)
            .unwrap_or(span);
        let task = AppTask {
            kind: call.kind,
            name: if call.kind == SpanKind::Model { "model".into() } else { call.name.clone() },
        };
        let agent = lineage().find(|span| span.kind == SpanKind::Agent).unwrap_or(call);

        let covered = union(children.get(&Some(span.id.as_str())).into_iter().flatten().cloned());
        let starts = [span.time.start].into_iter().chain(covered.iter().map(|child| child.end));
        let ends = covered.iter().map(|child| child.start).chain([span.time.end]);
        let own =
            starts.zip(ends).filter_map(|(start, end)| within(&within(&(start..end), &span.time)?, window));
        pieces.extend(own.map(|time| Piece { task: task.clone(), agent: &agent.id, time }));
    }
    pieces
}

/// The task that covers most of `gap`. Tools go first: while one runs, other agents may only be waiting for it.
fn owner(pieces: &[Piece], gap: &Interval) -> Option<AppTask> {
    let among = |kind| {
        let mut by_task = BTreeMap::<_, Vec<_>>::new();
        for piece in pieces.iter().filter(|piece| piece.task.kind == kind) {
            by_task.entry(&piece.task).or_default().extend(within(&piece.time, gap));
        }
        let together = covered(by_task.values().flatten().cloned());
        let coverage = by_task.into_iter().map(|(task, times)| (task, covered(times)));
        let (task, _) = coverage.max_by(|one, other| one.1.0.total_cmp(&other.1.0))?;
        (together >= length(gap) / 2.0).then(|| task.clone())
    };
    [SpanKind::Tool, SpanKind::Step, SpanKind::Agent, SpanKind::Model].into_iter().find_map(among)
}

/// The mean number of agents at work. If there are model or tool calls only they count, so waiting is not work.
fn agents_at_once(pieces: &[Piece]) -> Option<f64> {
    let is_call = |piece: &Piece| matches!(piece.task.kind, SpanKind::Model | SpanKind::Tool);
    let has_calls = pieces.iter().any(is_call);
    let mut by_agent = BTreeMap::<_, Vec<_>>::new();
    for piece in pieces.iter().filter(|piece| is_call(piece) || !has_calls) {
        by_agent.entry(piece.agent).or_default().push(piece.time.clone());
    }
    let any = covered(by_agent.values().flatten().cloned());
    ratio(by_agent.into_values().map(covered).sum::<Seconds>().0, any.0)
}

fn length(interval: &Interval) -> Seconds {
    interval.end - interval.start
}

fn within(interval: &Interval, bounds: &Interval) -> Option<Interval> {
    Some(interval.start.max(bounds.start)..interval.end.min(bounds.end)).filter(|part| !part.is_empty())
}

fn covered(intervals: impl IntoIterator<Item = Interval>) -> Seconds {
    union(intervals).iter().map(length).sum()
}

/// Merges the intervals into sorted, disjoint ones.
fn union(intervals: impl IntoIterator<Item = Interval>) -> Vec<Interval> {
    let mut sorted: Vec<_> = intervals.into_iter().filter(|interval| !interval.is_empty()).collect();
    sorted.sort_by(|one, other| one.start.0.total_cmp(&other.start.0));
    sorted.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    sorted
}
