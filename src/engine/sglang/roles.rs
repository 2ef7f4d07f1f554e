//! Which of a server's processes does what.

use crate::serving::{Descendant, Role};

/// The launcher tokenizes and streams, unless it has workers for that. Each GPU has a scheduler, which runs its steps.
pub fn assign(launcher: u32, descendants: &[Descendant]) -> Vec<(u32, Role)> {
    let titled = |title: &'static str, role| {
        let has_title =
            move |process: &&Descendant| process.words.first().is_some_and(|own| own.starts_with(title));
        descendants.iter().filter(has_title).map(move |process| (process.pid, role))
    };
    let mut roles: Vec<_> = titled("sglang::tokenizer_worker", Role::ApiServer).collect();
    roles.extend(roles.is_empty().then_some((launcher, Role::ApiServer)));
    roles.extend(titled("sglang::scheduler", Role::Engine));
    roles
}
