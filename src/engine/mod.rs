//! The kinds of engine, and which kind a scrape or a command line belongs to.

mod benchmark;
pub mod flags;
pub mod log_fields;
pub mod log_rows;
pub mod log_time;
mod obstacles;
mod planned;
mod series;
pub mod servers;
pub mod sglang;
mod startup_log;
mod tracing;
pub mod vllm;

use std::collections::BTreeMap;

use crate::exposition;
use crate::sample::{ReadError, Sample, server_name, servers_at};
use crate::serving::{
    BenchmarkResult, EngineKind, MetricNames, Release, Scrape, ServerCommand, Spelling, StatsLine,
};

/// Every kind of engine that can be read.
pub const KINDS: [&dyn EngineKind; 2] = [&vllm::Vllm, &sglang::Sglang];
/// The kind that is assumed where nothing identifies it.
pub const DEFAULT: &dyn EngineKind = KINDS[0];

/// The kind that wrote a reply of `/metrics`.
pub fn of_scrape(text: &str) -> &'static dyn EngineKind {
    KINDS[places_of_scrape(text)[0]]
}

/// Whether a reply of `/metrics` is an engine's, and not another program's.
pub fn is_scrape(text: &str) -> bool {
    let has_prefix = |names: &MetricNames| text.contains(names.prefixes[0]);
    metric_names().any(has_prefix) || of_scrape(text).parse_scrape(text).is_ok()
}

/// The kinds that have series in a reply, of which a collector may pass on several. Never empty.
fn places_of_scrape(text: &str) -> Vec<usize> {
    let with = |has: &dyn Fn(&MetricNames) -> bool| {
        let places: Vec<_> = (0..KINDS.len()).filter(|place| has(KINDS[*place].metric_names())).collect();
        Some(places).filter(|places| !places.is_empty())
    };
    // The gauge of running requests may appear only with the first of them.
    let has_prefix =
        |names: &MetricNames| exposition::lines(text).any(|line| line.name.starts_with(names.prefixes[0]));
    with(&|names| text.contains(names.running)).or_else(|| with(&has_prefix)).unwrap_or(vec![0])
}

/// The kind that a command line starts.
pub fn of_command(words: &[String]) -> &'static dyn EngineKind {
    place_of_command(words).map_or(DEFAULT, |place| KINDS[place])
}

/// The place in [`KINDS`] of the kind that a command line starts.
pub fn place_of_command(words: &[String]) -> Option<usize> {
    KINDS.iter().position(|kind| kind.read_command(words).is_some())
}

/// The kind that the user named, in any case.
pub fn named(name: &str) -> Option<&'static dyn EngineKind> {
    KINDS.into_iter().find(|kind| kind.spelling().engine.eq_ignore_ascii_case(name))
}

/// The flag of `own` for the setting that only another kind of engine calls `flag`.
pub fn own_name_of(flag: &str, own: Spelling) -> Option<&'static str> {
    let settings = |it: Spelling| {
        [
            it.seats,
            it.token_budget,
            it.max_context,
            it.memory_share,
            it.kv_offload,
            it.eager,
            it.largest_graph,
        ]
    };
    let place = KINDS
        .iter()
        .filter(|kind| kind.spelling().engine != own.engine)
        .find_map(|kind| settings(kind.spelling()).iter().position(|other| *other == flag))?;
    Some(settings(own)[place])
}

/// For a message about a server of any kind: `vLLM or SGLang`.
pub fn any_name() -> String {
    KINDS.map(|kind| kind.spelling().engine).join(" or ")
}

/// `None` if these words start no server of any kind.
pub fn read_command(words: &[String]) -> Option<ServerCommand> {
    KINDS.into_iter().find_map(|kind| kind.read_command(words))
}

/// The last run in a benchmark's file, and the number of runs. `None` if the text is something else.
pub fn benchmark(text: &str) -> Option<anyhow::Result<(BenchmarkResult, usize)>> {
    // Later benchmarks descend from the first and have its keys too, so they are asked before it.
    let (kind, read) = KINDS
        .iter()
        .enumerate()
        .rev()
        .find_map(|(place, kind)| Some((place, kind.parse_benchmark(text)?)))?;
    Some(read.map(|(result, runs)| (BenchmarkResult { kind, ..result }, runs)))
}

/// Parses a line that an engine logs while it serves. Also gives its kind's place in [`KINDS`].
pub fn stats_line(line: &str, release: Release) -> Option<(usize, StatsLine)> {
    (0..).zip(KINDS).find_map(|(place, kind)| Some((place, kind.parse_stats_line(line, release)?)))
}

/// The metric names of every kind of engine.
pub fn metric_names() -> impl Iterator<Item = &'static MetricNames> {
    KINDS.into_iter().map(EngineKind::metric_names)
}

/// Each server in a sample of the metrics, by name.
pub fn scrapes(sample: &Sample) -> Result<Vec<(String, Scrape)>, ReadError> {
    let text = sample.reply.as_ref().map_err(Clone::clone)?;
    let parsed = places_of_scrape(text).into_iter().map(|kind| (kind, KINDS[kind].parse_scrape(text)));
    let (read, failed): (Vec<_>, Vec<_>) = parsed.partition(|(_, servers)| servers.is_ok());
    let (is_mixed, mut all) = (read.len() > 1, Vec::new());
    for (kind, servers) in if read.is_empty() { failed } else { read } {
        for (own, scrape) in servers? {
            let own = if is_mixed && own.is_empty() { KINDS[kind].spelling().engine } else { &own };
            all.push((server_name(&sample.target, own), Scrape { kind, ..scrape }));
        }
    }
    Ok(all)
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
