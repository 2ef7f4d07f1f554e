//! Which of a server's processes does what.

use crate::serving::Role;

/// A descendant of the process that was started as vLLM.
pub struct Member {
    pub pid: u32,
    pub parent: u32,
    pub words: Vec<String>,
}

/// Processes in neither role are left out. So is the Rust front end, which one core does not limit.
pub fn assign(launcher: u32, members: &[Member]) -> Vec<(u32, Role)> {
    let titled =
        |title| members.iter().filter(move |member| member.has_title(title)).map(|member| member.pid);
    let mut api_servers: Vec<_> = titled("APIServer").collect();
    if api_servers.is_empty() && !members.iter().any(Member::is_rust_front_end) {
        api_servers.push(launcher);
    }
    let mut engines: Vec<_> = titled("EngineCore").collect();
    // Before 0.10.1 nothing has a title, and only a lone child is surely the engine.
    let mut children = members.iter().filter(|member| member.parent == launcher && !member.is_helper());
    if engines.is_empty()
        && let (Some(child), None) = (children.next(), children.next())
        && child.title().is_none()
    {
        engines.push(child.pid);
    }
    let with = |role| move |pid| (pid, role);
    api_servers
        .into_iter()
        .map(with(Role::ApiServer))
        .chain(engines.into_iter().map(with(Role::Engine)))
        .collect()
}

impl Member {
    /// What follows `VLLM::`, or the prefix that replaces it.
    fn title(&self) -> Option<&str> {
        Some(self.words.first()?.rsplit_once("::")?.1)
    }

    fn has_title(&self, start: &str) -> bool {
        self.title().is_some_and(|title| title.starts_with(start))
    }

    fn is_rust_front_end(&self) -> bool {
        self.words.first().is_some_and(|program| program.ends_with("vllm-rs"))
    }

    fn is_helper(&self) -> bool {
        self.is_rust_front_end()
            || self.words.iter().any(|word| word.contains("multiprocessing.resource_tracker"))
    }
}

#[cfg(test)]
mod tests {
    use super::Role::{ApiServer, Engine};
    use super::*;

    const TRACKER: &str = "python -c from multiprocessing.resource_tracker import main";
    const SPAWNED: &str = "python -c from multiprocessing.spawn import spawn_main";

    /// The launcher is process 1, and these are its children from 2 on.
    fn roles(children: &[&str]) -> Vec<(u32, Role)> {
        let member = |(command, pid): (&&str, u32)| Member {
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
