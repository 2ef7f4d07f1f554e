//! Takes entries from either profiler, in any order, and keeps what the sweep needs of them.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use anyhow::ensure;
use indexmap::IndexMap;

use super::class::{KernelClass, WorkKind};
use super::event::{Action, Correlation, Interval, Slot, TraceEvent};
use super::index::{Thread, TraceIndex};
use super::kernel;
use super::names::{self, NameId};
use super::sort::Sorter;
use super::summary::{IdleCause, Profiler, Trace, Vendor};
use super::sweep::Sweep;
use crate::engine;
use crate::serving::EngineKind;
use crate::units::Bytes;

/// The limit on GPUs in a trace. The largest NVLink domain has 72.
const MOST_GPUS: Slot = 128;
/// The limit on cached kernel signatures. A server's take under 1 MB, and a dropped one is just classified again.
const MOST_SIGNATURE_BYTES: usize = 4 << 20;

/// A kernel, a copy or a graph on a GPU.
pub struct Work<'a> {
    pub interval: Interval,
    pub gpu: i64,
    pub process: i64,
    pub correlation: Correlation,
    pub operation: Operation<'a>,
}

pub enum Operation<'a> {
    Kernel { signature: &'a str },
    CopyFromHost(Option<Bytes>),
    CopyToHost(Option<Bytes>),
    CopyWithinGpu,
    CopyBetweenGpus,
    Fill,
    Graph,
}

#[derive(Default)]
pub struct Collector {
    events: Sorter<TraceEvent>,
    index: TraceIndex,
    gpu_names: BTreeMap<i64, String>,
    signatures: HashMap<Box<str>, NameId>,
    signature_bytes: usize,
    vendor: Vendor,
    /// The kind that marked the steps.
    engine: Option<&'static dyn EngineKind>,
}

impl Collector {
    pub fn name_gpu(&mut self, id: i64, name: &str) {
        if !name.is_empty() && self.gpu_names.len() < MOST_GPUS.into() {
            self.gpu_names.insert(id, names::shortened(name).to_owned());
        }
    }

    pub fn work(&mut self, work: &Work) -> anyhow::Result<()> {
        let gpu = slot(&mut self.index.gpus, work.gpu, MOST_GPUS, "GPUs")?;
        let process = self.process(work.process)?;
        let mut id = |name, class, is_host_copy| self.index.work.id(name, WorkKind { class, is_host_copy });
        let name = match work.operation {
            Operation::Kernel { signature } => self.kernel(signature),
            Operation::Fill => id("memset", KernelClass::Copies, false),
            Operation::Graph => id("CUDA graph", KernelClass::Graphs, false),
            Operation::CopyFromHost(_) => id("memcpy from host", KernelClass::Copies, true),
            Operation::CopyToHost(_) => id("memcpy to host", KernelClass::Copies, true),
            Operation::CopyWithinGpu => id("memcpy within GPU", KernelClass::Copies, false),
            Operation::CopyBetweenGpus => id("memcpy between GPUs", KernelClass::Communication, false),
        };
        if let Operation::CopyFromHost(Some(bytes)) | Operation::CopyToHost(Some(bytes)) = work.operation {
            *self.index.gpus[usize::from(gpu)].get_or_insert_default() += bytes;
        }
        let action = Action::Work { gpu, name, correlation: work.correlation };
        self.events.push(TraceEvent { interval: work.interval, process, action })
    }

    pub fn call(
        &mut self,
        interval: Interval,
        thread: Thread,
        function: &str,
        correlation: Correlation,
    ) -> anyhow::Result<()> {
        let Some(cause) = idle_cause_of(function) else { return Ok(()) };
        if function.starts_with("hip") {
            self.vendor = Vendor::Amd;
        }
        let (process, thread) = (self.process(thread.process)?, self.thread(thread)?);
        self.index.thread_launches[usize::from(thread)] |= cause == IdleCause::Launch;
        let known = &mut self.index.processes[usize::from(process)];
        known.launches |= cause == IdleCause::Launch;
        known.launches_graphs |= function.contains("GraphLaunch");
        known.first_correlation = known.first_correlation.into_iter().chain(correlation).min();
        // Nsight Systems appends the version of the function: `cudaLaunchKernel_v7000`.
        let name = self.index.calls.id(function.split('_').next().unwrap_or(function), ());
        let action = Action::Host { cause, thread, name, correlation };
        self.events.push(TraceEvent { interval, process, action })
    }

