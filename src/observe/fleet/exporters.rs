//! GPU exporters, and which replicas' GPUs each may list.

use std::collections::{BTreeMap, BTreeSet};

use crate::observe::gpu::{GpuTrackers, dcgm};
use crate::observe::server::ServerObserver;
use crate::sample::{ReadError, Sample, Source, host_of};

const NO_READING: &str = "it answers, but with none of dcgm-exporter's GPU readings. \
                          Check its port (9400 by default) and its list of counters";

#[derive(Debug, Default)]
pub struct Exporters(BTreeMap<String, Exporter>);

#[derive(Debug, Default)]
struct Exporter {
    devices: GpuTrackers,
    /// Of its latest scrape.
    failure: Option<ReadError>,
    has_given_a_reading: bool,
}

pub struct ExporterOwners {
    replicas_by_exporter: BTreeMap<String, Vec<String>>,
    exporters_by_replica: BTreeMap<String, Vec<String>>,
}

impl Exporters {
    pub fn push(&mut self, sample: Sample) {
        let exporter = self.0.entry(sample.target.clone()).or_default();
        match sample.reply {
            Ok(body) => {
                exporter.devices.push_dcgm(sample.time, &sample.target, &body);
                exporter.has_given_a_reading = exporter.has_given_a_reading || dcgm::has_a_reading(&body);
                exporter.failure = None;
            }
            Err(error) => exporter.failure = Some(error),
        }
    }

    /// An exporter belongs to the replica of the same name, else to the replicas on its host, else to all.
    pub fn owners<'a>(&self, replicas: impl Iterator<Item = &'a String>) -> ExporterOwners {
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        replicas.for_each(|replica| by_host.entry(host_of(replica)).or_default().push(replica.clone()));
        let mut owners =
            ExporterOwners { replicas_by_exporter: BTreeMap::new(), exporters_by_replica: BTreeMap::new() };
        for exporter in self.0.keys() {
            let replicas = match by_host.get(host_of(exporter)) {
                Some(neighbours) if neighbours.contains(exporter) => vec![exporter.clone()],
                Some(neighbours) => neighbours.clone(),
                None => by_host.values().flatten().cloned().collect(),
            };
            for replica in &replicas {
                owners.exporters_by_replica.entry(replica.clone()).or_default().push(exporter.clone());
            }
            owners.replicas_by_exporter.insert(exporter.clone(), replicas);
        }
        owners
    }

    /// Gives `server` the readings of the exporters that may list its GPUs, and why one gave none.
    pub fn add_readings(&self, owners: &ExporterOwners, name: &str, server: &mut ServerObserver) {
        for exporter in owners.exporters_of(name).filter_map(|exporter| self.0.get(exporter)) {
            server.context.devices.add(&exporter.devices);
            if !exporter.has_given_a_reading {
                let reason = exporter.failure.clone().unwrap_or_else(|| NO_READING.into());
                server.read_status.errors.insert(Source::Dcgm, reason);
            }
        }
    }
}

impl ExporterOwners {
    fn exporters_of(&self, replica: &str) -> impl Iterator<Item = &String> {
        self.exporters_by_replica.get(replica).into_iter().flatten()
    }

    /// The other replicas whose GPUs the exporters of these may list.
    pub fn neighbours_of<'a>(&self, replicas: impl IntoIterator<Item = &'a String>) -> BTreeSet<&String> {
        let replicas: BTreeSet<_> = replicas.into_iter().collect();
        let exporters: BTreeSet<_> = replicas.iter().flat_map(|replica| self.exporters_of(replica)).collect();
        let owners = exporters.into_iter().filter_map(|exporter| self.replicas_by_exporter.get(exporter));
        owners.flatten().filter(|owner| !replicas.contains(owner)).collect()
    }
}
