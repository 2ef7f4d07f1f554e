//! A fix starts and does what it says: with the flags that must move beside it, or else not at all.

use serde_json::{Value, json};

use super::{Gpu, H100, SOUND, assert_fix, assert_no_flag_but};
use crate::support::assert_says;
use crate::support::recording::Recording;
use crate::support::sandbox::{Run, Sandbox, profile};
use crate::support::vllm::{CAPPED, Vllm};

const A100: Gpu = Gpu { name: "NVIDIA A100-SXM4-80GB", megahertz: 1410.0, watts: 300.0, ..H100 };
const SPARK: Gpu = Gpu { name: "NVIDIA GB10", megahertz: 2398.0, watts: 90.0, ..H100 };

fn with_cache(recording: Recording, labels: &str) -> Recording {
    recording
        .without_series("vllm:cache_config_info")
        .with_gauge(&format!("vllm:cache_config_info{{{labels}}}"), 1.0)
}

/// Sixteen of 64 clients fill the pool.
fn short_of_cache(model: &'static str, step_seconds: f64, flags: &str, labels: &str) -> Recording {
    let server = Vllm { model, seats: 16.0, clients: 64.0, step_seconds, ..SOUND };
    with_cache(
        server.started_with(flags),
        &format!(r#"block_size="16",kv_cache_size_tokens="10500",{labels}"#),
    )
    .without_series("vllm:kv_cache_usage_perc")
    .with_gauge("vllm:kv_cache_usage_perc", 0.99)
}

fn advises(report: &Value, flag: &str) -> bool {
    ["fix", "runner_up"].iter().any(|fix| report[fix]["flags"].to_string().contains(flag))
}

fn forecast(recording: &Recording, flags: &str) -> Run {
    Sandbox::with(recording).run(&format!("forecast --from run.jsonl -- {flags}"))
}

#[test]
fn an_fp8_cache_is_advised_only_where_a_backend_reads_it() {
    let on_ampere = |model, flags| short_of_cache(model, 0.03, flags, "").on(A100);
    let advised = |recording: Recording| advises(&recording.shows("kv-backlog"), "--kv-cache-dtype");
    assert!(advised(on_ampere(SOUND.model, "")));
    assert!(!advised(on_ampere("openai/gpt-oss-20b", "")));
    let triton = on_ampere(SOUND.model, "--attention-backend TRITON_ATTN");
    assert_says(forecast(&triton, "--kv-cache-dtype fp8").exits(2).stderr, "TRITON_ATTN");
    assert!(!advised(triton));
    assert_says(
        profile("ceiling --gpu a100-80g --model gpt-oss-20b --kv-cache-dtype fp8").exits(2).stderr,
        "FlashInfer",
    );
}

#[test]
fn a_fix_that_hangs_on_an_unread_gpu_is_named_and_not_advised() {
    let recording = short_of_cache("openai/gpt-oss-20b", 0.03, "", "");
    assert_fix(&recording.shows("kv-backlog"), &[]);
    let text = Sandbox::with(&recording).run("diagnose --from run.jsonl").stdout;
    assert_says(&text, "Not advised");
    assert_says(forecast(&recording, "--kv-cache-dtype fp8").success().stdout, "may not start");
}

#[test]
fn flags_are_refused_also_where_nothing_can_be_forecast() {
    let idle = Vllm { clients: 0.0, ..SOUND }.started_with("").on(H100);
    assert_says(forecast(&idle, "-tp 3").exits(2).stderr, "attention heads");
    assert_says(forecast(&idle, "--gpu-memory-utilization 0.2").exits(2).stderr, "no memory");
}

#[test]
fn unified_memory_is_never_all_taken() {
    const SHARE: &str = "--gpu-memory-utilization";
    let spark = |flags, labels| short_of_cache("Qwen/Qwen3-8B", 0.1, flags, labels).on(SPARK);
    let modest = spark("--gpu-memory-utilization 0.2", r#"gpu_memory_utilization="0.2""#);
    assert_fix(&modest.shows("kv-backlog"), &[(SHARE, Some("0.8"))]);
    assert_says(forecast(&modest, "--gpu-memory-utilization 0.95").exits(2).stderr, "the host");

    let fixed = spark("--kv-cache-memory-bytes 1548288000", r#"kv_cache_memory_bytes="1548288000""#);
    assert_fix(&fixed.shows("kv-backlog"), &[("--kv-cache-memory-bytes", None), (SHARE, Some("0.8"))]);
    let ample = spark("--gpu-memory-utilization 0.85", r#"gpu_memory_utilization="0.85""#);
    assert!(!advises(&ample.shows("kv-backlog"), SHARE));

    // Its 115 GiB of weights are under the 120 that a GB10 has, and over what the host can spare.
    let plan = profile("ceiling --gpu gb10 --model Qwen/Qwen3-235B-A22B --quantization awq --format json");
    assert_eq!(plan.success().json()["fits"], false);
}

#[test]
fn an_unlisted_gpu_has_unified_memory_by_its_name_or_for_want_of_a_total() {
    let advised_share = |name, total: &str| {
        let gpu = Gpu { name, ..SPARK };
        let memory = total.replace("{}", &format!(r#"{{gpu="0",modelName="{name}"}}"#));
        let labels = r#"gpu_memory_utilization="0.2""#;
        let recording = short_of_cache("Qwen/Qwen3-8B", 0.1, "--gpu-memory-utilization 0.2", labels)
            .of_version("0.20.0")
            .with_each_second("dcgm", |second| gpu.scrape(second) + &memory);
        recording.shows("kv-backlog")["fix"]["flags"][0]["to"].clone()
    };
    const TOTAL: &str = "DCGM_FI_DEV_FB_USED{} 20000\nDCGM_FI_DEV_FB_FREE{} 80000\n";
    assert_eq!(advised_share("AMD Radeon 8050S Graphics", TOTAL), "0.8");
    assert_eq!(advised_share("Orin (nvgpu)", ""), "0.8");
    assert_eq!(advised_share("NVIDIA X1", ""), "0.8");
    assert_eq!(advised_share("NVIDIA X1", TOTAL), "0.95");
}

#[test]
fn ceiling_refuses_types_that_vllm_refuses() {
    for (arguments, reason) in [
        ("--gpu t4 --model Qwen/Qwen3-4B --dtype bfloat16", "compute capability 8.0"),
        ("--gpu h100 --model Qwen/Qwen3-4B --kv-cache-dtype int8", "Try auto or fp8"),
        ("--gpu h100 --model Qwen/Qwen3-32B-AWQ --quantization gptq", "made with awq"),
    ] {
        assert_says(profile(&format!("ceiling {arguments}")).exits(2).stderr, reason);
    }
}

#[test]
fn more_seats_come_with_the_caps_above_them() {
    let fix = |flags| CAPPED.started_with(flags).of_version("0.35.0").on(H100).shows("concurrency-limit");
    let (active, all) = (("--max-num-active-seqs", Some("120")), ("--max-num-seqs", Some("120")));
    assert_fix(&fix("--max-num-seqs 16 --max-num-active-seqs 16"), &[active, all]);
    assert_fix(&fix("--max-num-seqs 32 --max-num-active-seqs 16"), &[active, all]);
    assert_fix(&fix("--max-num-seqs 128 --max-num-active-seqs 16"), &[active]);
    let budget = ("--max-num-batched-tokens", Some("2048"));
    assert_fix(&fix("--max-num-seqs 16 --max-num-batched-tokens 16"), &[budget, all]);
}

#[test]
fn seats_that_were_not_weighed_are_not_called_useless() {
    let hybrid = Vllm { model: "org/hybrid", ..CAPPED }.started_with("--max-num-seqs 16");
    let labels = r#"block_size="784",num_gpu_blocks="16",kv_cache_size_tokens="320000""#;
    assert_no_flag_but(&with_cache(hybrid, labels).shows("concurrency-limit"), "Mamba");

    let capped = Sandbox::with(&CAPPED.started_with("--max-num-seqs 16").on(H100));
    let barred = capped.run("diagnose --from run.jsonl --slo itl.mean<16.1ms").stdout;
    assert_says(&barred, "Not advised");
    assert!(!barred.contains("gain nothing"), "{barred}");
}

#[test]
fn a_single_seat_is_named_so() {
    let lone =
        Vllm { seats: 1.0, clients: 8.0, output_tokens: 50.0, ..CAPPED }.started_with("--max-num-seqs 1");
    assert_says(&lone.shows("concurrency-limit")["cause"]["evidence"], "waiting for the only seat");
}

#[test]
fn more_seats_come_with_their_graphs() {
    let capped = CAPPED.started_with("--max-num-seqs 16 --max-cudagraph-capture-size 16").on(H100);
    let report = capped.shows("concurrency-limit");
    assert_fix(&report, &[("--max-num-seqs", Some("120")), ("--max-cudagraph-capture-size", Some("120"))]);
    // With short steps, the seats alone lose a part of their gain to launches.
    let small = Vllm { model: "Qwen/Qwen3-4B", step_seconds: 0.005, prompt_tokens: 50.0, ..CAPPED };
    let small = small.started_with("--max-num-seqs 16 --max-cudagraph-capture-size 16").on(H100);
    let speed = |flags| {
        let run = Sandbox::with(&small).run(&format!("forecast --from run.jsonl --format json -- {flags}"));
        run.success().json()["output_tokens_per_s"]["mid"].as_f64().unwrap()
    };
    let (with, without) =
        (speed("--max-num-seqs 96 --max-cudagraph-capture-size 96"), speed("--max-num-seqs 96"));
    assert!(with > 1.25 * without, "{with} and {without}");

    let listed =
        CAPPED.started_with("--max-num-seqs 16 --cuda-graph-sizes 1 4 16").of_version("0.10.2").on(H100);
    assert_says(
        &listed.shows("concurrency-limit")["fix"]["command"],
        "--max-num-seqs 120 --cuda-graph-sizes 120",
    );
}

#[test]
fn a_hybrid_model_gets_no_more_seats_than_it_has_blocks() {
    let hybrid = |server: Vllm, flags| {
        let labels = r#"block_size="784",num_gpu_blocks="100",kv_cache_size_tokens="320000""#;
        with_cache(Vllm { model: "org/hybrid", ..server }.started_with(flags), labels)
    };
    let capped = hybrid(CAPPED, "--max-num-seqs 16");
    assert_fix(&capped.shows("concurrency-limit"), &[("--max-num-seqs", Some("100"))]);
    assert_says(forecast(&capped, "--max-num-seqs 128").exits(2).stderr, "Mamba");

    let eager =
        hybrid(Vllm { step_seconds: 0.022, ..SOUND }, "--enforce-eager").on(Gpu { busy: 0.59, ..H100 });
    assert_fix(&eager.shows("host-overhead"), &[("--enforce-eager", None), ("--max-num-seqs", Some("50"))]);
}

#[test]
fn api_servers_are_not_advised_where_they_fail_or_are_ignored() {
    let full = super::host::with_front_end(20.0, 1.0);
    let with = |variable| full.clone().with("process", json!({ "pid": 7, "environment": [[variable, "1"]] }));
    let module = ["python3", "-m", "vllm.entrypoints.openai.api_server", "--model", SOUND.model];
    for (recording, why) in [
        (with("VLLM_ALLOW_RUNTIME_LORA_UPDATING"), "only one API server"),
        (with("VLLM_USE_RUST_FRONTEND"), "Rust front end"),
        (
            full.clone().with("version", json!({ "version": "0.35.0", "rust_frontend_version": "0.1.0" })),
            "Rust front end",
        ),
        (full.clone().with("cmdline", json!(module)), "only `vllm serve`"),
    ] {
        assert_no_flag_but(&recording.shows("host-overhead"), why);
    }
}

#[test]
fn smaller_engines_come_with_what_they_need_to_start() {
    let l40s = Gpu { name: "NVIDIA L40S", count: 4, megahertz: 2520.0, watts: 150.0, ..H100 };
    let server = Vllm { clients: 64.0, step_seconds: 0.12, ..SOUND };
    let on_four = |flags| super::flags::with_pool(server, flags, 9e5).on(l40s);
    let command = |recording: Recording| recording.shows("interconnect-bound")["fix"]["command"].to_string();
    assert!(!command(on_four("-tp 4 --decode-context-parallel-size 4")).contains("context-parallel-size 4"));
    let updating = json!({ "pid": 7, "environment": [["VLLM_ALLOW_RUNTIME_LORA_UPDATING", "1"]] });
    assert_says(command(on_four("-tp 4").with("process", updating)), "--api-server-count 1");
    let on_two_nodes =
        super::flags::with_pool(Vllm { step_seconds: 0.06, ..server }, "-tp 4 --nnodes 2", 9e5);
    assert_no_flag_but(&on_two_nodes.on(l40s).shows("interconnect-bound"), "separate servers");
}
