//! Tells apart the servers in one reply. A router, a collector and Ray each pass on the series of many,
//! under labels of their own choosing.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::names::{ENGINE_LABEL, MODEL_LABEL, Meaning, PROCESS_LABEL};
use super::parse::{MOST_ENGINES, Reading, within};
use crate::exposition::Labels;
use crate::serving::Counter;

/// The labels that make the best names, the best first.
const NAMING_LABELS: [&str; 8] =
    ["exported_pod", "exported_instance", "pod", "server", "instance", "replica", "ReplicaId", MODEL_LABEL];
/// Kubernetes and a collector together add about twenty.
const MOST_LABELS: usize = 200;

/// A series' value for each label that tells servers apart.
type Identity<'a> = Vec<Option<Cow<'a, str>>>;

pub(super) struct Split<'a> {
    /// By name, which is empty where there is one server.
    pub servers: BTreeMap<String, Vec<Reading<'a>>>,
    /// An engine's gauges come once for each process, and are not parts of a sum.
    pub gauges_are_copies: bool,
}

pub(super) fn split(readings: Vec<Reading<'_>>) -> Result<Split<'_>, String> {
    let labels_of = |meaning| {
        let all = readings.iter().filter(move |reading| reading.series.meaning == meaning);
        all.map(|reading| reading.labels)
    };
    let running: Vec<_> = labels_of(Meaning::Running).collect();
    let engines: BTreeSet<_> = running.iter().map(|labels| labels.get(ENGINE_LABEL)).collect();
    if engines.len() == running.len() {
        return Ok(Split { servers: BTreeMap::from([(String::new(), readings)]), gauges_are_copies: false });
    }
    let varying = varying_labels(&running)?;

    // A server has a KV cache and a token count of its own. A label that either lacks divides one server.
    let names_on = |meaning| {
        let names: BTreeSet<_> = labels_of(meaning).flat_map(Labels::pairs).map(|(name, _)| name).collect();
        labels_of(meaning).next().map(|_| names)
    };
    let [on_cache, on_tokens] = [Meaning::KvUsage, Meaning::Count(Counter::OutputTokens)].map(names_on);
    let (of_servers, others): (Vec<_>, Vec<_>) = varying.into_iter().partition(|label| {
        *label != PROCESS_LABEL && [&on_cache, &on_tokens].into_iter().flatten().all(|on| on.contains(label))
    });
    let gauges_are_copies = on_cache.is_some_and(|on| others.iter().any(|label| on.contains(label)));
    let servers = match of_servers.is_empty() {
        true => BTreeMap::from([(String::new(), readings)]),
        false => deal_out(readings, &running, &of_servers)?,
    };
    Ok(Split { servers, gauges_are_copies })
}

/// Those that do not have one value on all of `series`, the engine's aside.
fn varying_labels<'a>(series: &[Labels<'a>]) -> Result<Vec<&'a str>, String> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in series.iter().flat_map(|labels| labels.pairs()) {
        values.entry(name).or_default().push(value);
        within(values.len(), MOST_LABELS, "labels on one metric")?;
    }
    let varies = |all: &[&str]| all.len() < series.len() || all.iter().any(|value| *value != all[0]);
    Ok(values
        .into_iter()
        .filter(|(name, all)| *name != ENGINE_LABEL && varies(all))
        .map(|(name, _)| name)
        .collect())
}

/// A series that could be any of several servers', such as a router's own, goes to none.
fn deal_out<'a>(
    readings: Vec<Reading<'a>>,
    running: &[Labels<'a>],
    labels: &[&str],
) -> Result<BTreeMap<String, Vec<Reading<'a>>>, String> {
    let identity = |of: Labels<'a>| labels.iter().map(|label| of.get(label)).collect::<Identity>();
    let known = Vec::from_iter(running.iter().copied().map(identity).collect::<BTreeSet<_>>());
    within(known.len(), MOST_ENGINES, "engines")?;
    let only_match = |partial: &Identity| {
        let fits =
            |whole: &Identity| partial.iter().zip(whole).all(|(one, other)| one.is_none() || one == other);
        let mut matches = (0..known.len()).filter(|index| fits(&known[*index]));
        matches.next().filter(|_| matches.next().is_none())
    };
    let mut owners: BTreeMap<_, _> = known.iter().cloned().zip((0..).map(Some)).collect();
    let mut dealt = vec![Vec::new(); known.len()];
    for reading in readings {
        // An API server's series lack the model's label, so each server may come under a second identity.
        within(owners.len() / 2, MOST_ENGINES, "engines")?;
        if let Some(owner) = *owners.entry(identity(reading.labels)).or_insert_with_key(only_match) {
            dealt[owner].push(reading);
        }
    }
    Ok(names(&known, labels).into_iter().zip(dealt).collect())
}

/// By one well-known label that tells all apart, so that a name outlasts the coming and going of others.
fn names(servers: &[Identity], labels: &[&str]) -> Vec<String> {
    let value = |server: &Identity, at: usize| server[at].as_deref().unwrap_or_default().to_owned();
    let by_one = |label: &&str| {
        let at = labels.iter().position(|known| known == label)?;
        let names: Vec<_> = servers.iter().map(|server| value(server, at)).collect();
        (names.iter().filter(|name| !name.is_empty()).collect::<BTreeSet<_>>().len() == names.len())
            .then_some(names)
    };
    let by_all = |server| {
        let pairs = labels.iter().enumerate().map(|(at, label)| format!("{label}={}", value(server, at)));
        pairs.collect::<Vec<_>>().join(",")
    };
    NAMING_LABELS.iter().find_map(by_one).unwrap_or_else(|| servers.iter().map(by_all).collect())
}