    pub fn range(&mut self, interval: Interval, thread: Thread, text: &str) -> anyhow::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let (process, thread) = (self.process(thread.process)?, self.thread(thread)?);
        let annotated = engine::KINDS.into_iter().find_map(|kind| Some((kind, kind.annotated_step(text)?)));
        if let Some((kind, step)) = annotated {
            self.engine = Some(kind);
            self.events.push(TraceEvent { interval, process, action: Action::Step(step) })?;
        }
        let name = self.index.ranges.id(&names::without_numbers(text), ());
        let action = Action::Host { cause: IdleCause::Range, thread, name, correlation: None };
        self.events.push(TraceEvent { interval, process, action })
    }

    /// `None` if no GPU did any work.
    pub fn finish(self, profiler: Profiler) -> anyhow::Result<Option<Trace>> {
        let mut sweep = Sweep::new(&self.index);
        self.events.for_each_in_order(|event| sweep.take(event))?;
        let mut devices = sweep.finish();
        // ROCm numbers a GPU one way in its events and another in its list. That is harmless if all are alike.
        let mut listed = self.gpu_names.values();
        let common = listed.next().filter(|first| listed.all(|name| name == *first));
        for gpu in &mut devices {
            gpu.name =
                common.or(self.gpu_names.get(&gpu.id).filter(|_| self.vendor == Vendor::Nvidia)).cloned();
        }
        let engine = self.engine.unwrap_or(engine::DEFAULT);
        Ok((!devices.is_empty()).then_some(Trace { profiler, vendor: self.vendor, engine, devices }))
    }

    fn process(&mut self, id: i64) -> anyhow::Result<Slot> {
        slot(&mut self.index.processes, id, Slot::MAX, "processes")
    }

    fn thread(&mut self, thread: Thread) -> anyhow::Result<Slot> {
        slot(&mut self.index.thread_launches, thread, Slot::MAX, "threads")
    }

    fn kernel(&mut self, signature: &str) -> NameId {
        if let Some(id) = self.signatures.get(signature) {
            return *id;
        }
        if self.signature_bytes > MOST_SIGNATURE_BYTES {
            self.signatures.clear();
            self.signature_bytes = 0;
        }
        let path = kernel::path(signature);
        let kind = WorkKind { class: KernelClass::of(&path, signature), is_host_copy: false };
        let id = self.index.work.id(path.last().unwrap_or(&signature), kind);
        self.signatures.insert(signature.into(), id);
        self.signature_bytes += signature.len() + size_of::<(Box<str>, NameId)>();
        id
    }
}

/// The position of `key` in `entries`, where it is added if it is new.
fn slot<Key: Eq + Hash, Entry: Default>(
    entries: &mut IndexMap<Key, Entry>,
    key: Key,
    limit: Slot,
    plural: &str,
) -> anyhow::Result<Slot> {
    let entry = entries.entry(key);
    let position = entry.index();
    entry.or_default();
    ensure!(position < limit.into(), "it names more than {limit} {plural}");
    Ok(position as Slot)
}

/// How a call into CUDA or HIP can keep a GPU waiting. `None` for queries and settings, which return at once.
fn idle_cause_of(function: &str) -> Option<IdleCause> {
    let has = |words: &[&str]| words.iter().any(|word| function.contains(word));
    if has(&["Synchronize"]) || has(&["Memcpy"]) && !has(&["Async"]) {
        Some(IdleCause::Synchronisation)
    } else if has(&["Launch", "Memcpy", "Memset"]) {
        Some(IdleCause::Launch)
    } else if has(&["Malloc", "Alloc", "Free", "HostRegister", "HostUnregister"])
        || has(&["MemCreate", "MemRelease", "MemMap", "MemUnmap", "MemSetAccess"])
    {
        Some(IdleCause::Allocation)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_blocks_unless_it_is_asynchronous() {
        assert_eq!(idle_cause_of("cudaMemcpyAsync"), Some(IdleCause::Launch));
        assert_eq!(idle_cause_of("hipMemcpyWithStream"), Some(IdleCause::Synchronisation));
        assert_eq!(idle_cause_of("cudaMallocAsync"), Some(IdleCause::Allocation));
        assert_eq!(["cudaStreamWaitEvent", "cudaEventQuery"].map(idle_cause_of), [None, None]);
    }
}
