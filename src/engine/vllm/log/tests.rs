use std::fs::File;
use std::io::Read;

use flate2::read::GzDecoder;

use super::*;
use crate::engine::startup_log::Essentials;
use crate::serving::LogFilter;

const START: &str = "\
2026-01-02T03:04:05Z \x1b[0;36m(APIServer pid=1)\x1b[0;0m INFO 01-02 03:04:05 [a.py:1]  ▄█ █  version \x1b[1m0.35.0\x1b[0m\r
(APIServer pid=1) INFO 01-02 03:04:05 [a.py:2] non-default args: {'model_tag': 'Org/M', 'api_key': ['one', 'two'], \
'hf_token': 'three', 'port': 81, 'max_model_len': -1, 'max_num_batched_tokens': 4096, 'enforce_eager': True, \
'enable_prefix_caching': False, 'speculative_config': {'num_speculative_tokens': 3, 'method': 'ngram'}, \
'compilation_config': {'mode': None, 'cudagraph_mode': <CUDAGraphMode.NONE: 0>}, 'cudagraph_capture_sizes': [1, 2]}
INFO 01-02 03:04:06 [a.py:3] Chunked prefill is enabled with max_num_batched_tokens=4096.
INFO 01-02 03:04:07 [a.py:4] Initializing a V1 LLM engine (v0.35.0) with config: model='Org/M', \
speculative_config=SpeculativeConfig(method='ngram', model=None, num_spec_tokens=3), dtype=torch.bfloat16, \
max_seq_len=40960, tensor_parallel_size=2, quantization=None, enforce_eager=True, pooler_config=None
INFO 01-02 03:04:08 [a.py:3] Chunked prefill is enabled with max_num_batched_tokens=2048.
INFO 01-02 03:04:08 [a.py:5] Model loading took 7.5 GiB memory and 3.1 seconds
INFO 01-02 03:04:09 [a.py:6] Available KV cache memory: 2.25 GiB
INFO 01-02 03:04:09 [a.py:7] Auto-fit max_model_len: reduced from 40960 to 12288 to fit in available KV cache memory
INFO 01-02 03:04:09 [a.py:8] GPU KV cache size: 12,345 tokens, Maximum concurrency for 12,288 tokens per request: 1.00x
";

fn keep(log: &str) -> String {
    let mut essentials = Essentials::<Lines>::default();
    log.lines().for_each(|line| essentials.push(line));
    essentials.finish()
}

fn read(log: &str) -> StartupLog {
    parse(&keep(log))
}

