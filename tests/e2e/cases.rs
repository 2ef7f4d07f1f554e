//! Recordings of servers whose cause is known, held against the answers in `cases.toml`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::support::recording::Recording;
use crate::support::sandbox::{Sandbox, profile};
use crate::support::shared;

/// The head of `cases.toml` explains the fields.
#[derive(Deserialize)]
struct Case {
    #[serde(skip)]
    name: String,
    #[serde(skip)]
    folder: PathBuf,
    status: Vec<String>,
    #[serde(default)]
    cause: Vec<String>,
    fix: Option<Vec<String>>,
    #[serde(default)]
    never: Vec<String>,
    #[serde(default)]
    remote: bool,
    #[serde(default)]
    after: BTreeMap<String, After>,
}

#[derive(Deserialize)]
struct After {
    delta: String,
}

fn cases_in(folder: &Path) -> impl Iterator<Item = Case> + use<> {
    let text = fs::read_to_string(folder.join("cases.toml")).unwrap();
    let cases: BTreeMap<String, Case> = toml::from_str(&text).unwrap();
    let folder = folder.to_owned();
    cases.into_iter().map(move |(name, case)| Case { name, folder: folder.clone(), ..case })
}

fn cases_of(folder: &str) -> impl Iterator<Item = Case> + use<> {
    cases_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))
}

/// With those that were built to fool the rules, and SGLang's.
fn cases() -> impl Iterator<Item = Case> {
    ["tests/cases", "tests/rig/cases", "tests/rig/cases/sglang"].into_iter().flat_map(cases_of)
}

impl Case {
    fn file(&self) -> PathBuf {
        self.folder.join(format!("{}.jsonl.zst", self.name))
    }

    fn assert_answers(&self, recording: &Recording) {
        self.assert_answers_in(&Sandbox::with(recording));
    }

    fn assert_answers_in_whole(&self) {
        let sandbox = Sandbox::new();
        sandbox.link("run.jsonl", &self.file());
        self.assert_answers_in(&sandbox);
    }

    fn assert_answers_in(&self, sandbox: &Sandbox) {
        let run = sandbox.run("check --from run.jsonl --format json");
        let report = run.json();
        let context = format!("{}: {report:#}", self.name);
        let is_one_of = |found: &Value, answers: &[String]| answers.iter().any(|answer| found == answer);

        // With no GPU in sight, a server near its ceiling looks like one with room to spare.
        let may_be_tuning = report["server"]["gpu"].is_null() && self.status == ["healthy"];
        let status = &report["status"];
        assert!(is_one_of(status, &self.status) || may_be_tuning && status == "tuning", "{context}");
        assert!(self.cause.is_empty() || is_one_of(&report["cause"]["id"], &self.cause), "{context}");

        let changes = report["fix"]["flags"].as_array().map_or(&[][..], Vec::as_slice);
        match self.fix.as_deref() {
            Some([]) => assert!(changes.is_empty(), "{context}"),
            Some(helpful) => assert!(
                changes.iter().any(|change| helpful.iter().any(|wanted| is_like(change, wanted))),
                "{context}"
            ),
            None => {}
        }
        let is_useless = |flag: &Value| flag == "--max-model-len" || is_one_of(flag, &self.never);
        assert!(changes.len() <= 2 && !changes.iter().any(|change| is_useless(&change["name"])), "{context}");

        let code = match self.status[0].as_str() {
            "bottleneck" => 1,
            "idle" => 3,
            _ => 0,
        };
        assert_eq!(run.code, Some(code), "{context}");
    }

    fn assert_verdicts(&self) {
        for (change, after) in &self.after {
            let sandbox = Sandbox::new();
            sandbox.link("before", &self.file());
            sandbox.link("after", &self.folder.join(format!("{}.{change}.jsonl.zst", self.name)));
            let delta = sandbox.run("compare before after --format json").success().json();
            assert_eq!(delta["verdict"], after.delta, "{}.{change}: {delta:#}", self.name);
        }
    }
}

/// `wanted` is `FLAG>N`, `FLAG<N`, `FLAG=START` or, for a removal, `FLAG!`.
fn is_like(change: &Value, wanted: &str) -> bool {
    let (flag, condition) = wanted.split_at(wanted.find(['<', '>', '=', '!']).unwrap());
    let number = |text: &str| text.parse::<f64>().unwrap();
    change["name"] == flag
        && match (condition.split_at(1), change["to"].as_str()) {
            (("!", _), None) => true,
            (("=", start), Some(to)) => to.starts_with(start),
            ((">", bound), Some(to)) => number(to) > number(bound),
            (("<", bound), Some(to)) => number(to) < number(bound),
            _ => false,
        }
}

#[test]
fn each_report_reads_as_approved_and_fits_80_columns() {
    for Case { name, .. } in cases_of("tests/cases") {
        let report = profile(&format!("diagnose --from cases/{name}.jsonl.zst")).success().stdout;
        assert!(report.lines().all(|line| line.chars().count() <= 80), "{name}:\n{report}");
        insta::assert_snapshot!(name, report);
    }
}

#[test]
fn a_whole_recording_gives_the_cause_the_fix_and_the_exit_code() {
    cases().for_each(|case| case.assert_answers_in_whole());
}

#[test]
fn thirty_seconds_are_enough() {
    for case in cases() {
        case.assert_answers(&Recording::open(&case.file()).first_seconds(30.0));
    }
}

#[test]
fn the_endpoints_alone_are_enough() {
    for case in cases().filter(|case| case.remote) {
        let remote = Recording::open(&case.file()).only(&["metrics", "version", "models", "server_info"]);
        case.assert_answers(&remote);
        case.assert_answers(&remote.first_seconds(30.0));
    }
}

#[test]
fn each_change_gets_its_verdict() {
    cases().for_each(|case| case.assert_verdicts());
}

#[test]
fn servers_on_real_gpus_are_judged_as_rightly() {
    let Some(folder) = shared("cases") else { return };
    let real: Vec<_> = cases_in(&folder).filter(|case| case.name.starts_with("real-")).collect();
    assert!(!real.is_empty());
    for case in real {
        case.assert_answers_in_whole();
        case.assert_verdicts();
    }
}
