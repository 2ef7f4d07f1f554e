//! The time between two rounds: for the restart, for the server, for its load, and through its warm-up.

use std::collections::BTreeMap;

use super::round::{NextStep, Round};
use crate::engine;
use crate::sample::{Sample, target_of};
use crate::serving::{Counter, Scrape};
use crate::units::Seconds;

/// The first requests after a start are slow: they pay for compilation, and all begin at once.
const SHORTEST_WARM_UP: Seconds = Seconds(10.0);

/// Each server's last good scrape, by name, for detecting a restart.
pub type LastScrapes = BTreeMap<String, Scrape>;

/// What one server is being waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Wait {
    ForRestart,
    /// `expected` is false while the failed scrapes may be a network fault and not a restart.
    ForServer {
        expected: bool,
    },
    ForLoad {
        warm: bool,
    },
    WarmUp {
        since: Seconds,
        finished_before: f64,
    },
    #[default]
    Over,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum WaitEvent {
    Enter,
    Silence,
    Answer(ServerState),
}

/// The server at one scrape.
#[derive(Clone, Copy, Debug)]
pub(super) struct ServerState {
    pub time: Seconds,
    /// The server restarted since the previous scrape.
    pub restarted: bool,
    /// The server has requests in flight, or has processed prompts since the previous scrape.
    pub loaded: bool,
    pub in_flight: f64,
    pub finished: f64,
}

impl ServerState {
    /// The state at the scrape `now`. With no `earlier` scrape, the server is taken to be new.
    pub fn between(earlier: Option<&Scrape>, now: &Scrape, time: Seconds) -> Self {
        let restarted = earlier.is_none_or(|earlier| now.follows_restart_of(earlier));
        // A front end leaves out the health checks that its engines count.
        let counter = if now.front_end.is_some() { Counter::FirstTokens } else { Counter::PromptTokens };
        let tokens = |scrape: &Scrape| scrape.total(|engine| engine.counters[counter]);
        let in_flight = now.total(|engine| engine.running) + now.total(|engine| engine.waiting);
        Self {
            time,
            restarted,
            loaded: in_flight > 0.0
                || (!restarted && earlier.is_some_and(|earlier| tokens(now) > tokens(earlier))),
            in_flight,
            finished: now.total(|engine| engine.counters[Counter::Finished]),
        }
    }

    /// The sum of two servers that are scraped at one target.
    fn plus(self, other: Self) -> Self {
        Self {
            time: self.time,
            restarted: self.restarted || other.restarted,
            loaded: self.loaded || other.loaded,
            in_flight: self.in_flight + other.in_flight,
            finished: self.finished + other.finished,
        }
    }
}

impl Wait {
    /// `duration` is that of a measurement, which also scales the warm-up.
    pub(super) fn step(self, event: WaitEvent, duration: Seconds) -> Self {
        use {Wait::*, WaitEvent::*};
        match (self, event) {
            (Over, _) => Over,
            (ForRestart | ForServer { .. }, Enter) => ForServer { expected: true },
            (ForLoad { .. } | WarmUp { .. }, Enter) => Over,

            (ForRestart, Silence) => ForServer { expected: false },
            (ForServer { .. } | WarmUp { .. }, Silence) => self,
            (ForLoad { .. }, Silence) => ForServer { expected: true },

            (_, Answer(state)) if state.restarted => {
                ForLoad { warm: false }.step(Answer(ServerState { restarted: false, ..state }), duration)
            }
            (ForRestart | ForServer { expected: false }, Answer(_)) => ForRestart,
            (ForServer { expected: true }, Answer(_)) => ForLoad { warm: true }.step(event, duration),
            (ForLoad { .. }, Answer(state)) if !state.loaded => ForLoad { warm: false },
            (ForLoad { warm: true }, Answer(_)) => Over,
            (ForLoad { warm: false }, Answer(state)) => {
                WarmUp { since: state.time, finished_before: state.finished }
            }
            (WarmUp { since, finished_before }, Answer(state)) => {
                // The server is in its steady state once the requests that started together are gone.
                let turned_over = state.finished - finished_before >= state.in_flight;
                let elapsed = state.time - since;
                let settled = turned_over && elapsed >= SHORTEST_WARM_UP.min(duration / 3.0);
                if settled || elapsed >= duration * 3.0 { Over } else { self }
            }
        }
    }
}

/// The wait for each replica of a group.
pub struct GroupWait {
    replicas: BTreeMap<String, Wait>,
    /// Whether every replica must be ready, as after a restart. When waiting for load or a return, one is enough.
    needs_all: bool,
    pub saw_restart: bool,
    duration: Seconds,
}

impl GroupWait {
    fn new(wait: Wait, targets: impl IntoIterator<Item = String>, duration: Seconds) -> Self {
        let replicas = targets.into_iter().map(|target| (target, wait)).collect();
        Self { replicas, needs_all: wait == Wait::ForRestart, saw_restart: false, duration }
    }

