//! Steps that are far too slow, each usual cause of them, and the line that says whether a speed is normal.

use serde_json::{Value, json};

use super::flags::{speculating, with_pool};
use super::{Gpu, H100, SOUND, assert_fix, assert_no_flag_but};
use crate::support::assert_says;
use crate::support::recording::Recording;
use crate::support::sandbox::{Sandbox, diagnose};
use crate::support::vllm::{self, CAPPED, Vllm};

/// A lone request on an H100 gets a token in about 12 ms.
fn lone(step_seconds: f64) -> Vllm {
    Vllm { clients: 1.0, step_seconds, ..SOUND }
}

impl Recording {
    fn on_unread(self, gpu: &str) -> Self {
        self.with("hints", json!({ "gpu": gpu }))
    }
}

fn on_h100(server: Vllm, flags: &str) -> Recording {
    server.started_with(flags).on_unread("H100 SXM")
}

#[track_caller]
fn assert_blames(report: &Value, words: &str) {
    assert_says(&report["cause"]["evidence"], words);
    assert_eq!(report["trace_capture"], Value::Null);
}

#[test]
fn with_no_suspect_it_says_so_and_points_to_a_trace() {
    for clients in [1.0, 3.0, 64.0] {
        let report = on_h100(Vllm { clients, ..lone(0.12) }, "").shows("slow-steps");
        assert_says(&report["cause"]["evidence"], "None of the usual causes");
        assert_no_flag_but(&report, "trace");
        assert_says(&report["trace_capture"]["start_with"], "profiler");
        assert_eq!(report["speed"]["is_normal"], false);
        assert!(report["ceiling"]["time_shares"]["remainder"].as_f64() > Some(0.7), "{report:#}");
    }
}

#[test]
fn what_some_well_run_servers_take_is_a_fault_only_with_a_suspect() {
    on_h100(lone(0.03), "").raises_no_alarm();
    assert_says(&diagnose(&on_h100(lone(0.03), ""))["speed"]["summary"], "slow:");
    for suspect in ["--enable-lora", "--enforce-eager", "--dtype float32", "--load-format gguf"] {
        on_h100(lone(0.014), suspect).raises_no_alarm();
    }
    on_h100(lone(0.03), "--enable-lora").shows("slow-steps");
    // A GPU that is always busy does not wait for its kernels to be launched.
    lone(0.03).started_with("--enforce-eager").on(H100).raises_no_alarm();
}

#[test]
fn the_fixed_costs_of_a_small_or_sparse_model_are_no_fault() {
    // Each is over eight times its floor.
    for (model, step) in [("Qwen/Qwen3-0.6B", 0.007), ("Qwen/Qwen3-30B-A3B-GPTQ-Int4", 0.009)] {
        let recording = on_h100(Vllm { model, ..lone(step) }, "");
        assert!(diagnose(&recording)["ceiling"]["itl_floor_s"].as_f64().unwrap() < step / 8.0);
        recording.raises_no_alarm();
        on_h100(Vllm { model, ..lone(0.05) }, "").shows("slow-steps");
    }
}

#[test]
fn a_suspect_that_a_flag_removes_gets_that_fix() {
    for (flags, words, fix) in [
        ("--enforce-eager", "eager mode", ("--enforce-eager", None)),
        ("-O0", "eager mode", ("--optimization-level", None)),
        ("--dtype=float", "float32", ("--dtype", Some("auto"))),
    ] {
        let report = on_h100(lone(0.055), flags).shows("slow-steps");
        assert_blames(&report, words);
        assert_fix(&report, &[fix]);
    }
}

#[test]
fn any_other_suspect_gets_its_advice() {
    for (flags, words, advice) in [
        ("--enable-lora", "LoRA is on", "Merge the adapter"),
        ("-tp 2 --nnodes 2", "spans nodes", "RDMA"),
        ("--quantization gguf", "GGUF", "AWQ"),
        ("-cc.cudagraph_mode=none", "eager mode", "cudagraph_mode"),
    ] {
        let report = on_h100(lone(0.2), flags).shows("slow-steps");
        assert_blames(&report, words);
        assert_no_flag_but(&report, advice);
    }
    let sparks = lone(1.0).started_with("-tp 2").on_unread("GB10");
    assert_blames(&sparks.shows("slow-steps"), "spans nodes");
    let adapters =
        r#"vllm:lora_requests_info{max_lora="1",running_lora_adapters="a",waiting_lora_adapters=""}"#;
    let remote = lone(0.2).recording().with_gauge(adapters, 1.0).on_unread("H100 SXM");
    assert_blames(&remote.shows("slow-steps"), "LoRA is on");
}

