//! Periods with a queue that chance does not explain. A mean over the whole measurement hides them.

use std::collections::BTreeMap;

use super::gpu::Telemetry;
use super::measured::Measured;
use super::observation::Observation;
use super::series::{ActivitySeries, BRIEF, LASTING, Stretch, stretches};
use super::stall::LONGEST_STEP;
use super::traffic::Traffic;
use super::window::Activity;
use crate::stats::BEYOND_CHANCE;
use crate::units::Seconds;

/// A queue under a twentieth of the running requests adds about that share to a request's time, too
/// little to matter.
const LEAST_QUEUE_SHARE: f64 = 0.05;

/// A stretch of time in which requests were queued.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueuePeriod {
    pub duration: Seconds,
    /// The time from the period's end to the end of the measurement.
    pub ago: Seconds,
    pub waiting: f64,
}

impl QueuePeriod {
    pub fn is_ongoing(&self) -> bool {
        self.ago == Seconds(0.0)
    }
}

impl ActivitySeries {
    /// The periods with a queue that chance does not explain, the latest first.
    fn queue_periods(&self) -> Vec<QueuePeriod> {
        let is_queued = |window: &Activity| window.queue.waiting.count() > window.in_flight.count() / 2.0;
        let period = |stretch: Stretch| {
            let Activity { duration, queue, .. } = stretch.total;
            let (waiting, running) = (queue.waiting.mean()?, queue.running.peak().unwrap_or(0.0));
            // With independent arrivals, the requests in flight vary by the square root of their number.
            let least = (BEYOND_CHANCE * running.max(1.0).sqrt()).max(LEAST_QUEUE_SHARE * running);
            (waiting >= least).then_some(QueuePeriod { duration, ago: stretch.ago, waiting })
        };
        stretches(&self.windows, is_queued).into_iter().filter_map(period).collect()
    }

    fn late_queue(&self) -> Option<QueuePeriod> {
        let queue_periods = self.queue_periods();
        let (last, earlier) = queue_periods.split_first()?;
        let is_like = |before: &QueuePeriod| {
            before.duration * 2.0 >= last.duration && before.waiting * 2.0 >= last.waiting
        };
        (last.is_ongoing() && last.duration > BRIEF && !earlier.iter().any(is_like)).then_some(*last)
    }

    /// This series, cut to the windows whose middle lies in `period`.
    fn during(&self, period: &QueuePeriod) -> Self {
        let mut left = self.total.duration;
        let is_within = |window: &&Activity| {
            left = left - window.duration;
            (period.ago..period.ago + period.duration).contains(&(left + window.duration / 2.0))
        };
        Self::new(self.name.clone(), self.windows.iter().filter(is_within).copied())
    }
}

impl Observation {
    /// The latest queue, in any engine, that is long enough to be judged by itself.
    pub fn lasting_queue(&self) -> Option<QueuePeriod> {
        let periods = self.engines.iter().flat_map(ActivitySeries::queue_periods);
        let lasting = periods.filter(|period| period.duration >= LASTING);
        lasting.min_by(|one, other| one.ago.0.total_cmp(&other.ago.0))
    }

    /// A queue that is still there at the end, and is far longer or deeper than any that cleared before.
    pub fn late_queue(&self) -> Option<QueuePeriod> {
        [&self.server].into_iter().chain(&self.new_engines).find_map(ActivitySeries::late_queue)
    }

    /// Whether an engine is stalled at the end, for longer than a step takes.
    pub fn ends_stalled(&self) -> bool {
        self.engines.iter().chain(&self.new_engines).any(|engine| engine.total.last_stall > LONGEST_STEP)
    }

    /// This observation as if only `period` had been measured. Figures known only for the whole time are left out.
    pub fn during(&self, period: &QueuePeriod) -> Self {
        let server = self.server.during(period);
        let engines = self.engines.iter().map(|engine| engine.during(period));
        let price = self.deployment.price.map(|price| price.value);
        Self {
            measured: Measured::new(&server.windows, BTreeMap::new(), price, None),
            traffic: Traffic::of(&server.windows),
            engines: engines.filter(|engine| !engine.windows.is_empty()).collect(),
            server,
            new_engines: Vec::new(),
            telemetry: self.telemetry.clone().map(|all| Telemetry { own: None, ..all }),
            host: None,
            application: None,
            end: self.end - period.ago,
            ..self.clone()
        }
    }
}
