//! Which targets are one server that is scraped twice, by two jobs or a redundant pair of Prometheus servers.
//!
//! Labels cannot tell: `replica` names a Prometheus in one fleet, and a vLLM in the next. The values can.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::series::Series;
use super::target::{OWN_LABELS, PLACE_LABELS, Target, differences, is_of_scraper};
use crate::engine::vllm::metrics::IN_EVERY_SCRAPE;
use crate::units::Seconds;

/// The series that are compared, under any prefix.
const TOKENS: &str = "generation_tokens";
const KV_USAGE: &str = "cache_usage_perc";
const COMPARED: [&str; 5] =
    [TOKENS, KV_USAGE, IN_EVERY_SCRAPE, "num_requests_waiting", "process_start_time_seconds"];
/// Targets that differ in one of these are different servers, whatever their values.
const SERVER_LABELS: [&str; 6] =
    ["cluster", "pod", "exported_pod", "exported_instance", "server", "WorkerId"];
/// A sample bears the time at which its scrape began, and is read a little later.
const SCRAPE_DELAY: Seconds = Seconds(1.0);

type Values = Vec<(Seconds, f64)>;

/// A target's compared series, by name and by vLLM's own labels.
#[derive(Default)]
struct View<'a>(BTreeMap<(&'static str, [&'a str; 3]), Values>);

pub fn is_compared(name: &str) -> bool {
    compared_as(name).is_some()
}

fn compared_as(name: &str) -> Option<&'static str> {
    COMPARED.into_iter().find(|end| name.trim_end_matches("_total").ends_with(end))
}

/// Whether any two could be one server, so that their values are needed.
pub fn may_repeat<'a>(targets: impl Iterator<Item = &'a Target>) -> bool {
    by_instance(targets).any(|group| {
        (0..group.len()).any(|index| group[..index].iter().any(|other| may_be_one(group[index], other)))
    })
}

/// A server has a token count and a KV cache of its own. A label of the gauge that either lacks divides one
/// server's requests, as by priority.
pub fn dividing_labels<'a>(engines: &'a [Series<'a>], compared: &'a [Series<'a>]) -> BTreeSet<&'a str> {
    let names = |series: &'a Series<'a>| series.labels().map(|(name, _)| name);
    let kept = [TOKENS, KV_USAGE].map(|kind| {
        BTreeSet::from_iter(
            compared.iter().filter(|one| compared_as(one.name()) == Some(kind)).flat_map(names),
        )
    });
    let divides = |label: &&str| kept.iter().any(|on| !on.is_empty() && !on.contains(label));
    engines.iter().flat_map(names).filter(|label| !PLACE_LABELS.contains(label)).filter(divides).collect()
}

/// One target for each server. `series` holds those that are compared.
pub fn distinct<'a, 'b>(
    targets: impl Iterator<Item = &'a Target>,
    series: impl Iterator<Item = (Target, &'b Series<'b>)>,
) -> Vec<&'a Target> {
    let mut views = BTreeMap::<_, View>::new();
    series.for_each(|(target, series)| views.entry(target).or_default().add(series));
    let is_second_view = |one: &Target, other: &Target| {
        may_be_one(one, other)
            && views.get(one).zip(views.get(other)).is_some_and(|(view, its)| {
                let has_other_scraper = differences(&[one, other]).into_iter().any(is_of_scraper);
                view.agrees_with(its) && (has_other_scraper || view.counts_in_turn_with(its))
            })
    };
    let mut distinct = Vec::new();
    for mut group in by_instance(targets) {
        // The pod leads to the GPUs, so a view that knows it is kept. Otherwise the fullest is.
        group.sort_by_key(|target| {
            (target.label("pod").is_empty(), Reverse(views.get(target).map(View::samples)))
        });
        let mut kept = Vec::<&Target>::new();
        for target in group {
            if !kept.iter().any(|other| is_second_view(target, other)) {
                kept.push(target);
            }
        }
        distinct.extend(kept);
    }
    distinct
}

fn by_instance<'a>(targets: impl Iterator<Item = &'a Target>) -> impl Iterator<Item = Vec<&'a Target>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    targets.for_each(|target| groups.entry(target.label("instance")).or_default().push(target));
    groups.into_values()
}

fn may_be_one(one: &Target, other: &Target) -> bool {
    !one.conflicts(other).any(|label| SERVER_LABELS.contains(&label))
}

impl<'a> View<'a> {
    fn add(&mut self, series: &'a Series<'a>) {
        let values =
            series.values.iter().filter_map(|(time, value)| Some((*time, value.parse::<f64>().ok()?)));
        let key = |name| (name, OWN_LABELS.map(|label| series.label(label)));
        let values = values.filter(|(_, value)| value.is_finite()).collect();
        self.0.extend(compared_as(series.name()).map(|name| (key(name), values)));
    }

    fn samples(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// The series that both have over a common time.
    fn beside<'b>(&'b self, other: &'b Self) -> impl Iterator<Item = (&'static str, &'b Values, &'b Values)> {
        let starts_in_time = |one: &Values, other: &Values| {
            one.first().zip(other.last()).is_some_and(|(first, last)| first.0 <= last.0)
        };
        (self.0.iter())
            .filter_map(|(key, values)| Some((key.0, values, other.0.get(key)?)))
            .filter(move |(_, one, other)| starts_in_time(one, other) && starts_in_time(other, one))
    }

    fn agrees_with(&self, other: &Self) -> bool {
        let agree = |(name, one, other): (&str, &Values, &Values)| {
            if name == TOKENS { is_one_counter(one, other) } else { is_one_gauge(one, other) }
        };
        self.beside(other).any(|(name, ..)| name == IN_EVERY_SCRAPE) && self.beside(other).all(agree)
    }

    /// Idle servers agree too, and one scrape does not list a server twice. So where no label speaks
    /// of a second scraper, it takes a counter that moves and is read at other moments.
    fn counts_in_turn_with(&self, other: &Self) -> bool {
        self.beside(other).filter(|(name, ..)| *name == TOKENS).any(|(_, one, other)| {
            let (low, high) = range(one);
            let is_shared = |time: Seconds| other.binary_search_by(|its| its.0.0.total_cmp(&time.0)).is_ok();
            low < high && !one.iter().any(|(time, _)| is_shared(*time))
        })
    }
}

/// Each value of one lies between the other's before and after. A restart spoils a few, so most will do.
fn is_one_counter(one: &Values, other: &Values) -> bool {
    let fits = |&(time, value): &(Seconds, f64)| {
        let before = other[..other.partition_point(|its| its.0 <= time - SCRAPE_DELAY)].last();
        let after = other.get(other.partition_point(|its| its.0 < time + SCRAPE_DELAY));
        before.is_none_or(|its| its.1 <= value) && after.is_none_or(|its| value <= its.1)
    };
    one.iter().filter(|sample| fits(sample)).count() * 2 > one.len()
}

/// A gauge may move between any two readings, so only ranges further apart than they are wide tell two servers.
fn is_one_gauge(one: &Values, other: &Values) -> bool {
    let ((low, high), (its_low, its_high)) = (range(one), range(other));
    low.max(its_low) - high.min(its_high) <= (high - low).max(its_high - its_low)
}

fn range(values: &Values) -> (f64, f64) {
    values.iter().fold((f64::MAX, f64::MIN), |(low, high), (_, value)| (low.min(*value), high.max(*value)))
}