#[test]
fn suspects_show_in_the_start_up_log() {
    let arguments = |fields| format!("non-default args: {{'model_tag': '{}', {fields}}}", vllm::MODEL);
    let engine = |fields| format!("Initializing a V1 LLM engine (v0.35.0) with config: {fields}, seed=0");
    for (line, words) in [
        (arguments("'enable_lora': True"), "LoRA is on"),
        (arguments("'tensor_parallel_size': 4, 'nnodes': 2"), "spans nodes"),
        (arguments("'max_cudagraph_capture_size': 2"), "capture size"),
        (arguments("'compilation_config': {'cudagraph_capture_sizes': [1, 2]}"), "capture size"),
        (arguments("'compilation_config': {'cudagraph_mode': <CUDAGraphMode.NONE: 0>}"), "eager mode"),
        (engine("dtype=torch.float32"), "float32"),
        (engine("enforce_eager=True"), "eager mode"),
        (engine("quantization=gguf"), "GGUF"),
        ("Custom allreduce is disabled because this process group spans across nodes.".into(), "spans nodes"),
        (
            "tensor_parallel_size=4 is bigger than a reserved number of GPUs (2 GPUs) in a node".into(),
            "spans nodes",
        ),
    ] {
        let log = format!("INFO 01-02 03:04:05 [utils.py:2] {line}");
        let recording = Vllm { clients: 3.0, ..lone(0.3) }.recording().with("server_log", log);
        assert_blames(&recording.on_unread("H100 SXM").shows("slow-steps"), words);
    }
}

#[test]
fn of_several_suspects_one_leads_and_the_others_are_named() {
    let report = on_h100(lone(0.3), "--enforce-eager --enable-lora --dtype float32").shows("slow-steps");
    assert_fix(&report, &[("--dtype", Some("auto"))]);
    assert_blames(&report, "Also suspect: LoRA, eager mode.");
}

/// Six streams with six drafts each, of which two are accepted.
fn six_drafting(flags: &str, step: f64) -> Recording {
    let speculation = r#"--speculative-config '{"method":"mtp","num_speculative_tokens":6}'"#;
    speculating(6.0, &format!("--max-num-seqs 6 {speculation} {flags}"), step, 6.0, 3.0)
}

