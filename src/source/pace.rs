//! When to ask a server again.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::units::Seconds;

/// Each scrape costs vLLM's API server several milliseconds of its one thread.
pub const POLL: Duration = Duration::from_secs(1);
/// A slow answer means that the API server is behind, so we pause for three times as long as it took.
const PAUSE_PER_WAIT: u32 = 3;
/// vLLM closes a connection that is idle for 5 s.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A pause takes at most this much of `--duration`, so that a short measurement keeps enough scrapes.
const LONGEST_SHARE_OF_WINDOW: f64 = 0.1;

pub struct PollTimer {
    due: Instant,
    longest_pause: Duration,
}

impl PollTimer {
    pub fn new(window: Seconds) -> Self {
        let longest_pause = Duration::from_secs_f64(window.0 * LONGEST_SHARE_OF_WINDOW).min(LONGEST_PAUSE);
        Self { due: Instant::now(), longest_pause }
    }

    pub async fn wait(&mut self) {
        sleep_until(self.due).await;
        self.due = Instant::now() + POLL;
    }

    /// Call when an answer, or a failure, has come after this long.
    pub fn answered_after(&mut self, wait: Duration) {
        self.due = self.due.max(Instant::now() + (wait * PAUSE_PER_WAIT).min(self.longest_pause));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds from the first request to the second.
    async fn interval(window: f64, wait: f64) -> f64 {
        let (mut pace, wait) = (PollTimer::new(Seconds(window)), Duration::from_secs_f64(wait));
        pace.wait().await;
        let asked = Instant::now();
        tokio::time::sleep(wait).await;
        pace.answered_after(wait);
        pace.wait().await;
        asked.elapsed().as_secs_f64()
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_server_rests_and_a_quick_one_is_asked_once_a_second() {
        for (window, wait, expected) in [
            (30.0, 0.01, 1.0),
            (30.0, 0.25, 1.0),
            (30.0, 0.5, 2.0),
            (30.0, 2.0, 5.0),
            (600.0, 9.0, 13.0),
            (5.0, 2.0, 2.5),
        ] {
            assert_eq!(interval(window, wait).await, expected, "{wait} s in {window} s");
        }
    }
}
