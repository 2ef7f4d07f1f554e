//! Replicas that are alike, as one server.

use std::collections::BTreeMap;

use super::Caveats;
use super::exporters::Owners;
use super::span::Span;
use crate::observe::histogram::Histogram;
use crate::observe::host::HostLoad;
use crate::observe::server::Record;
use crate::observe::surroundings::{Peers, Scraped};
use crate::observe::{Observation, Reception, Series};
use crate::serving::Release;
use crate::stats::NOISE_FLOOR;
use crate::units::ratio;

pub struct Member {
    pub record: Record,
    /// Since its last start.
    pub alone: Observation,
}

/// Every member counts in the figures. Only those that ran for half the time are judged, so that a
/// warm-up is no finding, and a pod and its successor count as one replica's GPUs.
pub fn join(mut members: Vec<Member>, span: &Span, owners: &Owners, caveats: &Caveats) -> Observation {
    if members.len() == 1 {
        return members.remove(0).alone;
    }
    let records: Vec<_> = members.iter().map(|member| &member.record).collect();
    let (start, end) = span.common_to(&records);
    let server = Series::new(records[0].name.clone(), span.sum(&records, (start, end)).into_iter());
    let settled =
        |member: &&Member| member.record.last_seen - member.record.running_since >= (end - start) / 2.0;
    let mut judged: Vec<_> = members.iter().filter(settled).collect();
    // With a successor for every pod, a third of those seen are still the greater part of the fleet.
    let unsettled = judged.len() * 3 < members.len();
    if unsettled {
        judged = members.iter().collect();
    }

    let engines: Vec<_> = judged.iter().flat_map(|member| member.alone.engines.clone()).collect();
    let is_newcomer =
        |member: &&Member| !unsettled && !settled(member) && member.alone.present_replicas().next().is_some();
    let newcomers =
        members.iter().filter(is_newcomer).flat_map(|member| member.alone.engines.clone()).collect();
    let knowledge = |member: &Member| {
        (member.alone.setup.given_flags.is_some(), member.alone.setup.release != Release::Unread)
    };
    let best_known = judged.iter().copied().max_by_key(|member| knowledge(member)).unwrap_or(&members[0]);
    let mut surroundings = best_known.record.surroundings.clone();
    judged.iter().for_each(|member| surroundings.add_gpus_of(&member.record.surroundings));
    let peers = peers(&judged, owners, caveats);
    let latest = best_known.record.latest.clone();
    let mut resolved =
        surroundings.resolve(Scraped { latest, end, server: &server, engines: &engines, peers });
    resolved.setup.share();
    resolved.host = least_strained_host(&judged);
    // The tokens of all members are set against the cost and the ceiling of as many GPUs as made them.
    let time_present =
        |record: &&Record| (record.last_seen.min(end) - record.first_seen.max(start)).0.max(0.0);
    let present =
        ratio(records.iter().map(time_present).sum(), (end - start).0 * judged.len() as f64).unwrap_or(1.0);
    resolved.deployment.price.iter_mut().for_each(|price| price.value = price.value * present);
    resolved.power = resolved.power.filter(|_| (present - 1.0).abs() <= NOISE_FLOOR);

    let mut histograms = BTreeMap::<_, Histogram>::new();
    for (latency, histogram) in records.iter().flat_map(|record| &record.histograms) {
        histograms.entry(*latency).or_default().add(histogram);
    }
    let restarts =
        records.iter().flat_map(|record| &record.recoveries).map(|recovery| recovery.end - start).collect();
    let reception = Reception { restarted: unsettled, restarts, ..reception(&records) };
    let replicas = members.into_iter().flat_map(|member| member.alone.replicas).collect();
    let mean_engines = engines.len() as f64 * present;
    Observation {
        mean_engines,
        newcomers,
        ..Observation::new(resolved, server, engines, histograms, reception, replicas)
    }
}

fn peers(judged: &[&Member], owners: &Owners, caveats: &Caveats) -> Peers {
    let tensor_parallel = judged.iter().find_map(|member| member.alone.setup.tensor_parallel);
    // The GPUs in sight, shared out among all the engines, would give too few for each.
    let miscounted =
        tensor_parallel.is_none() && judged.iter().any(|member| member.alone.telemetry.is_none());
    // Where their number is known, the GPUs of a replica that hangs show as too many.
    let is_harmless =
        |neighbour: &String| tensor_parallel.is_some() && caveats.unread.contains_key(neighbour);
    let exclusive =
        owners.neighbours_of(judged.iter().map(|member| &member.record.name)).into_iter().all(is_harmless);
    Peers { replicas: judged.len(), tensor_parallel, share_gpus: miscounted || !exclusive }
}

/// It stands for every engine, so it must not show a strain that some do not have.
fn least_strained_host(judged: &[&Member]) -> Option<HostLoad> {
    let strain = |host: &HostLoad| {
        [host.api_server_cores, host.engine_cores, host.throttled_periods].into_iter().flatten().sum::<f64>()
    };
    let hosts: Vec<_> = judged.iter().map(|member| member.alone.host).collect::<Option<_>>()?;
    hosts.into_iter().min_by(|one, other| strain(one).total_cmp(&strain(other)))
}

fn reception(records: &[&Record]) -> Reception {
    let each = || records.iter().map(|record| &record.reception);
    Reception {
        scrapes: each().map(|reception| reception.scrapes).sum(),
        failed_scrapes: each().map(|reception| reception.failed_scrapes).sum(),
        failures_in_a_row: each().map(|reception| reception.failures_in_a_row).min().unwrap_or(0),
        errors: each().flat_map(|reception| reception.errors.clone()).collect(),
        ..Reception::default()
    }
}
