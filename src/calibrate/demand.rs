//! Which kind of traffic an observed server had, and how much: arrivals, clients that wait, or users who think.

use crate::observe::Observation;
use crate::observe::traffic::TrafficPattern;
use crate::observe::window::Activity;
use crate::serving::{Counter, Demand};
use crate::stats::GaugeStats;
use crate::units::Seconds;

/// What the gauges and counters show of the demand.
pub struct DemandSigns {
    /// Requests served per second.
    pub rate: f64,
    /// The mean requests between a user's sending and the answer, in the engine or in its API server.
    pub in_flight: f64,
    /// The requests in the engine at each scrape.
    level: GaugeStats,
    /// The highest level, if the level is there so often that nothing can be above it.
    top: Option<f64>,
    /// The variation of the gaps between arrivals, and the standard error of its logarithm.
    pub variation: f64,
    pub variation_error: f64,
    /// Whether requests ended about as regularly as they arrived.
    ends_are_paced: bool,
}

impl DemandSigns {
    /// `requests` is the number that were served during the measurement.
    pub fn of(observation: &Observation, requests: f64) -> Option<Self> {
        /// Thinking users are all in flight at once only by a rare chance.
        const OFTEN: f64 = 0.25;
        let (total, windows) = (&observation.server.total, &observation.server.windows);
        let levels: Vec<_> = windows.iter().filter_map(|window| window.in_flight.mean()).collect();
        let level: GaugeStats = levels.iter().map(|level| GaugeStats::of(Some(*level))).sum();
        let peak = level.peak()?;
        // A client may be between two of its requests, or one in a hundred of them.
        let at_peak = levels.iter().filter(|level| **level >= peak - (peak / 100.0).max(1.0)).count();
        let rate = requests / total.duration.0;
        // The gauges miss a request until the step that runs at its arrival ends.
        let by_little = total.per_second(Counter::CompletionSeconds).unwrap_or(0.0).min(peak.max(1.0));
        let in_flight = match total.time_outside_engine() {
            Some(outside) if peak > 1.0 => level.mean()? + rate * outside.0,
            _ => level.mean()?.max(by_little),
        };
        let (variation, variation_error) = gap_variation(windows, true).unwrap_or((1.0, 0.0));
        let stated = observation.stated_load.as_ref().map(|stated| stated.burstiness.sqrt().recip());
        Some(Self {
            rate,
            in_flight,
            level,
            top: (at_peak as f64 >= OFTEN * levels.len() as f64).then_some(peak),
            variation: stated.unwrap_or(variation),
            variation_error,
            ends_are_paced: gap_variation(windows, false).is_some_and(|(variation, _)| variation < PACED),
        })
    }

    /// The most likely demand, and any other that would look the same.
    pub fn demands(&self, observation: &Observation, kind: TrafficPattern) -> (Demand, Option<Demand>) {
        let stated = observation.stated_load.as_ref().and_then(|stated| stated.clients);
        if let Some(clients) = stated.filter(|_| kind == TrafficPattern::Clients) {
            return (Demand::Users(clients), None);
        }
        let total = &observation.server.total;
        let could_be_paced =
            self.variation < PACED && total.queue.waiting.count() < total.in_flight.count() / 2.0;
        match (observation.sessions, kind) {
            (Some(sessions), _) => (Demand::Users(sessions.max(self.in_flight)), None),
            (_, TrafficPattern::Draining) => (Demand::Users(self.in_flight), None),
            // Waiting clients send just as their answers end, and their number is a level that is often reached.
            (_, TrafficPattern::Clients) if could_be_paced && !self.ends_are_paced && self.top.is_none() => {
                (self.arrivals(), None)
            }
            (_, TrafficPattern::Clients) => {
                let users = self.top.or(self.users()).unwrap_or(self.in_flight);
                // A few lines of a log may find the same level by chance.
                let may_be_chance = observation.basis.is_log()
                    && self.level.count() < FEWEST_LEVELS
                    && !total.was_always_queued();
                (
                    Demand::Users(users),
                    (could_be_paced && self.ends_are_paced || may_be_chance).then(|| self.arrivals()),
                )
            }
            (_, TrafficPattern::Overload) => {
                let asked = observation.traffic.and_then(|traffic| traffic.arrivals_per_second);
                (self.arrivals().times(asked.map_or(1.0, |asked| (asked / self.rate).max(1.0))), None)
            }
            // Open arrivals that kept a queue standing would make it wander, and not stop at one level again and again.
            _ if total.queue.waiting.count() >= STANDING * total.in_flight.count() => {
                (self.top.map_or(self.arrivals(), Demand::Users), None)
            }
            _ => (self.arrivals(), None),
        }
    }

