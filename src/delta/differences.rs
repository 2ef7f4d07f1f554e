//! What differs between the servers of two measurements.

use std::collections::BTreeSet;

use crate::observe::Observation;
use crate::observe::series::most_running;
use crate::serving::{Edit, FlagValue};

/// One difference, in a flag or in what the server runs on. `None` is a flag that was not given.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// The flag, or else what differs, such as `GPU`.
    pub name: String,
    pub from: Option<FlagValue>,
    pub to: Option<FlagValue>,
    /// The new value was not read, and is at least `to`.
    is_lower_bound: bool,
    is_flag: bool,
}

impl Difference {
    /// The new value as it is shown.
    pub fn new_value(&self) -> Option<FlagValue> {
        let to = self.to.clone()?;
        Some(if self.is_lower_bound { FlagValue::new(format!("{to} or more")) } else { to })
    }

    /// This difference as an edit. `None` unless it is in a flag whose new value was read.
    pub fn edit(&self) -> Option<Edit> {
        let Self { name, from, to, .. } = self.clone();
        (self.is_flag && !self.is_lower_bound).then_some(Edit { flag: name, from, to })
    }

    pub fn is_in_flag_of(&self, edit: &Edit) -> bool {
        self.is_flag && self.name == edit.flag
    }

    /// Whether the flag moved in the advised direction, even if not to the advised value.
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
    // Two engines' flags and versions say nothing of each other.
    let is_same_engine = earlier.engine() == later.engine();
    let (mut old, mut new) = (earlier.comparable_flags(later), later.comparable_flags(earlier));
    // Without the flags, a raised seat cap shows only in that more requests run than the old one allowed.
    let peak = most_running(&after.engines);
    let passed_cap = earlier.seats.filter(|cap| later.seats.is_none() && peak > cap.value);
    if let Some(cap) = passed_cap {
        old.entry(spelling.seats.to_owned()).or_insert(cap.value.to_string());
        new.insert(spelling.seats.to_owned(), peak.floor().to_string());
    }
    let flags: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let of_flag = |flag: &String| Difference {
        name: flag.clone(),
        from: old.get(flag).map(FlagValue::new),
        to: new.get(flag).map(FlagValue::new),
        is_lower_bound: passed_cap.is_some() && flag == spelling.seats,
        is_flag: true,
    };
    let mut all: Vec<_> = flags
        .into_iter()
        .map(of_flag)
        .filter(|each| is_same_engine && each.from != each.new_value())
        .collect();

    let names_model = all.iter().any(|each| each.name == spelling.model);
    let others = [
        ("model", [earlier, later].map(|setup| setup.model.clone().filter(|_| !names_model))),
        ("engine", [earlier, later].map(|setup| Some(setup.engine().into()))),
        (
            spelling.engine,
            [earlier, later].map(|setup| setup.release_name.clone().filter(|_| is_same_engine)),
        ),
        ("GPU", [before, after].map(|run| run.deployment.gpu_name.clone())),
        ("replicas", [earlier, later].map(|setup| Some(setup.replicas.to_string()))),
    ];
    for (name, values) in others {
        let [from, to] = values.map(|value| value.map(FlagValue::Text));
        if from.is_some() && to.is_some() && from != to {
            all.push(Difference { name: name.into(), from, to, is_lower_bound: false, is_flag: false });
        }
    }
    all
}
