//! The OpenTelemetry spans of the application that calls the server.

use std::ops::Range;

use crate::units::Seconds;

/// One timed operation of the application.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    /// An id that is unique across traces.
    pub id: String,
    pub parent: Option<String>,
    pub kind: SpanKind,
    /// The tool's or agent's name if the span gives one, else the span's own.
    pub name: String,
    /// Unix time.
    pub time: Range<Seconds>,
}

/// What the application did in a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "lowercase")]
pub enum SpanKind {
    Model,
    Tool,
    Agent,
    /// Any other.
    Step,
}
