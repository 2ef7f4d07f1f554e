//! One measurement out of files: a recording, a benchmark's result, a log, or saved metrics.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};

use super::past::{from_recording, name_of};
use crate::cli::args::{Moment, server_command};
use crate::cli::inputs::UserInputs;
use crate::cli::output;
use crate::observe::fleet::Fleet;
use crate::observe::saved::Apart;
use crate::observe::{self, benchmark};
use crate::serving::BenchmarkResult;
use crate::source::log::CAUGHT_UP;
use crate::source::log::excerpt::Wanted;
use crate::source::saved::{self, Saved, UnreadText, scrapes};
use crate::units::Seconds;

/// How much of a log is judged by default: as many of vLLM's lines as a live measurement has scrapes.
const LOG_STRETCH: Seconds = Seconds(300.0);

/// `--at` and `--duration`.
#[derive(Clone, Copy, Default)]
pub struct Period {
    pub end: Option<Moment>,
    pub duration: Option<Seconds>,
}

pub fn from_file(path: &Path, period: Period, inputs: &UserInputs) -> anyhow::Result<Fleet> {
    let name = name_of(path);
    let observe = |saved| match saved {
        Saved::Text(text) => from_log(text, period, inputs),
        _ if period.end.is_some() => {
            bail!("--at chooses a time in a log or in Prometheus, and this is no log")
        }
        Saved::Recording(recording) => from_recording(recording, inputs),
        Saved::Benchmark { result, runs } => from_benchmark(&result, runs, &name, inputs),
        Saved::Metrics(text) => from_scrapes(
            scrapes::parse(&text)?,
            Apart { typed: period.duration, by_file_times: None },
            inputs,
        ),
    };
    saved::open(path).and_then(observe).with_context(|| format!("cannot read {name}"))
}

/// Several files are scrapes of one server.
pub fn from_files(paths: &[PathBuf], period: Period, inputs: &UserInputs) -> anyhow::Result<Fleet> {
    let [one, other] = match paths {
        [only] => return from_file(only, period, inputs),
        [one, other] => [one, other],
        _ => bail!("--from takes one file, or two saved replies of /metrics"),
    };
    ensure!(period.end.is_none(), "--at chooses a time in one log or in Prometheus");
    let read = |path: &PathBuf| {
        let parse = |saved| match saved {
            Saved::Metrics(text) => scrapes::parse(&text),
            _ => bail!(
                "it is no saved /metrics, of which alone --from takes two. Join a log's files with cat, and give two \
                 runs to `profile compare`"
            ),
        };
        saved::open(path).and_then(parse).with_context(|| format!("cannot read {}", name_of(path)))
    };
    let replies = read(one)?.into_iter().chain(read(other)?).collect();
    let by_file_times = written(one).zip(written(other)).map(|(one, other)| {
        Seconds(one.duration_since(other).unwrap_or_else(|earlier| earlier.duration()).as_secs_f64())
    });
    from_scrapes(replies, Apart { typed: period.duration, by_file_times }, inputs)
        .with_context(|| format!("cannot use {} with {}", name_of(one), name_of(other)))
}

fn written(path: &Path) -> Option<SystemTime> {
    path.metadata().ok().filter(|file| file.is_file())?.modified().ok()
}

fn from_scrapes(replies: Vec<scrapes::Reply>, apart: Apart, inputs: &UserInputs) -> anyhow::Result<Fleet> {
    let mut replies = replies.into_iter();
    let first = replies.next().context("it holds no scrape")?;
    observe::saved::observe(first, replies.next_back(), apart, inputs.samples(Seconds::default()))
        .map_err(anyhow::Error::msg)
}

fn from_log(text: UnreadText, period: Period, inputs: &UserInputs) -> anyhow::Result<Fleet> {
    let wanted =
        Wanted { length: period.duration.unwrap_or(LOG_STRETCH), end: period.end.map(|end| end.in_log) };
    let pasted = server_command::pasted_in(text.head());
    let excerpt = text.read_as_log(wanted)?;
    if excerpt.is_followed {
        let seconds = CAUGHT_UP.as_secs();
        output::note(format!(
            "The log has not ended, but brought no old lines for {seconds} s. What came so far is used."
        ));
    }
    let mut inputs = inputs.clone();
    if pasted.is_some() && !excerpt.has_start && !inputs.has_command() {
        output::note("The flags are those of the command among the log's lines. --command gives others.");
        inputs = inputs.with_command(pasted.as_ref());
    }
    let described: Vec<_> = inputs.samples(Seconds::default()).collect();
    observe::log::observe(&excerpt, wanted.length, period.duration.is_none(), &described)
        .map_err(anyhow::Error::msg)
}

fn from_benchmark(
    result: &BenchmarkResult,
    runs: usize,
    name: &str,
    inputs: &UserInputs,
) -> anyhow::Result<Fleet> {
    if let Some(engine) = result.other_engine.as_ref().filter(|_| !inputs.has_command()) {
        let known = crate::engine::any_name();
        bail!("its backend is {engine}. If the server was {known}, give its command line with --command");
    }
    if runs > 1 {
        output::note(format!("There are {runs} runs in {name}, and the last is used."));
    }
    Ok(benchmark::observe(result, inputs.samples(Seconds::default())))
}
