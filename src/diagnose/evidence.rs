//! What the rules see of one engine, and the readings that several of them share.

use super::candidate::Candidate;
use super::confidence::{Confidence, Windows};
use crate::calibrate::{Load, StepModel, measured_stall};
use crate::ceiling::pace::Pace;
use crate::ceiling::time_shares::{TimeShares, TimeUse};
use crate::forecast::{Forecaster, Question};
use crate::model::efficiency::StepTimes;
use crate::model::step::StepWork;
use crate::model::{AtBatch, at_batch};
use crate::observe::replica::Replica;
use crate::observe::window::Activity;
use crate::observe::{ActivitySeries, Observation};
use crate::serving::{Counter, ServerFacts, Setup};
use crate::stats::{BEYOND_CHANCE, Estimate, GaugeStats, NOTABLE_WAIT};
use crate::targets::Target;
use crate::units::{Seconds, ratio};
use crate::words::count;

/// A condition must hold in this share of the windows with traffic. Less is a passing burst, and
/// leaves three requests in four untouched.
pub const PERSISTENT: f64 = 0.25;

/// One engine's windows, with all that is known of its server.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub observation: &'a Observation,
    pub setup: &'a Setup,
    pub server: ServerFacts<'a>,
    pub name: &'a str,
    pub windows: &'a [Activity],
    pub total: &'a Activity,
    pub load: Option<Load>,
    pub model: Option<&'a StepModel>,
    /// Of the busiest engine.
    pub pace: Option<Pace>,
    pub expectations: Expectations<'a>,
    forecaster: Option<&'a Forecaster<'a>>,
}

/// What the server is expected to meet, beside its own ceiling.
#[derive(Clone, Copy, Default)]
pub struct Expectations<'a> {
    pub targets: &'a [Target],
    pub has_regressed: bool,
}

/// Why requests were waiting. No engine says, so it is inferred from which resource was used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueReason {
    Kv,
    Seats,
    Adapter,
    /// None of the above, which leaves the step's token budget.
    Step,
}

/// The queue that one reason caused.
pub struct Queue {
    pub windows: Windows,
    pub waiting: f64,
    pub running: f64,
    pub kv_usage: Option<f64>,
    /// The share of a request's latency spent in this queue, by Little's law.
    pub delay: f64,
    /// Random bunching of arrivals could have caused this queue even on a server with enough capacity.
    pub may_be_chance: bool,
}

impl<'a> Evidence<'a> {
    pub fn new(
        observation: &'a Observation,
        server: ServerFacts<'a>,
        engine: &'a ActivitySeries,
        model: Option<&'a StepModel>,
        forecaster: Option<&'a Forecaster<'a>>,
    ) -> Self {
        let ActivitySeries { name, windows, total, .. } = engine;
        let load = Load::of(total, observation);
        let (setup, expectations) = (&observation.setup, Expectations::default());
        Self {
            observation,
            setup,
            server,
            name,
            windows,
            total,
            load,
            model,
            pace: None,
            expectations,
            forecaster,
        }
    }

    /// The evidence for another engine of the same server.
    pub fn of(&self, engine: &'a ActivitySeries) -> Self {
        Self::new(self.observation, self.server, engine, self.model, self.forecaster)
    }

    /// Fills the `{field}` names of `Spelling` in `text` with this engine's words.
    pub fn spell(&self, text: &'static str) -> String {
        self.setup.spell(text)
    }

    /// Whether there is only one window, with means in place of gauges.
    pub fn has_totals_only(&self) -> bool {
        self.observation.basis.is_totals() && self.total.kv_usage.mean().is_none()
    }

