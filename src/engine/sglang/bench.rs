//! SGLang's load generator: a command that puts load on an idle server, and the result that it saves.

use super::flag::{Flag, Generation};
use super::server_args::ServerArgs;
use crate::engine::benchmark::{ResultFormat, Saved, SavedServer, load_command};
use crate::serving::{SavedSettings, Setup, ShellCommand, Speculation};

/// The JSON lines of `--output-file`.
pub const RESULTS: ResultFormat = ResultFormat {
    own_keys: &["_e2e_latency_ms\"", "\"total_output_tokens_retokenized\""],
    other_engines: "vllm vllm-chat lmdeploy lmdeploy-chat trt gserver truss",
    end_to_end: "e2e_latency",
    without_requests: "Check its --base-url and --model, or add --output-details to keep the errors",
    without_total: "Give the whole file of --output-file",
    without_latency: "Run the benchmark without --disable-stream",
    server,
};

fn server(saved: &Saved) -> anyhow::Result<SavedServer> {
    let args = saved.fields.get("server_info").and_then(ServerArgs::of_value);
    let flags = args.as_ref().map(ServerArgs::flags).unwrap_or_default();
    // Both count the token that each step gives without any draft.
    let per_step = flags.number(Flag::SpeculativeNumDraftTokens).zip(saved.number("accept_length")?);
    Ok(SavedServer {
        model: flags.model().map(String::from),
        speculation: (per_step.filter(|(verified, given)| *verified > 1.0 && *given >= 1.0))
            .map(|(verified, given)| Speculation { drafted: verified - 1.0, accepted: given - 1.0 }),
        settings: args.map(|args| SavedSettings { server_info: args.to_json(), engines: flags.engines() }),
    })
}

/// Its lengths are the longest, and the shortest are a third of them. `random-ids` downloads no data set.
pub fn command(setup: &Setup, generation: Generation, url: &str) -> Option<ShellCommand> {
    let program = match generation {
        Generation::V0 => "python -m sglang.bench_serving",
        Generation::V1 => "python -m sglang.benchmark.server_traffic",
    };
    load_command(program, setup, url, |prompt, output| {
        let (prompt, output) = (prompt * 1.5, output * 1.5);
        format!(
            "--dataset-name random-ids --random-input-len {:.0} --random-output-len {:.0} --random-range-ratio 0.33",
            prompt.0, output.0
        )
    })
}