    pub fn arrivals(&self) -> Demand {
        Demand::Arrivals { per_second: self.rate, variation: self.variation }
    }

    /// How many thinking users would make the level vary as it does. Each is in flight or not, so the level is binomial.
    /// `None` if it varies as much as that of independent arrivals.
    pub fn users(&self) -> Option<f64> {
        let thinking = self.level.variance()? / self.level.mean()?;
        (thinking < 1.0).then(|| (self.in_flight / (1.0 - thinking)).max(self.fewest_users()))
    }

    pub fn fewest_users(&self) -> f64 {
        self.level.peak().unwrap_or(1.0).max(self.in_flight)
    }

    /// By Little's law, those who are not in flight are thinking.
    pub fn think(&self, demand: Demand) -> Seconds {
        match demand {
            Demand::Users(count) => Seconds((count - self.in_flight).max(0.0) / self.rate),
            Demand::Arrivals { .. } => Seconds(0.0),
        }
    }
}

/// Of independent arrivals, this many readings seem steady under one time in forty.
const FEWEST_LEVELS: f64 = 9.0;
/// A queue stands if this share of the scrapes find it. The others fell into a long step.
const STANDING: f64 = 0.75;
/// Gaps that vary by less than this are paced: it is half the variation of independent arrivals.
const PACED: f64 = 0.5;

/// The variation of the gaps between arrivals, or else between ends, from how their counts vary over time. Also gives the
/// standard error of its logarithm.
fn gap_variation(windows: &[Activity], of_arrivals: bool) -> Option<(f64, f64)> {
    /// Gauges stand still during a step, and the longest take about this long.
    const SHORTEST: Seconds = Seconds(2.0);
    /// Counting whole requests adds this variance, however regular they are.
    const ROUNDING: f64 = 1.0 / 6.0;
    const FEWEST_COUNTS: f64 = 5.0;
    let interval = Activity::total(windows).duration / windows.len() as f64;
    let growth = |window: &Activity| if of_arrivals { window.in_flight_growth } else { 0.0 };
    let events =
        |window: &Activity| Some((window.counts[Counter::Finished]? + growth(window), window.duration));
    let events: Vec<_> = windows.iter().map(events).collect::<Option<_>>()?;
    let rate =
        events.iter().map(|event| event.0).sum::<f64>() / events.iter().map(|event| event.1.0).sum::<f64>();
    let together = (SHORTEST / interval).round().max(1.0) as usize;
    let surplus = |part: &[(f64, Seconds)]| part.iter().map(|(count, time)| count - rate * time.0).sum();
    let counts: GaugeStats =
        events.chunks_exact(together).map(|part| GaugeStats::of(Some(surplus(part)))).sum();
    let (mean, variance) = (rate * interval.0 * together as f64, counts.variance()?);
    // Under one arrival in a count, a regular stream cannot be told from an independent one.
    if counts.count() < FEWEST_COUNTS || mean < 1.0 && variance < mean {
        return None;
    }
    // For gamma gaps of variation v, a count's variance is v² × mean + (1 − v⁴) / 6.
    let excess = (variance * counts.count() / (counts.count() - 1.0) - ROUNDING).max(f64::EPSILON);
    let squared = 2.0 * excess / (mean + (mean.powi(2) - 4.0 * ROUNDING * excess).max(0.0).sqrt());
    // Most traffic is independent, so as much of the difference from that as chance explains is taken off.
    let (logarithm, error) = (squared.ln() / 2.0, (2.0 * (counts.count() - 1.0)).sqrt().recip());
    let kept = (1.0 - (error / logarithm).powi(2)).max(0.0);
    Some(((logarithm * kept).exp(), error)).filter(|(variation, _)| variation.is_finite())
}
