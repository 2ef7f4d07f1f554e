//! Service-level targets, such as `ttft.p95<500ms`, and whether a measurement meets them.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::observe::Observation;
use crate::observe::figure::{Figure, FigureValue};
use crate::observe::quantile::{Quantile, QuantileBounds};
use crate::observe::traffic::TrafficPattern;
use crate::serving::Latency;
use crate::units::Seconds;
use crate::words;

const EXAMPLES: &str =
    "write it as 'ttft.p95<500ms', 'tpot.p90<30ms', 'e2e.p99<20s', 'throughput>1000' or 'cost<0.5'";

/// One `--slo`.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub subject: Figure,
    /// The limit, in seconds, tokens per second or dollars per million tokens.
    pub limit: f64,
    text: String,
}

/// Whether a target was met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "lowercase")]
pub enum TargetOutcome {
    Met,
    Missed,
    Inconclusive,
}

/// The measured value that a target is compared with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetReading {
    Read(FigureValue),
    /// The queue is growing: the requests that will miss the target are still waiting, and in no histogram yet.
    GrowingQueue,
    Unread,
}

impl TargetReading {
    pub fn value(self) -> Option<FigureValue> {
        if let Self::Read(value) = self { Some(value) } else { None }
    }
}

/// A target, what was measured for it, and whether that meets it.
#[derive(Clone, Debug)]
pub struct TargetResult {
    pub target: Target,
    pub reading: TargetReading,
    pub outcome: TargetOutcome,
}

impl Target {
    /// A limit on a mean latency, rounded up to whole milliseconds.
    pub fn of_mean(latency: Latency, most: Seconds) -> Self {
        let milliseconds = (most.0 * 1e3).ceil();
        let text = format!("{}.mean<{milliseconds}ms", latency.name());
        Self { subject: Figure::Mean(latency), limit: milliseconds / 1e3, text }
    }

    /// Parses a comma-separated list of targets. A comma before a digit belongs to a number.
    pub fn list(typed: &str) -> Result<Vec<Self>, String> {
        let mut targets = Vec::<String>::new();
        for part in typed.split(',').filter(|part| !part.trim().is_empty()) {
            match targets.last_mut().filter(|_| part.starts_with(|first: char| first.is_ascii_digit())) {
                Some(unfinished) => unfinished.extend([",", part]),
                None => targets.push(part.to_owned()),
            }
        }
        // An empty list is an error, so that an unset variable in a script does not silently drop the targets.
        if targets.is_empty() {
            return Err(EXAMPLES.into());
        }
        targets.iter().map(|target| target.parse()).collect()
    }

    pub fn judge(&self, observation: &Observation) -> TargetResult {
        use {FigureValue::*, TargetOutcome::*, TargetReading::*};
        let is_overloaded =
            observation.traffic.is_some_and(|traffic| traffic.kind == TrafficPattern::Overload);
        let includes_queue = self.subject.latency().is_some_and(Latency::includes_queue);
        let reading = if is_overloaded && includes_queue {
            GrowingQueue
        } else {
            self.subject.read(&observation.measured).map_or(Unread, Read)
        };
        let outcome = match reading {
            _ if observation.data_problem().is_some() => Inconclusive,
            Read(Estimate(estimate)) if self.is_met_by(estimate.value) => Met,
            Read(Quantile(quantile)) => self.judge_quantile(quantile),
            Read(_) | GrowingQueue => Missed,
            Unread => Inconclusive,
        };
        TargetResult { target: self.clone(), reading, outcome }
    }

    /// The bucket decides where it can, as its counts are exact. The range decides a limit inside the bucket.
    fn judge_quantile(&self, quantile: Quantile) -> TargetOutcome {
        [quantile.bucket, quantile.range]
            .into_iter()
            .find_map(|bounds| self.judge_bounds(bounds))
            .unwrap_or(TargetOutcome::Inconclusive)
    }

    /// `None` if the bounds straddle the limit.
    pub fn judge_bounds(&self, bounds: QuantileBounds) -> Option<TargetOutcome> {
        if bounds.high.0 <= self.limit {
            Some(TargetOutcome::Met)
        } else {
            (bounds.low.0 >= self.limit).then_some(TargetOutcome::Missed)
        }
    }

