//! What differs between the servers of two measurements.

use std::collections::BTreeSet;

use crate::observe::Observation;
use crate::serving::{Edit, FlagValue};

/// One difference, in a flag or in what the server runs on. `None` is a flag that was not given.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub what: Differing,
    pub from: Option<FlagValue>,
    pub to: Option<FlagValue>,
    /// The new value was not read, and is at least `to`.
    pub is_lower_bound: bool,
}

/// What can differ between two servers.
#[derive(Clone, Debug, PartialEq)]
pub enum Differing {
    Flag(String),
    Model,
    /// Of the engine with this name.
    Release(&'static str),
    Gpu,
    Replicas,
}

impl Difference {
    pub fn name(&self) -> &str {
        match &self.what {
            Differing::Flag(flag) => flag,
            Differing::Model => "model",
            Differing::Release(engine) => engine,
            Differing::Gpu => "GPU",
            Differing::Replicas => "replicas",
        }
    }

    /// The new value as it is shown.
    pub fn new_value(&self) -> Option<FlagValue> {
        self.to
            .clone()
            .map(|to| if self.is_lower_bound { FlagValue::new(format!("{to} or more")) } else { to })
    }

    /// `None` unless a flag went to a value that was read.
    pub fn edit(&self) -> Option<Edit> {
        let Differing::Flag(flag) = &self.what else { return None };
        (!self.is_lower_bound).then(|| Edit {
            flag: flag.clone(),
            from: self.from.clone(),
            to: self.to.clone(),
        })
    }

    pub fn is_in_flag_of(&self, edit: &Edit) -> bool {
        matches!(&self.what, Differing::Flag(flag) if *flag == edit.flag)
    }

    /// Whether the flag moved the way that was advised, if not to the very value.
    pub fn follows(&self, advised: &Edit) -> bool {
        let same_way = match [&advised.from, &advised.to, &self.to].map(|value| value.as_ref()?.number()) {
            [Some(from), Some(advised), Some(made)] => (advised > from) == (made > from),
            _ => true,
        };
        self.is_in_flag_of(advised) && same_way
    }
}

pub fn between(before: &Observation, after: &Observation) -> Vec<Difference> {
    let (earlier, later, spelling) = (&before.setup, &after.setup, before.setup.launch.spelling());
    let (mut old, mut new) = (earlier.comparable_flags(later), later.comparable_flags(earlier));
    // Without the flags, a raised seat cap shows only in that more requests run than the old one allowed.
    let peak = after.engines.iter().filter_map(|engine| engine.total.running.peak()).fold(0.0, f64::max);
    let passed_cap = earlier.seats.filter(|cap| later.seats.is_none() && peak > cap.value);
    if let Some(cap) = passed_cap {
        old.entry(spelling.seats.to_owned()).or_insert(cap.value.to_string());
        new.insert(spelling.seats.to_owned(), peak.to_string());
    }
    let flags: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let of_flag = |flag: &String| Difference {
        what: Differing::Flag(flag.clone()),
        from: old.get(flag).map(FlagValue::new),
        to: new.get(flag).map(FlagValue::new),
        is_lower_bound: passed_cap.is_some() && flag == spelling.seats,
    };
    let mut all: Vec<_> =
        flags.into_iter().map(of_flag).filter(|each| each.from != each.new_value()).collect();

    let names_model = all.iter().any(|each| each.name() == spelling.model);
    let others = [
        (Differing::Model, [earlier, later].map(|setup| setup.model.clone().filter(|_| !names_model))),
        (Differing::Release(spelling.engine), [earlier, later].map(|setup| setup.release_name.clone())),
        (Differing::Gpu, [before, after].map(|run| run.deployment.gpu_name.clone())),
        (Differing::Replicas, [earlier, later].map(|setup| Some(setup.replicas.to_string()))),
    ];
    for (what, values) in others {
        let [from, to] = values.map(|value| value.map(FlagValue::Text));
        if from.is_some() && to.is_some() && from != to {
            all.push(Difference { what, from, to, is_lower_bound: false });
        }
    }
    all
}
