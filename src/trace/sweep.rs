//! One pass through the events in time order, which knows at each moment what every GPU and host thread does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::class::{KernelClass, WorkKind};
use super::event::{Action, Correlation, Interval, Nanos, Slot, TraceEvent};
use super::gaps::{GapTotals, HostActivity};
use super::index::TraceIndex;
use super::names::{NameId, Named};
use super::resource::Resource;
use super::summary::{IdleCause, Kernel, ResourceTime, TracedGpu};
use crate::serving::StepTokens;
use crate::units::{Bytes, Seconds, ratio};

/// The most calls and ranges open at once. Beyond that the outermost, which explains least, is dropped.
const MOST_OPEN: usize = 1024;
/// An engine launches at most a step ahead for each pipeline stage.
const MOST_STEPS_AHEAD: usize = 64;

pub struct Sweep<'a> {
    index: &'a TraceIndex,
    now: Nanos,
    /// The open calls and ranges, in the order that they began.
    open: Vec<Open>,
    hosts: Vec<Host>,
    gpus: BTreeMap<Slot, GpuState>,
}

/// A call or range that has begun and not ended.
struct Open {
    interval: Interval,
    process: Slot,
    activity: HostActivity,
    correlation: u64,
}

struct Host {
    /// All work up to this correlation has been launched.
    launched: u64,
    /// The latest steps, each with the value of `launched` at its start.
    steps: VecDeque<(u64, StepTokens)>,
}

#[derive(Default)]
struct GpuState {
    start: Nanos,
    /// The process that last gave this GPU work.
    process: Slot,
    launched_before_gap: u64,
    computing: Union,
    computing_or_with_peers: Union,
    busy: Union,
    kernels: BTreeMap<NameId, (Nanos, u64)>,
    resource_times: BTreeMap<(Resource, KernelClass), ResourceSum>,
    gaps: GapTotals,
}

/// The time covered by intervals that arrive in the order of their starts.
#[derive(Default)]
struct Union {
    end: Option<Nanos>,
    length: Nanos,
}

#[derive(Default)]
struct ResourceSum {
    time: Seconds,
    time_in_steps: Seconds,
    token_seconds: f64,
}

impl<'a> Sweep<'a> {
    pub fn new(index: &'a TraceIndex) -> Self {
        let hosts = index.processes.values().map(|process| Host {
            launched: number(process.first_correlation).saturating_sub(1),
            steps: VecDeque::new(),
        });
        Self { index, now: Nanos(i64::MIN), open: Vec::new(), hosts: hosts.collect(), gpus: BTreeMap::new() }
    }

    pub fn take(&mut self, TraceEvent { interval, process, action }: TraceEvent) {
        self.advance_to(interval.start);
        let host = &mut self.hosts[usize::from(process)];
        match action {
            Action::Step(step) => host.begin(step),
            Action::Host { cause, thread, name, correlation } => {
                let (activity, correlation) = ((cause, Some(name)), number(correlation));
                self.enter(thread, Open { interval, process, activity, correlation });
            }
            Action::Work { gpu, name, correlation } => {
                let state = self.gpus.entry(gpu);
                let state =
                    state.or_insert_with(|| GpuState { start: interval.start, ..GpuState::default() });
                state.end_gap(interval.start, process, correlation);
                state.run(interval, name, host.step_of(correlation), self.index);
            }
        }
    }

    /// The GPUs that did any work, by id.
    pub fn finish(self) -> Vec<TracedGpu> {
        let summary =
            |(slot, (&id, &host_bytes))| Some(self.gpus.get(&slot)?.summary(id, host_bytes, self.index));
        let mut devices: Vec<_> = (0..).zip(&self.index.gpus).filter_map(summary).collect();
        devices.retain(|device| device.busy().0 > 0.0);
        devices.sort_by_key(|device| device.id);
        devices
    }

    /// Opens a call or range, but not for a thread that launches nothing: it cannot keep the GPU waiting.
    fn enter(&mut self, thread: Slot, open: Open) {
        let process = &self.index.processes[usize::from(open.process)];
        if self.index.thread_launches[usize::from(thread)] || !process.launches {
            if self.open.len() == MOST_OPEN {
                self.open.remove(0);
            }
            self.open.push(open);
        }
    }

