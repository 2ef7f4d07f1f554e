//! Which replicas can be judged as one. The rules judge all engines by one setup, so a replica
//! with another setup would be judged by limits that are not its own.

use std::collections::{BTreeMap, BTreeSet};

use super::group::GroupMember;
use crate::observe::observation::Observation;
use crate::serving::Counter;
use crate::stats::NOISE_FLOOR;
use crate::units::Origin;

/// Splits `members` into groups of like replicas. Notes in `differences` why a model has more than one.
pub fn split(
    members: Vec<GroupMember>,
    differences: &mut BTreeMap<String, BTreeSet<&'static str>>,
) -> Vec<Vec<GroupMember>> {
    let mut models = BTreeMap::<_, Vec<Vec<GroupMember>>>::new();
    for member in members {
        let model = member.alone.setup.model.clone().unwrap_or_default();
        let groups = models.entry(model.clone()).or_default();
        let found: Vec<_> =
            groups.iter().map_while(|group| Pair { group, replica: &member.alone }.difference()).collect();
        if let Some(alike) = groups.get_mut(found.len()) {
            alike.push(member);
            continue;
        }
        if !found.is_empty() {
            differences.entry(model).or_default().extend(found);
        }
        groups.push(vec![member]);
    }
    models.into_values().flatten().collect()
}

/// A group, and a replica that may join it. A setting that was not read matches any.
struct Pair<'a> {
    group: &'a [GroupMember],
    replica: &'a Observation,
}

impl<'a> Pair<'a> {
    /// The name of the first setting in which they differ.
    fn difference(&self) -> Option<&'static str> {
        let flags = self.group.first()?.alone.setup.launch.spelling();
        // An inferred budget is a mean, which differs between replicas that are alike.
        let budget = |it: &Observation| {
            Some(it.setup.token_budget.filter(|budget| budget.origin != Origin::Inferred)?.value)
        };
        let speculates = |it: &Observation| {
            let counts = &it.server.total.counts;
            counts[Counter::OutputTokens].map(|_| counts[Counter::DraftTokens].is_some())
        };
        // An engine sizes its pool by the memory that it finds free, which varies from start to start.
        let pools = self.values(|it| Some(it.setup.kv_pool?.value));
        let pools_differ = pools.is_some_and(|(one, other)| (one / other - 1.0).abs() > NOISE_FLOOR);
        let settings = [
            (flags.seats, self.seats_differ()),
            ("GPU", self.differ(|it| it.deployment.gpu_name.as_ref())),
            ("vLLM's version", self.differ(|it| it.setup.release_name.as_ref())),
            ("the name that they serve", self.differ(|it| it.setup.served_name.as_ref())),
            (flags.data_parallel, self.differ(|it| Some(it.setup.engines))),
            (flags.tensor_parallel, self.differ(|it| Some(it.setup.tensor_parallel?.value))),
            (flags.token_budget, self.differ(budget)),
            (flags.speculation, self.differ(speculates)),
            (flags.kv_type, self.differ(|it| Some(&it.setup.kv_type_name.as_ref()?.value))),
            (flags.prefix_caching, self.differ(|it| Some(it.setup.prefix_caching?.value))),
            (flags.max_context, self.differ(|it| Some(it.setup.max_context?.value))),
            ("their flags", self.differ(|it| it.setup.given_flags.as_ref())),
            ("the size of their KV cache", pools_differ),
        ];
        settings.into_iter().find_map(|(name, differs)| differs.then_some(name))
    }

    /// Whether one side has more seats than the other, or ran more requests than the other has seats.
    fn seats_differ(&self) -> bool {
        let seats = |it: &Observation| Some(it.setup.seats?.value);
        let most_running = |it: &Observation| {
            it.engines.iter().filter_map(|engine| engine.total.running.peak()).fold(0.0, f64::max)
        };
        let exceeds = |it: &Observation, cap: f64| most_running(it).max(seats(it).unwrap_or(0.0)) > cap;
        self.members().find_map(seats).is_some_and(|cap| exceeds(self.replica, cap))
            || seats(self.replica).is_some_and(|cap| self.members().any(|member| exceeds(member, cap)))
    }

    fn differ<T: PartialEq>(&self, setting: impl Fn(&'a Observation) -> Option<T>) -> bool {
        self.values(setting).is_some_and(|(one, other)| one != other)
    }

    /// The group's value and the replica's, if both are known.
    fn values<T>(&self, setting: impl Fn(&'a Observation) -> Option<T>) -> Option<(T, T)> {
        let own = setting(self.replica)?;
        Some((self.members().find_map(setting)?, own))
    }

    fn members(&self) -> impl Iterator<Item = &'a Observation> {
        self.group.iter().map(|member| &member.alone)
    }
}
