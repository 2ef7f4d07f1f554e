//! Spans in OTLP's JSON encoding: one export a line, as the collector's file exporter writes them, or a single one.

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

use super::text::{self, Limited};
use crate::span::{Span, SpanKind};
use crate::units::Seconds;
use crate::words::count;

const FOREIGN: &str = "it is not OTLP JSON. Give the output of OpenTelemetry's file exporter";
/// One export is held in memory whole. A collector takes 4 MiB at a time over gRPC, and 20 MiB over HTTP.
const LARGEST_EXPORT: ByteSize = ByteSize::mib(64);
/// This allows ten spans a second over the longest window. Each takes some 300 bytes.
const MOST_SPANS: usize = 1_000_000;

#[derive(Deserialize)]
struct Export {
    /// Absent from an export of metrics or logs.
    #[serde(default, rename = "resourceSpans", alias = "resource_spans")]
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    #[serde(default, rename = "scopeSpans", alias = "scope_spans", alias = "instrumentationLibrarySpans")]
    scopes: Vec<Scope>,
}

#[derive(Deserialize)]
struct Scope {
    #[serde(default)]
    spans: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(default, alias = "trace_id")]
    trace_id: String,
    #[serde(default, alias = "span_id")]
    span_id: String,
    #[serde(default, alias = "parent_span_id")]
    parent_span_id: Option<String>,
    name: Option<String>,
    #[serde(alias = "start_time_unix_nano")]
    start_time_unix_nano: Nanoseconds,
    #[serde(alias = "end_time_unix_nano")]
    end_time_unix_nano: Nanoseconds,
    #[serde(default)]
    attributes: Vec<Attribute>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Nanoseconds {
    Text(String),
    Number(f64),
}

#[derive(Deserialize)]
struct Attribute {
    key: String,
    #[serde(default)]
    value: AttributeValue,
}

#[derive(Default, Deserialize)]
struct AttributeValue {
    #[serde(rename = "stringValue", alias = "string_value")]
    text: Option<String>,
}

/// The spans that overlap `window`. No others are kept, so the file may cover days.
pub fn read(path: &Path, window: Range<Seconds>) -> anyhow::Result<Vec<Span>> {
    let spans =
        text::open(path).map_err(anyhow::Error::from).and_then(|text| parse(text, window, MOST_SPANS));
    spans.with_context(|| format!("cannot use the spans in {}", path.display()))
}

fn parse(input: impl Read, window: Range<Seconds>, most: usize) -> anyhow::Result<Vec<Span>> {
    let (mut kept, mut exports, mut seen) = (Vec::new(), 0, 0);
    let refusal = format!("an export in it is over {LARGEST_EXPORT}. Export in smaller batches");
    let room = Cell::new(LARGEST_EXPORT.as_u64());
    let input = BufReader::new(Limited { input, room: &room, refusal });
    for export in serde_json::Deserializer::from_reader(input).into_iter::<Export>() {
        let export = export.map_err(|error| match error {
            _ if error.is_io() => io::Error::from(error).into(),
            _ if error.is_eof() => anyhow!("it is cut off in line {}. Export it again", error.line()),
            _ if exports > 0 => anyhow!("line {} is damaged. Export it again", error.line()),
            _ => anyhow!(FOREIGN),
        })?;
        room.set(LARGEST_EXPORT.as_u64());
        exports += 1;
        let scopes = export.resources.into_iter().flat_map(|resource| resource.scopes);
        for entry in scopes.flat_map(|scope| scope.spans) {
            let span = entry.into_span().context("a span's time is no number. Export it again")?;
            seen += 1;
            kept.extend(
                Some(span).filter(|span| span.time.start < window.end && span.time.end > window.start),
            );
            ensure!(
                kept.len() <= most,
                "over {} fall in the window. Measure for less long",
                count(most as f64)
            );
        }
    }
    ensure!(exports > 0, "it is empty. Let the application run, and its exporter flush");
    ensure!(
        seen > 0,
        "it holds no spans. Give the traces that OpenTelemetry's file exporter writes as OTLP JSON"
    );
    Ok(kept)
}

impl Nanoseconds {
    fn seconds(&self) -> Option<Seconds> {
        let count = match self {
            Self::Text(digits) => digits.trim().parse().ok()?,
            Self::Number(count) => *count,
        };
        Some(Seconds(count / 1e9)).filter(|time| time.0.is_finite())
    }
}

impl Entry {
    fn into_span(self) -> Option<Span> {
        let kind = self.kind();
        let given = match kind {
            SpanKind::Tool => self.text("gen_ai.tool.name").or(self.text("tool.name")),
            SpanKind::Agent => self.text("gen_ai.agent.name"),
            SpanKind::Model | SpanKind::Step => None,
        };
        let name = given.unwrap_or(self.name().trim_start_matches("execute_tool ")).to_owned();
        let id = |span: &str| format!("{}/{span}", self.trace_id);
        Some(Span {
            id: id(&self.span_id),
            parent: self.parent_span_id.as_deref().filter(|parent| !parent.is_empty()).map(id),
            kind,
            name,
            time: self.start_time_unix_nano.seconds()?..self.end_time_unix_nano.seconds()?,
        })
    }

    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default().trim()
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.attributes.iter().find(|attribute| attribute.key == key)?.value.text.as_deref()
    }

    /// Classifies by OpenTelemetry's GenAI conventions or OpenInference's, and else by the name's first word.
    fn kind(&self) -> SpanKind {
        let by_word = |word: &str| match word.to_lowercase().as_str() {
            "chat" | "text_completion" | "generate_content" | "llm" | "llm_request" => Some(SpanKind::Model),
            "execute_tool" | "tool" | "retrieval" | "retriever" => Some(SpanKind::Tool),
            "invoke_agent" | "agent" => Some(SpanKind::Agent),
            _ => None,
        };
        let has = |key| self.text(key).is_some();
        let calls_model = ["url.full", "http.url"]
            .iter()
            .any(|key| self.text(key).is_some_and(|url| url.ends_with("/completions")));
        (self.text("gen_ai.operation.name").or(self.text("openinference.span.kind")).and_then(by_word))
            .or((has("gen_ai.tool.name") || has("tool.name")).then_some(SpanKind::Tool))
            .or_else(|| self.name().split([' ', '.', ':', '/']).next().and_then(by_word))
            .or((has("gen_ai.request.model") || calls_model).then_some(SpanKind::Model))
            .unwrap_or(SpanKind::Step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_spans_in_the_window_count_towards_the_limit() {
        let span =
            |second| format!(r#"{{"startTimeUnixNano": {second}e9, "endTimeUnixNano": {second}.5e9}}"#);
        let spans = [1, 2, 3].map(span).join(",");
        let export = format!(r#"{{"resourceSpans": [{{"scopeSpans": [{{"spans": [{spans}]}}]}}]}}"#);
        let until = |end| parse(export.as_bytes(), Seconds(0.0)..Seconds(end), 2);
        assert_eq!(until(3.0).unwrap().len(), 2);
        assert!(until(4.0).unwrap_err().to_string().contains("over 2 fall in the window"));
    }
}
