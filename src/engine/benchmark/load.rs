//! A command that puts load on an idle server.

use crate::engine::flags::shell::quote_value;
use crate::serving::{Setup, ShellCommand};
use crate::units::Tokens;

/// `lengths` gives the flags of `program` for prompts and answers of these means, which vary by half of them so that
/// requests fall out of step, as real ones do. The seed is fresh each time, because the same prompts again would hit
/// the prefix cache and fake a gain.
pub fn load_command(
    program: &str,
    setup: &Setup,
    url: &str,
    lengths: impl FnOnce(Tokens, Tokens) -> String,
) -> Option<ShellCommand> {
    let (model, mut command) = (setup.model.as_deref()?, ShellCommand::plain(program));
    let alias = setup.served_name.as_deref().filter(|name| *name != model);
    let named = [("--base-url", url), ("--model", model)];
    for (flag, value) in named.into_iter().chain(alias.map(|name| ("--served-model-name", name))) {
        command.words.extend([flag.into(), quote_value(value)?]);
    }
    // The longest request is 1.5 times the mean, and must fit the context.
    let mean = setup.max_context.map_or(Tokens(800.0), |limit| (limit.value / 2.0).min(Tokens(800.0)));
    let load =
        lengths(mean * 0.625, mean * 0.375) + " --max-concurrency 64 --num-prompts 5000 --seed $RANDOM";
    command.words.extend(load.split(' ').map(String::from));
    Some(command)
}