    pub fn is_met_by(&self, value: f64) -> bool {
        if self.subject == Figure::Throughput { value >= self.limit } else { value <= self.limit }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let text: String = typed.split_whitespace().collect::<String>().to_lowercase();
        let at = text.find(['<', '>']).ok_or(EXAMPLES)?;
        let (name, rest) = text.split_at(at);
        let subject = subject(name).ok_or_else(|| match latency(name) {
            Some(_) => format!("say which {name}: {name}.mean, or a percentile such as {name}.p95"),
            None => EXAMPLES.into(),
        })?;
        let sign = if subject == Figure::Throughput { '>' } else { '<' };
        let amount = rest.strip_prefix(sign).ok_or_else(|| format!("a target for {name} takes {sign}"))?;
        let amount = &words::ungrouped(amount.trim_start_matches('='))?;
        let limit = match subject {
            Figure::Throughput => amount.trim_end_matches("tok/s").parse().ok(),
            Figure::Cost => amount.trim_start_matches('$').parse().ok(),
            _ if amount.parse::<f64>().is_ok() => {
                return Err(format!("give the unit: {amount}ms or {amount}s"));
            }
            _ => words::parse_duration(amount).map(|time| time.as_secs_f64()),
        };
        let limit = limit.filter(|limit: &f64| limit.is_finite() && *limit > 0.0).ok_or(EXAMPLES)?;
        Ok(Self { subject, limit, text })
    }
}

fn latency(name: &str) -> Option<Latency> {
    Latency::ALL.into_iter().find(|latency| latency.name() == name)
}

fn subject(name: &str) -> Option<Figure> {
    Some(match name.split_once('.').unwrap_or((name, "")) {
        ("throughput", "") => Figure::Throughput,
        ("cost", "") => Figure::Cost,
        (name, "mean") => Figure::Mean(latency(name)?),
        (name, percentile) => {
            // `p0.95` is refused: it is more likely a slip for `p95` than meant.
            let percent = percentile.strip_prefix('p')?.parse().ok().filter(|it| (1.0..100.0).contains(it));
            Figure::Quantile(latency(name)?, percent.map(|percent: f64| percent / 100.0)?)
        }
    })
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_read_as_people_type_them() {
        let read = |text: &str| text.parse::<Target>().map(|target| (target.subject, target.limit));
        assert_eq!(read("ttft.p95<500ms"), Ok((Figure::Quantile(Latency::FirstToken, 0.95), 0.5)));
        assert_eq!(read("E2E.mean <= 1.5s"), Ok((Figure::Mean(Latency::EndToEnd), 1.5)));
        assert_eq!(read("tpot.p90<40ms"), Ok((Figure::Quantile(Latency::PerOutputToken, 0.9), 0.04)));
        assert_eq!(read("itl.p97.5<1s"), Ok((Figure::Quantile(Latency::BetweenTokens, 0.975), 1.0)));
        for typed in ["ttft.p0<1s", "ttft.p100<1s", "ttft.p999<1s", "ttft.pnan<1s", "ttft.p0.95<1s"] {
            assert_eq!(read(typed), Err(EXAMPLES.into()), "{typed}");
        }
        assert_eq!(read("throughput>1000"), Ok((Figure::Throughput, 1000.0)));
        assert_eq!(read("cost<$0.50"), Ok((Figure::Cost, 0.5)));
        assert_eq!(read("itl.p99<30"), Err("give the unit: 30ms or 30s".into()));
        assert_eq!(read("throughput<5"), Err("a target for throughput takes >".into()));
        assert!(read("ttft<1s").unwrap_err().starts_with("say which ttft: ttft.mean"));
        assert_eq!(read("latency<1s"), Err(EXAMPLES.into()));
    }

    #[test]
    fn a_comma_parts_targets_or_thousands() {
        let limits = |typed| Target::list(typed).map(|all| all.iter().map(|target| target.limit).collect());
        assert_eq!(limits("throughput>1,000"), Ok(vec![1000.0]));
        assert_eq!(limits("throughput > 1,234,000.5 tok/s,"), Ok(vec![1_234_000.5]));
        assert_eq!(limits("throughput>1,000,e2e.p99<20s, ttft.p95<1,500ms"), Ok(vec![1000.0, 20.0, 1.5]));
        for typed in
            ["ttft.p95<1,5s", "cost<0,500", "cost<1,50", "throughput>1.000,5", "throughput>1000,2000"]
        {
            assert!(limits(typed).unwrap_err().contains("comma"), "{typed}");
        }
        for typed in ["", ",", "throughput>100, 500"] {
            assert_eq!(limits(typed), Err(EXAMPLES.into()), "{typed}");
        }
    }
}