#[test]
fn drafts_take_a_batch_past_the_graphs() {
    const LARGEST: &str = "--max-cudagraph-capture-size";
    // vLLM captures multiples of 8, so 42 gives 40.
    for (flags, changed) in [
        ("--max-cudagraph-capture-size 42", LARGEST),
        ("--cudagraph-capture-sizes 7 14 28", LARGEST),
        (r#"-cc '{"cudagraph_capture_sizes":[7,14,28]}'"#, "--compilation-config"),
        ("-cc.max_cudagraph_capture_size=32", "--compilation-config"),
    ] {
        for step in [0.045, 0.2] {
            let report = six_drafting(flags, step).on_unread("H100 SXM").shows("slow-steps");
            assert_blames(&report, "6 requests, 42 tokens with the drafts, is past the capture size");
            assert_eq!(report["fix"]["flags"][0]["name"], changed);
            assert_says(&report["fix"]["command"], "--speculative-config");
        }
    }
    let captured = six_drafting("--max-cudagraph-capture-size 56", 0.2).on_unread("H100 SXM");
    assert_no_flag_but(&captured.shows("slow-steps"), "A slow drafter would look the same");

    let seen_idle = six_drafting("--max-cudagraph-capture-size 42", 0.06).on(Gpu { busy: 0.3, ..H100 });
    assert_fix(&seen_idle.shows("host-overhead"), &[(LARGEST, Some("56"))]);
}

#[test]
fn an_idle_gpu_does_not_hide_a_suspect() {
    let idling = |flags| lone(0.1).started_with(flags).on(Gpu { busy: 0.3, ..H100 });
    assert_blames(&idling("--enable-lora").shows("slow-steps"), "LoRA is on");
    idling("").shows("host-overhead");
}

#[test]
fn a_fix_for_slow_steps_goes_before_one_for_their_queue() {
    let report = on_h100(Vllm { step_seconds: 0.2, ..CAPPED }, "--max-num-seqs 16 --dtype float32");
    assert_eq!(report.shows("slow-steps")["held"][0]["id"], "concurrency-limit");
}

#[test]
fn unexplained_time_is_not_the_links() {
    let a40 = Gpu { name: "NVIDIA A40", count: 4, megahertz: 1740.0, watts: 200.0, ..H100 };
    let on_four = |step_seconds| {
        let model = "Qwen/Qwen2.5-7B-Instruct";
        with_pool(Vllm { model, clients: 24.0, step_seconds, ..SOUND }, "-tp 4", 2e6).on(a40)
    };
    on_four(0.035).raises_no_alarm();
    assert_no_flag_but(&on_four(0.2).shows("slow-steps"), "A slow link would look the same");
}

#[test]
fn what_is_unread_is_taken_to_be_the_slowest_that_it_can_be() {
    let alias = |step| Vllm { model: "org/alias", ..lone(step) };
    let cases: [(&dyn Fn(f64) -> Recording, _, _, _); 3] = [
        (&|step| lone(step).started_with(""), 0.15, "on any GPU that holds this model", "--gpu would tell"),
        (&|step| on_h100(alias(step), ""), 0.04, "even with the largest model", "--model would tell"),
        (
            &|step| alias(step).recording(),
            0.6,
            "with any model that fits",
            "--gpu, --model and --command would",
        ),
    ];
    for (recording, possible, scope, would_tell) in cases {
        recording(possible).raises_no_alarm();
        let speed = &diagnose(&recording(possible))["speed"];
        assert_eq!((&speed["is_normal"], &speed["well_run_tokens_per_s"]), (&Value::Null, &Value::Null));
        assert_says(&speed["summary"], would_tell);
        let report = recording(2.5).shows("slow-steps");
        assert_says(&report["cause"]["evidence"], scope);
        assert_says(&report["speed"]["summary"], "0.4 tok/s a request · slow");
    }
}

/// One client, whose prompts of 1,000 tokens take `prefill` and whose 100 tokens take `step` each.
fn prompting(model: &'static str, flags: &str, prefill: f64, step: f64) -> Recording {
    let life = prefill + 99.0 * step;
    let server = Vllm { model, prompt_tokens: 1000.0, output_tokens: 100.0, ..lone(life / 100.0) };
    (server.started_with(flags).with_rate("vllm:inter_token_latency_seconds_sum", 99.0 * step / life))
        .with_rate("vllm:time_to_first_token_seconds_sum", prefill / life)
        .with_rate("vllm:request_prefill_time_seconds_sum", prefill / life)
}

#[test]
fn slow_prompts_count_too() {
    for file in ["/models/a-q4.gguf", "org/a-GGUF:Q4_K_M"] {
        let gguf = |prefill| prompting(file, "--enforce-eager", prefill, 0.03).on_unread("RTX 4060 Ti");
        let report = gguf(3.0).shows("slow-steps");
        assert_blames(&report, "A prompt of 1,000 tokens takes 3.00 s");
        assert_no_flag_but(&report, "GGUF");
        gguf(0.7).raises_no_alarm();
    }
    let plain = |prefill| prompting(vllm::MODEL, "", prefill, 0.013).on_unread("H100 SXM");
    assert_no_flag_but(&plain(1.0).shows("slow-steps"), "trace");
    plain(0.3).raises_no_alarm();
}

#[test]
fn one_slow_spell_is_not_slow_steps() {
    let spell = vllm::record(|second| lone(if second < 27 { 1.0 } else { 0.012 }));
    let report =
        diagnose(&spell.with("cmdline", json!(["vllm", "serve", vllm::MODEL])).on_unread("H100 SXM"));
    assert_eq!(report["speed"]["is_normal"], false);
    assert_ne!(report["cause"]["id"], "slow-steps");
}

#[test]
fn a_burst_is_held_to_its_own_batch() {
    let crowd = Vllm { seats: 512.0, clients: 500.0, step_seconds: 0.09, ..SOUND };
    let burst = vllm::record_for(100, |second| if second > 97 { crowd } else { lone(0.012) });
    let report =
        diagnose(&burst.with("cmdline", json!(["vllm", "serve", vllm::MODEL])).on_unread("H100 SXM"));
    assert_eq!(report["speed"]["is_normal"], true, "{report:#}");
}

#[test]
fn a_known_model_in_an_unknown_format_is_held_to_eight_bits() {
    for method in ["gguf", "bitsandbytes"] {
        let at = |step| on_h100(lone(step), &format!("--quantization {method}"));
        assert_says(&at(0.04).shows("slow-steps")["cause"]["evidence"], "with 8-bit weights");
        at(0.01).raises_no_alarm();
    }
}

#[test]
fn a_prompt_that_has_not_ended_is_not_slow_steps() {
    let stalled = on_h100(Vllm { clients: 2.0, ..lone(1.0) }, "").with_gauge("vllm:prompt_tokens_total", 0.0);
    stalled.shows("slow-steps");
    let filling = stalled.with_series("vllm:kv_cache_usage_perc", |second| 0.01 + 0.02 * second);
    assert_ne!(diagnose(&filling)["cause"]["id"], "slow-steps");
}

#[test]
fn every_format_says_whether_the_speed_is_normal() {
    let recording = on_h100(lone(0.0125), "");
    let speed = &diagnose(&recording)["speed"];
    let range = |end| speed["well_run_tokens_per_s"][end].as_f64().unwrap();
    assert!(range("low") < 80.0 && 80.0 < range("high") && range("high") < 3.0 * range("low"), "{speed}");
    assert_eq!(speed["is_normal"], true);
    for command in ["diagnose", "check"] {
        for format in ["text", "markdown", "html"] {
            let run = Sandbox::with(&recording).run(&format!("{command} --from run.jsonl --format {format}"));
            assert_says(&run.stdout, "80 tok/s a request");
            assert_says(&run.stdout, "normal: a well-run server gives");
        }
    }
}
