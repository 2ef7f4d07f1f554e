//! Keys, tokens and passwords reach no report, wherever they were read.
//!
//! Those of a live server's process, log and gateway are in `local_server`, `live`, `settings` and `gateways`.

use serde_json::json;

use crate::support::assert_says;
use crate::support::sandbox::{Run, Sandbox};
use crate::support::scene::Scene;
use crate::support::vllm::{CAPPED, MENDED, Vllm};

const FORMATS: [&str; 4] = ["text", "json", "markdown", "html"];
/// A password, a signed link, and a token of Hugging Face's length.
const NAME: &str =
    "s3://me:hunter2@store/model?X-Amz-Signature=hunter2&a=hf_hunter2xxxxxxxxxxxxxxxxxxxxxxxxxxx";

#[track_caller]
fn assert_no_secret(run: &Run, context: &str) {
    assert!(!run.stdout.contains("hunter2") && !run.stderr.contains("hunter2"), "{context}: {run:#?}");
}

#[test]
fn a_secret_in_a_name_is_left_out_and_the_name_is_not() {
    let scene = Scene::new(NAME, "place");
    for (command, run) in FORMATS.into_iter().flat_map(|format| scene.reports(format)) {
        assert_no_secret(&run, command);
    }
    assert_says(scene.run("diagnose --from capped").stdout, "@store/model");
}

#[test]
fn another_tools_recording_may_hold_what_ours_would_not() {
    let sandbox = Sandbox::new();
    let write = |file, vllm: Vllm| {
        let flags = format!(
            r#"--max-num-seqs {0} --api-key hunter2 hunter2-b --hf-token=hunter2 --otlp-traces-endpoint
               https://me:hunter2@{0} --model-loader-extra-config '{{"password": "hunter2", "n": {0}}}'"#,
            vllm.seats
        );
        let log = format!("non-default args: {{'loader': {{'token': 'hunter2', 'n': {}}}}}", vllm.seats);
        let info = json!({ "vllm_config": { "speculative_config": { "model": format!("{NAME}{file}") } } });
        let process = json!({ "pid": 7, "environment": [["HF_TOKEN", "hunter2"], ["OTHER", "hunter2"]] });
        sandbox.write(file, vllm.started_with(&flags).with("process", process).text());
        sandbox.write(&format!("{file}.log"), vllm.recording().with("server_log", log).text());
        sandbox.write(&format!("{file}.info"), vllm.recording().with("server_info", info).text());
    };
    write("capped", CAPPED);
    write("mended", MENDED);
    for command in [
        "diagnose --from capped -v",
        "compare mended capped",
        "compare mended.log capped.log",
        "compare mended.info capped.info",
        "forecast --from capped -- --api-key hunter2 --model-loader-extra-config.password hunter2",
    ] {
        for format in FORMATS {
            let run = sandbox.run(&command.replacen(' ', &format!(" --format {format} "), 1)).success();
            assert_no_secret(&run, command);
        }
    }
    // The way back needs them as much as the fix did.
    assert_says(sandbox.run("compare mended capped").stdout, "First export HF_TOKEN and VLLM_API_KEY");
}
