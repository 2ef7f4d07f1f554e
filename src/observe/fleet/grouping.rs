//! Which replicas can be judged as one. The rules judge all engines by one setup, so a replica
//! with another setup would be judged by limits that are not its own.

use std::collections::{BTreeMap, BTreeSet};

use super::group::GroupMember;
use crate::observe::observation::Observation;
use crate::observe::series::most_running;
use crate::serving::Counter;
use crate::stats::NOISE_FLOOR;
use crate::units::Origin;

/// Splits `members` into groups of like replicas. Notes in `differences` why a model has more than one.
pub fn split(
    members: Vec<GroupMember>,
    differences: &mut BTreeMap<String, BTreeSet<&'static str>>,
) -> Vec<Vec<GroupMember>> {
    let mut models = BTreeMap::<_, Vec<(KnownSettings, Vec<GroupMember>)>>::new();
    for member in members {
        let model = member.alone.setup.model.clone().unwrap_or_default();
        let (groups, own) = (models.entry(model.clone()).or_default(), KnownSettings::of(&member.alone));
        let found: Vec<_> = groups.iter().map_while(|(settings, _)| settings.difference(&own)).collect();
        if let Some((settings, alike)) = groups.get_mut(found.len()) {
            settings.add(own);
            alike.push(member);
            continue;
        }
        if !found.is_empty() {
            differences.entry(model).or_default().extend(found);
        }
        groups.push((own, vec![member]));
    }
    models.into_values().flatten().map(|(_, members)| members).collect()
}

/// A replica's or a group's settings, by name. An unread setting matches any value. A group keeps one merged copy, so
/// that a comparison does not get slower as the group grows.
struct KnownSettings(Vec<(&'static str, Option<SettingValue>)>);

#[derive(PartialEq)]
enum SettingValue {
    /// `least` is a lower bound on the cap: the larger of the known cap and the most requests that ran.
    Seats {
        cap: Option<f64>,
        least: f64,
    },
    /// The pool's size is compared with a tolerance: it depends on free memory, which varies between starts.
    Pool(f64),
    Number(f64),
    Switch(bool),
    Name(String),
    Flags(BTreeMap<String, String>),
}

impl KnownSettings {
    fn of(Observation { setup, deployment, server, engines, .. }: &Observation) -> Self {
        use SettingValue::*;
        let (flags, counts) = (setup.launch.spelling(), &server.total.counts);
        let cap = setup.seats.map(|seats| seats.value);
        // An inferred budget is not compared: it is a mean, which differs even between identical replicas.
        let budget = setup.token_budget.filter(|budget| budget.origin != Origin::Inferred);
        let speculates = counts[Counter::OutputTokens].map(|_| counts[Counter::DraftTokens].is_some());
        Self(vec![
            ("their engine", Some(Name(flags.engine.into()))),
            (flags.seats, Some(Seats { cap, least: most_running(engines).max(cap.unwrap_or(0.0)) })),
            ("GPU", deployment.gpu_name.clone().map(Name)),
            (flags.version, setup.release_name.clone().map(Name)),
            ("the name that they serve", setup.served_name.clone().map(Name)),
            (flags.data_parallel, Some(Number(setup.engines as f64))),
            (flags.tensor_parallel, setup.tensor_parallel.map(|size| Number(size.value.into()))),
            (flags.token_budget, budget.map(|budget| Number(budget.value.0))),
            (flags.speculation, speculates.map(Switch)),
            (flags.kv_type, setup.kv_type_name.clone().map(|name| Name(name.value))),
            (flags.prefix_caching, setup.prefix_caching.map(|caching| Switch(caching.value))),
            (flags.max_context, setup.max_context.map(|context| Number(context.value.0))),
            ("their flags", setup.given_flags.clone().map(Flags)),
            ("the size of their KV cache", setup.kv_pool.map(|pool| Pool(pool.value.0))),
        ])
    }

    /// The name of the first setting in which they differ.
    fn difference(&self, other: &Self) -> Option<&'static str> {
        use SettingValue::*;
        self.0.iter().zip(&other.0).find_map(|((name, one), (_, other))| {
            let differs = match (one.as_ref()?, other.as_ref()?) {
                (Seats { cap, least }, Seats { cap: other_cap, least: other_least }) => {
                    cap.is_some_and(|cap| *other_least > cap) || other_cap.is_some_and(|cap| *least > cap)
                }
                (Pool(one), Pool(other)) => (one / other - 1.0).abs() > NOISE_FLOOR,
                (one, other) => one != other,
            };
            differs.then_some(*name)
        })
    }

    /// Fills in the settings that `replica` has and the group has not read yet.
    fn add(&mut self, replica: Self) {
        use SettingValue::Seats;
        for ((_, known), (_, new)) in self.0.iter_mut().zip(replica.0) {
            match (known, new) {
                (Some(Seats { cap, least }), Some(Seats { cap: new_cap, least: new_least })) => {
                    (*cap, *least) = (cap.or(new_cap), least.max(new_least));
                }
                (known @ None, new) => *known = new,
                _ => {}
            }
        }
    }
}
