//! Several servers. Replicas that are alike become the engines of one [`Observation`], so that nothing
//! after this needs to know a fleet from a data-parallel server.

mod exporters;
mod group;
mod grouping;
mod period;
mod sessions;

use std::collections::{BTreeMap, BTreeSet};

use self::exporters::Exporters;
use self::group::GroupMember;
use self::period::FleetPeriod;
use super::basis::Basis;
use super::context::Peers;
use super::observation::Observation;
use super::replica::Presence;
use super::server::{NO_SCRAPE, ServerObserver, ServerRecord};
use crate::sample::{Hints, ReadError, Sample, Source, target_of};
use crate::serving::Scrape;
use crate::units::Seconds;

/// All servers that were measured.
#[derive(Clone, Debug)]
pub struct Fleet {
    /// One observation for each model, or more where its replicas differ. Never empty.
    pub groups: Vec<Observation>,
    pub caveats: FleetCaveats,
}

/// Facts about the fleet that belong to none of its groups.
#[derive(Clone, Debug, Default)]
pub struct FleetCaveats {
    /// The replicas that gave no scrape, each with the reason.
    pub unread: BTreeMap<String, ReadError>,
    /// For each model that is in several groups, what its replicas differ in.
    pub differences: BTreeMap<String, BTreeSet<&'static str>>,
    /// `--model`, `--command`, `--sessions` or `--server-log` was ignored, because the fleet serves several models.
    pub description_unused: bool,
}

/// Takes the samples of any number of servers, and gives a [`Fleet`].
#[derive(Debug, Default)]
pub struct Observer {
    basis: Basis,
    servers: BTreeMap<String, ServerObserver>,
    exporters: Exporters,
    /// Samples whose target has not been scraped. Any that remain at the end apply to every server.
    unclaimed: Vec<Sample>,
    /// The first and the last attempt at a scrape.
    attempts: Option<(Seconds, Seconds)>,
}

impl Observer {
    /// For scrapes that were not read one after another from a server.
    pub fn of(basis: Basis) -> Self {
        Self { basis, ..Self::default() }
    }

    pub fn push(&mut self, sample: Sample) {
        match (sample.source, self.servers.get_mut(&sample.target)) {
            (Source::Metrics, _) => {
                for (name, scrape) in crate::engine::scrapes_among(&sample, &self.servers) {
                    self.push_scrape(&name, sample.time, scrape);
                }
            }
            (Source::Unknown, _) => {}
            (Source::Dcgm, _) => self.exporters.push(sample),
            (_, Some(server)) => server.push(sample),
            (_, None) => self.unclaimed.push(sample),
        }
    }

    pub fn push_scrape(&mut self, target: &str, time: Seconds, scrape: Result<Scrape, ReadError>) {
        let (first, last) = self.attempts.unwrap_or((time, time));
        self.attempts = Some((first.min(time), last.max(time)));
        let server = self.servers.entry(target.to_owned()).or_insert_with(|| {
            let mut server = ServerObserver::default();
            server.context.basis = self.basis;
            self.unclaimed
                .extract_if(.., |early| early.target == target)
                .for_each(|early| server.push(early));
            server
        });
        server.push_scrape(time, scrape);
    }

    /// Carries over the stalls of `earlier`, whose measurement ends where this one starts.
    pub fn continue_stalls_of(&mut self, earlier: &Self) {
        for (name, server) in &mut self.servers {
            server.stalls = earlier.servers.get(name).map(|before| before.stalls.clone()).unwrap_or_default();
        }
    }

    /// Every server that was scraped, with or without success, by name.
    pub fn servers(&self) -> &BTreeMap<String, ServerObserver> {
        &self.servers
    }

    /// Builds the fleet. If no scrape succeeded, the error is the first server's failure.
    pub fn finish(mut self) -> Result<Fleet, String> {
        let relayed = self.take_relayed();
        let mut caveats =
            FleetCaveats { description_unused: self.drop_ambiguous_description(), ..FleetCaveats::default() };
        self.exporters.assign(self.servers.keys());
        let are_several = self.servers.len() > 1;
        let mut records = Vec::new();
        for (name, mut server) in self.servers {
            let of_relay = relayed.iter().filter(|sample| sample.target == target_of(&name));
            of_relay.chain(&self.unclaimed).for_each(|sample| server.push(sample.clone()));
            self.exporters.add_readings(&name, &mut server);
            match server.finish(name.clone(), are_several) {
                Ok(record) => records.push(record),
                Err(reason) => drop(caveats.unread.insert(name, reason)),
            }
        }
        let Some(attempts) = self.attempts.filter(|_| !records.is_empty()) else {
            let first = caveats.unread.into_values().next();
            return Err(first.map_or_else(|| NO_SCRAPE.into(), |error| error.0));
        };

        let period = FleetPeriod::new(attempts, &records);
        let peers = |record: &ServerRecord| Peers {
            share_gpus: self.exporters.neighbours_of([&record.name].into()).next().is_some(),
            ..Peers::NONE
        };
        if let [only] = records.as_slice() {
            let presence =
                if caveats.unread.is_empty() { Presence::Throughout } else { period.presence(only) };
            let groups = vec![only.observation(only.first_seen, peers(only), presence)];
            return Ok(Fleet { groups, caveats });
        }
        let members = records.into_iter().map(|record| GroupMember {
            alone: record.observation(record.running_since, peers(&record), period.presence(&record)),
            record,
        });
        let groups = grouping::split(members.collect(), &mut caveats.differences);
        let join = |group| group::join(group, &period, &self.exporters, &caveats.unread);
        let mut groups: Vec<_> = groups.into_iter().map(join).collect();
        sessions::apportion(&mut groups);
        Ok(Fleet { groups, caveats })
    }

    /// Takes the samples of targets that relay several servers' metrics. They are kept only if all serve one model.
    fn take_relayed(&mut self) -> Vec<Sample> {
        let mut models = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, server) in self.servers.iter().filter(|(name, _)| target_of(name) != *name) {
            let model = server.latest().and_then(|(_, scrape)| scrape.model_name.clone());
            models.entry(target_of(name).to_owned()).or_default().insert(model);
        }
        // A failed or truncated reply may have been filed under the relay's own name. That is not a real server.
        self.servers.retain(|name, server| !models.contains_key(name) || server.read_status.scrapes > 1);
        let relayed = self.unclaimed.extract_if(.., |sample| models.contains_key(&sample.target));
        relayed.filter(|sample| models[&sample.target].len() == 1).collect()
    }

    /// With several models, drops what the user said of one of them. Returns whether it dropped any.
    fn drop_ambiguous_description(&mut self) -> bool {
        let models: BTreeSet<_> =
            self.servers.values().filter_map(|server| server.latest()?.1.model_name.as_ref()).collect();
        let before = self.unclaimed.len();
        if models.len() <= 1 {
            return false;
        }
        self.unclaimed.retain(|sample| sample.source == Source::Hints);
        let mut dropped = self.unclaimed.len() < before;
        for body in self.unclaimed.iter_mut().filter_map(|sample| sample.reply.as_mut().ok()) {
            let mut hints: Hints = serde_json::from_str(body).unwrap_or_default();
            dropped |= hints.model.take().is_some() | hints.sessions.take().is_some();
            *body = serde_json::to_string(&hints).unwrap_or_default();
        }
        dropped
    }
}
