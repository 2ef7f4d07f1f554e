//! A window of what Prometheus scraped, as the samples that scraping it ourselves would have given.
//!
//! It asks `/api/v1/query` for range selectors, which give the stored samples. `query_range` would
//! repeat and skip them to fit its own step, which distorts a short rate. Each query is for one exact
//! name, because Google's and Azure's managed services refuse a pattern of names.

mod down;
mod duplicates;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod replicas;
pub mod selector;
mod series;
mod target;

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use self::replicas::ReplicaIndex;
use self::selector::{Selector, any_of};
use self::series::{ScrapeBuilder, StoredSeries};
use self::target::{PLACE_LABELS, ScrapeTarget};
use super::address::Address;
use super::http::{Http, LARGEST_REPLY, ReadFailure};
use crate::engine;
use crate::sample::{Sample, Source};
use crate::serving::{KeySeries, MetricNames};
use crate::units::Seconds;

const QUERY_PATH: &str = "api/v1/query";
/// The first queries are small, so a wrong address can fail early.
const FIRST_TIMEOUT: Duration = Duration::from_secs(14);
/// Prometheus's own limit on a query.
const TIMEOUT: Duration = Duration::from_secs(120);
/// Prometheus forgets a series after this long without a sample, so no working scrape interval is longer.
pub const LOOKBACK: Seconds = Seconds(300.0);
/// Ten intervals between scrapes give high confidence, and one is lost at each end of the window.
pub const INTERVALS_WANTED: f64 = 12.0;
/// One engine's scrape is a hundred samples of 25 bytes, so a slice of time holds about 10 MB of them.
const SCRAPES_PER_SLICE: f64 = 4000.0;
/// A fifth of the 20 that Prometheus runs at once, which leaves room for its rules and dashboards.
const QUERIES_AT_ONCE: usize = 4;
const UP: &str = "up";

/// A Prometheus server, and what to select from it.
pub struct Prometheus {
    pub http: Http,
    pub selector: Selector,
    /// Exporters that the user named by their scraped address, for GPUs that no pod or host links to the replicas.
    pub exporters: Vec<Address>,
    /// The names of dcgm-exporter's series that are read.
    pub gpu_series: Vec<String>,
}

/// The window, the replicas and the series that will be read.
pub struct QueryPlan {
    pub end: Seconds,
    pub duration: Seconds,
    index: ReplicaIndex,
    servers: Selector,
    names: BTreeSet<&'static str>,
    /// The number of scrapes in the window, summed over all engines.
    scrapes: usize,
}

impl Prometheus {
    /// Without a `duration`, it takes one that is long enough for the scrape interval.
    pub async fn plan(&self, end: Seconds, duration: Option<Seconds>) -> Result<QueryPlan, ReadFailure> {
        let mut replies = Vec::new();
        for query in self.engine_queries(LOOKBACK) {
            let reply = self.ask(query, end, FIRST_TIMEOUT).await?;
            // Stops at the first reply if this is not Prometheus.
            series::parse(&reply)?;
            replies.push(reply);
        }
        let enough = scrape_interval(&parse(&replies)?).map(|interval| interval * INTERVALS_WANTED);
        let duration = duration.unwrap_or(LOOKBACK.max(enough.unwrap_or_default()));
        if duration != LOOKBACK {
            replies = self.ask_all(self.engine_queries(duration), end).await?;
        }
        let engines = parse(&replies)?;
        let scrapes = engines.iter().map(|engine| engine.values.len()).sum();

        // Restrict to the engines' jobs: other programs also export `up` and the series of an engine's libraries.
        let mut servers = self.selector.of_any_model();
        if scrapes > 0 {
            servers =
                servers.and("job", &any_of(BTreeSet::from_iter(engines.iter().map(|one| one.label("job")))));
        }
        let ever_up =
            self.ask(format!("max_over_time({})", range(UP, &servers, duration)), end, TIMEOUT).await?;
        let ever_up = series::parse(&ever_up)?;
        if scrapes == 0 {
            return Err(ReadFailure::for_now(down::why_no_series(&self.selector, &ever_up)));
        }

        let names: BTreeSet<_> =
            engine::metric_names().flat_map(|kind| names_beside(kind, &engines)).chain([UP]).collect();
        let may_repeat =
            duplicates::may_repeat(BTreeSet::from_iter(engines.iter().map(ScrapeTarget::of)).iter());
        let compared = names.iter().filter(|name| {
            may_repeat && duplicates::key_series(name).is_some_and(|key| key != KeySeries::Running)
        });
        let compared = self.ask_all(compared.map(|name| range(name, &servers, duration)), end).await?;
        let index = ReplicaIndex::new(&engines, &parse(&compared)?, &ever_up);
        Ok(QueryPlan { end, duration, index, servers, names, scrapes })
    }

    /// The queries for the running-requests gauge, which has one series for each engine.
    fn engine_queries(&self, duration: Seconds) -> impl Iterator<Item = String> {
        engine::metric_names().flat_map(move |kind| {
            // Without a prefix, as under NIM, only the model label tells this gauge from another program's.
            let of_a_model = self.selector.and(kind.model_label, ".+");
            BTreeSet::from_iter(kind.prefixes).into_iter().map(move |prefix| {
                let selector = if prefix.is_empty() { &of_a_model } else { &self.selector };
                range(&format!("{prefix}{}", kind.running), selector, duration)
            })
        })
    }

