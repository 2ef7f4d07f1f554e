//! Reads the PyTorch profiler's JSON, which is Chrome's trace event format with Kineto's categories.

use std::borrow::Cow;
use std::io::Read;
use std::num::NonZeroU64;

use anyhow::{bail, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::collect::{Collector, Operation, Work};
use super::event::{Interval, Nanos};
use super::index::Thread;
use super::json::JsonStream;
use crate::units::Bytes;

/// A file holds one process, and its GPU events do not name it.
const THE_PROCESS: i64 = 0;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry<'a> {
    #[serde(borrow)]
    ph: Cow<'a, [u8]>,
    #[serde(borrow)]
    cat: Cow<'a, [u8]>,
    /// Not always UTF-8: Kineto writes Python's names as it finds them.
    #[serde(borrow)]
    name: Cow<'a, [u8]>,
    pid: Number,
    tid: Number,
    /// `ts` and `dur` are in microseconds, whatever `displayTimeUnit` says.
    ts: Number,
    dur: Number,
    args: Option<Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    device: Number,
    correlation: Number,
    bytes: Number,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceProperties {
    id: Number,
    name: Option<String>,
}

pub fn read(input: impl Read, collector: &mut Collector) -> anyhow::Result<()> {
    let mut stream = JsonStream::new(input);
    let mut has_events = stream.peek()? == Some(b'[');
    match stream.peek()? {
        None => bail!("it is empty"),
        Some(b'[') => events(&mut stream, collector)?,
        Some(b'{') => stream.object(|stream, key| match key {
            "traceEvents" => {
                has_events = true;
                events(stream, collector)
            }
            "deviceProperties" => stream.array(|stream| {
                let device: DeviceProperties = stream.value()?;
                collector.name_gpu(device.id.whole().unwrap_or_default(), &device.name.unwrap_or_default());
                Ok(())
            }),
            _ if stream.peek()? == Some(b'[') => {
                stream.array(|stream| stream.value::<IgnoredAny>().map(drop))
            }
            _ => stream.value::<IgnoredAny>().map(drop),
        })?,
        Some(_) => {}
    }
    ensure!(has_events, "it is neither a PyTorch profiler trace nor an Nsight Systems SQLite export");
    // Reading to the end also checks gzip's checksum.
    ensure!(stream.peek()?.is_none(), "more follows the end of the trace. Give one trace at a time");
    Ok(())
}

fn events(stream: &mut JsonStream<impl Read>, collector: &mut Collector) -> anyhow::Result<()> {
    stream.array(|stream| stream.value::<Entry>()?.collect(collector))
}

impl Entry<'_> {
    fn collect(self, collector: &mut Collector) -> anyhow::Result<()> {
        // Only `X` events have a duration. The others are instants, arrows and labels.
        if *self.ph != *b"X" {
            return Ok(());
        }
        let Some(interval) = self.interval()? else { return Ok(()) };
        // Try strict UTF-8 first: it is several times faster than the lossy conversion.
        let name = str::from_utf8(&self.name).map_or_else(|_| String::from_utf8_lossy(&self.name), Cow::from);
        let (name, arguments) = (&*name, self.args.unwrap_or_default());
        let correlation = arguments.correlation.0.and_then(|number| NonZeroU64::new(number as u64));
        let thread = Thread { process: THE_PROCESS, id: self.tid.whole().unwrap_or_default() };
        // The capitalised categories are those of PyTorch 1.x. ROCm's calls are `cuda_runtime` too.
        let operation = match str::from_utf8(&self.cat).unwrap_or_default() {
            "kernel" | "Kernel" => Operation::Kernel { signature: name },
            "gpu_memcpy" | "Memcpy" => copy(name, arguments.bytes.0.map(Bytes)),
            "gpu_memset" | "Memset" => Operation::Fill,
            "cuda_runtime" | "cuda_driver" | "Runtime" => {
                return collector.call(interval, thread, name, correlation);
            }
            "user_annotation" => return collector.range(interval, thread, name),
            _ => return Ok(()),
        };
        let gpu = arguments.device.whole().or(self.pid.whole()).unwrap_or_default();
        collector.work(&Work { interval, gpu, process: THE_PROCESS, correlation, operation })
    }

    /// `None` for work whose times the driver lost and left at zero.
    fn interval(&self) -> anyhow::Result<Option<Interval>> {
        let (Some(start), Some(length)) = (self.ts.0, self.dur.0) else {
            bail!("it is damaged: an event has no `ts` or no `dur`");
        };
        let times =
            Nanos::from_micros(start).zip(Nanos::from_micros(length)).filter(|_| start + length != 0.0);
        Ok(times.and_then(|(start, length)| Interval::new(start.0, start.0 + length.0)))
    }
}

/// Reads a copy's direction from a name such as `Memcpy HtoD (Pageable -> Device)`.
fn copy(name: &str, bytes: Option<Bytes>) -> Operation<'static> {
    match name {
        _ if name.contains("PtoP") => Operation::CopyBetweenGpus,
        _ if name.contains("Hto") => Operation::CopyFromHost(bytes),
        _ if name.contains("toH") => Operation::CopyToHost(bytes),
        _ => Operation::CopyWithinGpu,
    }
}

/// A number, quoted or not. Anything else, such as the label that may stand for a `pid`, is `None`.
#[derive(Clone, Copy, Default)]
struct Number(Option<f64>);

impl Number {
    fn whole(self) -> Option<i64> {
        self.0.map(|number| number as i64)
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        Ok(Self(value.as_f64().or_else(|| value.as_str()?.parse().ok())))
    }
}
