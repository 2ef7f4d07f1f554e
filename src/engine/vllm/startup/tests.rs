use serde_json::json;

use crate::observe::Observation;
use crate::sample::Source;
use crate::serving::Severity::{self, Futile, Refused, Unsafe, Unsure};
use crate::serving::{Change, Edit, FlagValue, Obstacle};
use crate::testing::observe;
use crate::units::Bytes;

/// A running server. An empty text stands for what was not read.
#[derive(Clone, Copy)]
struct Server {
    version: &'static str,
    gpu: &'static str,
    model: &'static str,
    program: &'static str,
    flags: &'static str,
    labels: &'static str,
    environment: Option<&'static [(&'static str, &'static str)]>,
}

const PLAIN: Server = Server {
    version: "0.35.0",
    gpu: "H100 SXM",
    model: "Qwen/Qwen3-8B",
    program: "vllm serve",
    flags: "",
    labels: r#"block_size="16",num_gpu_blocks="20000""#,
    environment: Some(&[]),
};
const AMPERE: Server = Server { gpu: "A100 SXM 80GB", ..PLAIN };
const HYBRID: Server = Server {
    version: "0.26.0",
    model: "Qwen/Qwen3.5-35B-A3B",
    gpu: "H200",
    flags: "--max-num-seqs 64 --max-num-batched-tokens 2048",
    labels: r#"block_size="1056",num_gpu_blocks="856",enable_prefix_caching="True""#,
    ..PLAIN
};
const FP8_CACHE: &str = "--kv-cache-dtype fp8";

impl Server {
    fn observed(self) -> Observation {
        let Self { version, gpu, model, program, flags, labels, environment } = self;
        let command = shlex::split(&format!("{program} {model} --max-model-len 8192 {flags}"));
        let scrape = format!("vllm:num_requests_running 1\nvllm:cache_config_info{{{labels}}} 1\n");
        let bodies = [
            Some((Source::Cmdline, json!(command).to_string())),
            (!version.is_empty()).then(|| (Source::Version, json!({ "version": version }).to_string())),
            (!gpu.is_empty()).then(|| (Source::Hints, json!({ "gpu": gpu }).to_string())),
            environment.map(|set| (Source::Process, json!({ "pid": 1, "environment": set }).to_string())),
            Some((Source::Metrics, scrape.clone())),
            Some((Source::Metrics, scrape)),
        ];
        observe(
            (0..).zip(bodies.into_iter().flatten()).map(|(second, (source, body))| (second, source, body)),
        )
    }

    fn obstacle(self, flags: &str) -> Option<Obstacle> {
        let observation = self.observed();
        let setup = &observation.setup;
        observation.facts().obstacle(&setup.launch.parse_edits(setup, shlex::split(flags).unwrap()))
    }

    #[track_caller]
    fn takes(self, flags: &str) {
        assert_eq!(self.obstacle(flags), None, "{flags}");
    }

    #[track_caller]
    fn meets(self, flags: &str, severity: Severity, words: &str) {
        let obstacle = self.obstacle(flags);
        let is_expected =
            |obstacle: &Obstacle| obstacle.severity == severity && obstacle.reason.contains(words);
        assert!(obstacle.as_ref().is_some_and(is_expected), "{flags}: {obstacle:?}");
    }

