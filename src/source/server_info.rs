//! Asks a server for its settings. vLLM gives them only in development mode.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::host::SampleBody;
use super::http::Http;
use crate::sample::Source;
use crate::serving::{EngineBody, EngineKind};

const TIMEOUT: Duration = Duration::from_secs(1);
/// The first request makes vLLM collect facts about its machine, which takes seconds. It caches them.
const FIRST_REPLY_TIME: Duration = Duration::from_secs(12);

#[derive(Default)]
pub struct ServerInfo {
    unanswered_at: Cell<Option<Instant>>,
}

impl ServerInfo {
    pub async fn ask(&self, server: &Http, engine: &dyn EngineKind) -> SampleBody {
        let asked = Instant::now();
        let reading = read(server, engine).await;
        self.unanswered_at.set((reading.1.is_err() && asked.elapsed() >= TIMEOUT).then_some(asked));
        reading
    }

    /// Asks once more, if the first request ran out of time and the reply should be ready by now.
    pub async fn ask_again(&self, server: &Http, engine: &dyn EngineKind) -> Option<SampleBody> {
        self.unanswered_at.get().filter(|asked| asked.elapsed() >= FIRST_REPLY_TIME)?;
        self.unanswered_at.set(None);
        Some(read(server, engine).await)
    }
}

async fn read(server: &Http, engine: &dyn EngineKind) -> SampleBody {
    let reply = server.get(engine.endpoints().server_info, TIMEOUT).await;
    let kept = |reply: String| {
        engine.to_store(EngineBody::ServerInfo, &reply).ok_or_else(|| "it is not vLLM's reply".into())
    };
    (Source::ServerInfo, reply.and_then(kept))
}
