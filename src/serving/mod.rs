//! The words of LLM serving, for any engine.

mod counters;
mod process;
mod scrape;
mod step_tokens;
mod version;

pub use self::counters::{Counter, Counters};
pub use self::process::{Process, Role, Supervisor, VISIBLE_DEVICES};
pub use self::scrape::{Adapters, Buckets, EngineScrape, Latency, Scrape};
pub use self::step_tokens::StepTokens;
pub use self::version::Version;
