//! A server as Prometheus knows it: the labels that were added to its series on the way.

use std::collections::{BTreeMap, BTreeSet};

use super::series::StoredSeries;
use crate::engine;
use crate::sample::POD;

/// Labels that are on every series of one scrape, including `up` and the series of an engine's libraries.
pub const PLACE_LABELS: [&str; 5] = ["cluster", "namespace", "pod", "instance", "job"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScrapeTarget(BTreeMap<String, String>);

impl ScrapeTarget {
    /// The target of `series`, which must be `up` or a series on which the engine puts only its `own_labels`.
    pub fn of(series: &StoredSeries) -> Self {
        let added = series.labels().filter(|(name, _)| !own_labels().any(|own| own == *name));
        Self(added.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    pub fn without(mut self, labels: &BTreeSet<&str>) -> Self {
        self.0.retain(|name, _| !labels.contains(name.as_str()));
        self
    }

    /// A label's value, or empty if the target lacks it.
    pub fn label(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn port(&self) -> &str {
        self.label("instance").rsplit(':').next().unwrap_or_default()
    }

    /// The target's pod, as cluster, namespace and name.
    pub fn pod(&self) -> [String; 3] {
        pod_of(|label| self.label(label))
    }

    /// The labels that both have, with different values.
    pub fn conflicts<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let conflicts =
            |(name, value): &(&String, &String)| other.0.get(*name).is_some_and(|its| its != *value);
        self.0.iter().filter(conflicts).map(|(name, _)| name.as_str())
    }

    pub fn short_name(&self) -> String {
        match (self.pod(), self.label("instance")) {
            ([_, _, pod], _) if !pod.is_empty() => format!("{POD}{pod}"),
            (_, "") => self.label("job").to_owned(),
            (_, instance) => instance.to_owned(),
        }
    }
}

/// The labels that an engine itself puts on a gauge. Prometheus or a collector added any other.
pub fn own_labels() -> impl Iterator<Item = &'static str> {
    engine::metric_names().flat_map(|kind| {
        [kind.engine_label, kind.model_label, kind.process_label]
            .into_iter()
            .chain(kind.inner_labels.iter().copied())
    })
}

/// An exporter or a collector names the pod that a series is about in `namespace` and `pod`. Unless
/// `honor_labels` is set, Prometheus puts the exporter's own there, and `exported_` before the original ones.
pub fn pod_of<'a>(label: impl Fn(&str) -> &'a str) -> [String; 3] {
    let original =
        |exported, name| Some(label(exported)).filter(|value| !value.is_empty()).unwrap_or(label(name));
    [label("cluster"), original("exported_namespace", "namespace"), original("exported_pod", "pod")]
        .map(String::from)
}

/// Whether a label commonly says who scraped a server, as `replica` does for a redundant pair of
/// Prometheus servers.
pub fn is_of_scraper(label: &str) -> bool {
    ["job", "service", "endpoint", "container"].contains(&label)
        || label.trim_end_matches('_').ends_with("replica")
        || label.contains("prometheus")
}

pub fn grouped<'a, Key: Ord>(
    targets: impl Iterator<Item = &'a ScrapeTarget>,
    key: impl Fn(&'a ScrapeTarget) -> Key,
) -> BTreeMap<Key, Vec<&'a ScrapeTarget>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    targets.for_each(|target| groups.entry(key(target)).or_default().push(target));
    groups
}

/// The labels whose value is not the same on all `targets`.
pub fn differences<'a>(targets: &[&'a ScrapeTarget]) -> Vec<&'a str> {
    let labels: BTreeSet<_> = targets.iter().flat_map(|target| target.0.keys()).map(String::as_str).collect();
    let differs = |label: &&str| targets.iter().any(|target| target.label(label) != targets[0].label(label));
    labels.into_iter().filter(differs).collect()
}

/// Names each target by its pod or else its address, plus enough labels to make the name unique.
pub fn unique_names<'a>(
    targets: impl Iterator<Item = &'a ScrapeTarget>,
) -> BTreeMap<&'a ScrapeTarget, String> {
    let mut all = BTreeMap::new();
    for (name, targets) in grouped(targets, ScrapeTarget::short_name) {
        let mut labels = differences(&targets);
        labels.sort_by_key(|label| (is_of_scraper(label), !PLACE_LABELS.contains(label)));
        let mut names = vec![name; targets.len()];
        for label in labels {
            let lengthened = |(name, target): (&String, &&ScrapeTarget)| match target.label(label) {
                "" => name.clone(),
                value if PLACE_LABELS.contains(&label) => format!("{name} {value}"),
                value => format!("{name} {label}={value}").trim_start().to_owned(),
            };
            let longer: Vec<_> = names.iter().zip(&targets).map(lengthened).collect();
            if BTreeSet::from_iter(&longer).len() > BTreeSet::from_iter(&names).len() {
                names = longer;
            }
        }
        all.extend(targets.into_iter().zip(names));
    }
    all
}