    /// Advances time in slices within which no call or range ends, and charges each to the GPUs idle in it.
    fn advance_to(&mut self, moment: Nanos) {
        while self.now < moment {
            let end = self.open.iter().map(|open| open.interval.end).fold(moment, Nanos::min);
            for state in self.gpus.values_mut() {
                let Some(start) = state.busy.end.map(|busy_until| busy_until.max(self.now)) else {
                    continue;
                };
                if start < end {
                    if !state.gaps.is_open() {
                        state.launched_before_gap = self.hosts[usize::from(state.process)].launched;
                    }
                    state.gaps.charge(host_activity(&self.open, state.process), end - start);
                }
            }
            for ended in self.open.extract_if(.., |open| open.interval.end <= end) {
                let host = &mut self.hosts[usize::from(ended.process)];
                host.launched = host.launched.max(ended.correlation);
            }
            self.now = end;
        }
    }
}

/// The call that `process` is in, or else its innermost range.
fn host_activity(open: &[Open], process: Slot) -> HostActivity {
    let own = open.iter().filter(|open| open.process == process);
    let innermost = own.max_by_key(|open| (open.activity.0, open.interval.start, Reverse(open.interval.end)));
    innermost.map_or((IdleCause::Unmarked, None), |open| open.activity)
}

fn number(correlation: Correlation) -> u64 {
    correlation.map_or(0, u64::from)
}

impl Host {
    fn begin(&mut self, step: StepTokens) {
        if self.steps.len() == MOST_STEPS_AHEAD {
            self.steps.pop_front();
        }
        self.steps.push_back((self.launched, step));
    }

    /// The step that launched this work. The host may be a step further by the time that the work runs.
    fn step_of(&self, correlation: Correlation) -> Option<StepTokens> {
        let step = self.steps.iter().rfind(|(launched_before, _)| *launched_before < number(correlation));
        step.map(|(_, step)| *step)
    }
}

impl GpuState {
    fn end_gap(&mut self, end: Nanos, process: Slot, correlation: Correlation) {
        if let Some(start) = self.busy.end.filter(|start| *start < end) {
            let was_launched = correlation.is_some_and(|number| number.get() <= self.launched_before_gap);
            self.gaps.close(Interval { start, end }, was_launched && process == self.process);
        }
        self.process = process;
    }

    fn run(&mut self, interval: Interval, name: NameId, step: Option<StepTokens>, index: &TraceIndex) {
        let Named { name: kernel, kind: WorkKind { class, is_host_copy } } = &index.work[name];
        let (time, calls) = self.kernels.entry(name).or_default();
        *time += interval.length();
        *calls += 1;
        self.busy.cover(interval);
        if !is_host_copy {
            self.computing_or_with_peers.cover(interval);
        }
        if !is_host_copy && *class != KernelClass::Communication {
            self.computing.cover(interval);
            let resource = Resource::of(*class, kernel, step);
            self.resource_times.entry((resource, *class)).or_default().add(interval.length().seconds(), step);
        }
    }

    fn summary(&self, id: i64, host_bytes: Option<Bytes>, index: &TraceIndex) -> TracedGpu {
        let mut kernels: Vec<_> = (self.kernels.iter())
            .map(|(&id, &(time, calls))| Kernel {
                name: index.work[id].name.clone(),
                class: index.work[id].kind.class,
                time: time.seconds(),
                calls,
            })
            .collect();
        kernels.sort_by(|a, b| b.time.0.total_cmp(&a.time.0).then_with(|| a.name.cmp(&b.name)));
        let mut resource_times: Vec<_> = (self.resource_times.iter())
            .map(|(&(resource, class), sum)| ResourceTime {
                resource,
                class,
                time: sum.time,
                step_tokens: ratio(sum.token_seconds, sum.time_in_steps.0),
            })
            .collect();
        resource_times.sort_by(|a, b| b.time.0.total_cmp(&a.time.0));
        let process = &index.processes[usize::from(self.process)];
        TracedGpu {
            id,
            name: None,
            span: (self.busy.end.unwrap_or(self.start) - self.start).seconds(),
            computing: self.computing.length.seconds(),
            with_peers: (self.computing_or_with_peers.length - self.computing.length).seconds(),
            with_host: (self.busy.length - self.computing_or_with_peers.length).seconds(),
            host_bytes,
            kernels,
            resource_times,
            idle: self.gaps.totals(index),
            longest_gaps: self.gaps.longest(self.start, index),
            launched_graphs: process.launches.then_some(process.launches_graphs),
        }
    }
}

impl Union {
    fn cover(&mut self, Interval { start, end }: Interval) {
        let covered_until = self.end.map_or(start, |covered| covered.max(start));
        self.length += end.max(covered_until) - covered_until;
        self.end = Some(end.max(covered_until));
    }
}

impl ResourceSum {
    fn add(&mut self, time: Seconds, step: Option<StepTokens>) {
        self.time += time;
        if let Some(step) = step {
            self.time_in_steps += time;
            self.token_seconds += f64::from(step.total()) * time.0;
        }
    }
}
