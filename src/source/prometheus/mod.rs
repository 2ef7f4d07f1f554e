//! A window of what Prometheus scraped, as the samples that scraping it ourselves would have given.
//!
//! It asks `/api/v1/query` for range selectors, which give the stored samples. `query_range` would
//! repeat and skip them to fit its own step, which distorts a short rate.

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod roster;
pub mod selector;
mod series;

use std::collections::BTreeSet;
use std::time::Duration;

use self::roster::{Roster, is_target_label};
use self::selector::{Selector, any_of};
use self::series::{Scrapes, Series};
use super::address::Address;
use super::http::Http;
use crate::sample::{Sample, Source};
use crate::units::Seconds;
use crate::vllm::metrics;

const QUERY_PATH: &str = "api/v1/query";
/// The first query is small, and tells a wrong address soon.
const FIRST_PATIENCE: Duration = Duration::from_secs(14);
/// Prometheus's own limit on a query.
const PATIENCE: Duration = Duration::from_secs(120);
/// Prometheus forgets a series after this long without a sample, so no working scrape interval is longer.
const LOOKBACK: Seconds = Seconds(300.0);
/// Ten intervals between scrapes give high confidence, and one is lost at each end of the window.
pub const INTERVALS_WANTED: f64 = 12.0;
/// One engine's scrape is a hundred samples of 25 bytes, so a reply holds about 10 MB of them.
const SCRAPES_PER_QUERY: f64 = 4000.0;
const GPU_SERIES: &str = "DCGM_FI_(DEV|PROF)_.+";
const UP: &str = "up";

pub struct Prometheus {
    pub http: Http,
    pub selector: Selector,
    /// Exporters that neither a pod nor a host ties to the replicas, by the address that Prometheus scrapes.
    pub exporters: Vec<Address>,
}

/// What there is to read.
pub struct Plan {
    pub end: Seconds,
    pub duration: Seconds,
    roster: Roster,
    series: Selector,
    /// Of all engines together.
    scrapes: usize,
}

impl Prometheus {
    /// Without a `duration`, it takes one that is long enough for the scrape interval.
    pub async fn plan(&self, end: Seconds, duration: Option<Seconds>) -> Result<Plan, String> {
        let gauge = self.selector.named(&metrics::name_pattern(metrics::IN_EVERY_SCRAPE));
        let mut reply = self.query(&range(&gauge, LOOKBACK), end, FIRST_PATIENCE).await?;
        let enough = scrape_interval(&series::parse(&reply)?).map(|interval| interval * INTERVALS_WANTED);
        let duration = duration.unwrap_or(LOOKBACK.max(enough.unwrap_or_default()));
        if duration != LOOKBACK {
            reply = self.query(&range(&gauge, duration), end, PATIENCE).await?;
        }
        let engines = series::parse(&reply)?;
        let times = || engines.iter().flat_map(|engine| &engine.values).map(|(time, _)| *time);
        let newest = times().reduce(Seconds::max).ok_or_else(|| {
            format!(
                "no vLLM series match {} in that window. Check --selector, --at and --duration",
                self.selector
            )
        })?;

        // Other programs export `up` and the series of vLLM's libraries too.
        let jobs: BTreeSet<_> = engines.iter().map(|engine| engine.label("job")).collect();
        let servers = self.selector.of_any_model().and("job", &any_of(jobs));
        let ever_up = format!("max_over_time({})", range(&servers.named(UP), duration));
        let ever_up = self.query(&ever_up, end, PATIENCE).await?;
        Ok(Plan {
            end,
            duration,
            roster: Roster::new(&engines, &series::parse(&ever_up)?),
            series: servers.named(&self.names_in_use(&servers, newest).await?),
            scrapes: times().count(),
        })
    }

    /// Three quarters of what vLLM exports is of no use to us, and Prometheus need not send it.
    async fn names_in_use(&self, servers: &Selector, time: Seconds) -> Result<String, String> {
        let all = servers.named(&metrics::name_pattern(".+"));
        let reply = self.query(&format!("count by (__name__) ({all})"), time, PATIENCE).await?;
        let names = series::parse(&reply)?;
        let read = names.iter().map(Series::name).filter(|name| metrics::is_read(name));
        Ok(any_of(read.chain(metrics::UNPREFIXED).chain([UP])))
    }

