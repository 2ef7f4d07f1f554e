//! Which replicas can be judged as one. The rules hold every engine against one setup, so a replica
//! with another would be judged by limits that are not its own.

use std::collections::{BTreeMap, BTreeSet};

use super::group::Member;
use crate::observe::Observation;
use crate::serving::Counter;
use crate::stats::NOISE_FLOOR;
use crate::units::{Origin, Tokens};

/// What is known of a replica, or of all in a group. What was not read is like anything.
struct Traits {
    seats: Option<f64>,
    seats_flag: &'static str,
    most_running: f64,
    kv_pool: Option<Tokens>,
    settings: Vec<(&'static str, Option<String>)>,
}

/// Notes in `differences` why a model has more than one group.
pub fn sort(
    members: Vec<Member>,
    differences: &mut BTreeMap<String, BTreeSet<&'static str>>,
) -> Vec<Vec<Member>> {
    let mut models = BTreeMap::<_, Vec<(Traits, Vec<Member>)>>::new();
    for member in members {
        let (model, traits) =
            (member.alone.setup.model.clone().unwrap_or_default(), Traits::of(&member.alone));
        let groups = models.entry(model.clone()).or_default();
        if let Some((known, group)) = groups.iter_mut().find(|(known, _)| known.difference(&traits).is_none())
        {
            known.learn(traits);
            group.push(member);
            continue;
        }
        for difference in groups.iter().filter_map(|(known, _)| known.difference(&traits)) {
            differences.entry(model.clone()).or_default().insert(difference);
        }
        groups.push((traits, vec![member]));
    }
    models.into_values().flatten().map(|(_, group)| group).collect()
}

impl Traits {
    fn of(replica: &Observation) -> Self {
        let (setup, deployment) = (&replica.setup, &replica.deployment);
        let spelling = setup.launch.spelling();
        // An inferred budget is a mean, which differs between replicas that are alike.
        let budget = setup.token_budget.filter(|budget| budget.origin != Origin::Inferred);
        let total = &replica.server.total;
        let speculates =
            total.counts[Counter::OutputTokens].map(|_| total.counts[Counter::DraftTokens].is_some());
        let settings = [
            ("GPU", deployment.gpu_name.clone()),
            ("vLLM's version", setup.release_name.clone()),
            ("the name that they serve", setup.served_name.clone()),
            (spelling.data_parallel, Some(setup.engines.to_string())),
            (spelling.tensor_parallel, setup.tensor_parallel.map(|size| size.value.to_string())),
            (spelling.token_budget, budget.map(|budget| budget.value.0.to_string())),
            (spelling.speculation, speculates.map(|speculates| speculates.to_string())),
            (spelling.kv_type, setup.kv_type_name.as_ref().map(|name| name.value.clone())),
            (spelling.prefix_caching, setup.prefix_caching.map(|on| on.value.to_string())),
            (spelling.max_context, setup.max_context.map(|length| length.value.0.to_string())),
            ("their flags", setup.given_flags.as_ref().map(|given| format!("{given:?}"))),
        ];
        Self {
            seats: setup.seats.map(|seats| seats.value),
            most_running: replica
                .engines
                .iter()
                .filter_map(|engine| engine.total.running.peak())
                .fold(0.0, f64::max),
            kv_pool: setup.kv_pool.map(|pool| pool.value),
            seats_flag: spelling.seats,
            settings: settings.into(),
        }
    }

    fn difference(&self, other: &Self) -> Option<&'static str> {
        let passes = |one: &Self, other: &Self| {
            other.seats.is_some_and(|cap| one.most_running.max(one.seats.unwrap_or(0.0)) > cap)
        };
        let seats = (passes(self, other) || passes(other, self)).then_some(self.seats_flag);
        let setting = (self.settings.iter().zip(&other.settings))
            .find(|((_, one), (_, other))| one.is_some() && other.is_some() && one != other)
            .map(|((name, _), _)| *name);
        // vLLM sizes the pool by the memory that it finds free, which varies a little from start to start.
        let pools =
            self.kv_pool.zip(other.kv_pool).filter(|(one, other)| (*one / *other - 1.0).abs() > NOISE_FLOOR);
        seats.or(setting).or(pools.map(|_| "the size of their KV cache"))
    }

    fn learn(&mut self, other: Self) {
        self.seats = self.seats.or(other.seats);
        self.most_running = self.most_running.max(other.most_running);
        self.kv_pool = self.kv_pool.or(other.kv_pool);
        for ((_, known), (_, value)) in self.settings.iter_mut().zip(other.settings) {
            *known = known.take().or(value);
        }
    }
}
