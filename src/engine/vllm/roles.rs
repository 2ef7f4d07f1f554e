//! Which of a server's processes does what.

use crate::serving::{Descendant, Role};

/// Finds the API servers and the engines. The Rust front end is left out, since it is not limited to one core.
pub fn assign(launcher: u32, descendants: &[Descendant]) -> Vec<(u32, Role)> {
    let titled = |start, role| -> Vec<_> {
        let has_title = |process: &&Descendant| title(process).is_some_and(|title| title.starts_with(start));
        descendants.iter().filter(has_title).map(|process| (process.pid, role)).collect()
    };
    let (mut api_servers, mut engines) =
        (titled("APIServer", Role::ApiServer), titled("EngineCore", Role::Engine));
    if api_servers.is_empty() && !descendants.iter().any(is_rust_front_end) {
        api_servers.push((launcher, Role::ApiServer));
    }
    // Before 0.10.1 processes have no titles, so a child is taken for the engine only if it is the only one.
    let mut children = descendants.iter().filter(|process| process.parent == launcher && !is_helper(process));
    if engines.is_empty()
        && let (Some(child), None) = (children.next(), children.next())
        && title(child).is_none()
    {
        engines.push((child.pid, Role::Engine));
    }
    [api_servers, engines].concat()
}

/// The process title after `VLLM::`, or after a custom prefix.
fn title(process: &Descendant) -> Option<&str> {
    Some(process.words.first()?.rsplit_once("::")?.1)
}

fn is_rust_front_end(process: &Descendant) -> bool {
    process.words.first().is_some_and(|program| program.ends_with("vllm-rs"))
}

fn is_helper(process: &Descendant) -> bool {
    is_rust_front_end(process)
        || process.words.iter().any(|word| word.contains("multiprocessing.resource_tracker"))
}

#[cfg(test)]
mod tests {
    use super::Role::{ApiServer, Engine};
    use super::*;

    const TRACKER: &str = "python -c from multiprocessing.resource_tracker import main";
    const SPAWNED: &str = "python -c from multiprocessing.spawn import spawn_main";

    /// The launcher is process 1, and these are its children from 2 on.
    fn roles(children: &[&str]) -> Vec<(u32, Role)> {
        let member = |(command, pid): (&&str, u32)| Descendant {
            pid,
            parent: 1,
            words: command.split(' ').map(String::from).collect(),
        };
        assign(1, &children.iter().zip(2..).map(member).collect::<Vec<_>>())
    }

    #[test]
    fn the_launcher_is_the_api_server_unless_another_process_is() {
        assert_eq!(roles(&[TRACKER, "VLLM::EngineCore"]), [(1, ApiServer), (3, Engine)]);
        assert_eq!(
            roles(&["prod::DPCoordinator", "prod::EngineCore_DP0", "prod::APIServer_0", "prod::APIServer_1"]),
            [(4, ApiServer), (5, ApiServer), (3, Engine)]
        );
        assert_eq!(roles(&["/venv/vllm/vllm-rs frontend", "VLLM::EngineCore"]), [(3, Engine)]);
    }

    #[test]
    fn without_titles_only_a_lone_child_is_taken_for_the_engine() {
        assert_eq!(roles(&[TRACKER, SPAWNED]), [(1, ApiServer), (3, Engine)]);
        assert_eq!(roles(&[TRACKER, SPAWNED, SPAWNED]), [(1, ApiServer)]);
    }
}
