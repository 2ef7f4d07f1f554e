//! Which of Prometheus's targets are replicas, and which of them a series or a GPU belongs to.

use std::collections::{BTreeMap, BTreeSet};

use super::selector::{Selector, any_of};
use super::series::StoredSeries;
use super::target::{PLACE_LABELS, ScrapeTarget, differences, grouped, pod_of, unique_names};
use super::{down, duplicates};
use crate::sample::host_of;
use crate::units::Seconds;

/// Fifty pod names make a URL of about 3 KB, and gateways refuse one of 8 KB.
const NAMES_PER_QUERY: usize = 50;

/// Finds the replica that a series belongs to.
pub struct ReplicaIndex {
    places: BTreeMap<[String; 5], Place>,
    /// Replica names by cluster, namespace and pod. `None` where one pod holds several replicas.
    pods: BTreeMap<[String; 3], Option<String>>,
    /// The hosts of the replicas that are not in a pod.
    hosts: BTreeSet<String>,
}

/// What one job scrapes at one address: a server, or all those behind a router or a collector.
struct Place {
    /// The labels in which its targets differ.
    distinguishing: Vec<String>,
    /// The replicas, keyed by their values of the `distinguishing` labels.
    replicas: BTreeMap<Vec<String>, ScrapedReplica>,
}

pub struct ScrapedReplica {
    pub name: String,
    pub target: ScrapeTarget,
    /// The last scrape to read. A later one was stored between two of our queries, and would be read only in part.
    pub last_scrape: Seconds,
}

impl ReplicaIndex {
    /// `engines` are the running-requests series, `compared` the series used to detect a server that is scraped twice,
    /// and `ever_up` each target's highest `up`.
    pub fn new(engines: &[StoredSeries], compared: &[StoredSeries], ever_up: &[StoredSeries]) -> Self {
        let dividing = duplicates::dividing_labels(engines, compared);
        let target_of = |series| ScrapeTarget::of(series).without(&dividing);
        let mut seen = BTreeMap::<_, Seconds>::new();
        for engine in engines {
            let last = seen.entry(target_of(engine)).or_default();
            *last = engine.values.last().map_or(*last, |(time, _)| time.max(*last));
        }
        let series = engines.iter().chain(compared).map(|one| (target_of(one), one));
        let serving = duplicates::distinct(seen.keys(), series);
        let dead = down::replicas_beside(&serving, ever_up);
        let names = unique_names(serving.into_iter().chain(&dead));

        let neighbours = grouped(seen.keys().chain(&dead), |target| {
            PLACE_LABELS.map(|label| target.label(label).to_owned())
        });
        let replica = |target: &ScrapeTarget| {
            let last_scrape = seen.get(target).copied().unwrap_or_default();
            Some(ScrapedReplica { name: names.get(target)?.clone(), target: target.clone(), last_scrape })
        };
        let places = neighbours.into_iter().map(|(place, targets)| (place, Place::new(&targets, replica)));

        let (mut pods, mut hosts) = (BTreeMap::new(), BTreeSet::new());
        for (target, name) in &names {
            if let pod @ [.., name_of_pod] = &target.pod()
                && !name_of_pod.is_empty()
            {
                pods.entry(pod.clone()).and_modify(|owner| *owner = None).or_insert(Some(name.clone()));
            } else {
                hosts.insert(host_of(target.label("instance")).to_owned());
            }
        }
        Self { places: places.collect(), pods, hosts }
    }

    /// `None` too for a router's or a collector's own series, which name none of the servers behind it.
    pub fn replica_of(&self, series: &StoredSeries) -> Option<&ScrapedReplica> {
        let place = self.place_of(series)?;
        let key: Vec<_> = place.distinguishing.iter().map(|label| series.label(label).to_owned()).collect();
        place.replicas.get(&key)
    }

    /// The replicas whose scrape failed when this `up` series is 0.
    pub fn replicas_behind(&self, up: &StoredSeries) -> impl Iterator<Item = &ScrapedReplica> {
        let scraped = ScrapeTarget::of(up);
        let neighbours = self.place_of(up).into_iter().flat_map(|place| place.replicas.values());
        neighbours.filter(move |replica| scraped.conflicts(&replica.target).next().is_none())
    }

    fn place_of(&self, series: &StoredSeries) -> Option<&Place> {
        self.places.get(&PLACE_LABELS.map(|label| series.label(label).to_owned()))
    }

    /// The replica whose pod holds this GPU.
    pub fn holder_of(&self, gpu: &StoredSeries) -> Option<&str> {
        self.pods.get(&pod_of(|label| gpu.label(label)))?.as_deref()
    }

    pub fn has_host(&self, instance: &str) -> bool {
        self.hosts.contains(host_of(instance))
    }

    /// Finds the replicas' GPUs by their pod, or else by the exporter on their host.
    pub fn gpu_selectors(&self) -> Vec<Selector> {
        let pods: BTreeSet<_> = self.pods.keys().map(|[_, _, pod]| pod.as_str()).collect();
        let hosts: BTreeSet<_> = self.hosts.iter().map(String::as_str).collect();
        let patterns = |names| Vec::from_iter(names).chunks(NAMES_PER_QUERY).map(any_of).collect::<Vec<_>>();
        let all = Selector::default();
        let by_pod = (patterns(pods).into_iter())
            .flat_map(|pods| [all.and("exported_pod", &pods), all.and("pod", &pods).and("exported_pod", "")]);
        let by_host =
            patterns(hosts).into_iter().map(|hosts| all.and("instance", &format!(r"({hosts})(:\d+)?")));
        by_pod.chain(by_host).collect()
    }
}

impl Place {
    fn new(targets: &[&ScrapeTarget], replica: impl Fn(&ScrapeTarget) -> Option<ScrapedReplica>) -> Self {
        let distinguishing: Vec<_> = differences(targets).into_iter().map(String::from).collect();
        let key = |target: &ScrapeTarget| {
            distinguishing.iter().map(|label| target.label(label).to_owned()).collect()
        };
        let replicas = targets.iter().filter_map(|target| Some((key(target), replica(target)?))).collect();
        Self { distinguishing, replicas }
    }
}

#[cfg(test)]
mod tests;
