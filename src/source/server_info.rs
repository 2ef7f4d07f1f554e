//! Asks a server for its settings. vLLM gives them only in development mode.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::host::Reading;
use super::http::Http;
use crate::sample::Source;
use crate::serving::{EngineBody, EngineKind};

const PATIENCE: Duration = Duration::from_secs(1);
/// The first request makes vLLM survey its machine, which takes seconds. Later ones get the kept result.
const SURVEY_TIME: Duration = Duration::from_secs(12);

#[derive(Default)]
pub struct ServerInfo {
    unanswered_at: Cell<Option<Instant>>,
}

impl ServerInfo {
    pub async fn ask(&self, server: &Http, engine: &dyn EngineKind) -> Reading {
        let asked = Instant::now();
        let reading = read(server, engine).await;
        self.unanswered_at.set((reading.1.is_err() && asked.elapsed() >= PATIENCE).then_some(asked));
        reading
    }

    /// Asks once more, if the first request ran out of time and the survey should be over.
    pub async fn ask_again(&self, server: &Http, engine: &dyn EngineKind) -> Option<Reading> {
        self.unanswered_at.get().filter(|asked| asked.elapsed() >= SURVEY_TIME)?;
        self.unanswered_at.set(None);
        Some(read(server, engine).await)
    }
}

async fn read(server: &Http, engine: &dyn EngineKind) -> Reading {
    let reply = server.get(engine.endpoints().server_info, PATIENCE).await;
    let kept = |reply: String| {
        engine.to_store(EngineBody::ServerInfo, &reply).ok_or_else(|| "it is not vLLM's reply".into())
    };
    (Source::ServerInfo, reply.and_then(kept))
}
