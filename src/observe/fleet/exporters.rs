//! GPU exporters, and which replicas' GPUs each may list.

use std::collections::{BTreeMap, BTreeSet};

use crate::observe::gpu::{GpuTrackers, dcgm};
use crate::observe::server::ServerObserver;
use crate::sample::{ReadError, Sample, Source, host_of};

const NO_READING: &str = "it answers, but with none of dcgm-exporter's GPU readings. \
                          Check its port (9400 by default) and its list of counters";

#[derive(Debug, Default)]
pub struct Exporters {
    by_name: BTreeMap<String, Exporter>,
    names_by_replica: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Default)]
struct Exporter {
    devices: GpuTrackers,
    /// Why its latest scrape failed, if it did.
    failure: Option<ReadError>,
    has_given_a_reading: bool,
    /// The replicas whose GPUs it may list.
    replicas: Vec<String>,
}

impl Exporters {
    pub fn push(&mut self, sample: Sample) {
        let exporter = self.by_name.entry(sample.target.clone()).or_default();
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
    pub fn assign<'a>(&mut self, replicas: impl Iterator<Item = &'a String>) {
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        replicas.for_each(|replica| by_host.entry(host_of(replica)).or_default().push(replica.clone()));
        for (name, exporter) in &mut self.by_name {
            exporter.replicas = match by_host.get(host_of(name)) {
                Some(neighbours) if neighbours.contains(name) => vec![name.clone()],
                Some(neighbours) => neighbours.clone(),
                None => by_host.values().flatten().cloned().collect(),
            };
            for replica in &exporter.replicas {
                self.names_by_replica.entry(replica.clone()).or_default().push(name.clone());
            }
        }
    }

    /// Gives `server` the readings of the exporters that may list its GPUs, and why one gave none.
    pub fn add_readings(&self, name: &str, server: &mut ServerObserver) {
        for exporter in self.names_of(name).map(|exporter| &self.by_name[exporter]) {
            server.context.devices.add(&exporter.devices);
            if !exporter.has_given_a_reading {
                let reason = exporter.failure.clone().unwrap_or_else(|| NO_READING.into());
                server.read_status.errors.insert(Source::Dcgm, reason);
            }
        }
    }

    fn names_of(&self, replica: &str) -> impl Iterator<Item = &String> {
        self.names_by_replica.get(replica).into_iter().flatten()
    }

    /// The other replicas that share an exporter with any of `replicas`.
    pub fn neighbours_of(&self, replicas: BTreeSet<&String>) -> impl Iterator<Item = &String> {
        let names: BTreeSet<_> = replicas.iter().flat_map(|replica| self.names_of(replica)).collect();
        let owners = names.into_iter().flat_map(|name| &self.by_name[name].replicas);
        owners.filter(move |owner| !replicas.contains(owner))
    }
}
