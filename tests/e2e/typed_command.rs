//! `--command`: the server's command line, where it cannot be read.

use serde_json::Value;

use crate::support::assert_says;
use crate::support::recording::Recording;
use crate::support::sandbox::{Run, Sandbox};
use crate::support::vllm::CAPPED;

const START: &str = "vllm serve Qwen/Qwen3-14B --max-num-seqs 16";

fn run(sandbox: &Sandbox, arguments: &str, command: &str) -> Run {
    Run::of(sandbox.command(arguments).args(["--command", command]))
}

fn diagnose(recording: &Recording, command: &str) -> Value {
    run(&Sandbox::with(recording), "diagnose --from run.jsonl --format json", command).success().json()
}

#[test]
fn it_gives_the_flags_and_the_restart_command() {
    let report = diagnose(&CAPPED.recording(), &format!("{START} \\\n  -tp 2"));
    assert_eq!(report["server"]["tensor_parallel_size"]["value"], 2);
    let seats = report["fix"]["flags"][0]["to"].as_str().unwrap();
    assert_says(&report["fix"]["command"], &format!("Qwen/Qwen3-14B --max-num-seqs {seats} -tp 2"));
}

#[test]
fn no_restart_command_is_printed_that_would_lack_what_stood_before_vllm() {
    let report = diagnose(&CAPPED.recording(), &format!("CUDA_VISIBLE_DEVICES=3 {START}"));
    assert_eq!(report["fix"]["flags"][0]["from"], "16");
    assert!(report["fix"]["command"].is_null(), "{report}");
}

#[test]
fn it_yields_to_what_was_read() {
    let report = diagnose(&CAPPED.started_with("--max-num-seqs 16"), "nohup vllm serve m --max-num-seqs 99");
    assert_says(&report["notes"], "the server's own command line was read");
    assert!(report["fix"]["flags"][0]["from"] == "16" && report["fix"]["command"].is_string(), "{report}");
    let report = diagnose(&CAPPED.recording(), "vllm serve Qwen/Qwen3-32B --max-num-seqs 16");
    assert_says(&report["notes"], "it starts another model than Qwen/Qwen3-14B");
    assert!(report["fix"]["command"].is_null(), "{report}");
}

#[test]
fn its_secrets_reach_no_report_and_no_error() {
    let sandbox = Sandbox::with(&CAPPED.recording());
    let secrets =
        r#"--api-key hunter2 hunter2-b --hf-token=hunter2 --additional-config '{"password": "hunter2"}'"#;
    for format in ["text", "json", "markdown", "html"] {
        let arguments = format!("diagnose --from run.jsonl -v --format {format}");
        let report = run(&sandbox, &arguments, &format!("{START} {secrets}")).success();
        assert!(
            report.stdout.contains("VLLM_API_KEY") && !format!("{report:?}").contains("hunter2"),
            "{report:#?}"
        );
    }
    for (command, reason) in [
        (secrets, "it starts no server"),
        ("docker run -e HF_TOKEN=hunter2 my/image --model m", "a container's arguments"),
        ("vllm serve m --api-key 'hunter2", "a quote in it is not closed"),
        ("vllm serve m --api-key hunter2 --max-num-seqs $N", "--max-num-seqs has a shell variable"),
    ] {
        for arguments in ["diagnose --from run.jsonl", "compare run.jsonl run.jsonl"] {
            let refusal = run(&sandbox, arguments, command).exits(2).stderr;
            assert!(refusal.contains(reason) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}

#[test]
fn a_recording_keeps_it_without_its_secrets() {
    let ((server, _live), sandbox) = (CAPPED.serve(), Sandbox::new());
    let arguments =
        format!("diagnose --url {} --duration 5s --record run.jsonl --format json", server.address());
    let live = run(&sandbox, &arguments, &format!("HF_TOKEN=hunter2 {START} --api-key hunter2")).success();
    let recorded = sandbox.read("run.jsonl");
    assert!(recorded.contains("--max-num-seqs") && !recorded.contains("hunter2"));
    assert_eq!(live.stdout, sandbox.run("diagnose --from run.jsonl --format json").stdout);
}
