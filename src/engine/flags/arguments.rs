//! The flags a server was started with, whichever way they were spelled.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;

use serde_json::{Map, Value};

use super::Dialect;
use super::syntax::{self, Argument};
use crate::serving::{OFF, hub_id};
use crate::words::lists;

/// A flag with one of these words in its name is about access, naming or logging, never speed.
const INCIDENTAL_WORDS: &str = "host port address addr uds seed events otlp ssl allowed credentials root docs \
    served log logging uvicorn tqdm download trust";

/// Flags by their long, positive names.
#[derive(Clone, Debug, PartialEq)]
pub struct Arguments<F> {
    values: BTreeMap<String, String>,
    dialect: PhantomData<F>,
}

impl<F> Default for Arguments<F> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), dialect: PhantomData }
    }
}

impl<F: Dialect> Arguments<F> {
    /// Reads a whole command line. `None` if it starts no server of this engine.
    pub fn from_command(words: &[String]) -> Option<Self> {
        let start = F::arguments_start(words)?;
        Some(Self::from_arguments(&syntax::split(words, start)))
    }

    pub fn from_arguments(arguments: &[Argument<F>]) -> Self {
        let mut values = BTreeMap::new();
        let mut objects = BTreeMap::<&str, Value>::new();
        for argument in arguments {
            let value = argument.value();
            if let Some(key) = &argument.key {
                insert_dotted::<F>(objects.entry(&argument.name).or_default(), key, &value);
            } else if value == "None" {
                values.remove(&argument.name);
            } else {
                values.insert(argument.name.clone(), value);
            }
        }
        // The parser appends the object that dotted keys build, so it replaces one that was given whole.
        values.extend(objects.into_iter().map(|(name, object)| (name.to_owned(), object.to_string())));
        Self { values, dialect: PhantomData }
    }

    pub fn set(&mut self, flag: F, value: String) {
        self.values.insert(flag.name().to_owned(), value);
    }

    /// Sets `flag` from a field of the settings that the engine reports.
    pub fn set_reported(&mut self, flag: F, field: Option<&Value>) {
        if let Some(text) = field.and_then(as_text) {
            self.set(flag, text.trim_start_matches("torch.").to_owned());
        }
    }

    pub fn model(&self) -> Option<&str> {
        self.text(F::MODEL)
    }

    /// The value as it was written: empty for a bare flag, `off` for its `--no-` form.
    pub fn text(&self, flag: F) -> Option<&str> {
        self.values.get(flag.name()).map(String::as_str)
    }

    /// The value with any suffix applied. `None` too for `auto` and `-1`, which leave the number to the engine.
    pub fn number(&self, flag: F) -> Option<f64> {
        F::parse_number(self.text(flag)?)
    }

    pub fn switch(&self, flag: F) -> Option<bool> {
        self.text(flag).map(|value| value != OFF)
    }

    /// Every flag that can affect performance, with values normalized so that two starts can be compared.
    pub fn settings(&self) -> BTreeMap<String, String> {
        self.values
            .iter()
            .filter(|(name, value)| !is_incidental(name) && *value != "null")
            .map(|(name, value)| (name.clone(), comparable::<F>(name, value)))
            .filter(|(name, value)| !F::DEFAULTS.contains(&(name, value)))
            .collect()
    }
}

/// The flags in `words` that can affect performance, each with its value, or `None` to remove the flag.
pub fn overrides<F: Dialect>(words: &[String]) -> Vec<(String, Option<String>)> {
    let arguments = syntax::split::<F>(words, 0);
    let given = Arguments::from_arguments(&arguments);
    let names: BTreeSet<_> =
        arguments.iter().map(|argument| &argument.name).filter(|name| !is_incidental(name)).collect();
    names
        .into_iter()
        .map(|name| (name.clone(), given.values.get(name).filter(|value| *value != "null").cloned()))
        .collect()
}

fn is_incidental(name: &str) -> bool {
    crate::secrets::is_secret(name) || name.split('-').any(|word| lists(INCIDENTAL_WORDS, word))
}

fn comparable<F: Dialect>(name: &str, value: &str) -> String {
    if name == F::MODEL.name() {
        hub_id(value)
    } else if let Some(usual) = F::usual_spelling(name, value) {
        usual.to_owned()
    } else if let Some(number) = F::parse_number(value).filter(|_| !name.ends_with("revision")) {
        number.to_string()
    } else if let Some(mut object) = parse_object(value) {
        object.sort_all_objects();
        object.to_string()
    } else {
        value.to_owned()
    }
}

/// The value as a command line would give it.
pub fn as_text(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(true) => String::new(),
        Value::Bool(false) => OFF.to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().filter_map(as_text).collect::<Vec<_>>().join(" "),
        Value::Number(_) | Value::Object(_) => value.to_string(),
    })
}

/// The value of a flag that takes JSON, without the fields that nobody set.
pub fn parse_object(text: &str) -> Option<Value> {
    let mut object = serde_json::from_str(text).ok().filter(Value::is_object)?;
    remove_unset(&mut object);
    Some(object)
}

/// The log prints every field of a config, also those that nobody set.
fn remove_unset(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(remove_unset);
        fields.retain(|_, field| match field {
            Value::Null => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            _ => true,
        });
    }
}

/// Sets `a.b` in `object`. A key that ends in `+` appends a comma-separated list.
fn insert_dotted<F: Dialect>(object: &mut Value, key: &str, text: &str) {
    const DEEPEST: usize = 16;
    let mut slot = object;
    for part in key.trim_end_matches('+').splitn(DEEPEST, '.') {
        if !slot.is_object() {
            *slot = Map::new().into();
        }
        slot = &mut slot[part];
    }
    let value = if key.ends_with('+') {
        text.split(',').collect()
    } else {
        serde_json::from_str(text).unwrap_or_else(|_| {
            F::parse_number(text).map_or_else(|| text.into(), |number| (number as u64).into())
        })
    };
    match (slot, value) {
        (Value::Array(items), Value::Array(more)) => items.extend(more),
        (slot, value) => *slot = value,
    }
}
