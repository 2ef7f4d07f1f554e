//! Replies of `/metrics` that were saved to a file.

use std::collections::HashSet;

use anyhow::anyhow;

use crate::sample::{Sample, Source};
use crate::serving::Scrape;
use crate::units::Seconds;
use crate::{engine, exposition};

/// The server's name, as a reply does not hold its address.
const NAME: &str = "metrics";

/// Each server in one reply, by name.
pub type Reply = Vec<(String, Scrape)>;

/// Whether a text starts as the Prometheus format does, or as a search for an engine's series in it.
pub fn are_in(head: &str) -> bool {
    let has_prefix = |name: &str| {
        let mut prefixes = engine::metric_names().flat_map(|names| names.prefixes);
        prefixes.any(|prefix| !prefix.is_empty() && name.starts_with(prefix))
    };
    head.lines().any(|line| ["# HELP ", "# TYPE "].iter().any(|start| line.trim_start().starts_with(start)))
        || exposition::lines(head).any(|line| has_prefix(line.name) && line.parse().is_some())
}

/// The first and the last reply in `text`, or its only one.
pub fn parse(text: &str) -> anyhow::Result<Vec<Reply>> {
    let text = text.replace('\r', "\n");
    let replies = split(&text);
    let last = replies.last().filter(|_| replies.len() > 1);
    replies.first().into_iter().chain(last).map(|reply| parse_one(reply)).collect()
}

/// A reply begins again where its first series does, provided that the engine's gauge of running requests comes again too.
fn split(text: &str) -> Vec<&str> {
    let running = engine::of_scrape(text).metric_names().running;
    let (mut first, mut starts, mut seen) = (None, vec![0], HashSet::new());
    let (mut offset, mut candidate) = (0, None);
    for row in text.split_inclusive('\n') {
        let series = exposition::lines(row).next().and_then(|line| Some((line.name, line.parse()?.0)));
        if let Some(series) = series {
            if first.get_or_insert((series, offset)).0 == series && !seen.is_empty() {
                candidate = Some(offset);
            }
            if series.0.ends_with(running) && !seen.insert(series) {
                starts.extend(candidate.take());
                seen = HashSet::from([series]);
            }
        }
        offset += row.len();
    }
    starts.push(text.len());
    starts.windows(2).map(|edges| &text[edges[0]..edges[1]]).collect()
}

fn parse_one(text: &str) -> anyhow::Result<Reply> {
    // An editor or a paste drops the last line feed, which in a live reply means that it was cut off.
    let reply = Ok(format!("{}\n", text.trim_end()));
    let sample = Sample { time: Seconds(0.0), source: Source::Metrics, target: NAME.into(), reply };
    engine::scrapes(&sample).map_err(|error| match () {
        () if text.contains("DCGM_FI_") => anyhow!(
            "it holds a GPU exporter's metrics, which say nothing of requests. Save the server's own /metrics"
        ),
        () if engine::metric_names().any(|names| text.contains(names.running)) => anyhow!("{error}"),
        () => anyhow!(
            "it holds Prometheus metrics, but no engine's. Save the whole of the server's own /metrics"
        ),
    })
}
