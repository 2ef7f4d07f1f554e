//! One server over time: its outages, restarts and warm-ups.

use super::wait::{ServerState, Wait, WaitEvent};
use crate::observe::OUTAGE;
use crate::sample::ReadError;
use crate::serving::Scrape;
use crate::units::{Seconds, TokensPerSecond};

/// This many restarts with no failed scrape mean several servers at one address: vLLM takes many seconds to start.
const IMPOSSIBLE_RESTARTS: u32 = 3;

/// A change in a server's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerEvent {
    Down {
        reason: String,
    },
    /// The server answers again after an outage, with no sign of a restart.
    Back,
    Restarted,
    /// Several servers answer at its address.
    Mixed,
}

/// What one scrape showed of its server.
pub(super) struct ScrapeEffect {
    pub event: Option<ServerEvent>,
    /// This process has not answered before, so its flags, model and GPUs have to be read.
    pub is_new_process: bool,
    /// The server is up and not warming up, so its scrapes can be judged. That includes one with no request yet.
    pub is_settled: bool,
    /// The time of the good scrape before this one.
    pub answered_before: Seconds,
}

/// What is known of one server from its scrapes so far.
#[derive(Debug, Default)]
pub struct TrackedServer {
    latest: Option<Scrape>,
    /// The time of `latest`, or else of the first attempt.
    answered_at: Seconds,
    pub(super) throughput: Option<TokensPerSecond>,
    /// How many scrapes failed since `latest`, and why the last did.
    failures: Option<(u32, String)>,
    is_down: bool,
    warm_up: Wait,
    /// The restarts since the server was last warm or last failed a scrape.
    restarts: u32,
}

impl TrackedServer {
    pub(super) fn new(time: Seconds) -> Self {
        Self { answered_at: time, ..Self::default() }
    }

    pub(super) fn push(
        &mut self,
        time: Seconds,
        scrape: Result<Scrape, ReadError>,
        window: Seconds,
    ) -> ScrapeEffect {
        let (answered_before, is_first) = (self.answered_at, self.latest.is_none() && scrape.is_ok());
        let event = match scrape {
            Ok(scrape) => self.answer(time, scrape, window),
            Err(reason) => self.fail(time, &reason.0, window),
        };
        let is_new_process = is_first || event == Some(ServerEvent::Restarted);
        ScrapeEffect { event, is_new_process, is_settled: self.is_settled(), answered_before }
    }

    fn fail(&mut self, time: Seconds, reason: &str, window: Seconds) -> Option<ServerEvent> {
        let earlier = self.failures.take().map_or(0, |(count, _)| count);
        self.failures = Some((earlier.saturating_add(1), reason.to_owned()));
        // Require two failures, since one hanging scrape can take most of the outage time by itself.
        let goes_down = !self.is_down && earlier > 0 && time - self.answered_at >= OUTAGE.min(window);
        self.is_down |= goes_down;
        goes_down.then(|| ServerEvent::Down { reason: reason.to_owned() })
    }

    fn answer(&mut self, time: Seconds, scrape: Scrape, window: Seconds) -> Option<ServerEvent> {
        let state = ServerState::between(self.latest.as_ref(), &scrape, time);
        let (was_down, is_first) = (std::mem::take(&mut self.is_down), self.latest.is_none());
        if self.failures.take().is_some() || self.warm_up == Wait::Over {
            self.restarts = 0;
        }
        self.throughput = (self.latest.as_ref().filter(|_| !state.restarted && time > self.answered_at))
            .filter(|earlier| scrape.ends_like(earlier))
            .and_then(|earlier| {
                Some((scrape.output_tokens()? - earlier.output_tokens()?) / (time - self.answered_at))
            });
        (self.latest, self.answered_at) = (Some(scrape), time);

        // A server that was already up at the first scrape is assumed to be warm.
        let has_started = state.restarted && (was_down || !is_first);
        if has_started {
            self.warm_up = Wait::ForRestart;
            self.restarts = self.restarts.saturating_add(1);
        }
        self.warm_up = self.warm_up.step(WaitEvent::Answer(state), window);
        match self.restarts {
            _ if is_first || !has_started => was_down.then_some(ServerEvent::Back),
            1 => Some(ServerEvent::Restarted),
            IMPOSSIBLE_RESTARTS => Some(ServerEvent::Mixed),
            _ => None,
        }
    }

    /// Its last good scrape.
    pub fn latest(&self) -> Option<&Scrape> {
        self.latest.as_ref()
    }

    /// Why its last scrape failed, if it did.
    pub fn failure(&self) -> Option<&str> {
        self.failures.as_ref().map(|(_, reason)| reason.as_str())
    }

    pub fn is_down(&self) -> bool {
        self.is_down
    }

    fn is_settled(&self) -> bool {
        let is_warming_up = matches!(self.warm_up, Wait::WarmUp { .. });
        let is_mixed = self.restarts > 1 && self.warm_up != Wait::Over;
        self.latest.is_some() && !self.is_down && !is_warming_up && !is_mixed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_with_no_reading_gives_no_throughput() {
        let mut server = TrackedServer::new(Seconds(0.0));
        let seen = [(0.0, "9000"), (1.0, "NaN"), (2.0, "9200"), (3.0, "9300")].map(|(second, tokens)| {
            let scrape = Scrape::parse(&format!("vllm:generation_tokens_total {tokens}"));
            server.push(Seconds(second), scrape, Seconds(30.0));
            server.throughput
        });
        assert_eq!(seen, [None, None, None, Some(TokensPerSecond(100.0))]);
    }
}
