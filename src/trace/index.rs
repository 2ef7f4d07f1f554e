//! What the numbers in an event stand for, and what must be known before the sweep begins.

use indexmap::IndexMap;

use super::class::WorkKind;
use super::event::Correlation;
use super::names::Names;
use crate::units::Bytes;

/// An event's `Slot` is a position in one of the maps, whose keys are the profiler's own ids.
#[derive(Default)]
pub struct TraceIndex {
    pub work: Names<WorkKind>,
    pub calls: Names<()>,
    pub ranges: Names<()>,
    /// For each GPU, the bytes that it copied to or from the host.
    pub gpus: IndexMap<i64, Option<Bytes>>,
    pub processes: IndexMap<i64, ProcessEntry>,
    /// For each thread, whether it ever gave a GPU work.
    pub thread_launches: IndexMap<Thread, bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread {
    pub process: i64,
    pub id: i64,
}

#[derive(Default)]
pub struct ProcessEntry {
    pub launches: bool,
    pub launches_graphs: bool,
    /// The first correlation id in the trace. Work with a lower one was launched before the trace began.
    pub first_correlation: Correlation,
}
