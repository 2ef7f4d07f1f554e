//! Flags that cost more than they give: speculation, offloading, a forced kernel and tensor parallelism.

use super::{Gpu, H100, SOUND, assert_fix, assert_no_flag_but};
use crate::support::assert_says;
use crate::support::recording::Recording;
use crate::support::sandbox::diagnose;
use crate::support::vllm::Vllm;

const SPECULATION: &str = r#"--speculative-config '{"method":"mtp"}'"#;
const A100: Gpu = Gpu { name: "NVIDIA A100-SXM4-40GB", megahertz: 1410.0, watts: 250.0, ..H100 };

/// Streams whose steps take `step`, and give each of them `tokens` tokens from `drafts` drafts.
pub fn speculating(clients: f64, flags: &str, step: f64, drafts: f64, tokens: f64) -> Recording {
    let (streams, steps) = (Vllm { clients, step_seconds: step / tokens, ..SOUND }, clients / step);
    (streams.started_with(flags).with_rate("vllm:inter_token_latency_seconds_count", steps))
        .with_rate("vllm:spec_decode_num_draft_tokens_total", drafts * steps)
        .with_rate("vllm:spec_decode_num_accepted_tokens_total", (tokens - 1.0) * steps)
}

fn one_stream(flags: &str, step: f64, drafts: f64, tokens: f64) -> Recording {
    speculating(1.0, flags, step, drafts, tokens).on(H100)
}

/// With the pool that several GPUs have between them.
pub fn with_pool(server: Vllm, flags: &str, tokens: f64) -> Recording {
    let config = format!(r#"vllm:cache_config_info{{block_size="16",kv_cache_size_tokens="{tokens}"}}"#);
    let held = server.clients * (server.prompt_tokens + server.output_tokens / 2.0);
    (server.started_with(flags).without_series("vllm:cache_config_info").with_gauge(&config, 1.0))
        .with_gauge("vllm:kv_cache_usage_perc", held / tokens)
}

#[test]
fn speculation_with_good_acceptance_and_a_slow_drafter() {
    // A plain step is 12 ms. These are 2.6 and 7 times that, as reported, and what a sound drafter takes.
    let report = one_stream(SPECULATION, 0.031, 1.0, 1.75).shows("speculation-waste");
    assert_eq!(report["cause"]["confidence"], "low");
    assert_fix(&report, &[("--speculative-config", None)]);
    assert_no_flag_but(
        &one_stream(SPECULATION, 0.084, 7.0, 3.21).shows("slow-steps"),
        "without --speculative-config",
    );
    one_stream(SPECULATION, 0.0135, 1.0, 1.75).raises_no_alarm();
}

#[test]
fn speculation_in_a_pipeline_is_not_judged() {
    let report = diagnose(&one_stream(&format!("-pp 4 {SPECULATION}"), 0.041, 2.0, 1.8));
    assert_says(&report["reason"], "pipeline parallel");
}

#[test]
fn no_draft_is_accepted_past_the_drafters_length() {
    let report = one_stream(SPECULATION, 0.015, 3.0, 1.0).shows("speculation-waste");
    assert_says(&report["cause"]["evidence"], "0% of drafts");
}

#[test]
fn offloading_left_on_although_the_weights_fit() {
    let offloaded = Vllm { step_seconds: 0.5, ..SOUND }.started_with("--cpu-offload-gb 10").on(H100);
    assert_fix(&offloaded.shows("weights-overflow"), &[("--cpu-offload-gb", None)]);
}

#[test]
fn a_flag_forces_the_slow_awq_kernel() {
    let awq = |step_seconds| {
        let server = Vllm { model: "Qwen/Qwen3-32B-AWQ", clients: 1.0, step_seconds, ..SOUND };
        server.started_with("--quantization awq").of_version("0.9.2")
    };
    assert_fix(&awq(0.055).on(H100).shows("slow-kernel"), &[("--quantization", None)]);
    awq(0.011).on(H100).raises_no_alarm();
    awq(0.055).on(H100).of_version("0.23.0").shows("slow-kernel");
    for merged_or_unread in ["0.24.0", "0.30.0", "dev"] {
        awq(0.055).on(H100).of_version(merged_or_unread).shows("slow-steps");
    }
    let log = "INFO 01-02 03:04:05 [awq_marlin.py:1] Detected that the model can run with awq_marlin, \
        however you specified quantization=awq explicitly, so forcing awq.";
    awq(0.055).with("server_log", log).shows("slow-kernel");
}

#[test]
fn a_small_model_spread_over_eight_gpus() {
    let on_eight = |clients, step_seconds| {
        let server =
            Vllm { model: "meta-llama/Llama-3.1-8B-Instruct", seats: 1024.0, clients, step_seconds, ..SOUND };
        with_pool(server, "-tp 8 --max-num-seqs 1024", 2.2e6).on(Gpu { count: 8, ..A100 })
    };
    let report = on_eight(1000.0, 0.063).shows("interconnect-bound");
    assert_eq!(report["fix"]["flags"][1]["name"], "--data-parallel-size");
    // One stream is fastest on all of them, whatever share the link takes.
    on_eight(1.0, 0.004).raises_no_alarm();
}

#[test]
fn all_reduce_takes_most_of_the_time_over_pcie() {
    let l40s = Gpu { name: "NVIDIA L40S", count: 4, megahertz: 2520.0, watts: 150.0, ..H100 };
    let on_four = |model, clients, step_seconds| {
        let server = Vllm { model, seats: 512.0, clients, step_seconds, ..SOUND };
        with_pool(server, "-tp 4 --max-num-seqs 512", 9e5).on(l40s)
    };
    let report = on_four(SOUND.model, 64.0, 0.12).shows("interconnect-bound");
    assert_eq!(report["fix"]["flags"][0]["name"], "--tensor-parallel-size");
    assert_no_flag_but(
        &on_four("Qwen/Qwen3-30B-A3B", 400.0, 0.2).shows("interconnect-bound"),
        "separate servers",
    );
}

#[test]
fn cards_with_an_nvlink_bridge_are_not_held_to_pcie() {
    let cards = Gpu { name: "NVIDIA H100 NVL", count: 2, megahertz: 1785.0, watts: 250.0, ..H100 };
    let server = with_pool(Vllm { clients: 128.0, step_seconds: 0.05, ..SOUND }, "-tp 2", 9e5);
    server.clone().on(cards).shows("interconnect-bound");
    let bridges = |second: f64| {
        let traffic = |gpu| format!("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL{{gpu=\"{gpu}\"}} 9000\n");
        cards.scrape(second) + &(0..2).map(traffic).collect::<String>()
    };
    server.with_each_second("dcgm", bridges).raises_no_alarm();
}
