//! The kinds of engine, and which kind a scrape or a command line belongs to.

mod benchmark;
pub mod flags;
pub mod log_time;
pub mod servers;
mod startup_log;
pub mod vllm;

use std::collections::BTreeMap;

use crate::sample::{ReadError, Sample, server_name, servers_at};
use crate::serving::{BenchmarkResult, EngineKind, MetricNames, Scrape, ServerCommand};

/// Every kind of engine that can be read.
pub const KINDS: [&dyn EngineKind; 1] = [&vllm::Vllm];
/// The kind that is assumed where nothing identifies it.
pub const DEFAULT: &dyn EngineKind = KINDS[0];

/// The kind that wrote a reply of `/metrics`.
pub fn of_scrape(text: &str) -> &'static dyn EngineKind {
    KINDS[place_of_scrape(text)]
}

fn place_of_scrape(text: &str) -> usize {
    KINDS.iter().position(|kind| text.contains(kind.metric_names().running)).unwrap_or(0)
}

/// The kind that a command line starts.
pub fn of_command(words: &[String]) -> &'static dyn EngineKind {
    KINDS.into_iter().find(|kind| kind.read_command(words).is_some()).unwrap_or(DEFAULT)
}

/// `None` if these words start no server of any kind.
pub fn read_command(words: &[String]) -> Option<ServerCommand> {
    KINDS.into_iter().find_map(|kind| kind.read_command(words))
}

/// The last run in a benchmark's file, and the number of runs. `None` if the text is something else.
pub fn benchmark(text: &str) -> Option<anyhow::Result<(BenchmarkResult, usize)>> {
    let (kind, read) =
        (0..).zip(KINDS).find_map(|(place, kind)| Some((place, kind.parse_benchmark(text)?)))?;
    Some(read.map(|(result, runs)| (BenchmarkResult { kind, ..result }, runs)))
}

/// The metric names of every kind of engine.
pub fn metric_names() -> impl Iterator<Item = &'static MetricNames> {
    KINDS.into_iter().map(EngineKind::metric_names)
}

/// Each server in a sample of the metrics, by name.
pub fn scrapes(sample: &Sample) -> Result<Vec<(String, Scrape)>, ReadError> {
    let text = sample.reply.as_ref().map_err(Clone::clone)?;
    let kind = place_of_scrape(text);
    let named = |(own, scrape): (String, _)| (server_name(&sample.target, &own), Scrape { kind, ..scrape });
    Ok(KINDS[kind].parse_scrape(text)?.into_iter().map(named).collect())
}

/// As [`scrapes`], but a failure is reported for each `known` server at the target, or else for the target itself.
pub fn scrapes_among<T>(
    sample: &Sample,
    known: &BTreeMap<String, T>,
) -> Vec<(String, Result<Scrape, ReadError>)> {
    match scrapes(sample) {
        Ok(scrapes) => scrapes.into_iter().map(|(name, scrape)| (name, Ok(scrape))).collect(),
        Err(error) => {
            let mut names: Vec<_> = servers_at(known, &sample.target).map(|(name, _)| name).collect();
            names.extend(names.is_empty().then_some(&sample.target));
            names.into_iter().map(|name| (name.clone(), Err(error.clone()))).collect()
        }
    }
}
