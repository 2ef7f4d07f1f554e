//! The [`Workload`] of an observed server, with the others that would have looked the same.

use super::demand::DemandSigns;
use super::lengths::Lengths;
use super::load::Load;
use crate::observe::{ActivitySeries, Observation};
use crate::serving::{Counter, Demand, Workload};
use crate::stats::Quantiles;
use crate::units::{Seconds, Tokens};

/// Agents come back within about this time, and a pool that keeps blocks for less may lose their history.
const AGENT_PAUSE: Seconds = Seconds(10.0);
/// A user's pause is exponential, so one in twenty is this many times the mean.
const LONG_PAUSE: f64 = 3.0;
/// Without `--sessions`, prompts are suspected of being conversations only if their history would be this many times their
/// fresh part. The shortest of unique prompts are seldom so far under their mean.
const LONG_HISTORY: f64 = 3.0;
/// The standard error of the logarithm of a turn's fresh tokens, where they are taken from the shortest few.
const EVICTED_FRESH_ERROR: f64 = 0.4;

/// What was read of the traffic.
#[derive(Clone, Debug)]
pub struct TrafficModel {
    pub likeliest: Workload,
    /// Other workloads that the metrics cannot tell from it.
    pub alternatives: Vec<Workload>,
    pub errors: WorkloadErrors,
    /// The number of requests that it was read from.
    pub requests: f64,
    /// The largest share of the computed prompt tokens that any of the workloads takes for evicted history.
    pub most_evicted: f64,
    /// What the metrics did not show.
    pub unknowns: Vec<Unknown>,
}

/// The standard errors of the logarithms of a workload's means.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkloadErrors {
    /// Of the arrival rate, or of the think time.
    pub rate: f64,
    pub variation: f64,
    pub fresh: f64,
    pub output: f64,
    /// Of all lengths together, at the same tokens a second.
    pub scale: f64,
}

/// A fact about the traffic that had to be assumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    /// Only the mean lengths were read.
    LengthShapes,
    /// No length was read, and they were estimated from the KV cache.
    Lengths,
    /// The number of users was estimated from how the requests in flight vary.
    Users,
    /// Waiting clients and paced arrivals would look alike.
    Pacing,
    /// Prompts continue conversations, whose number was not given.
    Conversations,
    /// The computed prompts may be unique, or conversations that were evicted.
    Eviction,
    /// As there are sessions, most of what is computed is taken to be their evicted history.
    History,
    /// More requests were in flight than the sessions that were given.
    FewSessions,
}

impl TrafficModel {
    pub fn of(observation: &Observation) -> Option<Self> {
        let load = Load::of_busiest(observation)?;
        let lengths = Lengths::of(observation, &load)?;
        let signs = DemandSigns::of(observation, lengths.count)?;
        let (demand, alike) = signs.demands(observation, observation.traffic?.kind);
        let output = |engine: &ActivitySeries| engine.total.counts[Counter::OutputTokens].unwrap_or(0.0);
        let all_output: f64 = observation.engines.iter().map(output).sum();
        let under = |demand| Workload {
            shared_prefix: lengths.shared_prefix,
            history: lengths.history,
            fresh: lengths.computed.clone(),
            output: lengths.output.clone(),
            think: if observation.stated_load.is_some() { Seconds(0.0) } else { signs.think(demand) },
            demand,
            engine_shares: observation.engines.iter().map(|engine| output(engine) / all_output).collect(),
            drafts: load.requests.drafts,
            tokens_per_step: load.requests.tokens_per_step,
        };
        let root = lengths.count.max(1.0).sqrt();
        let mut model = Self {
            likeliest: under(demand),
            alternatives: alike.map(under).into_iter().collect(),
            errors: WorkloadErrors {
                rate: signs.variation / root,
                variation: signs.variation_error,
                fresh: lengths.computed.variation() / root,
                output: lengths.output.variation() / root,
                scale: lengths.scale_error.unwrap_or(0.0),
            },
            requests: lengths.count,
            most_evicted: 0.0,
            unknowns: Vec::new(),
        };
        model.unknowns.extend((!lengths.knows_shapes).then_some(Unknown::LengthShapes));
        model.unknowns.extend(lengths.scale_error.map(|_| Unknown::Lengths));
        model.unknowns.extend(alike.map(|_| Unknown::Pacing));

        let has_too_few = observation.sessions.is_some_and(|sessions| sessions + 1.0 < signs.in_flight);
        model.unknowns.extend(has_too_few.then_some(Unknown::FewSessions));

        let is_given = observation.sessions.is_some() || observation.stated_load.is_some();
        if !is_given && lengths.history > Tokens(lengths.computed.mean()) {
            // Their history was found, so there are no more conversations than the caches hold.
            let held = lengths.history + Tokens(lengths.computed.mean() + lengths.output.mean());
            let pool = observation.setup.kv_pool.map(|pool| pool.value * observation.mean_engines);
            let most = pool.map_or(f64::MAX, |pool| pool / held).max(signs.fewest_users());
            let users = |count: f64| under(Demand::Users(count.min(most)));
            if let Demand::Arrivals { .. } = demand {
                model.alternatives = vec![users(signs.fewest_users())];
                model.alternatives.extend(pool.map(|_| users(most)));
                model
                    .alternatives
                    .extend(signs.users().map(|count| std::mem::replace(&mut model.likeliest, users(count))));
            }
            model.unknowns.push(Unknown::Conversations);
        } else if !is_given && model.likeliest.has_thinking_users() {
            model.unknowns.push(Unknown::Users);
        }
        model.allow_for_eviction(observation, &lengths);
        Some(model)
    }

