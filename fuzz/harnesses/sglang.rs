//! All that says how SGLang was started, through to the restart command.

use super::{sections, words};
use crate::engine::sglang::Sglang;
use crate::serving::{Change, EngineBody, EngineKind, RawSetup, Scrape, ServerFacts};
use crate::{catalog, serving};

/// From the sections `@command`, `@config`, `@server_info`, `@log` and `@edits`, of which any may be missing.
pub fn setup(input: &[u8]) {
    let sections = sections(input);
    let section = |name| sections.iter().find(|(own, _)| own == name).map(|(_, body)| body.as_str());
    let command = section("command").map(|text| Sglang.redact_command(words(text), &Default::default()));
    let file = command
        .as_deref()
        .zip(section("config"))
        .and_then(|(command, text)| Sglang.read_config_file(command, text).ok());
    let mut filter = Sglang.log_filter();
    section("log").unwrap_or_default().lines().for_each(|line| filter.push(line));
    // A recording may hold any reply, and not only one that was cut down.
    let server_info = section("server_info").map(String::from);
    if let Some(stored) =
        server_info.as_ref().and_then(|reply| Sglang.to_store(EngineBody::ServerInfo, reply))
    {
        assert!(Sglang.to_store(EngineBody::ServerInfo, &stored).is_some(), "{stored}");
    }
    let (config_file, log) = (file.map(|file| file.body), Some(filter.finish()));
    let setup = Sglang.setup(
        RawSetup { command, config_file, server_info, log, ..RawSetup::default() },
        &Scrape::default(),
        1,
    );
    setup.comparable_flags(&setup);

    let (gpu, model) = (catalog::gpu_named("H100"), catalog::model_named("Qwen/Qwen3-30B-A3B"));
    let config = serving::Config::new(gpu.expect("it is listed"), model.expect("it is listed"));
    let server = ServerFacts::planned(&setup, &config);
    let typed = setup.launch.parse_edits(&setup, words(section("edits").unwrap_or_default()));
    for edits in
        [typed, server.edits(&[Change::Seats(Some(64.0)), Change::DataParallel(2), Change::CudaGraphs(true)])]
    {
        server.obstacle(&edits);
        edits.iter().for_each(|edit| drop(setup.launch.changes(server, edit, &edits)));
        if let Some(command) = setup.restart_command(&edits).map(|words| words.to_string()) {
            assert!(!command.contains(char::is_control) && shlex::split(&command).is_some(), "{command:?}");
        }
    }
}
