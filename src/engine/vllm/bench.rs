//! `vllm bench serve`: a command that puts load on an idle server, and the result that it saves.

use crate::engine::benchmark::{ResultFormat, Saved, SavedServer, load_command};
use crate::serving::{Setup, ShellCommand, Speculation};
use crate::units::ratio;

/// What `--save-result` writes, and `benchmark_serving.py` wrote before it.
pub const RESULTS: ResultFormat = ResultFormat {
    own_keys: &["\"num_prompts\"", "\"request_throughput\"", "\"total_input_tokens\"", "_ttft_ms\""],
    other_engines: "tgi lmdeploy deepspeed-mii tensorrt-llm trt scalellm llama.cpp sglang sglang-native sglang-oai \
        sglang-oai-chat",
    end_to_end: "e2el",
    without_requests: "Check its --base-url and --model, or add --save-detailed to keep the errors",
    without_total: "Give the whole file of --save-result",
    without_latency: "Run the benchmark with --percentile-metrics ttft,tpot,itl,e2el",
    server,
};

fn server(saved: &Saved) -> anyhow::Result<SavedServer> {
    let steps = saved.number("spec_decode_num_drafts")?.unwrap_or(0.0);
    let each = |key| anyhow::Ok(saved.number(key)?.and_then(|tokens| ratio(tokens, steps)));
    let both = each("spec_decode_draft_tokens")?.zip(each("spec_decode_accepted_tokens")?);
    Ok(SavedServer {
        model: saved.text("model_id").map(String::from),
        speculation: both.map(|(drafted, accepted)| Speculation { drafted, accepted }),
        settings: None,
    })
}

pub fn command(setup: &Setup, url: &str) -> Option<ShellCommand> {
    load_command("vllm bench serve", setup, url, |prompt, output| {
        format!(
            "--dataset-name random --random-input-len {:.0} --random-output-len {:.0} --random-range-ratio 0.5 --ignore-eos",
            prompt.0, output.0
        )
    })
}