    /// The wait that follows `round`. `None` if the loop ends with this round.
    pub fn after_round(round: &Round, duration: Seconds) -> Option<Self> {
        let wait = match round.next() {
            NextStep::Restart | NextStep::GoBack => Wait::ForRestart,
            NextStep::SendLoad => Wait::ForLoad { warm: false },
            NextStep::NothingToFix | NextStep::NoFlagLeft | NextStep::NoCause => return None,
        };
        let targets = round.observation.present_replicas().map(|replica| target_of(&replica.name).to_owned());
        Some(Self::new(wait, targets, duration))
    }

    /// The wait for servers that restarted or went away during a measurement.
    pub fn after_loss(targets: impl Iterator<Item = String>, duration: Seconds) -> Self {
        Self::new(Wait::ForServer { expected: true }, targets, duration)
    }

    pub fn includes(&self, replica: &str) -> bool {
        self.replicas.contains_key(replica)
    }

    /// Takes a sample of the metrics.
    pub fn push(&mut self, sample: &Sample, last: &mut LastScrapes) {
        let states = engine::scrapes(sample).into_iter().flatten().map(|(name, scrape)| {
            let state = ServerState::between(last.get(&name), &scrape, sample.time);
            last.insert(name, scrape);
            state
        });
        let state = states.reduce(ServerState::plus);
        self.saw_restart |= state.is_some_and(|state| state.restarted);
        self.step(&sample.target, state.map_or(WaitEvent::Silence, WaitEvent::Answer));
    }

    fn step(&mut self, replica: &str, event: WaitEvent) {
        if let Some(wait) = self.replicas.get_mut(replica) {
            *wait = wait.step(event, self.duration);
        }
    }

    /// Handles the Enter key. Once any replica is ready, it stops the wait for the others.
    pub fn enter(&mut self) {
        self.needs_all &= self.ready().0 == 0;
        self.replicas.values_mut().for_each(|wait| *wait = wait.step(WaitEvent::Enter, self.duration));
    }

    /// The number of replicas that are ready, and the number of all.
    pub fn ready(&self) -> (usize, usize) {
        (self.replicas.values().filter(|wait| **wait == Wait::Over).count(), self.replicas.len())
    }

    /// A replica that is not ready, preferably one whose restart has begun.
    pub fn awaited(&self) -> Option<(&str, Wait)> {
        let unready = self.replicas.iter().filter(|(_, wait)| **wait != Wait::Over);
        unready.map(|(name, wait)| (name.as_str(), *wait)).min_by_key(|(_, wait)| *wait == Wait::ForRestart)
    }

    pub fn is_over(&self) -> bool {
        let (ready, all) = self.ready();
        ready == all || (ready > 0 && !self.needs_all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(events: &[WaitEvent]) -> Wait {
        events.iter().fold(Wait::ForRestart, |wait, event| wait.step(*event, Seconds(30.0)))
    }

    fn busy(time: f64, finished: f64) -> WaitEvent {
        WaitEvent::Answer(ServerState {
            time: Seconds(time),
            loaded: true,
            in_flight: 96.0,
            finished,
            restarted: false,
        })
    }

    const FRESH: WaitEvent = WaitEvent::Answer(ServerState {
        time: Seconds(0.0),
        restarted: true,
        loaded: false,
        in_flight: 0.0,
        finished: 0.0,
    });

    #[test]
    fn a_restart_is_noticed_and_its_warm_up_left_out() {
        let restart = [WaitEvent::Silence, FRESH, busy(5.0, 0.0), busy(20.0, 50.0), busy(21.0, 100.0)];
        assert_eq!(after(&restart[..2]), Wait::ForLoad { warm: false });
        assert!(matches!(after(&restart[..4]), Wait::WarmUp { .. }));
        assert_eq!(after(&restart), Wait::Over);
    }

    #[test]
    fn a_rolling_restart_is_awaited_to_its_end_or_to_enter() {
        let mut waits = GroupWait::new(Wait::ForRestart, ["a".into(), "b".into()], Seconds(30.0));
        waits.step("b", WaitEvent::Silence);
        for event in [FRESH, busy(5.0, 0.0), busy(21.0, 100.0)] {
            waits.step("a", event);
        }
        assert_eq!((waits.is_over(), waits.ready()), (false, (1, 2)));
        waits.enter();
        assert!(waits.is_over());
    }

    #[test]
    fn a_dropped_scrape_is_no_restart() {
        assert_eq!(after(&[WaitEvent::Silence, busy(2.0, 0.0)]), Wait::ForRestart);
    }

    #[test]
    fn enter_without_a_restart_measures_the_warm_server_at_once() {
        assert_eq!(after(&[WaitEvent::Enter, busy(1.0, 0.0)]), Wait::Over);
    }

    #[test]
    fn a_backlog_that_never_turns_over_does_not_warm_up_for_ever() {
        assert_eq!(after(&[FRESH, busy(1.0, 0.0), busy(91.0, 3.0)]), Wait::Over);
    }
}