    /// The changes to the graphs for `seats`, which must start too.
    #[track_caller]
    fn captures(self, seats: f64) -> String {
        let observation = self.observed();
        let edits = observation.facts().edits(&[Change::LargestGraph(Some(seats))]);
        assert_eq!(observation.facts().obstacle(&edits), None);
        let spelled =
            |edit: &Edit| format!("{} {}", edit.flag, edit.to.as_ref().map_or("null", FlagValue::as_str));
        edits.iter().map(spelled).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn an_fp8_cache_needs_a_backend_for_the_gpu_and_the_model() {
    for server in [
        PLAIN,
        AMPERE,
        Server { gpu: "L4", model: "openai/gpt-oss-20b", ..PLAIN },
        Server { gpu: "MI300X", ..PLAIN },
    ] {
        server.takes(FP8_CACHE);
    }
    Server { gpu: "T4", ..PLAIN }.meets(FP8_CACHE, Refused, "on the T4");
    for model in ["openai/gpt-oss-20b", "google/gemma-4-26B-A4B"] {
        Server { model, ..AMPERE }.meets(FP8_CACHE, Refused, "only FlashInfer");
    }
    let gemma = Server { model: "google/gemma-3-27b-it", version: "0.30.0", ..AMPERE };
    gemma.meets(FP8_CACHE, Refused, "only FlashInfer");
    Server { flags: "--language-model-only", ..gemma }.takes(FP8_CACHE);

    let latent = Server { model: "deepseek-ai/DeepSeek-V3", flags: "-tp 16", ..PLAIN };
    latent.takes(FP8_CACHE);
    Server { gpu: AMPERE.gpu, ..latent }.meets(FP8_CACHE, Refused, "latent attention");
    Server { gpu: "L40S", version: "0.17.1", ..latent }.meets(FP8_CACHE, Refused, "latent attention");
}

#[test]
fn a_forced_backend_counts_however_it_was_named() {
    for flags in [
        "--attention-backend TRITON_ATTN",
        "--attention_backend=flash_attn",
        "--attention-config.backend FLEX_ATTENTION",
        r#"-ac '{"backend": "TRITON_ATTN"}'"#,
    ] {
        Server { flags, ..AMPERE }.meets(FP8_CACHE, Refused, "the backend");
    }
    Server { flags: "--attention-backend FLASH_ATTN", gpu: "L40S", ..PLAIN }.meets(
        FP8_CACHE,
        Refused,
        "FLASH_ATTN",
    );
    Server { flags: "--attention-backend FLASH_ATTN", ..PLAIN }.takes(FP8_CACHE);
    Server { flags: "--attention-backend CUSTOM", ..PLAIN }.meets(FP8_CACHE, Unsure, "CUSTOM");
    Server { flags: "--attention-backend TRITON_ATTN", ..AMPERE }
        .takes("--kv-cache-dtype fp8 --attention-backend FLASHINFER");

    let by_variable = Server { environment: Some(&[("VLLM_ATTENTION_BACKEND", "FLASH_ATTN")]), ..AMPERE };
    Server { version: "0.12.0", ..by_variable }.meets(FP8_CACHE, Refused, "FLASH_ATTN");
    by_variable.takes(FP8_CACHE);
}

#[test]
fn batch_invariance_leaves_an_fp8_cache_to_flash_attention_and_triton() {
    let invariant = Server { environment: Some(&[("VLLM_BATCH_INVARIANT", "1")]), ..AMPERE };
    invariant.meets(FP8_CACHE, Refused, "VLLM_BATCH_INVARIANT");
    invariant.meets("--kv-cache-dtype fp8 --attention-backend FLASHINFER", Refused, "FLASHINFER");
    Server { version: "0.15.1", flags: "--attention-backend FLASHINFER", ..invariant }.takes(FP8_CACHE);
    Server { version: "0.11.2", gpu: "L40S", ..invariant }.meets(FP8_CACHE, Refused, "VLLM_BATCH_INVARIANT");
    for gpu in ["L40S", "H100 SXM", "B200"] {
        Server { gpu, ..invariant }.takes(FP8_CACHE);
    }
    Server { environment: Some(&[("VLLM_BATCH_INVARIANT", "0")]), ..AMPERE }.takes(FP8_CACHE);
}

#[test]
fn a_flag_with_choices_takes_only_those_of_its_release() {
    for dtype in ["fp16", "bf16", "half", "int8", "fp4", "FP8", "fp8_e4m3fn", "turboquant_"] {
        PLAIN.meets(&format!("--kv-cache-dtype {dtype}"), Refused, "Try auto or fp8");
    }
    PLAIN.takes("--kv-cache-dtype float16");
    Server { version: "0.17.1", ..PLAIN }.meets("--kv-cache-dtype float16", Refused, "came with");
    Server { version: "0.20.0", ..PLAIN }.meets("--kv-cache-dtype int4_per_token_head", Refused, "came with");
    PLAIN.meets("--dtype fp16", Refused, "one of auto, half");
    PLAIN.meets("--performance-mode fast", Refused, "one of balanced");
}

#[test]
fn bfloat16_needs_ampere() {
    let turing = Server { gpu: "T4", model: "Qwen/Qwen3-4B", ..PLAIN };
    turing.meets("--dtype bfloat16", Refused, "compute capability 8.0");
    turing.takes("--dtype half");
    AMPERE.takes("--dtype bfloat16");
    Server { gpu: "MI300X", ..PLAIN }.takes("--dtype bfloat16");
}

#[test]
fn a_quantized_checkpoint_takes_only_its_own_method() {
    for (model, taken, refused) in [
        ("Qwen/Qwen3-32B-AWQ", "awq_marlin", ["gptq", "compressed-tensors"]),
        ("Qwen/Qwen3-30B-A3B-GPTQ-Int4", "moe_wna16", ["awq", "no-such-method"]),
        ("Qwen/Qwen3-32B-FP8", "FP8", ["modelopt", "fp8_per_tensor"]),
        ("RedHatAI/Llama-4-Scout-17B-16E-Instruct-FP8-dynamic", "compressed-tensors", ["fp8", "awq"]),
    ] {
        let server = Server { model, ..PLAIN };
        server.takes(&format!("--quantization {taken}"));
        for method in refused {
            server.meets(&format!("--quantization {method}"), Refused, "must agree");
        }
    }
}

#[test]
fn older_releases_pick_no_backend_for_an_fp8_cache() {
    let ada = Server { gpu: "L40S", ..PLAIN };
    Server { version: "0.11.0", ..ada }.meets(FP8_CACHE, Refused, "0.11.1");
    Server { version: "0.9.2", ..ada }.meets(FP8_CACHE, Futile, "V0");
    Server { version: "0.9.2", ..PLAIN }.takes(FP8_CACHE);
    Server { version: "0.11.1", ..AMPERE }.takes(FP8_CACHE);
}

#[test]
fn what_was_not_read_matters_only_where_it_decides() {
    let unread = Server { gpu: "", ..PLAIN };
    unread.takes(FP8_CACHE);
    Server { model: "openai/gpt-oss-20b", ..unread }.meets(FP8_CACHE, Unsure, "Give --gpu");

    let undated = Server { version: "", ..AMPERE };
    undated.meets(FP8_CACHE, Unsure, "the version was not read");
    undated.takes("--max-num-seqs 512");
    Server { flags: "--max-cudagraph-capture-size 64", ..undated }.takes(FP8_CACHE);
    let labelled = Server { labels: r#"kv_cache_size_tokens="90000""#, ..undated };
    labelled.takes(FP8_CACHE);
    Server { gpu: "T4", model: "Qwen/Qwen3-4B", ..labelled }.takes("--quantization fp8");
    labelled.meets("--max-num-seqs 4096", Unsure, "which was not read");
}

#[test]
fn several_api_servers() {
    const TWO: &str = "--api-server-count 2";
    PLAIN.takes(TWO);
    Server { version: "0.8.5", ..PLAIN }.meets(TWO, Refused, "came with vLLM 0.9.2");
    Server { program: "python3 -m vllm.entrypoints.openai.api_server --model", ..PLAIN }.meets(
        TWO,
        Futile,
        "vllm serve",
    );
    Server { program: "python3 -m vllm.entrypoints.cli.main serve", ..PLAIN }.takes(TWO);
    Server { environment: Some(&[("VLLM_USE_RUST_FRONTEND", "1")]), ..PLAIN }.meets(TWO, Futile, "Rust");
    Server { flags: "--enable-fault-tolerance", ..PLAIN }.meets(TWO, Refused, "only one");

    let updating = Server { environment: Some(&[("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "True")]), ..PLAIN };
    updating.meets(TWO, Refused, "only one API server");
    updating.meets("-dp 2", Refused, "one for each engine");
    updating.takes("-dp 2 --api-server-count 1");
    Server { version: "0.14.1", ..updating }.takes("-dp 2");
    Server { environment: Some(&[("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "0")]), ..PLAIN }.takes(TWO);
    Server { environment: None, flags: "--enable-lora", ..PLAIN }.meets(TWO, Unsure, "environment");
    Server { environment: None, ..PLAIN }.takes(TWO);
}

#[test]
fn the_ranks_must_divide_each_other_and_the_heads() {
    let spread = Server { model: "Qwen/Qwen3-30B-A3B", flags: "-tp 8 -dcp 2", labels: "", ..PLAIN };
    spread.meets("-tp 1", Refused, "multiple of");
    spread.meets("-tp 4", Refused, "4 KV heads");
    spread.takes("-tp 4 -dcp 1");
    Server { model: "Qwen/Qwen3-14B", ..PLAIN }.meets("-tp 5", Refused, "8 KV heads");
    Server { flags: "-tp 4 --nnodes 2", ..PLAIN }.meets("-tp 2 -dp 2", Unsure, "--nnodes");
}

#[test]
fn a_hybrid_model_is_cut_only_between_blocks() {
    const SHORT: &str = "--long-prefill-token-threshold 1024";
    HYBRID.meets(SHORT, Refused, "1,056");
    HYBRID.takes("--long-prefill-token-threshold 1056");
    HYBRID.meets("--max-num-batched-tokens 1024", Refused, "1056");
    HYBRID.meets(FP8_CACHE, Refused, "2112");
    HYBRID.takes("--kv-cache-dtype fp8 --max-num-batched-tokens 4096");
    Server { version: "0.27.0", ..HYBRID }.takes(SHORT);
    Server { labels: r#"block_size="1056",enable_prefix_caching="False""#, ..HYBRID }.takes(SHORT);
    Server { model: "org/unknown", ..HYBRID }.meets(SHORT, Refused, "1,056");
    // The label is stale before 0.23, and the model's shape gives the same size.
    Server { version: "0.17.1", labels: r#"block_size="16""#, ..HYBRID }.meets(SHORT, Refused, "1,056");
}

#[test]
fn each_seat_of_a_hybrid_model_needs_a_block() {
    // It has 856 blocks now, but the sampler's buffers for more seats leave fewer.
    HYBRID.takes("--max-num-seqs 760");
    HYBRID.meets("--max-num-seqs 856", Refused, "764 Mamba cache blocks");
    HYBRID.takes("--max-num-seqs 1024 --enforce-eager");
    Server { version: "0.19.1", ..HYBRID }.takes("--max-num-seqs 1024");
    Server { flags: "--enforce-eager", ..HYBRID }.meets("--no-enforce-eager", Refused, "1,024 seats");
    Server { flags: "--max-num-seqs 800", ..HYBRID }.meets("--gpu-memory-utilization 0.85", Refused, "Mamba");
}

#[test]
fn quantization_methods_by_name_and_version() {
    PLAIN.takes("--quantization fp8_per_tensor");
    Server { version: "0.19.1", ..PLAIN }.meets("--quantization fp8_per_tensor", Refused, "came with");
    PLAIN.meets("--quantization bitsandbytes", Refused, "went with");
    Server { model: "Qwen/Qwen3-32B-AWQ", ..PLAIN }.meets("--quantization fp8", Refused, "must agree");
    Server { gpu: "T4", version: "0.13.0", ..PLAIN }.meets("--quantization fp8", Refused, "no kernel");
}

#[test]
fn unified_memory_stays_partly_the_hosts() {
    let spark = Server { gpu: "GB10", flags: "--gpu-memory-utilization 0.5", ..PLAIN };
    spark.takes("--gpu-memory-utilization 0.8");
    for flags in
        ["--gpu-memory-utilization 0.9", "--gpu-memory-utilization null", "--kv-cache-memory-bytes 90G"]
    {
        spark.meets(flags, Unsafe, "the host's");
    }
    let greedy = Server { flags: "--gpu-memory-utilization 0.9", ..spark };
    greedy.takes("--gpu-memory-utilization 0.85 --max-num-seqs 64");
    greedy.meets("--gpu-memory-utilization 0.95", Unsafe, "the host's");
}

#[test]
fn drafts_take_room_in_a_step() {
    let drafting = Server {
        version: "0.26.0",
        flags: r#"--max-num-seqs 16 --max-num-batched-tokens 1024 -sc '{"method":"dflash","num_speculative_tokens":8}'"#,
        ..PLAIN
    };
    drafting.takes("--max-num-seqs 127");
    drafting.meets("--max-num-seqs 128", Refused, "drafter");
    Server { version: "0.28.0", ..drafting }.takes("--max-num-seqs 128");
}

#[test]
fn graphs_follow_the_seats_unless_the_default_does() {
    const DRAFTS: &str = r#"-sc '{"method":"mtp","num_speculative_tokens":2}'"#;
    assert_eq!(PLAIN.captures(512.0), "");
    assert_eq!(PLAIN.captures(520.0), "--max-cudagraph-capture-size 528");
    assert_eq!(Server { gpu: "B200", ..PLAIN }.captures(2000.0), "");
    assert_eq!(Server { flags: "--enforce-eager", ..PLAIN }.captures(600.0), "");
    assert_eq!(Server { flags: DRAFTS, ..PLAIN }.captures(120.0), "");
    assert_eq!(Server { flags: DRAFTS, ..PLAIN }.captures(200.0), "--max-cudagraph-capture-size 624");
    // The default counts the drafts from 0.13.
    let old = Server { flags: DRAFTS, version: "0.12.0", ..PLAIN };
    let capped = Server { flags: format!("{DRAFTS} --max-num-seqs 64").leak(), ..old };
    assert_eq!(capped.captures(64.0), "--max-cudagraph-capture-size 192");
    // It follows the seats, not the batch.
    assert_eq!(old.captures(64.0), "");
    assert_eq!(Server { version: "0.10.2", ..PLAIN }.captures(640.0), "--cuda-graph-sizes 640");
}

#[test]
fn graphs_are_raised_where_their_sizes_were_given() {
    for (flags, changes) in [
        ("--max-cudagraph-capture-size 64", ""),
        ("--max-cudagraph-capture-size 16", "--max-cudagraph-capture-size 64"),
        (
            "--cudagraph-capture-sizes 1 8 32",
            "--max-cudagraph-capture-size 64 --cudagraph-capture-sizes null",
        ),
        ("-cc.max_cudagraph_capture_size=16", r#"--compilation-config {"max_cudagraph_capture_size":64}"#),
        (
            r#"-cc '{"mode":3,"cudagraph_capture_sizes":[1,32]}'"#,
            r#"--compilation-config {"mode":3,"cudagraph_capture_sizes":[1,32,40,56,64]}"#,
        ),
        (
            "-cc.max_decode_cudagraph_capture_requests=16",
            r#"--compilation-config {"max_decode_cudagraph_capture_requests":64}"#,
        ),
    ] {
        assert_eq!(Server { flags, ..PLAIN }.captures(60.0), changes, "{flags}");
    }
    let listed = Server { flags: "--cudagraph-capture-sizes 1 8", ..PLAIN };
    listed.meets("--max-cudagraph-capture-size 64", Refused, "listed as 8");
}

#[test]
fn fp8_needs_a_16_bit_dtype() {
    let wide = Server { flags: "--dtype float32", ..PLAIN };
    wide.meets("--quantization fp8", Refused, "16-bit --dtype");
    wide.meets(FP8_CACHE, Unsure, "16-bit --dtype");
    wide.takes("--quantization fp8 --dtype bfloat16");
    wide.takes("--max-num-seqs 64");
}

#[test]
fn offloading_needs_its_release_its_connector_and_memory_apart_from_the_gpu() {
    const OFFLOAD: &str = "--kv-offloading-size 64";
    PLAIN.takes(OFFLOAD);
    HYBRID.takes(OFFLOAD);
    PLAIN.meets("--kv-offloading-size 0", Refused, "above 0");
    Server { version: "0.11.0", ..PLAIN }.meets(OFFLOAD, Refused, "came with vLLM 0.11.1");
    Server { version: "0.20.0", ..HYBRID }.meets(OFFLOAD, Futile, "before 0.21");
    Server { flags: "--kv-offloading-backend lmcache", ..PLAIN }.meets(OFFLOAD, Futile, "ignores");
    let shared = r#"--kv-transfer-config '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}'"#;
    Server { flags: shared, ..PLAIN }.meets(OFFLOAD, Futile, "would replace");
    let environment = Some(&[("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")][..]);
    Server { environment, ..PLAIN }.meets(OFFLOAD, Refused, "expandable_segments");

    let early = Server { version: "0.13.0", ..PLAIN };
    early.meets(OFFLOAD, Refused, "before 0.14");
    let edits = early.observed().facts().edits(&[Change::KvOffload(Some(Bytes::GIB * 64.0))]);
    let flags: Vec<_> = edits.iter().map(|edit| edit.flag.as_str()).collect();
    assert_eq!(flags, ["--kv-offloading-size", "--kv-offloading-backend"]);
}

#[test]
fn the_offloaded_size_is_read_from_the_flags_or_the_metrics() {
    let size = |server: Server| server.observed().setup.kv_offload.map(|bytes| bytes / Bytes::GIB);
    assert_eq!(size(Server { labels: r#"kv_offloading_size="None""#, ..PLAIN }), None);
    assert_eq!(size(Server { flags: "--kv-offloading-size 1.5", ..PLAIN }), Some(1.5));
    assert_eq!(size(Server { labels: r#"kv_offloading_size="96.0""#, ..PLAIN }), Some(96.0));
    let external = r#"kv_offloading_size="96.0",kv_offloading_backend="lmcache""#;
    assert_eq!(size(Server { labels: external, ..PLAIN }), None);
    let by_connector = "} 1\nvllm:kv_offload_config_info{cpu_kv_cache_size_bytes=\"2147483648\"";
    assert_eq!(size(Server { labels: by_connector, ..PLAIN }), Some(2.0));
}
