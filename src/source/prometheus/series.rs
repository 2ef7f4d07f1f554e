//! The series in a query's reply, and the scrapes that they were taken from.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Deserialize;

use crate::sample::{Sample, Source};
use crate::units::Seconds;

/// Prefixes of harmless warnings about a query's expression. Any other warning is a storage error, such as a part of
/// Thanos or a remote-read endpoint that did not answer.
const REMARKS: [&str; 2] = ["PromQL info", "PromQL warning"];

/// A string borrowed from the reply where possible, since labels make up half of a reply.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::borrow::Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// A time and a value.
type Point<'a> = (Seconds, &'a str);

#[derive(Deserialize)]
pub struct StoredSeries<'a> {
    #[serde(borrow)]
    metric: BTreeMap<Text<'a>, Text<'a>>,
    /// The result of a range selector: the samples as they were stored, without staleness markers.
    #[serde(borrow, default)]
    pub values: Vec<Point<'a>>,
    /// The result of any other query.
    #[serde(borrow)]
    pub value: Option<Point<'a>>,
}

pub fn parse(reply: &str) -> Result<Vec<StoredSeries<'_>>, String> {
    #[derive(Deserialize)]
    struct Reply<'a> {
        error: Option<String>,
        warnings: Option<Vec<String>>,
        /// VictoriaMetrics sets this when a storage node did not answer.
        #[serde(rename = "isPartial")]
        is_partial: Option<bool>,
        #[serde(borrow)]
        data: Option<Data<'a>>,
    }
    #[derive(Deserialize)]
    struct Data<'a> {
        #[serde(borrow)]
        result: Vec<StoredSeries<'a>>,
    }
    match serde_json::from_str(reply) {
        Ok(Reply { error: Some(error), .. }) => Err(format!("it refuses the query: {error}")),
        Ok(Reply { data: Some(data), warnings, is_partial, .. }) => {
            let is_remark = |warning: &String| REMARKS.iter().any(|remark| warning.contains(remark));
            let warning = warnings.into_iter().flatten().find(|warning| !is_remark(warning));
            match warning.or(is_partial.filter(|is| *is).map(|_| "isPartial".into())) {
                Some(sign) => Err(format!(
                    "its reply is partial ({sign}), so replicas may be missing. Try again when all its \
                     stores answer, or give the Prometheus that scrapes the replicas"
                )),
                None => Ok(data.result),
            }
        }
        _ => Err("its reply is not that of Prometheus's query API. Check --prometheus".into()),
    }
}

impl StoredSeries<'_> {
    pub fn name(&self) -> &str {
        self.label("__name__")
    }

    /// A label's value, or empty if it is missing: Prometheus treats the two as the same.
    pub fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", |value| &value.0)
    }

    /// The series' labels, without `__name__`.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.metric.iter().map(|(Text(name), Text(value))| (&**name, &**value));
        all.filter(|(name, value)| *name != "__name__" && !value.is_empty())
    }

    /// The series' scrape line up to the value. `rename` gives each label's name, or `None` to drop it.
    pub fn head(&self, rename: impl Fn(&str) -> Option<&str>) -> String {
        let mut head = format!("{}{{", self.name());
        for (name, value) in self.labels().filter_map(|(name, value)| Some((rename(name)?, value))) {
            // From version 3 a label's name may be any text, which a scrape's plain form cannot hold.
            let name = name.replace(|each: char| !each.is_ascii_alphanumeric(), "_");
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let _ = write!(head, "{name}=\"{value}\",");
        }
        head.truncate(head.trim_end_matches(',').len());
        head + "}"
    }
}

