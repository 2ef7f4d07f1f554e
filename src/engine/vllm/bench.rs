//! `vllm bench serve`: a command that puts load on an idle server, and the result that it saves.

use crate::engine::benchmark::{ResultFormat, Saved, SavedServer};
use crate::engine::flags::shell::quote_value;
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
        info: None,
    })
}

/// Lengths vary so that requests fall out of step, as real ones do. The seed is fresh each time,
/// because the same prompts again would hit the prefix cache and fake a gain.
pub fn load_command(setup: &Setup, url: &str) -> Option<ShellCommand> {
    let model = setup.model.as_deref()?;
    let mut words: Vec<_> = ["vllm", "bench", "serve"].map(String::from).into();
    let alias = setup.served_name.as_deref().filter(|name| *name != model);
    let named = [("--base-url", url), ("--model", model)];
    for (flag, value) in named.into_iter().chain(alias.map(|name| ("--served-model-name", name))) {
        words.extend([flag.into(), quote_value(value)?]);
    }
    // The longest request is 1.5 times the mean, and must fit the context.
    let mean_length = setup.max_context.map_or(800.0, |limit| (limit.value.0 / 2.0).min(800.0));
    let (input, output) = (mean_length * 0.625, mean_length * 0.375);
    let load = format!(
        "--dataset-name random --random-input-len {input:.0} --random-output-len {output:.0} \
         --random-range-ratio 0.5 --ignore-eos --max-concurrency 64 --num-prompts 5000 --seed $RANDOM"
    );
    words.extend(load.split(' ').map(String::from));
    Some(ShellCommand { words, secrets: Vec::new() })
}
