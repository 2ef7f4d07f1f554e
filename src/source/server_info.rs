//! Asks for `/server_info`, which only a server in development mode has.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::host::Reading;
use super::http::Http;
use crate::engine::vllm::server_info::{self, PATH};
use crate::sample::Source;

const PATIENCE: Duration = Duration::from_secs(1);
/// The first request makes vLLM survey its machine, which takes seconds. Later ones get the kept result.
const SURVEY_TIME: Duration = Duration::from_secs(12);

#[derive(Default)]
pub struct ServerInfo {
    unanswered_at: Cell<Option<Instant>>,
}

impl ServerInfo {
    pub async fn ask(&self, server: &Http) -> Reading {
        let asked = Instant::now();
        let reading = read(server).await;
        self.unanswered_at.set((reading.1.is_err() && asked.elapsed() >= PATIENCE).then_some(asked));
        reading
    }

    /// Asks once more, if the first request ran out of time and the survey should be over.
    pub async fn ask_again(&self, server: &Http) -> Option<Reading> {
        self.unanswered_at.get().filter(|asked| asked.elapsed() >= SURVEY_TIME)?;
        self.unanswered_at.set(None);
        Some(read(server).await)
    }
}

async fn read(server: &Http) -> Reading {
    let reply = server.get(PATH, PATIENCE).await;
    let kept = |reply: String| server_info::essentials(&reply).ok_or_else(|| "it is not vLLM's reply".into());
    (Source::ServerInfo, reply.and_then(kept))
}