/// A series' name and labels as text, and its values.
type Line<'a> = (String, &'a [Point<'a>]);

/// Rebuilds scrapes from stored series. All samples of a scrape share its time, so it groups by time and target.
#[derive(Default)]
pub struct ScrapeBuilder<'a> {
    /// The series, by source and target.
    series: BTreeMap<(Source, &'a str), Vec<Line<'a>>>,
    failures: Vec<Sample>,
}

impl<'a> ScrapeBuilder<'a> {
    pub fn add(&mut self, source: Source, target: &'a str, head: String, values: &'a [Point<'a>]) {
        self.series.entry((source, target)).or_default().push((head, values));
    }

    /// Adds a failed sample for each scrape at which `up` is 0.
    pub fn add_failures(&mut self, target: &str, up: &StoredSeries) {
        self.failures.extend(up.values.iter().filter(|(_, value)| *value == "0").map(|(time, _)| Sample {
            time: *time,
            source: Source::Metrics,
            target: target.to_owned(),
            reply: Err("it is down: Prometheus could not scrape it".into()),
        }));
    }

    /// Emits the scrapes after `start`, in time order. Before version 3 a range also returns samples at its start.
    pub fn emit(mut self, start: Seconds, mut each: impl FnMut(Sample)) {
        let mut scrapes = BTreeMap::new();
        // Work on one target at a time, so that its scrapes stay in the CPU cache however large the fleet.
        for (&(source, target), of_target) in &mut self.series {
            // Sort: Prometheus promises no order, and a histogram's buckets must keep theirs from scrape to scrape.
            of_target.sort_by(|(one, _), (other, _)| one.cmp(other));
            let mut by_time = BTreeMap::<_, Vec<_>>::new();
            for (head, values) in &*of_target {
                for (time, value) in values.iter().filter(|(time, _)| *time > start) {
                    // Positive numbers sort as their bits do.
                    by_time.entry(time.0.to_bits()).or_default().push((head.as_str(), *value));
                }
            }
            scrapes.extend(by_time.into_iter().map(|(bits, lines)| ((bits, source, target), lines)));
        }
        self.failures.sort_by(|one, other| one.time.0.total_cmp(&other.time.0));
        let mut failures = self.failures.into_iter().filter(|failure| failure.time > start).peekable();
        for ((bits, source, target), lines) in scrapes {
            let time = Seconds(f64::from_bits(bits));
            std::iter::from_fn(|| failures.next_if(|failure| failure.time < time)).for_each(&mut each);
            let body = lines.into_iter().flat_map(|(head, value)| [head, " ", value, "\n"]).collect();
            each(Sample { time, source, target: target.to_owned(), reply: Ok(body) });
        }
        failures.for_each(each);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partial_reply_is_refused_and_a_remark_is_not() {
        let refusal = |more: &str| parse(&format!(r#"{{"data":{{"result":[]}},{more}}}"#)).err();
        for harmless in [
            r#""isPartial":false,"warnings":null"#,
            r#""infos":["anything"],"warnings":[]"#,
            r#""warnings":["PromQL info: metric might not be a counter","PromQL warning: a mix of histograms"]"#,
        ] {
            assert_eq!(refusal(harmless), None);
        }
        assert!(refusal(r#""isPartial":true"#).unwrap().contains("partial"));
        assert!(
            refusal(r#""warnings":["PromQL info: a","store b is down"]"#)
                .unwrap()
                .contains("(store b is down)")
        );
    }

    #[test]
    fn series_become_scrapes_again_without_the_sample_on_the_start() {
        let reply = r#"{"status":"success","data":{"resultType":"matrix","result":[
            {"metric":{"__name__":"b","job":"x","m":"q\"\\"},"values":[[10,"1"],[25.5,"2"],[55,"4"]]},
            {"metric":{"__name__":"a","job":"x"},"values":[[25.5,"7"]]},
            {"metric":{"__name__":"up"},"values":[[10,"0"],[25.5,"1"],[40,"0"]]}]}}"#;
        let (series, mut scrapes, mut samples) =
            (parse(reply).unwrap(), ScrapeBuilder::default(), Vec::new());
        for one in &series[..2] {
            scrapes.add(
                Source::Metrics,
                "pod",
                one.head(|label| (label != "job").then_some(label)),
                &one.values,
            );
        }
        scrapes.add_failures("pod", &series[2]);
        scrapes.emit(Seconds(10.0), |sample| samples.push((sample.time.0, sample.reply.ok())));
        let b = r#"b{m="q\"\\"}"#;
        assert_eq!(
            samples,
            [(25.5, Some(format!("a{{}} 7\n{b} 2\n"))), (40.0, None), (55.0, Some(format!("{b} 4\n")))]
        );
    }
}
