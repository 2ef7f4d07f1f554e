//! Values that several reports contain.

use serde::{Serialize, Serializer};

use crate::serving::FlagValue;

pub const SCHEMA: SchemaVersion = SchemaVersion(1);

/// The version of this schema.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "version", extend("const" = SCHEMA)))]
pub struct SchemaVersion(u32);

/// An object whose keys are the variants of an enum, in the order given.
pub struct Keyed<Key, Number>(pub Vec<(Key, Number)>);

impl<Key: Serialize, Number: Serialize> Serialize for Keyed<Key, Number> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, number)| (key, number)))
    }
}

/// A setting and its two values.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "change"))]
pub struct ChangeJson {
    /// A flag's long, positive spelling, or the name of another setting.
    name: String,
    /// The earlier value. Null if it was not set or not read.
    from: Option<String>,
    /// The later value. Null removes the flag, and an empty string sets it bare.
    to: Option<String>,
}

pub fn change(name: &str, from: Option<&FlagValue>, to: Option<&FlagValue>) -> ChangeJson {
    ChangeJson { name: name.into(), from: from.map(ToString::to_string), to: to.map(ToString::to_string) }
}
