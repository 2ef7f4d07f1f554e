//! Small recordings with the signature of a fault that operators have reported, and of its harmless twin.

mod agents;
mod cache;
mod flags;
mod host;
mod limits;
mod outages;
mod replicas;
mod scheduler;
mod slow_steps;
mod startup;

use serde_json::{Value, json};

use crate::support::assert_says;
use crate::support::recording::Recording;
use crate::support::sandbox::diagnose;
use crate::support::vllm::{CAPPED, Vllm};

/// Sixteen clients with room to spare, at the pace of a sound H100.
const SOUND: Vllm = Vllm { seats: 256.0, clients: 16.0, step_seconds: 0.014, output_tokens: 300.0, ..CAPPED };
const H100: Gpu =
    Gpu { name: "NVIDIA H100 80GB HBM3", count: 1, busy: 0.99, megahertz: 1980.0, watts: 450.0 };

/// As dcgm-exporter's default counters show it.
#[derive(Clone, Copy)]
struct Gpu {
    name: &'static str,
    count: u32,
    busy: f64,
    megahertz: f64,
    watts: f64,
}

impl Gpu {
    fn scrape(self, second: f64) -> String {
        let fields = [
            ("GPU_UTIL", self.busy * 100.0),
            ("SM_CLOCK", self.megahertz),
            ("POWER_USAGE", self.watts),
            ("TOTAL_ENERGY_CONSUMPTION", self.watts * second * 1e3),
        ];
        let of_gpu = |index| {
            fields.map(|(field, value)| {
                format!("DCGM_FI_DEV_{field}{{gpu=\"{index}\",modelName=\"{}\"}} {value}\n", self.name)
            })
        };
        (0..self.count).flat_map(of_gpu).collect()
    }
}

impl Recording {
    fn on(self, gpu: Gpu) -> Self {
        self.with_each_second("dcgm", |second| gpu.scrape(second))
    }

    fn of_version(self, version: &str) -> Self {
        self.with("version", json!({ "version": version }))
    }

    fn with_gauge(self, series: &str, value: f64) -> Self {
        self.with_series(series, |_| value)
    }

    fn with_rate(self, series: &str, per_second: f64) -> Self {
        self.with_series(series, |second| per_second * second)
    }

    /// Returns the report.
    #[track_caller]
    fn shows(&self, cause: &str) -> Value {
        let report = diagnose(self);
        assert_eq!(report["cause"]["id"], cause, "{report:#}");
        report
    }

    #[track_caller]
    fn raises_no_alarm(&self) {
        let report = diagnose(self);
        assert!(report["status"] == "healthy" || report["status"] == "tuning", "{report:#}");
    }
}

/// The fix is these flags with these values, where `None` removes one.
#[track_caller]
fn assert_fix(report: &Value, expected: &[(&str, Option<&str>)]) {
    let changes = report["fix"]["flags"].as_array().into_iter().flatten();
    let changes: Vec<_> =
        changes.map(|change| (change["name"].as_str().unwrap(), change["to"].as_str())).collect();
    assert_eq!(changes, expected, "{report:#}");
}

#[track_caller]
fn assert_no_flag_but(report: &Value, advice: &str) {
    assert_fix(report, &[]);
    assert_says(&report["advice"], advice);
}

#[test]
fn the_sound_server_raises_no_alarm() {
    SOUND.started_with("").on(H100).raises_no_alarm();
}
