//! Scrapes and logs of other people's servers, which are kept beside the checkout.

use std::fs;
use std::path::PathBuf;

use crate::support::recording::Recording;
use crate::support::sandbox::{Sandbox, diagnose};
use crate::support::vllm::CAPPED;
use crate::support::{assert_near, shared};

/// The chosen files of a folder: none if it is absent, and otherwise at least one.
fn files(folder: &str, chosen: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let Some(folder) = shared(folder) else { return Vec::new() };
    let files: Vec<_> = (fs::read_dir(&folder).unwrap().map(Result::unwrap))
        .filter(|entry| chosen(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
    assert!(!files.is_empty(), "no such file in {}", folder.display());
    files
}

fn scrapes(prefixes: &[&str], suffix: &str) -> impl Iterator<Item = (PathBuf, String)> + use<> {
    let chosen =
        |name: &str| name.ends_with(suffix) && prefixes.iter().any(|prefix| name.starts_with(prefix));
    files("field/scrapes", chosen).into_iter().map(|file| (file.clone(), fs::read_to_string(file).unwrap()))
}

/// The sum of a metric's series, whatever prefix it has.
fn total(scrape: &str, metric: &str) -> f64 {
    let is_series = |line: &&str| {
        let name = line.split_once('{').map(|(name, _)| name.replace(':', "_"));
        name.is_some_and(|name| name.trim_start_matches("ray_") == format!("vllm_{metric}"))
    };
    let value = |line: &str| line.rsplit_once('}')?.1.split_whitespace().next()?.parse::<f64>().ok();
    scrape.lines().filter(is_series).map(|line| value(line).unwrap()).sum()
}

#[test]
fn each_vllm_scrape_gives_its_model_and_its_gauges() {
    for (file, scrape) in scrapes(&["vllm", "v0", "ray"], ".prom") {
        let report = diagnose(&Recording::of_scrapes(vec![scrape.clone(); 2]));
        let (measured, context) = (&report["measured"], format!("{}: {report:#}", file.display()));
        assert!(report["server"]["model"].is_string() && measured["kv_usage_share"].is_number(), "{context}");
        assert_eq!(measured["running_mean"], total(&scrape, "num_requests_running"), "{context}");
        assert_eq!(measured["output_tokens_per_s"], 0.0, "{context}");
    }
}

#[test]
fn a_pair_of_scrapes_gives_the_tokens_between_them() {
    for (file, before) in scrapes(&["vllm"], ".before.prom") {
        let after = fs::read_to_string(file.with_extension("").with_extension("after.prom")).unwrap();
        let growth = |metric| total(&after, metric) - total(&before, metric);
        let recording = Recording::of_scrapes([before.clone(), after.clone()]);
        let measured = &diagnose(&recording)["measured"];
        for (field, metric) in [
            ("output_tokens_per_s", "generation_tokens_total"),
            ("prompt_tokens_per_s", "prompt_tokens_total"),
        ] {
            assert_near(&measured[field], growth(metric) / recording.duration(), 1e-9);
        }
    }
}

#[test]
fn each_exporter_sample_gives_its_gpu() {
    for (file, sample) in scrapes(&["dcgm-"], ".prom") {
        let gpu = file.file_stem().unwrap().to_string_lossy().replace("dcgm-", "").to_uppercase();
        let report = diagnose(&CAPPED.recording().with("dcgm", sample));
        assert_eq!(report["server"]["gpu"], gpu);
        assert!(report["measured"]["gpu_busy_share"].is_number(), "{report:#}");
    }
}

#[test]
fn each_log_gives_its_model_and_its_layout() {
    for log in files("field/logs", |_| true) {
        let unnamed =
            CAPPED.recording().only(&["metrics"]).map_scrapes(|_, body| body.replace("model_name=", "app="));
        let sandbox = Sandbox::with(&unnamed.without_series("vllm:cache_config_info"));
        sandbox.link("vllm.log", &log);
        let report =
            sandbox.run("diagnose --from run.jsonl --server-log vllm.log --format json").success().json();
        assert!(report["server"]["model"].is_string(), "{}", log.display());
        assert_eq!(report["server"]["tensor_parallel_size"]["origin"], "log", "{}", log.display());
    }
}

#[test]
fn sglang_is_recognized() {
    for (_, scrape) in scrapes(&["sglang"], ".prom") {
        let report =
            Sandbox::with(&Recording::of_scrapes([scrape])).run("diagnose --from run.jsonl --format json");
        assert_eq!(report.success().json()["server"]["engine"], "SGLang");
    }
}
