use serde_json::json;

use crate::observe::Observation;
use crate::sample::Source;
use crate::serving::Severity::{self, Futile, Refused, Unsure};
use crate::serving::{Change, KvType, Scheduling};
use crate::testing::observe;
use crate::units::Tokens;

const DENSE: &str = "Qwen/Qwen3-8B";
const EXPERTS: &str = "Qwen/Qwen3-30B-A3B";

/// A server on an H100. `arguments` start with its model.
fn running(version: &str, arguments: &str) -> Observation {
    let command = shlex::split(&format!("sglang serve --model-path {arguments}")).unwrap();
    let scrape = "sglang:num_running_reqs 1\nsglang:max_total_num_tokens 300000\nsglang:page_size 64\n";
    let bodies = [
        (Source::ServerInfo, json!({ "version": version, "model_path": command[3] }).to_string()),
        (Source::Cmdline, json!(command).to_string()),
        (Source::Hints, json!({ "gpu": "H100 SXM" }).to_string()),
        (Source::Metrics, scrape.into()),
        (Source::Metrics, scrape.into()),
    ];
    observe((0..).zip(bodies).map(|(second, (source, body))| (second, source, body)))
}

fn severity(server: &Observation, flags: &str) -> Option<Severity> {
    let edits = server.setup.launch.parse_edits(&server.setup, shlex::split(flags).unwrap());
    server.facts().obstacle(&edits).map(|obstacle| obstacle.severity)
}

/// The arguments after the model with which `server` makes `changes`.
#[track_caller]
fn restart(server: &Observation, changes: &[Change]) -> String {
    let edits = server.facts().edits(changes);
    assert_eq!(server.facts().obstacle(&edits), None);
    server.setup.restart_command(&edits).unwrap().words[4..].join(" ")
}

#[test]
fn flags_are_taken_or_refused_as_sglang_does() {
    let server = running("1.0.1", DENSE);
    for (flags, expected) in [
        ("--kv-cache-dtype fp8_e4m3 --max-running-requests 64 --context-length 8k", None),
        ("--tp-size 2 --enable-mixed-chunk --chunked-prefill-size 2048", None),
        ("--kv-cache-dtype fp8", Some(Refused)),
        ("--max-running-requests 1k", Some(Refused)),
        ("--tp-size 3", Some(Refused)),
        ("--chunked-prefill-size 1000", Some(Refused)),
        ("--context-length 1M", Some(Refused)),
        ("--mem-fraction-static 0.1", Some(Refused)),
        ("--enable-hierarchical-cache --disable-radix-cache", Some(Refused)),
        ("--mem-fraction-static 0.99", Some(Unsure)),
        ("--tp-size 2 --ep-size 2", Some(Futile)),
        ("--enable-mixed-chunk --chunked-prefill-size -1", Some(Futile)),
    ] {
        assert_eq!(severity(&server, flags), expected, "{flags}");
    }
}

#[test]
fn a_flag_that_was_renamed_is_of_one_version() {
    let servers = ["0.5.10", "1.0.1"].map(|version| running(version, DENSE));
    let on_both = |flags| servers.each_ref().map(|server| severity(server, flags));
    assert_eq!(on_both("--cuda-graph-max-bs 64"), [None, Some(Refused)]);
    assert_eq!(on_both("--cuda-graph-max-bs-decode 64"), [Some(Refused), None]);
}

#[test]
fn engines_that_share_experts_are_spelled_by_version() {
    let spelled = |version| restart(&running(version, EXPERTS), &[Change::DataParallel(2)]);
    assert_eq!(spelled("1.0.1"), "--tp-size 2 --attn-dp-size 2");
    assert_eq!(spelled("0.5.10"), "--tp-size 2 --dp-size 2 --enable-dp-attention");
}

#[test]
fn one_engines_limits_are_multiplied_by_the_groups() {
    let server = running("1.0.1", &format!("{EXPERTS} --tp 4 --attn-dp-size 4"));
    let changes =
        [Change::Seats(Some(64.0)), Change::TokenBudget(Tokens(4096.0)), Change::KvType(KvType::Bits8)];
    assert!(
        restart(&server, &changes)
            .ends_with("--max-running-requests 256 --chunked-prefill-size 16384 --kv-cache-dtype fp8_e4m3")
    );
}

#[test]
fn a_smaller_reserve_scales_the_flag_in_force() {
    for (flags, expected) in
        [("", 0.5), ("--schedule-conservativeness 0.6", 0.3), ("--tp 2 --attn-dp-size 2", 0.5)]
    {
        let server = running("1.0.1", &format!("{EXPERTS} {flags}"));
        let present = server.setup.scheduling;
        let halved = Scheduling { reservation: present.reservation.map(|kept| kept.times(0.5)), ..present };
        let arguments = restart(&server, &[Change::Scheduling(halved)]);
        assert!(arguments.ends_with(&format!("--schedule-conservativeness {expected}")), "{arguments}");
    }
}

#[test]
fn naming_the_checkpoints_method_rules_marlin_out() {
    let is_ruled_out = |flags| running("1.0.1", &format!("Org/M-AWQ {flags}")).setup.slow_kernel.is_ruled_out;
    assert_eq!(
        ["", "--quantization awq_marlin", "--quantization awq"].map(is_ruled_out),
        [false, false, true]
    );
}
