//! Recordings of several replicas.

use serde_json::{Value, json};

use super::recording::HEADER;
use super::sandbox::{Run, Sandbox};
use super::vllm::{self, Vllm};

/// A recording of thirty seconds.
#[derive(Clone, Default)]
pub struct Fleet(Vec<Value>);

impl Fleet {
    pub fn of(replicas: &[Vllm]) -> Self {
        let add =
            |fleet: Self, (index, vllm): (_, &Vllm)| fleet.with(&format!("gpu-{index}:8000"), *vllm, 0..=30);
        replicas.iter().enumerate().fold(Self::default(), add)
    }

    pub fn with(mut self, target: &str, vllm: Vllm, seconds: impl IntoIterator<Item = u32>) -> Self {
        let line = |(t, body)| json!({ "t": t, "source": "metrics", "target": target, "body": body });
        self.0.extend(vllm::scrapes(vllm, seconds.into_iter().map(f64::from)).into_iter().map(line));
        self
    }

    pub fn with_scrapes(mut self, target: &str, body: impl Fn(f64) -> String) -> Self {
        let line = |t: u32| json!({ "t": t, "source": "metrics", "target": target, "body": body(t.into()) });
        self.0.extend((0..=30).map(line));
        self
    }

    pub fn failing(mut self, target: &str, seconds: impl IntoIterator<Item = u32>) -> Self {
        let line = |t| json!({ "t": t, "source": "metrics", "target": target, "error": "refused" });
        self.0.extend(seconds.into_iter().map(line));
        self
    }

    pub fn saying(mut self, target: &str, source: &str, body: impl ToString) -> Self {
        self.0.push(json!({ "t": 0, "source": source, "target": target, "body": body.to_string() }));
        self
    }

    /// With a line added to each scrape of `target`, made from its time.
    pub fn adding(mut self, target: &str, series: impl Fn(f64) -> String) -> Self {
        for line in self.0.iter_mut().filter(|line| line["target"] == target && line["source"] == "metrics") {
            let added = series(line["t"].as_f64().unwrap());
            line["body"] = format!("{}{added}\n", line["body"].as_str().unwrap()).into();
        }
        self
    }

    /// With a reading of an exporter at each second.
    pub fn exporting(mut self, target: &str, body: impl Fn(f64) -> String) -> Self {
        let line = |t: u32| json!({ "t": t, "source": "dcgm", "target": target, "body": body(t.into()) });
        self.0.extend((0..=30).map(line));
        self
    }

    pub fn sorted(mut self) -> Self {
        self.0.sort_by(|one, other| one["t"].as_f64().unwrap().total_cmp(&other["t"].as_f64().unwrap()));
        self
    }

    pub fn text(&self) -> String {
        self.0.iter().fold(format!("{HEADER}\n"), |text, line| text + &line.to_string() + "\n")
    }

    pub fn run(&self, command: &str) -> Run {
        let sandbox = Sandbox::new();
        sandbox.write("run.jsonl", self.text());
        let (name, flags) = command.split_once(' ').unwrap_or((command, ""));
        sandbox.run(&format!("{name} --from run.jsonl {flags}"))
    }

    pub fn report(&self) -> Value {
        self.run("diagnose --format json").success().json()
    }
}
