//! PromQL's label matchers: those that the user typed, and those that we add.

use std::fmt;
use std::str::FromStr;

use regex_lite::Regex;

use crate::engine;
use crate::secrets::is_variable;

const EXPECTED: &str =
    r#"expected labels in single quotes, such as '{namespace="llm"}' or '{"k8s.pod.name"="a"}'"#;

/// A PromQL selector without a metric name.
#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<Matcher>);

#[derive(Clone, Debug)]
struct Matcher {
    /// The label's name, in quotes if it is not a plain word.
    label: String,
    /// The operator and the quoted value.
    condition: String,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        const QUOTED: &str = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"#;
        let matcher = Regex::new(&format!(r"^(\w+|{QUOTED})\s*((?:=~|!~|!=|=)\s*(?:{QUOTED}))\s*(?:,\s*|$)"))
            .map_err(|error| error.to_string())?;
        let typed = typed.trim();
        let mut rest =
            typed.strip_prefix('{').and_then(|open| open.strip_suffix('}')).unwrap_or(typed).trim();
        let mut matchers = Vec::new();
        while !rest.is_empty() {
            let found = matcher.captures(rest).ok_or(EXPECTED)?;
            let label = without_needless_quotes(&found[1]);
            if label == "__name__" {
                return Err(EXPECTED.into());
            }
            matchers.push(Matcher { label: label.to_owned(), condition: found[2].to_owned() });
            rest = &rest[found[0].len()..];
        }
        Ok(Self(matchers))
    }
}

/// Removes quotes that a label's name does not need: Prometheus accepts them only from version 3.
fn without_needless_quotes(label: &str) -> &str {
    let quoted = label.strip_prefix(['"', '\'', '`']).and_then(|open| open.get(..open.len() - 1));
    // A plain label name has the same syntax as a shell variable.
    quoted.filter(|name| is_variable(name)).unwrap_or(label)
}

impl Selector {
    /// This selector without its model matchers, for series that have no model label, such as `up`.
    pub fn of_any_model(&self) -> Self {
        let is_of_model = |label: &str| engine::metric_names().any(|kind| kind.model_label == label);
        Self(self.0.iter().filter(|matcher| !is_of_model(&matcher.label)).cloned().collect())
    }

    pub fn and(&self, label: &str, pattern: &str) -> Self {
        // A JSON string is a PromQL string too.
        let condition = format!("=~{}", serde_json::Value::from(pattern));
        Self(self.0.iter().cloned().chain([Matcher { label: label.to_owned(), condition }]).collect())
    }
}

/// The pattern that matches these values and no others.
pub fn any_of(values: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    values.into_iter().map(|value| regex_lite::escape(value.as_ref())).collect::<Vec<_>>().join("|")
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matchers: Vec<_> =
            self.0.iter().map(|matcher| matcher.label.clone() + &matcher.condition).collect();
        write!(formatter, "{{{}}}", matchers.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matchers_are_read_with_or_without_braces() {
        let selector: Selector = r#" job =~ 'a,b}' , model_name="x\"y", "#.parse().unwrap();
        assert_eq!(selector.to_string(), r#"{job=~ 'a,b}',model_name="x\"y"}"#);
        let widened = selector.of_any_model().and("pod", &any_of(["a.b", "c"]));
        assert_eq!(widened.to_string(), r#"{job=~ 'a,b}',pod=~"a\\.b|c"}"#);
        assert_eq!("{}".parse::<Selector>().unwrap().to_string(), "{}");
    }

    #[test]
    fn a_label_keeps_its_quotes_only_if_it_needs_them() {
        let selector: Selector =
            r#"{"k8s.pod.name"=~"a.*", 'région'="é", "job"="x", "model_name"="m"}"#.parse().unwrap();
        assert_eq!(selector.of_any_model().to_string(), r#"{"k8s.pod.name"=~"a.*",'région'="é",job="x"}"#);
    }

    #[test]
    fn anything_but_matchers_is_refused() {
        for typed in [
            "{namespace=llm}",
            r#"up{a="b"}"#,
            r#"{a="b"} or up"#,
            r#"{__name__="up"}"#,
            r#"{"__name__"="up"}"#,
            r#"{"up"}"#,
        ] {
            assert!(typed.parse::<Selector>().is_err(), "{typed}");
        }
    }
}
