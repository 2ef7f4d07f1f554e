//! Targets that answered no scrape in the window, and so have only the `up` series.

use std::collections::BTreeSet;

use super::selector::Selector;
use super::series::StoredSeries;
use super::target::{ScrapeTarget, is_of_scraper};
use crate::engine;
use crate::words::some_of;

/// Whether a target was down for the whole window, given its highest `up`.
fn is_down(ever_up: &StoredSeries) -> bool {
    ever_up.value.is_some_and(|(_, up)| up.parse() == Ok(0.0))
}

/// Finds the down targets that are probably replicas, since they have no series to identify them. One counts if its job
/// scrapes only replicas or, in a mixed job, if it has a replica's port.
pub fn replicas_beside(serving: &[&ScrapeTarget], ever_up: &[StoredSeries]) -> Vec<ScrapeTarget> {
    let ports: BTreeSet<_> = serving.iter().map(|target| (target.label("job"), target.port())).collect();
    let jobs: BTreeSet<_> = ports.iter().map(|(job, _)| *job).collect();
    let (dead, others): (Vec<_>, Vec<_>) = (ever_up.iter())
        .filter(|series| jobs.contains(series.label("job")))
        .map(|series| (ScrapeTarget::of(series), is_down(series)))
        .filter(|(target, _)| !serving.iter().any(|server| reaches(target, server)))
        .partition(|(_, is_dead)| *is_dead);
    let mixed_jobs: BTreeSet<_> = others.iter().map(|(target, _)| target.label("job")).collect();
    let mut replicas = Vec::new();
    for (target, _) in dead {
        let job = target.label("job");
        let is_replica = !mixed_jobs.contains(job) || ports.contains(&(job, target.port()));
        if is_replica && !replicas.iter().any(|other| reaches(&target, other)) {
            replicas.push(target);
        }
    }
    replicas
}

/// Whether `target` and `server` are the same server, even if another job or Prometheus scrapes it.
fn reaches(target: &ScrapeTarget, server: &ScrapeTarget) -> bool {
    let mut conflicts = target.conflicts(server);
    match target.label("instance") {
        instance if instance != server.label("instance") => false,
        "" => conflicts.next().is_none(),
        _ => target.label("job") != server.label("job") || conflicts.all(is_of_scraper),
    }
}

/// Explains why no series matched. `ever_up` covers all the targets that the selector matches.
pub fn why_no_series(selector: &Selector, ever_up: &[StoredSeries]) -> String {
    let down: Vec<_> = ever_up.iter().filter(|series| is_down(series)).collect();
    let names: BTreeSet<_> = down.iter().map(|series| ScrapeTarget::of(series).short_name()).collect();
    let named = some_of(&Vec::from_iter(names.iter().map(String::as_str)));
    let (is, it) = if names.len() == 1 { ("is", "it") } else { ("are", "them") };
    let none = format!("no series of {} match {selector} in that window", engine::any_name());
    if ever_up.is_empty() {
        format!("{none}. Check --selector, --at and --duration")
    } else if down.is_empty() {
        let precondition =
            Vec::from_iter(engine::metric_names().map(|names| names.precondition)).join(", or ");
        format!("{none}, although its targets are up. Check --selector, and that {precondition}")
    } else if down.len() == ever_up.len() {
        format!(
            "{named} {is} down: no scrape in that window succeeded. Start {it}, or see why on Prometheus's Targets page"
        )
    } else {
        format!(
            "{none}, and {named} {is} down. If that is the server, start it, or see why on Prometheus's Targets page"
        )
    }
}
