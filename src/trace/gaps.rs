//! Adds up one GPU's idle time by cause, and keeps its longest gaps.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::event::{Interval, Nanos};
use super::index::TraceIndex;
use super::names::NameId;
use super::summary::{IdleCause, IdleGap, IdleTime};

/// The number of longest gaps to keep. More are better seen in a trace viewer.
const LONGEST_KEPT: usize = 10;

/// What the host was doing: a cause of idle time, with its call or range.
pub type HostActivity = (IdleCause, Option<NameId>);

#[derive(Default)]
pub struct GapTotals {
    /// The parts of the present gap. They are added to the totals only once more work follows.
    open: BTreeMap<HostActivity, Nanos>,
    totals: BTreeMap<HostActivity, (Nanos, u64)>,
    longest: Vec<(Interval, HostActivity)>,
}

impl GapTotals {
    pub fn is_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn charge(&mut self, activity: HostActivity, time: Nanos) {
        *self.open.entry(activity).or_default() += time;
    }

    pub fn close(&mut self, gap: Interval, was_queued: bool) {
        let mut parts = std::mem::take(&mut self.open);
        if was_queued {
            parts = BTreeMap::from([((IdleCause::Queued, None), gap.length())]);
        }
        for (activity, time) in &parts {
            let (total, gaps) = self.totals.entry(*activity).or_default();
            *total += *time;
            *gaps += 1;
        }
        let rank = self.longest.partition_point(|(longer, _)| longer.length() >= gap.length());
        if let Some((activity, _)) = parts.into_iter().max_by_key(|(_, time)| *time) {
            self.longest.insert(rank, (gap, activity));
            self.longest.truncate(LONGEST_KEPT);
        }
    }

    /// The idle time by cause and by call or range, largest first.
    pub fn totals(&self, index: &TraceIndex) -> Vec<IdleTime> {
        let mut totals: Vec<_> = self.totals.iter().collect();
        totals.sort_by_key(|(_, (time, _))| Reverse(*time));
        let idle = |(&activity, &(time, gaps)): (&HostActivity, &(Nanos, u64))| IdleTime {
            cause: activity.0,
            name: name(activity, index),
            time: time.seconds(),
            gaps,
        };
        totals.into_iter().map(idle).collect()
    }

    pub fn longest(&self, first_work: Nanos, index: &TraceIndex) -> Vec<IdleGap> {
        let gap = |&(gap, activity): &(Interval, HostActivity)| IdleGap {
            start: (gap.start - first_work).seconds(),
            length: gap.length().seconds(),
            cause: activity.0,
            name: name(activity, index),
        };
        self.longest.iter().map(gap).collect()
    }
}

fn name((cause, id): HostActivity, index: &TraceIndex) -> Option<String> {
    let names = if cause == IdleCause::Range { &index.ranges } else { &index.calls };
    Some(names[id?].name.clone())
}