    /// Unique prompts of these mean lengths, which vary as those of chat do.
    pub fn given(prompt: Tokens, output: Tokens, demand: Demand) -> Self {
        const CHAT_VARIATION: f64 = 0.7;
        let [fresh, output] = [prompt, output].map(|mean| Quantiles::gamma(mean.0, CHAT_VARIATION));
        let likeliest = Workload {
            shared_prefix: Tokens(0.0),
            history: Tokens(0.0),
            fresh,
            output,
            think: Seconds(0.0),
            demand,
            engine_shares: Vec::new(),
            drafts: 0.0,
            tokens_per_step: 1.0,
        };
        Self {
            likeliest,
            alternatives: Vec::new(),
            errors: WorkloadErrors::default(),
            requests: 0.0,
            most_evicted: 0.0,
            unknowns: Vec::new(),
        }
    }

    /// The traffic with all lengths equal, if it may be a benchmark's whose clients stay in waves.
    pub(super) fn in_waves(&self) -> Option<Workload> {
        let Workload { fresh, output, demand, .. } = &self.likeliest;
        let may_be = self.unknowns.contains(&Unknown::LengthShapes) && matches!(demand, Demand::Users(_));
        let [fresh, output] = [fresh, output].map(|lengths| Quantiles::gamma(lengths.mean(), 0.0));
        may_be.then(|| Workload { fresh, output, ..self.likeliest.clone() })
    }

    /// Where blocks do not outlast a user's pause, what was computed may be history that had been evicted.
    fn allow_for_eviction(&mut self, observation: &Observation, lengths: &Lengths) {
        let (total, think) = (&observation.server.total, self.likeliest.think);
        let in_queue = Seconds(total.per(Counter::QueueSeconds, Counter::Completions).unwrap_or(0.0));
        let caches = observation.setup.prefix_caching.is_none_or(|on| on.value);
        let Some(lifetime) = lengths.cache_lifetime(observation).filter(|_| caches) else { return };
        if lifetime - in_queue > observation.sessions.map_or(AGENT_PAUSE, |_| think * LONG_PAUSE) {
            return;
        }
        let fresh = lengths.fresh_if_evicted();
        let evicted = Tokens(lengths.computed.mean() - fresh.mean());
        let conversations = Workload { history: lengths.history + evicted, fresh, ..self.likeliest.clone() };
        let share = evicted.0 / lengths.computed.mean();
        if observation.sessions.is_none() {
            if evicted.0 > LONG_HISTORY * conversations.fresh.mean() {
                self.most_evicted = share;
                self.alternatives.push(conversations);
                self.unknowns.push(Unknown::Eviction);
            }
            return;
        }
        // The users who came back before their blocks were evicted would have found their history.
        let [expected, found] = [
            -(-((lifetime - in_queue) / think).max(0.0)).exp_m1(),
            (lengths.shared_prefix + lengths.history) / conversations.history,
        ];
        let [expected, found] = [expected, found].map(|share| share * lengths.count);
        if found < expected / 2.0 - expected.sqrt() {
            return;
        }
        self.errors.fresh = self.errors.fresh.hypot(EVICTED_FRESH_ERROR * share);
        self.most_evicted = share;
        let unique = std::mem::replace(&mut self.likeliest, conversations);
        // With no hit at all, nothing but the user's word speaks for conversations.
        if found < 1.0 {
            self.alternatives.push(unique);
        }
        self.unknowns.push(Unknown::History);
    }
}
