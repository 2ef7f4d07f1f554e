//! Tells apart the servers in one reply. A router, a collector and Ray each pass on the series of many,
//! under labels of their own choosing.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use crate::exposition::Labels;
use crate::serving::{KeySeries, MetricNames};

/// Twice the number of engines whose full metrics fit in the largest accepted reply.
pub const MOST_ENGINES: usize = 2000;
/// The labels to name a server by, in order of preference. The model label is tried after these.
const NAMING_LABELS: [&str; 7] =
    ["exported_pod", "exported_instance", "pod", "server", "instance", "replica", "ReplicaId"];
/// A limit far above real use: Kubernetes and a collector together add about twenty labels.
const MOST_LABELS: usize = 200;

/// A series' value for each label that tells servers apart.
type Identity<'a> = Vec<Option<Cow<'a, str>>>;

/// The labels on the two series that every server has one of: its KV usage and its count of output tokens.
#[derive(Default)]
pub struct PerServerLabels<'a>(BTreeMap<KeySeries, BTreeSet<&'a str>>);

impl<'a> PerServerLabels<'a> {
    /// Notes the labels of a KV usage or output token series, and ignores any other series.
    pub fn add(&mut self, series: Option<KeySeries>, labels: impl Iterator<Item = (&'a str, &'a str)>) {
        if let Some(series @ (KeySeries::KvUsage | KeySeries::OutputTokens)) = series {
            self.0.entry(series).or_default().extend(labels.map(|(name, _)| name));
        }
    }

    /// True if both series have the label. Any other label only splits one server's requests, as by priority.
    pub fn can_tell_servers_apart(&self, label: &str) -> bool {
        self.0.values().all(|labels| labels.contains(label))
    }
}

/// The series of one reply, by server.
pub struct ByServer<T> {
    /// Each server's series, by its name. The name is empty where there is only one server.
    pub servers: BTreeMap<String, Vec<T>>,
    /// Each process exports its own copy of an engine's gauges, so they must not be summed.
    pub gauges_are_copies: bool,
}

/// Splits the series in `all` by server. `describe` gives a series' key series, if it is one, and its labels.
pub fn split<'a, T>(
    all: Vec<T>,
    names: &MetricNames,
    describe: impl Fn(&T) -> (Option<KeySeries>, Labels<'a>),
) -> Result<ByServer<T>, String> {
    let lone =
        |all, gauges_are_copies| Ok(ByServer { servers: [(String::new(), all)].into(), gauges_are_copies });
    let running = all.iter().map(&describe).filter(|(series, _)| *series == Some(KeySeries::Running));
    let running: Vec<_> = running.map(|(_, labels)| labels).collect();
    if BTreeSet::from_iter(running.iter().map(|labels| labels.get(names.engine_label))).len() == running.len()
    {
        return lone(all, false);
    }

    let mut per_server = PerServerLabels::default();
    all.iter().map(&describe).for_each(|(series, labels)| per_server.add(series, labels.pairs()));
    let (of_servers, others): (Vec<_>, Vec<_>) = (varying_labels(&running)?.into_iter())
        .filter(|label| *label != names.engine_label && !names.inner_labels.contains(label))
        .partition(|label| *label != names.process_label && per_server.can_tell_servers_apart(label));
    let gauges_are_copies =
        per_server.0.get(&KeySeries::KvUsage).is_some_and(|on| others.iter().any(|label| on.contains(label)));
    if of_servers.is_empty() {
        return lone(all, gauges_are_copies);
    }

    let identity = |of: Labels<'a>| of_servers.iter().map(|label| of.get(label)).collect::<Identity>();
    let known = Vec::from_iter(BTreeSet::from_iter(running.into_iter().map(identity)));
    let assigned = assign(all, &known, |series| identity(describe(series).1))?;
    let servers = server_names(&known, &of_servers, names.model_label).into_iter().zip(assigned).collect();
    Ok(ByServer { servers, gauges_are_copies })
}

/// Refuses a reply that has more of something than any engine sends.
pub fn within(amount: usize, limit: usize, what: &str) -> Result<(), String> {
    if amount > limit {
        Err(format!("it sends over {limit} {what}, which no engine does. Check --url"))
    } else {
        Ok(())
    }
}

/// The labels whose value is not the same on all of `series`.
fn varying_labels<'a>(series: &[Labels<'a>]) -> Result<Vec<&'a str>, String> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in series.iter().flat_map(|labels| labels.pairs()) {
        values.entry(name).or_default().push(value);
        within(values.len(), MOST_LABELS, "labels on one metric")?;
    }
    let varies = |all: &[&str]| all.len() < series.len() || all.iter().any(|value| *value != all[0]);
    Ok(values.into_iter().filter(|(_, all)| varies(all)).map(|(name, _)| name).collect())
}

/// Assigns each series to one of the `known` servers. A series that matches several, such as a router's own, is
/// dropped.
fn assign<'a, T>(
    all: Vec<T>,
    known: &[Identity<'a>],
    identity: impl Fn(&T) -> Identity<'a>,
) -> Result<Vec<Vec<T>>, String> {
    within(known.len(), MOST_ENGINES, "engines")?;
    let only_match = |partial: &Identity| {
        let fits =
            |whole: &Identity| partial.iter().zip(whole).all(|(one, other)| one.is_none() || one == other);
        let mut matches = (0..known.len()).filter(|index| fits(&known[*index]));
        matches.next().filter(|_| matches.next().is_none())
    };
    let mut owners: BTreeMap<_, _> = known.iter().cloned().zip((0..).map(Some)).collect();
    let mut assigned: Vec<_> = known.iter().map(|_| Vec::new()).collect();
    for series in all {
        // An API server's series lack the model's label, so each server may come under a second identity.
        within(owners.len() / 2, MOST_ENGINES, "engines")?;
        if let Some(owner) = *owners.entry(identity(&series)).or_insert_with_key(only_match) {
            assigned[owner].push(series);
        }
    }
    Ok(assigned)
}

/// Names the servers by one well-known label if that is unique, so that names stay stable as servers come and go.
fn server_names(servers: &[Identity], labels: &[&str], model_label: &str) -> Vec<String> {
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
    NAMING_LABELS
        .iter()
        .chain([&model_label])
        .find_map(by_one)
        .unwrap_or_else(|| servers.iter().map(by_all).collect())
}
