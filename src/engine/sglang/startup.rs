//! Whether SGLang would start with other flags, and do what they say.

mod constraints;
mod memory;
#[cfg(test)]
mod tests;
mod values;

pub use self::memory::{kv_size, largest_pool};
use super::edited_flags::Flags;
use crate::serving::{Obstacle, ServerFacts};

type Constraint = fn(ServerFacts, Flags) -> Option<Obstacle>;

/// The worst obstacle to a start with `flags`.
pub fn obstacle(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    if let Some(obstacle) = flags.assigned().find_map(|(flag, value)| values::invalid(flags, flag, value)) {
        return Some(obstacle);
    }
    // A running server did start, so a constraint that it seems to break is not understood well enough.
    let holds_now =
        |constraint: &&Constraint| !server.is_running || constraint(server, flags.with(&[])).is_none();
    let constraints = constraints::ALL.iter().chain(memory::ALL).filter(holds_now);
    constraints.filter_map(|constraint| constraint(server, flags)).min_by_key(|obstacle| obstacle.severity)
}
