//! Recordings, read, edited and written by the format's description and not by the code under test.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;

use super::server::{Reply, Request};

pub const HEADER: &str = r#"{"format": "profile-recording", "version": 1}"#;

/// The file of a recording in `tests/cases`.
pub fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/cases/{name}.jsonl.zst"))
}

#[derive(Clone, Default)]
pub struct Recording {
    lines: Vec<Line>,
}

#[derive(Clone, Deserialize)]
struct Line {
    t: f64,
    source: String,
    body: Option<String>,
    #[serde(skip)]
    text: String,
}

impl Recording {
    pub fn open(path: &Path) -> Self {
        let mut bytes = fs::read(path).unwrap();
        if path.extension().is_some_and(|extension| extension == "zst") {
            bytes = zstd::decode_all(bytes.as_slice()).unwrap();
        }
        let text = String::from_utf8(bytes).unwrap();
        Self { lines: text.lines().skip(1).map(Line::parse).collect() }
    }

    /// One scrape a second.
    pub fn of_scrapes(scrapes: impl IntoIterator<Item = String>) -> Self {
        let line = |(body, second)| Line::new(f64::from(second), "metrics", body);
        Self { lines: scrapes.into_iter().zip(0_u32..).map(line).collect() }
    }

    /// With `body` as the only sample of `source`.
    pub fn with(mut self, source: &str, body: impl ToString) -> Self {
        self.lines.retain(|line| line.source != source);
        self.lines.insert(0, Line::new(self.start(), source, body.to_string()));
        self
    }

    /// With a sample of `source` beside each scrape, made from the seconds since the first.
    pub fn with_each_second(mut self, source: &str, body: impl Fn(f64) -> String) -> Self {
        let start = self.start();
        let beside = |line: Line| {
            let sample = (line.source == "metrics").then(|| Line::new(line.t, source, body(line.t - start)));
            [Some(line), sample].into_iter().flatten()
        };
        self.lines = self.lines.into_iter().flat_map(beside).collect();
        self
    }

    /// With `series`, labels included, in each scrape, in place of any that starts so.
    pub fn with_series(self, series: &str, value: impl Fn(f64) -> f64) -> Self {
        let engine =
            if series.starts_with("vllm:") && !series.contains('{') { r#"{engine="0"}"# } else { "" };
        self.without_series(series)
            .map_scrapes(|second, body| format!("{body}{series}{engine} {}\n", value(second)))
    }

    pub fn without_series(self, start: &str) -> Self {
        self.map_scrapes(|_, body| {
            body.split_inclusive('\n').filter(|line| !line.starts_with(start)).collect()
        })
    }

    pub fn map_scrapes(mut self, edit: impl Fn(f64, &str) -> String) -> Self {
        let start = self.start();
        for line in self.lines.iter_mut().filter(|line| line.source == "metrics") {
            *line = Line::new(line.t, "metrics", edit(line.t - start, line.body.as_ref().unwrap()));
        }
        self
    }

    pub fn only(mut self, sources: &[&str]) -> Self {
        self.lines.retain(|line| sources.contains(&line.source.as_str()));
        self
    }

    pub fn first_seconds(mut self, seconds: f64) -> Self {
        let end = self.start() + seconds + 0.5;
        self.lines.retain(|line| line.t <= end);
        self
    }

    pub fn bodies(&self, source: &str) -> impl Iterator<Item = &str> {
        self.lines.iter().filter(move |line| line.source == source).filter_map(|line| line.body.as_deref())
    }

    /// The seconds from the first scrape to the last.
    pub fn duration(&self) -> f64 {
        self.lines.iter().rfind(|line| line.source == "metrics").unwrap().t - self.start()
    }

    pub fn text(&self) -> String {
        let lines = self.lines.iter().map(|line| format!("{}\n", line.text));
        format!("{HEADER}\n{}", lines.collect::<String>())
    }

    /// Answers as the recorded server did, a scrape for each request. Its exporter is under `/dcgm`.
    pub fn answer(&self, request: &Request) -> Reply {
        let source = match request.path.as_str() {
            "/metrics" => "metrics",
            "/version" => "version",
            "/v1/models" => "models",
            "/dcgm/metrics" => "dcgm",
            _ => return Reply::Status(404),
        };
        let body = self.bodies(source).take(request.turn + 1).last();
        body.map_or(Reply::Status(404), |body| Reply::Body(body.to_owned()))
    }

    fn start(&self) -> f64 {
        self.lines.iter().find(|line| line.source == "metrics").map_or(0.0, |line| line.t)
    }
}

impl Line {
    fn new(t: f64, source: &str, body: String) -> Self {
        Self::parse(&json!({ "t": t, "source": source, "target": "recorded:8000", "body": body }).to_string())
    }

    fn parse(text: &str) -> Self {
        Self { text: text.to_owned(), ..serde_json::from_str(text).unwrap() }
    }
}