#[test]
fn a_start_gives_its_figures() {
    let log = read(START);
    assert_eq!((log.version, log.resolved.model()), (Some(Version::new(35, 0)), Some("Org/M")));
    assert_eq!(
        (log.weights_per_gpu, log.kv_memory_per_gpu),
        (Some(Bytes::GIB * 7.5), Some(Bytes::GIB * 2.25))
    );
    assert_eq!(log.kv_tokens, Some(Tokens(12345.0)));
    let numbers = [Flag::MaxModelLen, Flag::MaxNumBatchedTokens, Flag::TensorParallelSize];
    assert_eq!(numbers.map(|flag| log.resolved.number(flag)), [12288.0, 4096.0, 2.0].map(Some));
    assert_eq!(log.resolved.switch(Flag::EnforceEager), Some(true));
    assert_eq!(
        (log.resolved.text(Flag::Dtype), log.resolved.text(Flag::Quantization)),
        (Some("bfloat16"), None)
    );
    assert!(log.resolved.text(Flag::SpeculativeConfig).unwrap().contains(r#""num_speculative_tokens":3"#));
    assert!(!log.is_empty() && !log.resolved.is_pooling());
}

#[test]
fn the_log_and_the_command_line_give_the_same_settings() {
    let command = "vllm serve Org/M --api-key one --port 81 --max-model-len auto --max-num-batched-tokens 4K -pp 1 \
                   --enforce-eager --no-enable-prefix-caching -sc.method ngram -sc.num_speculative_tokens=3 \
                   -cc.cudagraph_mode=NONE --cudagraph-capture-sizes 1 2";
    let from_command = Arguments::from_command(&shlex::split(command).unwrap()).unwrap();
    assert_eq!(read(START).arguments.unwrap().settings(), from_command.settings());
}

#[test]
fn what_is_stored_has_no_secrets_or_prefixes() {
    let kept = keep(START);
    for unwanted in ["one'", "two", "three", "\x1b", "\r", "pid=", "INFO", "2026"] {
        assert!(!kept.replace("None", "").contains(unwanted), "{unwanted:?} in {kept}");
    }
    assert_eq!(keep(&kept), kept);
}

#[test]
fn only_the_last_start_counts() {
    let log = read(&format!("{START}INFO [a.py:2] non-default args: {{'model': 'Other'}}"));
    assert_eq!(
        (log.arguments.as_ref().and_then(Arguments::model), log.version, log.kv_tokens),
        (Some("Other"), None, None)
    );
}

#[test]
fn json_lines_are_unwrapped() {
    let wrapped: String =
        START.lines().map(|line| format!("{}\n", serde_json::json!({ "log": line }))).collect();
    assert_eq!(keep(&wrapped), keep(START));
}

#[test]
fn a_logged_prompt_is_no_start() {
    assert!(
        read("INFO [a.py:9] Received request 1: prompt: 'a.py:1] vLLM API server version 0.9.0'").is_empty()
    );
}

#[test]
fn an_old_release_lists_defaults_and_counts_blocks() {
    let log = read(
        "INFO a.py:1] vLLM API server version 0.7.3
         INFO a.py:2] args: Namespace(model_tag='M', model='default', api_key='one', seed=0, quantization=None, \
         dtype='auto', config_format=<ConfigFormat.AUTO: 'auto'>, gpu_memory_utilization=0.9, block_size=32, \
         tensor_parallel_size=1, enforce_eager=False, enable_prefix_caching=True, max_num_seqs=64)
         INFO a.py:3] model weights take 8.00GiB; the rest of the memory reserved for KV Cache is 2.50GiB.
         INFO a.py:4] # cuda blocks: 100, # CPU blocks: 7",
    );
    assert_eq!((log.kv_tokens, log.kv_memory_per_gpu), (Some(Tokens(3200.0)), Some(Bytes::GIB * 2.5)));
    let command =
        shlex::split("vllm serve M --block-size 32 --enable-prefix-caching --max-num-seqs 64").unwrap();
    assert_eq!(log.arguments.unwrap().settings(), Arguments::from_command(&command).unwrap().settings());
}

#[test]
fn damaged_lines_do_no_harm() {
    for (end, _) in START.char_indices() {
        assert!(!keep(&START[..end]).contains("three"));
        read(&START[..end]);
    }
    read(&format!("non-default args: {}", "{'a': [(".repeat(50_000)));
}

/// File, version, then tensor-parallel size, context, GiB of weights, GiB of KV and tokens of KV.
const FIELD: &str = "\
v0-h100-llama2-13b-seqs512-preempting.log.gz 0.5.2  1 2048   24.284  -      42032
v0-h100-llama2-7b-lora.log                   0.5.0  1 4096   12.7886 -      60176
vllm-a40-qwen2.5-7b-tp1-sweep.log.gz         -      1 32768  14.29   25.46  476672
vllm-a40-qwen2.5-7b-tp4.log.gz               -      4 32768  3.63    36.93  2766000
vllm0.11-r9700-qwen3-next-80b-tp2.log        0.11.2 2 16384  23.502  7.09   154496
vllm0.12-rtx4090-qwen3-14b-fp8.log           0.12.0 1 4096   15.3388 4.43   29008
vllm0.19-h100-deepseek-v2-lite-debug.log     0.19.0 1 8192   29.43   43.61  1505552
vllm0.21-gb300-kimi-k2.5-mla.log.gz          0.21.0 4 262144 139.53  101.4  3098848
vllm0.21-gb300-minimax.log.gz                0.21.0 4 40960  31.49   210.12 7107200
vllm0.22-h200-gpt-oss-120b-tp4-c64.log       0.22.1 4 2068   17.22   106.25 6130106
vllm0.25-gb10-gemma4-26b.log                 0.25.1 1 262144 15.88   84.68  3912140
vllm0.25-gb10-qwen3.6-35b-mtp.log            0.25.1 1 262144 23.45   74.22  3366051";

