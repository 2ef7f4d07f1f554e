//! What every engine's reader of `/metrics` does with the lines of a reply.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;

use super::servers::{MOST_ENGINES, within};
use crate::exposition::{self, Labels, Line};
use crate::serving::{Buckets, Scrape};

/// The limit on series in a reply. An engine writes 500, and a Ray head passes on those of a whole cluster.
const MOST_SERIES: usize = 500 * MOST_ENGINES;
/// The limit on a line. The longest in real use holds the cache's settings, in about a kilobyte.
const LONGEST_LINE: usize = 1 << 20;
/// The limit on a histogram's buckets. Engines' have a few dozen.
const MOST_BUCKETS: usize = 1000;

/// The lines that `reading` has a use for. Of those with the same key only the first is kept, as Prometheus does.
pub fn read<'a, Key: Eq + Hash, T>(
    text: &'a str,
    reading: impl Fn(Line<'a>) -> Option<(Key, T)>,
) -> Result<Vec<T>, String> {
    let (mut readings, mut seen) = (Vec::new(), HashSet::new());
    for (index, line) in exposition::lines(text).enumerate() {
        within(index + 1, MOST_SERIES, "series")?;
        within(line.length(), LONGEST_LINE, "bytes in one line")?;
        readings.extend(reading(line).and_then(|(key, reading)| seen.insert(key).then_some(reading)));
    }
    Ok(readings)
}

/// `NaN` where there is no valid reading. No series that we read can be negative or infinite.
pub fn valid(value: f64) -> f64 {
    if (0.0..f64::INFINITY).contains(&value) { value } else { f64::NAN }
}

/// Adds `count` to the bucket that `labels` name.
pub fn add_bucket(buckets: &mut Buckets, labels: Labels, count: f64) -> Result<(), String> {
    let edge = labels.get("le").and_then(|edge| edge.parse().ok()).filter(|edge| *edge >= 0.0);
    match buckets.iter_mut().find(|bucket| Some(bucket.0) == edge) {
        Some(bucket) => bucket.1 += count,
        None => buckets.extend(edge.map(|edge| (edge, count))),
    }
    within(buckets.len(), MOST_BUCKETS, "buckets in one histogram")
}

/// A scrape of each of the `servers` in the reply `text` that has an engine, or `why_none`.
pub fn scrapes<T>(
    text: &str,
    servers: BTreeMap<String, Vec<T>>,
    scrape_of: impl Fn(&[T]) -> Result<Scrape, String>,
    why_none: impl FnOnce() -> &'static str,
) -> Result<BTreeMap<String, Scrape>, String> {
    let mut scrapes = BTreeMap::new();
    for (name, readings) in servers {
        let scrape = scrape_of(&readings)?;
        if !scrape.engines.is_empty() {
            scrapes.insert(name, Scrape { ends_in_mid_line: !text.ends_with('\n'), ..scrape });
        }
    }
    if scrapes.is_empty() { Err(why_none().into()) } else { Ok(scrapes) }
}
