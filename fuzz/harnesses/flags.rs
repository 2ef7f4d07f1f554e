//! Command lines: this program's, and vLLM's from wherever it is read through to the restart command.

use clap::Parser;

use super::{sections, words};
use crate::catalog;
use crate::cli::args::{Cli, Command};
use crate::engine::flags::config_file::ConfigFile;
use crate::engine::flags::{arguments, command, secrets};
use crate::engine::vllm::flag::Flag;
use crate::engine::vllm::statements::Statements;
use crate::engine::vllm::{self, environment, setup};

/// One word a line.
pub fn arguments(input: &[u8]) {
    let words = words(&String::from_utf8_lossy(input));
    arguments::overrides::<Flag>(&words);
    restart(Statements { command: Some(secrets::redact_command::<Flag>(words)), ..Statements::default() });
}

/// The value of `--command`.
pub fn typed_command(input: &[u8]) {
    let line = format!("--command={}", String::from_utf8_lossy(input));
    if let Ok(Cli { command: Command::Check(args) }) = Cli::try_parse_from(["profile", "check", &line]) {
        restart(Statements {
            command: args.server.command.map(|typed| typed.words),
            ..Statements::default()
        });
    }
}

/// A command line, and the file that its `--config` names.
pub fn yaml(input: &[u8]) {
    let [(_, command), (_, yaml)] = &sections(input)[..] else { return };
    let (command, config_file) = (Some(words(command)), ConfigFile::parse(yaml).ok());
    restart(Statements { command, config_file, version: Some("0.35.0".into()), ..Statements::default() });
}

pub fn server_info(input: &[u8]) {
    let reply = String::from_utf8_lossy(input);
    // A recording may hold any reply, and not only one that was cut down.
    for reply in vllm::server_info::essentials(&reply).as_deref().into_iter().chain([&*reply]) {
        restart(Statements { reported: vllm::server_info::parse(reply), ..Statements::default() });
    }
}

/// As a line of a log, as variables, and as the words around a key, which must never show.
pub fn secrets(input: &[u8]) {
    const KEY: &str = "the key itself";
    let text = String::from_utf8_lossy(input);
    crate::secrets::redact_line(&text);
    let variables = text.lines().filter_map(|line| line.split_once('='));
    for (name, value) in variables {
        let once = environment::VARIABLES.shown(name, value);
        assert!(once.iter().all(|shown| shown == value || *shown == format!("<secret:{name}>")), "{once:?}");
    }

    let command = words(&format!("vllm\nserve\n{text}\n--api-key\n{KEY}\n{text}"));
    let printed = [
        command::restart_command::<Flag>(&command, None, &[]).map(|line| line.to_string()),
        Some(secrets::redact_command::<Flag>(command).join(" ")),
    ];
    // The fuzzer learns the key from the comparisons.
    assert!(
        text.contains(&KEY[..7]) || !printed.iter().flatten().any(|line| line.contains(KEY)),
        "{printed:?}"
    );
}

fn restart(said: Statements) {
    let setup = setup::resolve(said, 1);
    setup.comparable_flags(&setup);
    let edits = setup.launch.parse_edits(&setup, words("--max-num-seqs=64\n--enforce-eager=null"));
    let rollback = setup.launch.rollback_command(&setup, &setup::resolve(Statements::default(), 1));
    for command in
        [setup.restart_command(&edits), rollback].into_iter().flatten().map(|words| words.to_string())
    {
        assert!(!command.contains(char::is_control) && shlex::split(&command).is_some(), "{command:?}");
    }
}

/// This program's own arguments, one word a line. They are parsed and never acted on.
pub fn command_line(input: &[u8]) {
    let words = words(&String::from_utf8_lossy(input));
    if let Err(error) = Cli::try_parse_from(&words) {
        std::hint::black_box(error.to_string());
    }
    if let Some(name) = words.last() {
        std::hint::black_box((catalog::gpu_named(name).ok(), catalog::similar_models(name)));
    }
}