#[test]
fn logs_of_real_servers_give_their_figures() {
    let Some(folder) = crate::testing::shared("field/logs") else { return };
    for row in FIELD.lines() {
        let cells: Vec<_> = row.split_whitespace().collect();
        let file = File::open(folder.join(cells[0])).unwrap();
        let file: Box<dyn Read> =
            if row.contains(".gz") { Box::new(GzDecoder::new(file)) } else { Box::new(file) };
        let log = read(&std::io::read_to_string(file).unwrap());
        let figures = [
            log.resolved.number(Flag::TensorParallelSize),
            log.resolved.number(Flag::MaxModelLen),
            log.weights_per_gpu.map(|size| size / Bytes::GIB),
            log.kv_memory_per_gpu.map(|size| size / Bytes::GIB),
            log.kv_tokens.map(|tokens| tokens.0),
        ];
        assert_eq!(log.version, Version::parse(cells[1]), "{row}");
        assert_eq!(
            figures.to_vec(),
            cells[2..].iter().map(|cell| cell.parse().ok()).collect::<Vec<_>>(),
            "{row}"
        );
        assert_eq!(log.arguments.unwrap().model(), Some(log.resolved.model().unwrap()), "{row}");
    }
}

#[test]
fn a_flag_that_rules_out_marlin_is_noticed_until_the_next_start() {
    let forcing = |kernel: &str, method: &str| {
        let line = format!(
            "INFO 01-02 03:04:06 [a.py:9] Detected that the model can run with {kernel}, however you specified \
             quantization={method} explicitly, so forcing {method}. Use quantization={kernel} for faster inference\n"
        );
        START.replacen("INFO 01-02 03:04:06", &format!("{line}INFO 01-02 03:04:06"), 1)
    };
    assert!(read(&forcing("awq_marlin", "awq")).forced_slow_kernel);
    assert!(read(&forcing("gptq_marlin", "gptq")).forced_slow_kernel);
    assert!(!read(&forcing("gptq_bitblas", "gptq")).forced_slow_kernel);
    assert!(!read(&(forcing("awq_marlin", "awq") + &START.replace("03:04:", "03:09:"))).forced_slow_kernel);
}

fn facts(log: &StartupLog) -> impl PartialEq + std::fmt::Debug + use<> {
    let sizes = (log.weights_per_gpu, log.kv_memory_per_gpu, log.kv_tokens);
    (log.version, log.arguments.clone(), log.resolved.clone(), sizes)
}

fn wrapped(log: &str, columns: usize) -> String {
    let lines: Vec<Vec<char>> = log.lines().map(|line| line.chars().collect()).collect();
    lines.iter().flat_map(|line| line.chunks(columns)).map(|row| String::from_iter(row) + "\n").collect()
}

fn without_colours() -> String {
    ["\x1b[0;36m", "\x1b[0;0m", "\x1b[1m", "\x1b[0m"]
        .iter()
        .fold(START.to_owned(), |log, code| log.replace(code, ""))
}

#[test]
fn a_log_that_a_terminal_wrapped_says_the_same_at_any_width() {
    let log = without_colours()
        .replace(" [a.py:5]", " [a.py:9] Loading\nshards: 50%\nINFO 01-02 03:04:08 [a.py:5]");
    let whole = facts(&read(START));
    for columns in 40..160 {
        let copied = wrapped(&log, columns);
        assert_eq!(facts(&read(&copied)), whole, "{copied}");
        assert!(!keep(&copied).contains("three"));

        let without_last_spaces = read(&copied.replace(" \n", "\n"));
        assert_eq!(facts(&without_last_spaces), whole, "{copied}");
    }
}