    /// Reads the window one time slice after another, so that memory does not grow with the duration.
    pub async fn read(&self, plan: &QueryPlan, mut each: impl FnMut(Sample)) -> Result<(), ReadFailure> {
        let mut gpu_selectors = plan.index.gpu_selectors();
        let mut unseen: BTreeSet<_> = self.exporters.iter().map(Address::authority).collect();
        if !unseen.is_empty() {
            gpu_selectors = vec![Selector::default().and("instance", &any_of(&unseen))];
        }
        let slices = (plan.scrapes as f64 / SCRAPES_PER_SLICE).ceil();
        let edge = |slice: f64| to_the_millisecond(plan.end - plan.duration * (1.0 - slice / slices));
        for slice in (0..slices as u32).map(f64::from) {
            let (start, end) = (edge(slice), edge(slice + 1.0));
            let servers = plan.names.iter().map(|name| range(name, &plan.servers, end - start));
            let gpus = (gpu_selectors.iter()).flat_map(|selector| {
                self.gpu_series.iter().map(move |name| range(name, selector, end - start))
            });
            let (servers, gpus) = (self.ask_all(servers, end).await?, self.ask_all(gpus, end).await?);
            let (servers, gpus) = (parse(&servers)?, parse(&gpus)?);
            unseen.retain(|exporter| !gpus.iter().any(|gpu| gpu.label("instance") == exporter));
            assign_series(&plan.index, &servers, &gpus, !self.exporters.is_empty()).emit(start, &mut each);
        }
        for target in unseen {
            let error =
                format!("Prometheus has none of dcgm-exporter's GPU readings from the instance {target}");
            each(Sample { time: plan.end, source: Source::Dcgm, target, reply: Err(error.into()) });
        }
        Ok(())
    }

    async fn ask(&self, query: String, time: Seconds, timeout: Duration) -> Result<String, ReadFailure> {
        self.http
            .get_with_retries(QUERY_PATH, &[("query", &query), ("time", &format!("{:.3}", time.0))], timeout)
            .await
    }

    /// Runs the queries. The size limit of one reply applies to all their replies together.
    async fn ask_all(
        &self,
        queries: impl Iterator<Item = String>,
        time: Seconds,
    ) -> Result<Vec<String>, ReadFailure> {
        let mut pending =
            stream::iter(queries).map(|query| self.ask(query, time, TIMEOUT)).buffered(QUERIES_AT_ONCE);
        let (mut replies, mut size) = (Vec::new(), 0);
        while let Some(reply) = pending.try_next().await? {
            size += reply.len();
            if size > LARGEST_REPLY {
                return Err(
                    format!("its replies are over {} MB. Narrow --selector", LARGEST_REPLY >> 20).into()
                );
            }
            replies.push(reply);
        }
        Ok(replies)
    }
}

fn parse(replies: &[String]) -> Result<Vec<StoredSeries<'_>>, String> {
    let all: Vec<_> = replies.iter().map(|reply| series::parse(reply)).collect::<Result<_, _>>()?;
    Ok(all.into_iter().flatten().collect())
}

/// The series names to query, for each prefix that one of the `engines` uses.
fn names_beside(kind: &MetricNames, engines: &[StoredSeries]) -> Vec<&'static str> {
    let in_use: BTreeSet<_> =
        engines.iter().filter_map(|one| one.name().strip_suffix(kind.running)).collect();
    in_use.into_iter().flat_map(kind.read_under).collect()
}

/// Assigns each series to its replica or exporter, with the labels that it had before Prometheus added its own.
fn assign_series<'a>(
    index: &'a ReplicaIndex,
    servers: &'a [StoredSeries<'a>],
    gpus: &'a [StoredSeries<'a>],
    exporters_are_named: bool,
) -> ScrapeBuilder<'a> {
    let mut scrapes = ScrapeBuilder::default();
    for series in servers {
        if series.name() == UP {
            index.replicas_behind(series).for_each(|replica| scrapes.add_failures(&replica.name, series));
        } else if let Some(replica) = index.replica_of(series) {
            let head =
                series.head(|label| (replica.target.label(label) != series.label(label)).then_some(label));
            let whole = series.values.partition_point(|(time, _)| *time <= replica.last_scrape);
            scrapes.add(Source::Metrics, &replica.name, head, &series.values[..whole]);
        }
    }
    for gpu in gpus {
        let exporter = gpu.label("instance");
        if let Some(replica) = index.holder_of(gpu) {
            let head = gpu.head(|label| exporters_own(label).filter(|label| !label.starts_with("exported_")));
            scrapes.add(Source::Dcgm, replica, head, &gpu.values);
        } else if exporters_are_named || index.has_host(exporter) {
            let head = gpu.head(|label| label.strip_prefix("exported_").or(exporters_own(label)));
            scrapes.add(Source::Dcgm, exporter, head, &gpu.values);
        }
    }
    scrapes
}

fn exporters_own(label: &str) -> Option<&str> {
    (!PLACE_LABELS.contains(&label) && !target::is_of_scraper(label)).then_some(label)
}

fn range(name: &str, selector: &Selector, length: Seconds) -> String {
    format!("{name}{selector}[{:.0}ms]", length.0 * 1e3)
}

/// Rounds to Prometheus's precision, so that a sample on the edge of two slices falls in exactly one.
fn to_the_millisecond(time: Seconds) -> Seconds {
    Seconds((time.0 * 1e3).round() / 1e3)
}

/// The median gap between samples, which failed scrapes do not distort.
fn scrape_interval(series: &[StoredSeries]) -> Option<Seconds> {
    let pairs = series.iter().flat_map(|one| one.values.windows(2));
    let mut gaps: Vec<_> = pairs.map(|pair| (pair[1].0 - pair[0].0).0.round()).collect();
    gaps.sort_by(f64::total_cmp);
    gaps.get(gaps.len() / 2).copied().map(Seconds)
}
