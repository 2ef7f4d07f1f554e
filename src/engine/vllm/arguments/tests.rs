use super::*;
use crate::serving::hub_id;

fn read(command: &str) -> Option<Arguments> {
    Arguments::from_command(&shlex::split(command).unwrap())
}

fn serve(flags: &str) -> Arguments {
    read(&format!("vllm serve M {flags}")).unwrap()
}

#[test]
fn every_way_to_start_a_server_gives_its_model() {
    for command in [
        "vllm serve M",
        "/venv/bin/python3.11 /venv/bin/vllm serve --port 1 --enforce-eager M",
        "vllm serve --enable-chunked-prefill false --max-model-len=8k M --port 1",
        "vllm serve -tp 2 --model=M",
        "python -u -X utf8 -m vllm.entrypoints.openai.api_server --model M",
        "python3 vllm/entrypoints/openai/api_server.py --model M",
        "python -m vllm.entrypoints.cli.main serve M",
    ] {
        assert_eq!(read(command).unwrap().model(), Some("M"), "{command}");
    }
}

#[test]
fn other_programs_are_no_server() {
    for command in [
        "",
        "python",
        "vllm bench serve --model M",
        "sudo vllm serve M",
        "grep vllm serve",
        "python -c vllm serve",
        "python -m vllm.entrypoints.openai.run_batch -i a",
        "VLLM::EngineCore",
    ] {
        assert_eq!(read(command), None, "{command}");
    }
}

#[test]
fn spellings_agree() {
    for (written, flag, value) in [
        ("--max_num_seqs=64", Flag::MaxNumSeqs, "64"),
        ("--max-num-seqs 8 --max-num-se 64", Flag::MaxNumSeqs, "64"),
        ("--kv-cache-memory 20G", Flag::KvCacheMemoryBytes, "20G"),
        ("--device-memory-utilization 0.8 --device cuda", Flag::GpuMemoryUtilization, "0.8"),
        ("-tp=4", Flag::TensorParallelSize, "4"),
        ("--max-model-len -1", Flag::MaxModelLen, "-1"),
        ("-O0", Flag::OptimizationLevel, "0"),
        ("-O 1", Flag::OptimizationLevel, "1"),
        ("-O=3", Flag::OptimizationLevel, "3"),
        (r#"-O '{"level":3}'"#, Flag::CompilationConfig, r#"{"level":3}"#),
        ("-O.level=3", Flag::CompilationConfig, r#"{"level":3}"#),
        (
            "-cc.a.b_c NONE -cc.l+ x,y -cc.l+=z -cc '{}'",
            Flag::CompilationConfig,
            r#"{"a":{"b_c":"NONE"},"l":["x","y","z"]}"#,
        ),
        (
            "--spec-method mtp --spec-tokens 3",
            Flag::SpeculativeConfig,
            r#"{"method":"mtp","num_speculative_tokens":3}"#,
        ),
    ] {
        assert_eq!(serve(written).text(flag), Some(value), "{written}");
    }
}

#[test]
fn suffixes_scale_by_their_case() {
    let number = |text: &str| serve(&format!("--max-model-len {text}")).number(Flag::MaxModelLen);
    assert_eq!(
        ["8k", "8K", "25.6k", "2M", "0.9"].map(number),
        [8e3, 8192.0, 25600.0, 2_097_152.0, 0.9].map(Some)
    );
    assert_eq!(["auto", "-1", "inf", "8kb", "1e999"].map(number), [None; 5]);
}

#[test]
fn the_last_form_of_a_switch_wins() {
    let caching = |flags| serve(flags).switch(Flag::EnablePrefixCaching);
    assert_eq!(caching(""), None);
    assert_eq!(caching("--no-enable-prefix-caching --enable_prefix_caching"), Some(true));
    assert_eq!(caching("--enable-prefix-caching --no-enable-prefix"), Some(false));
    assert_eq!(serve("--enable-chunked-prefill=False").switch(Flag::EnableChunkedPrefill), Some(false));
}

#[test]
fn pooling_is_known_by_any_of_its_flags() {
    assert!(
        ["--runner pooling", "--task embed", "--convert classify"]
            .iter()
            .all(|flag| serve(flag).is_pooling())
    );
    assert!(!serve("--task generate").is_pooling());
}

#[test]
fn settings_hold_what_bears_on_speed() {
    let settings = serve(
        "--host ::1 --port 1 --api-key a b --served-model-name x y --disable-log-requests -tp 1 -q None \
         --max-model-len 8K --gpu-memory-utilization .90 --new-flag 1 2 --no-async-scheduling --enforce-eager",
    )
    .settings();
    let expected = [
        ("--async-scheduling", "off"),
        ("--enforce-eager", ""),
        ("--gpu-memory-utilization", "0.9"),
        ("--max-model-len", "8192"),
        ("--model", "M"),
        ("--new-flag", "1 2"),
    ];
    assert_eq!(settings, expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
}

#[test]
fn only_a_snapshot_folder_becomes_a_hub_id() {
    assert_eq!(hub_id("/hf/hub/models--Org--Name--v2/snapshots/0a1b/"), "Org/Name--v2");
    for label in ["Org/Name", "/models/snapshots/0a1b", "/hub/models--Org--Name", ""] {
        assert_eq!(hub_id(label), label);
    }
}
