//! Reads the file of flags that a server's command line names.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, anyhow, ensure};
use bytesize::ByteSize;

use super::process::LocalServer;
use super::text;
use crate::engine;
use crate::serving::FileFlags;

/// Such a file is a page of flags, with at most a chat template of some kilobytes.
const LARGEST_FILE: ByteSize = ByteSize::mib(1);
/// Slack for the start time, as boot time is given to the second. Python takes longer than this to read the file.
const START_PRECISION: Duration = Duration::from_secs(2);

/// `None` if the server names no such file.
pub fn read(server: &LocalServer) -> Option<anyhow::Result<FileFlags>> {
    let named = engine::read_command(&server.words)?.config_file?;
    Some(named.map_err(|reason| anyhow!(reason)).and_then(|path| read_as(server, &path)))
}

fn read_as(server: &LocalServer, path: &Path) -> anyhow::Result<FileFlags> {
    // Another user's `/proc/PID/root` is closed to us, but outside a container it is the same as our root.
    let shares_our_root = server.process.environment_hidden && !server.process.is_contained();
    let file = if shares_our_root && path.is_absolute() { Some(path.to_owned()) } else { server.reach(path) };
    let file = file.context("the server's working directory is hidden")?;
    let metadata = fs::metadata(&file).map_err(explain)?;
    // Reading a pipe would take its content away from the server.
    ensure!(metadata.is_file(), "it is not a file of flags");
    let times = metadata.modified().ok().zip(server.started);
    let edited_since = times.is_some_and(|(edit, start)| edit > start + START_PRECISION);
    let kind = engine::of_command(&server.words);
    ensure!(!edited_since, "it was changed after {} started", kind.spelling().engine);
    let text = text::read(&file, LARGEST_FILE).map_err(explain)?;
    kind.read_config_file(&server.words, &text).map_err(anyhow::Error::msg)
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::NotFound => anyhow!("it is not there"),
        io::ErrorKind::Other => anyhow!(error),
        kind => anyhow!(kind),
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::testing::Tree;

    fn server(root: &Tree, path: &str) -> LocalServer {
        let words = ["vllm", "serve", "--config", path].map(String::from).into();
        let mut server = LocalServer { words, root: root.path().to_owned(), ..LocalServer::default() };
        server.process.directory = Some("/srv".to_owned());
        server
    }

    fn error(server: &LocalServer) -> String {
        read(server).unwrap().unwrap_err().to_string()
    }

    #[test]
    fn the_path_is_the_servers_own() {
        let root = Tree::new();
        root.write("srv/conf/a.yaml", "port: 1");
        for path in ["conf/a.yaml", "/srv/conf/a.yaml"] {
            assert_eq!(read(&server(&root, path)).unwrap().unwrap().body, r#"{"port":["1"]}"#);
        }
        assert_eq!(error(&server(&root, "conf")), "it is not a file of flags");
    }

    #[test]
    fn a_file_that_was_edited_since_the_start_is_not_what_runs() {
        let root = Tree::new();
        root.write("srv/a.yaml", "port: 1");
        let started = |started| LocalServer { started: Some(started), ..server(&root, "a.yaml") };
        assert!(read(&started(SystemTime::now())).unwrap().is_ok());
        assert_eq!(
            error(&started(SystemTime::now() - Duration::from_secs(60))),
            "it was changed after vLLM started"
        );
    }
}