    /// Reads a slice of time after another, so that memory does not grow with the duration.
    pub async fn read(&self, plan: &Plan, mut each: impl FnMut(Sample)) -> Result<(), String> {
        let mut gpu_selectors = plan.roster.gpu_selectors();
        if !self.exporters.is_empty() {
            let instances = any_of(self.exporters.iter().map(Address::authority));
            gpu_selectors = vec![Selector::default().and("instance", &instances)];
        }
        let slices = (plan.scrapes as f64 / SCRAPES_PER_QUERY).ceil();
        let edge = |slice: f64| to_the_millisecond(plan.end - plan.duration * (1.0 - slice / slices));
        for slice in (0..slices as u32).map(f64::from) {
            let (start, end) = (edge(slice), edge(slice + 1.0));
            let reply = self.query(&range(&plan.series, end - start), end, PATIENCE).await?;
            let mut gpu_replies = Vec::new();
            for selector in &gpu_selectors {
                let query = range(&selector.named(GPU_SERIES), end - start);
                gpu_replies.push(self.query(&query, end, PATIENCE).await?);
            }
            let servers = series::parse(&reply)?;
            let gpus: Vec<_> =
                gpu_replies.iter().map(|reply| series::parse(reply)).collect::<Result<_, _>>()?;
            let scrapes = sort(&plan.roster, &servers, gpus.iter().flatten(), !self.exporters.is_empty());
            scrapes.emit(start, &mut each);
        }
        Ok(())
    }

    async fn query(&self, query: &str, time: Seconds, patience: Duration) -> Result<String, String> {
        self.http.ask(QUERY_PATH, &[("query", query), ("time", &format!("{:.3}", time.0))], patience).await
    }
}

/// Gives each series to its replica or exporter, with the labels that it had there.
fn sort<'a>(
    roster: &'a Roster,
    servers: &'a [Series<'a>],
    gpus: impl Iterator<Item = &'a Series<'a>>,
    exporters_are_named: bool,
) -> Scrapes<'a> {
    let mut scrapes = Scrapes::default();
    for series in servers {
        match roster.replica_of(series) {
            Some(replica) if series.name() == UP => scrapes.add_failures(replica, series),
            Some(replica) => scrapes.add(Source::Metrics, replica, series.head(own_label), series),
            None => {}
        }
    }
    for gpu in gpus {
        let exporter = gpu.label("instance");
        if let Some(replica) = roster.holder_of(gpu) {
            let head = gpu.head(|label| own_label(label).filter(|label| !label.starts_with("exported_")));
            scrapes.add(Source::Dcgm, replica, head, gpu);
        } else if exporters_are_named || roster.has_host(exporter) {
            let head = gpu.head(|label| label.strip_prefix("exported_").or(own_label(label)));
            scrapes.add(Source::Dcgm, exporter, head, gpu);
        }
    }
    scrapes
}

fn own_label(label: &str) -> Option<&str> {
    (!is_target_label(label)).then_some(label)
}

fn range(selector: &Selector, length: Seconds) -> String {
    format!("{selector}[{:.0}ms]", length.0 * 1e3)
}

/// As Prometheus keeps time, so that a sample on the edge of two slices falls in exactly one.
fn to_the_millisecond(time: Seconds) -> Seconds {
    Seconds((time.0 * 1e3).round() / 1e3)
}

/// The median, which failed scrapes do not move.
fn scrape_interval(series: &[Series]) -> Option<Seconds> {
    let mut gaps: Vec<_> = series
        .iter()
        .flat_map(|one| one.values.windows(2))
        .map(|pair| (pair[1].0 - pair[0].0).0.round())
        .collect();
    gaps.sort_by(f64::total_cmp);
    gaps.get(gaps.len() / 2).copied().map(Seconds)
}
