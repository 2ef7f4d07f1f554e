//! One of an application's own ranges of time, as OpenTelemetry records them.

use std::ops::Range;

use crate::units::Seconds;

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    /// Both are unique across traces.
    pub id: String,
    pub parent: Option<String>,
    pub kind: Kind,
    /// The tool's or the agent's, where it is given apart from the span's.
    pub name: String,
    /// Unix time.
    pub time: Range<Seconds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Model,
    Tool,
    Agent,
    /// Any other.
    Step,
}