    pub fn replica(&self) -> Option<&'a Replica> {
        self.observation.replicas.iter().find(|replica| replica.has_engine(self.name))
    }

    /// The evidence for all engines together. It has no `load`, since steps belong to single engines.
    pub fn whole_server(&self) -> Self {
        let ActivitySeries { name, windows, total, .. } = &self.observation.server;
        Self { name, windows, total, load: None, ..*self }
    }

    pub fn windows_where(&self, holds: impl Fn(&Activity) -> bool) -> Windows {
        let busy = || self.windows.iter().filter(|window| window.has_traffic());
        Windows { held: busy().filter(|window| holds(window)).count(), of: busy().count() }
    }

    pub fn queue_reason(&self, window: &Activity) -> Option<QueueReason> {
        let lacks_adapter = window.adapters_wanted.mean() > window.adapter_slots.mean();
        // In a long window some scrape always finds a queue, so require one in a persistent share of its scrapes.
        if window.queue.waiting.count() <= PERSISTENT * window.in_flight.count() {
            return (lacks_adapter && window.waiting.mean() >= Some(1.0)).then_some(QueueReason::Adapter);
        }
        Some(if window.queue_lacks_kv(self.entry_share()) {
            QueueReason::Kv
        } else if self.setup.seats.is_some_and(|seats| window.queue_is_at(seats.value, self.total)) {
            QueueReason::Seats
        } else if lacks_adapter || self.has_filled_adapter_slots(window) {
            QueueReason::Adapter
        } else if self.has_reserved_the_rest(window) {
            QueueReason::Kv
        } else {
            QueueReason::Step
        })
    }

    /// Whether the steps of prompts were at most half full. `None` where prompts have no steps of their own.
    fn had_room_for_prompts(&self, window: &Activity) -> Option<bool> {
        let room = self.setup.token_budget_or_smallest() * window.counts[Counter::PrefillSteps]?;
        Some(window.computed_prompt_tokens()? * 2.0 <= room)
    }

    /// For an engine that counts only the adapters that run: whether they take all slots while the steps have room.
    fn has_filled_adapter_slots(&self, window: &Activity) -> bool {
        let both = window.adapters_wanted.peak().zip(window.adapter_slots.peak());
        both.is_some_and(|(used, slots)| used >= slots) && self.had_room_for_prompts(window) == Some(true)
    }

    /// Whether admission keeps the free part of the KV pool for answers. What it keeps follows from `max_tokens`, which no
    /// metric shows. But where the steps had room for more prompts and took none, the most that it could keep is enough.
    fn has_reserved_the_rest(&self, window: &Activity) -> bool {
        let is_reserved = || {
            let (setup, queue) = (self.setup, window.queue);
            let longest = setup.scheduling.reservation?.longest_answer;
            let is_decoding = window.counts[Counter::Steps]? > window.counts[Counter::PrefillSteps]?;
            let had_room = self.had_room_for_prompts(window)?;
            let answer = if had_room { longest } else { self.total.output_length()?.min(longest) };
            let wanted =
                answer * (queue.running.mean()? + 1.0) + self.total.prompt_length().unwrap_or_default();
            Some(is_decoding && queue.kv_usage.mean()? + wanted / setup.kv_pool?.value >= 1.0)
        };
        is_reserved().unwrap_or(false)
    }

    /// The share of the KV pool that a request takes at its start, where that is less than the running ones hold.
    fn entry_share(&self) -> Option<f64> {
        let prompt = self.total.prompt_length()? / self.setup.kv_pool?.value;
        match self.observation.deployment.model() {
            Some(model) => model.keeps_whole_context().then_some(prompt),
            None => Some(prompt + self.state_share().unwrap_or(0.0)),
        }
    }

    /// The share of the KV pool that a request holds beyond all its tokens, as a hybrid model's recurrent
    /// state and its large blocks do.
    pub fn state_share(&self) -> Option<f64> {
        let tokens = self.total.prompt_length()? + self.total.output_length()?;
        Some((self.total.kv_capacity()?.recip() - tokens / self.setup.kv_pool?.value).max(0.0))
    }

    pub fn queue(&self, reason: QueueReason) -> Queue {
        let blocked = |window: &Activity| self.queue_reason(window) == Some(reason);
        let queue = Activity::total(self.windows.iter().filter(|window| blocked(window))).queue;
        let waits = |window: &Activity| match reason {
            _ if !blocked(window) => GaugeStats::default(),
            // From 0.20, requests that wait for an adapter count as deferred, and so are not in `queue`.
            QueueReason::Adapter => window.waiting,
            _ => window.queue.waiting,
        };
        let waiting = self.windows.iter().map(waits).sum::<GaugeStats>().mean().unwrap_or(0.0);
        let delay = self.delay(waits);
        Queue {
            windows: self.windows_where(blocked),
            waiting,
            running: queue.running.mean().unwrap_or(0.0),
            kv_usage: queue.kv_usage.mean(),
            delay: delay.value,
            may_be_chance: self.may_be_chance(delay, waiting),
        }
    }

    /// The share of a request's latency spent in the queue that `waiting` counts, by Little's law.
    fn delay(&self, waiting: impl Fn(&'a Activity) -> GaugeStats) -> Estimate {
        let sum = |level: GaugeStats| level.mean().unwrap_or(0.0) * level.count();
        let pairs: Vec<_> =
            self.windows.iter().map(|window| (sum(waiting(window)), sum(window.in_flight))).collect();
        Estimate::of_ratio(&pairs).unwrap_or(Estimate { value: 0.0, error: 0.0 })
    }

    /// Whether random arrivals could explain a queue. The requests in flight vary by the square root of their number,
    /// so any server queues now and then, for a request's latency or longer. That is one event, however many windows it
    /// fills. So the wait must be notable beyond its error, or the queue be longer than that variation.
    fn may_be_chance(&self, delay: Estimate, waiting: f64) -> bool {
        let deviation = self.total.running.peak().unwrap_or(0.0).sqrt();
        delay.value - BEYOND_CHANCE * delay.error < NOTABLE_WAIT && waiting < BEYOND_CHANCE * deviation
    }

    /// The share of a request's latency spent waiting, for whatever reason.
    pub fn queue_delay(&self) -> f64 {
        ratio(self.total.waiting.mean().unwrap_or(0.0), self.total.in_flight.mean().unwrap_or(0.0))
            .unwrap_or(0.0)
    }

    /// Words for a finding to say that no request waits long, chosen to agree with the mean queue in the report.
    pub fn little_waiting(&self) -> &'static str {
        let waiting = self.observation.server.total.waiting.mean().unwrap_or(0.0);
        if count(waiting) == "0" { "nothing waits" } else { "its waits are brief" }
    }

    pub fn has_lasting_queue(&self) -> bool {
        let queued = self.windows_where(|window| window.waiting.mean() >= Some(1.0));
        queued.share() > 0.5 && self.has_harmful_queue()
    }

    /// Whether requests wait notably, for any reason. A queue for seats or KV that chance explains does not count.
    pub fn has_harmful_queue(&self) -> bool {
        let mut by_chance = vec![QueueReason::Seats, QueueReason::Kv];
        by_chance.retain(|reason| self.queue(*reason).may_be_chance);
        let is_chance = |window| self.queue_reason(window).is_some_and(|reason| by_chance.contains(&reason));
        let delay =
            self.delay(|window| if is_chance(window) { GaugeStats::default() } else { window.waiting });
        delay.value >= NOTABLE_WAIT
    }

    /// A lower estimate of the share of inter-token time that went to other requests' prefill.
    pub fn prefill_stall(&self) -> Option<f64> {
        let Load { requests, batch, .. } = self.load?;
        let modelled = (self.with_batch(batch).filter(|_| self.model.is_some_and(|model| model.knows_model)))
            .map(|predicted| 1.0 - predicted.between_tokens_plain / predicted.between_tokens);
        let seen = measured_stall(self.observation, self.windows, self.total, batch);
        let stall = modelled.into_iter().chain(seen).reduce(f64::max)?;
        Some(stall.min(requests.most_stall(batch, self.setup.scheduling)))
    }

    /// Where the engine's wall time went, as the report gives it.
    pub fn time_shares(&self) -> Option<TimeShares> {
        let (model, load) = self.informed_model()?;
        Some(TimeShares::of(model, &load, self.windows, self.total, self.observation))
    }

    /// How long a mean step takes on a well-run server under this engine's load.
    pub fn typical_step(&self) -> Option<Seconds> {
        let config = &self.model?.config;
        let times = StepTimes::typical(config);
        Some(self.load?.steps(config).mean(|step| times.time(step)))
    }

    /// The factor by which throughput would grow with a batch `factor` times as large.
    pub fn gain_from_batch(&self, factor: f64) -> Option<f64> {
        let batch = self.load?.batch;
        Some(self.with_batch(batch * factor)?.throughput / self.with_batch(batch)?.throughput)
    }

    fn with_batch(&self, batch: f64) -> Option<AtBatch> {
        let model = self.model?;
        Some(at_batch(&model.config, &self.load?.requests, batch, Some(&model.factors.mean)))
    }

    /// The factor by which `candidate` is forecast to improve the server, if it starts and that can be known.
    pub fn gain_from(&self, candidate: &Candidate) -> Option<f64> {
        Some(self.forecaster?.preview(&self.server.edits(&candidate.changes)).ok()?.gain)
    }

    /// The factor by which `candidate` enlarges the KV pool, counted in requests.
    pub fn pool_growth(&self, candidate: &Candidate) -> Option<f64> {
        self.forecaster?.pool_growth(&self.server.edits(&candidate.changes))
    }

    /// The same, with this many replicas in place of the present ones.
    pub fn gain_on_replicas(&self, candidate: &Candidate, replicas: u32) -> Option<f64> {
        let edits = self.server.edits(&candidate.changes);
        let question = Question { edits, replicas: Some(replicas), ..Question::default() };
        Some(self.forecaster?.preview_of(&question).ok()?.gain)
    }

    /// The step model, where it rests on the real GPU and model and not on stand-ins.
    fn informed_model(&self) -> Option<(&StepModel, Load)> {
        self.model.filter(|model| model.knows_gpu && model.knows_model).zip(self.load)
    }

    pub fn trust_in_model(&self) -> Confidence {
        match self.model.map(|model| (model.knows_model, model.knows_gpu)) {
            Some((true, true)) => Confidence::High,
            Some((true, false)) => Confidence::Medium,
            _ => Confidence::Low,
        }
    }

    /// `part`'s share of the time in which the GPU had work, as a profiler would show it.
    pub fn share_of_gpu_time(&self, part: TimeUse) -> Option<f64> {
        let (shares, load) = (self.time_shares()?, self.load?);
        let working = load.occupied - shares.share(TimeUse::HostGaps) - shares.share(TimeUse::Remainder);
        ratio(shares.share(part), working)
    }

    /// How many times as long a step takes as it would on a well-run server.
    pub fn slowness(&self) -> Option<f64> {
        let (_, load) = self.informed_model()?;
        Some(load.step_time() / self.typical_step()?)
    }

    /// How many times as long a step takes as its floor.
    pub fn times_the_floor(&self) -> Option<f64> {
        let (model, load) = self.informed_model()?;
        Some(load.step_time() / load.steps(&model.config).mean(StepWork::floor))
    }

    /// The KV pool's capacity, as a multiple of the running requests.
    pub fn kv_room(&self) -> Option<f64> {
        let load = self.load?;
        Some(load.capacity? / load.running)
    }
}
