//! Finds targets that are one server scraped twice, by two jobs or a redundant pair of Prometheus servers.
//!
//! It compares values, since labels are ambiguous: `replica` may name a Prometheus or a server.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::series::StoredSeries;
use super::target::{PLACE_LABELS, ScrapeTarget, differences, grouped, is_of_scraper, own_labels};
use crate::engine;
use crate::engine::servers::PerServerLabels;
use crate::serving::KeySeries;
use crate::units::Seconds;

/// Targets that differ in one of these are different servers, whatever their values.
const SERVER_LABELS: [&str; 6] =
    ["cluster", "pod", "exported_pod", "exported_instance", "server", "WorkerId"];
/// A sample bears the time at which its scrape began, and is read a little later.
const SCRAPE_DELAY: Seconds = Seconds(1.0);

type Values = Vec<(Seconds, f64)>;

/// A target's compared series, by kind and by the engine's own labels.
#[derive(Default)]
struct View<'a>(BTreeMap<(KeySeries, Vec<&'a str>), Values>);

/// `None` for a series that is not compared.
pub fn key_series(name: &str) -> Option<KeySeries> {
    engine::metric_names().find_map(|kind| (kind.key_series)(name))
}

/// Whether any two targets could be one server, so that their values must be fetched and compared.
pub fn may_repeat<'a>(targets: impl Iterator<Item = &'a ScrapeTarget>) -> bool {
    grouped(targets, |target| target.label("instance")).into_values().any(|group| {
        (0..group.len()).any(|index| group[..index].iter().any(|other| may_be_one(group[index], other)))
    })
}

/// The labels of `engines` that split one server's requests, and so do not tell servers apart.
pub fn dividing_labels<'a>(
    engines: &'a [StoredSeries<'a>],
    compared: &'a [StoredSeries<'a>],
) -> BTreeSet<&'a str> {
    let mut per_server = PerServerLabels::default();
    compared.iter().for_each(|series| per_server.add(key_series(series.name()), series.labels()));
    let labels = engines.iter().flat_map(StoredSeries::labels).map(|(name, _)| name);
    labels
        .filter(|label| !PLACE_LABELS.contains(label) && !per_server.can_tell_servers_apart(label))
        .collect()
}

/// Keeps one target for each server. `series` holds the series whose values are compared.
pub fn distinct<'a, 'b>(
    targets: impl Iterator<Item = &'a ScrapeTarget>,
    series: impl Iterator<Item = (ScrapeTarget, &'b StoredSeries<'b>)>,
) -> Vec<&'a ScrapeTarget> {
    let mut views = BTreeMap::<_, View>::new();
    series.for_each(|(target, series)| views.entry(target).or_default().add(series));
    let is_second_view = |one: &ScrapeTarget, other: &ScrapeTarget| {
        may_be_one(one, other)
            && views.get(one).zip(views.get(other)).is_some_and(|(view, its)| {
                let has_other_scraper = differences(&[one, other]).into_iter().any(is_of_scraper);
                view.agrees_with(its) && (has_other_scraper || view.is_sampled_apart_from(its))
            })
    };
    let mut distinct = Vec::new();
    for mut group in grouped(targets, |target| target.label("instance")).into_values() {
        // GPUs are found by their pod, so a target with a pod is kept. Otherwise the one with most samples is.
        group.sort_by_key(|target| {
            (target.label("pod").is_empty(), Reverse(views.get(target).map(View::samples)))
        });
        let mut kept = Vec::<&ScrapeTarget>::new();
        for target in group {
            if !kept.iter().any(|other| is_second_view(target, other)) {
                kept.push(target);
            }
        }
        distinct.extend(kept);
    }
    distinct
}

fn may_be_one(one: &ScrapeTarget, other: &ScrapeTarget) -> bool {
    !one.conflicts(other).any(|label| SERVER_LABELS.contains(&label))
}

impl<'a> View<'a> {
    fn add(&mut self, series: &'a StoredSeries<'a>) {
        let values =
            series.values.iter().filter_map(|(time, value)| Some((*time, value.parse::<f64>().ok()?)));
        let key = |name| (name, own_labels().map(|label| series.label(label)).collect());
        let values = values.filter(|(_, value)| value.is_finite()).collect();
        self.0.extend(key_series(series.name()).map(|name| (key(name), values)));
    }

    fn samples(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Pairs the series that both targets have, where their time ranges overlap.
    fn beside<'b>(&'b self, other: &'b Self) -> impl Iterator<Item = (KeySeries, &'b Values, &'b Values)> {
        let starts_in_time = |one: &Values, other: &Values| {
            one.first().zip(other.last()).is_some_and(|(first, last)| first.0 <= last.0)
        };
        (self.0.iter())
            .filter_map(|(key, values)| Some((key.0, values, other.0.get(key)?)))
            .filter(move |(_, one, other)| starts_in_time(one, other) && starts_in_time(other, one))
    }

    fn agrees_with(&self, other: &Self) -> bool {
        let agree = |(name, one, other)| match name {
            KeySeries::OutputTokens => is_one_counter(one, other),
            _ => is_one_gauge(one, other),
        };
        self.beside(other).any(|(name, ..)| name == KeySeries::Running) && self.beside(other).all(agree)
    }

    /// Whether a growing counter was sampled at different times in the two. Without a label that names a second
    /// scraper, this is the proof of a duplicate: idle servers agree too, and one scrape lists a server only once.
    fn is_sampled_apart_from(&self, other: &Self) -> bool {
        self.beside(other).filter(|(name, ..)| *name == KeySeries::OutputTokens).any(|(_, one, other)| {
            let (low, high) = range(one);
            let is_shared = |time: Seconds| other.binary_search_by(|its| its.0.0.total_cmp(&time.0)).is_ok();
            low < high && !one.iter().any(|(time, _)| is_shared(*time))
        })
    }
}

/// True if most values of `one` lie between the neighbouring values of `other`. A restart may spoil a few.
fn is_one_counter(one: &Values, other: &Values) -> bool {
    let fits = |&(time, value): &(Seconds, f64)| {
        let before = other[..other.partition_point(|its| its.0 <= time - SCRAPE_DELAY)].last();
        let after = other.get(other.partition_point(|its| its.0 < time + SCRAPE_DELAY));
        before.is_none_or(|its| its.1 <= value) && after.is_none_or(|its| value <= its.1)
    };
    one.iter().filter(|sample| fits(sample)).count() * 2 > one.len()
}

/// A gauge may jump between readings, so two differ only if the gap between their ranges exceeds the wider range.
fn is_one_gauge(one: &Values, other: &Values) -> bool {
    let ((low, high), (its_low, its_high)) = (range(one), range(other));
    low.max(its_low) - high.min(its_high) <= (high - low).max(its_high - its_low)
}

fn range(values: &Values) -> (f64, f64) {
    values.iter().fold((f64::MAX, f64::MIN), |(low, high), (_, value)| (low.min(*value), high.max(*value)))
}
