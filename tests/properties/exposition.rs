//! The exposition parser reads what was written, and what prometheus-parse reads where that is right.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;

use super::check;
use crate::exposition;

#[derive(Clone, Debug)]
struct Series {
    name: String,
    labels: Vec<(String, String)>,
    value: f64,
}

/// The liberties that a writer may take.
#[derive(Clone, Copy, Debug)]
struct Style {
    start: &'static str,
    comment: &'static str,
    comma: &'static str,
    last_comma: &'static str,
    gap: &'static str,
    exponent: bool,
    after_value: &'static str,
    line_end: &'static str,
    ends_last_line: bool,
}

fn series(name: &'static str, label_value: &'static str) -> impl Strategy<Value = Vec<Series>> {
    // Few and short names, so that one is often a part of another.
    let labels = btree_map("[ab_][ab0_]{0,2}", label_value, 0..5)
        .prop_flat_map(|labels| Just(Vec::from_iter(labels)).prop_shuffle());
    // Whole numbers of every length, as a parser may take a short cut for them.
    let whole = (any::<u64>(), 0..64).prop_map(|(bits, shift)| (bits >> shift) as f64);
    let value = prop_oneof![whole, -1e3..1e3, prop::num::f64::ANY];
    vec((name, labels, value).prop_map(|(name, labels, value)| Series { name, labels, value }), 1..5)
}

/// What vLLM and its libraries write.
fn plain_style() -> impl Strategy<Value = Style> {
    let parts =
        (select(&["", "# HELP other Some {text} 1\n"]), any::<bool>(), select(&["", " 1700000000000"]));
    parts.prop_map(|(comment, exponent, after_value)| Style {
        start: "",
        comment,
        comma: ",",
        last_comma: "",
        gap: " ",
        exponent,
        after_value,
        line_end: "\n",
        ends_last_line: true,
    })
}

prop_compose! {
    fn any_style()(
        plain in plain_style(),
        start in select(&["", "\u{feff}", "\n\n"]),
        comma in select(&[",", ", "]),
        last_comma in select(&["", ","]),
        gap in select(&[" ", "  ", "\t"]),
        after_value in select(&["", " ", " 1.7e9", r#" # {a="exemplar"} 9 1.7e9"#]),
        line_end in select(&["\n", "\r\n"]),
        ends_last_line in any::<bool>(),
    ) -> Style {
        Style { start, comma, last_comma, gap, after_value, line_end, ends_last_line, ..plain }
    }
}

fn write(all: &[Series], style: Style) -> String {
    let Style { start, comment, comma, last_comma, gap, after_value, line_end, .. } = style;
    let label = |(name, value): &(String, String)| {
        format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
    };
    let line = |Series { name, labels, value }: &Series| {
        let labels = labels.iter().map(label).collect::<Vec<_>>().join(comma);
        let braces = if labels.is_empty() { labels } else { format!("{{{labels}{last_comma}}}") };
        let value = if style.exponent { format!("{value:e}") } else { value.to_string() };
        format!("{comment}{name}{braces}{gap}{}{after_value}", value.replace("inf", "Inf"))
    };
    let lines = all.iter().map(line).collect::<Vec<_>>().join(line_end);
    format!("{start}{lines}{}", if style.ends_last_line { line_end } else { "" })
}

fn assert_reads_as(text: &str, expected: &[Series]) -> Result<(), TestCaseError> {
    prop_assert_eq!(exposition::lines(text).count(), expected.len());
    for (line, series) in exposition::lines(text).zip(expected) {
        prop_assert_eq!(line.name, &series.name);
        let parsed = line.parse();
        prop_assert_eq!(parsed.is_some(), series.value.is_finite(), "only a finite value is a reading");
        let Some((labels, value)) = parsed else { continue };
        prop_assert_eq!(value, series.value);
        for name in series.labels.iter().map(|(name, _)| name.as_str()).chain(["a", "b", "ab"]) {
            let written = series.labels.iter().find(|(known, _)| known == name);
            let read = labels.get(name);
            prop_assert_eq!(read.as_deref(), written.map(|(_, value)| value.as_str()), "label {}", name);
        }
    }
    Ok(())
}

/// It takes no colon in a name, and no comma, equals sign, closing brace or escape in a label's value.
#[test]
fn it_agrees_with_prometheus_parse_where_that_is_right() {
    check(100, (series("[a-z_][a-z0-9_]{0,20}", "[a-z0-9 /.:é-]{0,12}"), plain_style()), |(all, style)| {
        let text = write(&all, style);
        let theirs = prometheus_parse::Scrape::parse(text.lines().map(|line| Ok(line.to_owned())))?;
        let as_series = |sample: prometheus_parse::Sample| {
            let prometheus_parse::Value::Untyped(value) = sample.value else {
                unreachable!("it has no TYPE")
            };
            let labels = sample.labels.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
            Series { name: sample.metric, labels, value }
        };
        assert_reads_as(&text, &theirs.samples.into_iter().map(as_series).collect::<Vec<_>>())
    });
}

#[test]
fn whatever_is_written_is_read_back() {
    let awkward = r#"([abn,={}#" \\\n\té模]|a="|",b="){0,12}"#;
    check(300, (series("[a-z_:][a-zA-Z0-9_:]{0,20}", awkward), any_style()), |(all, style)| {
        assert_reads_as(&write(&all, style), &all)
    });
}