#[test]
fn a_line_that_is_cut_gives_only_what_it_holds_whole() {
    let (log, whole) = (without_colours(), read(START));
    let arguments = whole.arguments.as_ref().unwrap();
    for columns in 1..500 {
        let cut: String =
            log.lines().map(|line| String::from_iter(line.chars().take(columns)) + "\n").collect();
        let cut = read(&cut);
        assert!(cut.arguments.is_none() || cut.arguments == whole.arguments, "{columns}");
        for flag in [Flag::Model, Flag::MaxNumBatchedTokens, Flag::TensorParallelSize, Flag::Dtype] {
            let right = [None, arguments.text(flag), whole.resolved.text(flag)];
            assert!(right.contains(&cut.resolved.text(flag)), "{columns}: {:?}", cut.resolved);
        }
        assert!([None, whole.kv_tokens].contains(&cut.kv_tokens), "{columns}");
        assert!([None, whole.weights_per_gpu].contains(&cut.weights_per_gpu), "{columns}");
    }
}

#[test]
fn a_cut_line_does_not_take_in_the_output_below_it() {
    let kept = keep("INFO [a.py:1] non-default args: {'max_num_seqs': 16, 'po\nKilled\nsome script's output");
    assert!(!kept.contains("script"), "{kept}");
}

#[test]
fn arguments_with_a_gap_in_them_are_not_the_whole_list() {
    for damaged in ["'port': 81, ... 'seed': 1}", "'tensor_par\n10:00 stdout F allel_size': 2}", "'port': 8"]
    {
        let log = read(&format!("INFO [a.py:1] non-default args: {{'max_num_seqs': 16, {damaged}"));
        assert_eq!((log.arguments, log.resolved.number(Flag::MaxNumSeqs)), (None, Some(16.0)), "{damaged}");
    }
}

#[test]
fn the_newest_start_counts_in_whatever_order_the_lines_come() {
    let reversed = |log: &str| log.lines().rev().map(|line| format!("{line}\n")).collect::<String>();
    let undated = |log: &str| log.replace("01-02", "").replace("12-31", "");
    let older =
        START.replace("01-02", "12-31").replace("4096", "512").replace("12,345", "99").replace("40960", "64");
    let both = format!("{older}{START}");
    for log in [reversed(&both), undated(&both), reversed(&undated(&both)), format!("{START}{older}")] {
        assert_eq!(keep(&log), keep(START), "{log}");
    }

    let only_arguments: String = both.split_inclusive('\n').filter(|line| line.contains("args")).collect();
    assert_eq!(read(&reversed(&only_arguments)).arguments, read(START).arguments);
    let headless = older + START.split_inclusive('\n').skip(3).collect::<String>().as_str();
    for log in [reversed(&headless), headless] {
        let log = read(&log);
        assert_eq!((log.arguments, log.kv_tokens), (None, Some(Tokens(12345.0))));
    }
}

#[test]
fn no_wrapping_of_the_arguments_stores_a_secret() {
    let line = "\x1b[0;36m(APIServer pid=1)\x1b[0;0m INFO 01-02 03:04:05 [utils.py:2] non-default args: \
        {'model_tag': 'org/model', 'host': '0.0.0.0', 'api_key': ['QQQQQQQQ', 'QQQQQQQQQ'], 'max_num_seqs': 16, \
        'hf_token': 'QQQQQQQQ', 'otlp_traces_endpoint': 'https://me:QQQQQQQQ@host', \
        'kv_transfer_config': {'kv_connector_extra_config': {'who': 'QQQQQQQQ'}}, 'tensor_parallel_size': 2}";
    for (width, prefix) in (40..200).flat_map(|width| ["", "  ", "vllm-1  | "].map(|prefix| (width, prefix)))
    {
        let mut essentials = Essentials::<Lines>::default();
        for row in line.as_bytes().chunks(width) {
            essentials.push(&format!("{prefix}{}", String::from_utf8_lossy(row)));
        }
        let stored = essentials.finish();
        assert!(!stored.contains('Q'), "at {width}: {stored}");
    }
}
