//! The life of one watched server: its outages, restarts and warm-ups.

use crate::observe::OUTAGE;
use crate::serving::Scrape;
use crate::session::wait::{Event, Pulse, Wait};
use crate::units::{Seconds, TokensPerSecond};

/// vLLM takes many seconds to start, so it cannot restart this often without once failing to answer.
const IMPOSSIBLE_RESTARTS: u32 = 3;

/// A turn in a server's life.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Turn {
    Down {
        reason: String,
    },
    /// After an outage, and as far as can be told without a restart.
    Back,
    Restarted,
    /// Several servers answer at its address.
    Mixed,
}

#[derive(Debug, Default)]
pub struct Reaction {
    pub turn: Option<Turn>,
    /// What was read of the process before does not hold for the one that answered.
    pub is_new_process: bool,
}

#[derive(Debug)]
pub struct Server {
    latest: Option<Scrape>,
    /// The time of `latest`, or else of the first attempt.
    heard_at: Seconds,
    pub throughput: Option<TokensPerSecond>,
    /// How many scrapes failed since, and why the last did.
    failures: Option<(u32, String)>,
    is_down: bool,
    warm_up: Wait,
    /// Since it last was warm or silent.
    restarts: u32,
}

impl Server {
    pub fn new(time: Seconds) -> Self {
        Self {
            latest: None,
            heard_at: time,
            throughput: None,
            failures: None,
            is_down: false,
            warm_up: Wait::Over,
            restarts: 0,
        }
    }

    pub fn take(&mut self, time: Seconds, scrape: Result<Scrape, String>, window: Seconds) -> Reaction {
        match scrape {
            Ok(scrape) => self.answer(time, scrape, window),
            Err(reason) => self.fail(time, &reason, window),
        }
    }

    fn fail(&mut self, time: Seconds, reason: &str, window: Seconds) -> Reaction {
        let earlier = self.failures.take().map_or(0, |(count, _)| count);
        self.failures = Some((earlier.saturating_add(1), reason.to_owned()));
        // One scrape that hangs can take most of that time by itself.
        let goes_down = !self.is_down && earlier > 0 && time - self.heard_at >= OUTAGE.min(window);
        self.is_down |= goes_down;
        Reaction { turn: goes_down.then(|| Turn::Down { reason: reason.to_owned() }), is_new_process: false }
    }

    fn answer(&mut self, time: Seconds, scrape: Scrape, window: Seconds) -> Reaction {
        let pulse = Pulse::between(self.latest.as_ref(), &scrape, time);
        let (was_down, is_first) = (std::mem::take(&mut self.is_down), self.latest.is_none());
        if self.failures.take().is_some() || self.warm_up == Wait::Over {
            self.restarts = 0;
        }
        self.throughput = (self.latest.as_ref().filter(|_| !pulse.restarted && time > self.heard_at))
            .filter(|earlier| scrape.ends_like(earlier))
            .and_then(|earlier| {
                Some((scrape.output_tokens()? - earlier.output_tokens()?) / (time - self.heard_at))
            });
        (self.latest, self.heard_at) = (Some(scrape), time);

        // One that was there when the watch began is taken to be warm.
        let has_started = pulse.restarted && (was_down || !is_first);
        if has_started {
            self.warm_up = Wait::ForRestart;
            self.restarts = self.restarts.saturating_add(1);
        }
        self.warm_up = self.warm_up.step(Event::Answer(pulse), window);
        let turn = match self.restarts {
            _ if is_first || !has_started => was_down.then_some(Turn::Back),
            1 => Some(Turn::Restarted),
            IMPOSSIBLE_RESTARTS => Some(Turn::Mixed),
            _ => None,
        };
        Reaction { is_new_process: is_first || turn == Some(Turn::Restarted), turn }
    }

    /// Its last good scrape.
    pub fn latest(&self) -> Option<&Scrape> {
        self.latest.as_ref()
    }

    pub fn heard_at(&self) -> Seconds {
        self.heard_at
    }

    /// Why its last scrape failed, if it did.
    pub fn failure(&self) -> Option<&str> {
        self.failures.as_ref().map(|(_, reason)| reason.as_str())
    }

    pub fn is_down(&self) -> bool {
        self.is_down
    }

    /// Whether its scrapes stand for how it serves. Those of one that still waits for its first request do.
    pub fn is_settled(&self) -> bool {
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
        let mut server = Server::new(Seconds(0.0));
        let seen = [(0.0, "9000"), (1.0, "NaN"), (2.0, "9200"), (3.0, "9300")].map(|(second, tokens)| {
            let scrape = Scrape::parse(&format!("vllm:generation_tokens_total {tokens}"));
            server.take(Seconds(second), scrape, Seconds(30.0));
            server.throughput
        });
        assert_eq!(seen, [None, None, None, Some(TokensPerSecond(100.0))]);
    }
}
