//! One engine's scheduler, step by step.
//!
//! Requests are served in their order of arrival. Each step decodes all that have a token, and gives the rest of the token
//! budget to prompts. Where prompts go first, a step that has any decodes nothing. A step is planned while the one before
//! it runs, so an admitted request first waits for that one.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::iter::from_fn;
use std::mem::take;

use super::cache::Cache;
use super::engine::Engine;
use super::reserve::Reserve;
use super::stall::Stall;
use super::users::{UserId, Users};
use crate::model::prediction::{Bound, Prediction};
use crate::model::step::Attending;
use crate::serving::{Demand, Latency, Workload};
use crate::units::{Seconds, Tokens};

/// A request takes about five passes of the loop. Only figures that no server has need this many, and those runs end early.
const MOST_PASSES_PER_REQUEST: f64 = 200.0;
/// A queue that never empties is growing if the server needs this much longer than the arrivals took.
const FALLING_BEHIND: f64 = 1.01;

/// An admitted request whose prompt is not yet computed.
struct Prefill {
    user: UserId,
    left: Tokens,
    /// When its blocks have been loaded from the host.
    loaded: Seconds,
}

pub struct Scheduler<'a> {
    engine: &'a Engine,
    users: Users,
    now: Seconds,
    steps: u64,
    last_step: Seconds,
    /// Preempted requests, and the one that was next in line when admission stopped. Later ones are still with `users`.
    waiting: VecDeque<UserId>,
    prefilling: VecDeque<Prefill>,
    /// The prompt tokens that `prefilling` has left.
    backlog: Tokens,
    /// Requests whose prompt ends in the running step.
    starting: Vec<UserId>,
    /// By the step that ends each.
    decoding: BinaryHeap<Reverse<(u64, UserId)>>,
    decoding_context: Tokens,
    stall: Stall,
    reserve: Option<Reserve>,
    /// The share of the KV pool that admitted requests hold. The rest is `on_gpu`'s.
    kv_in_use: f64,
    on_gpu: Cache,
    on_host: Cache,
    /// The limit at which admission last stopped.
    blocked: Option<Bound>,
    /// When the queue was last empty, and when the last admitted request arrived.
    emptied: Seconds,
    served_until: Seconds,
    /// Since the measurement began: the requests that ended, the tokens, and the other figures summed over time.
    ended: f64,
    generated: Tokens,
    totals: Prediction,
}

impl<'a> Scheduler<'a> {
    pub fn new(engine: &'a Engine, workload: &Workload, demand: Demand, seed: u64) -> Self {
        let zero = Seconds(0.0);
        Self {
            engine,
            users: Users::new(workload, demand, seed),
            now: zero,
            steps: 0,
            last_step: zero,
            waiting: VecDeque::new(),
            prefilling: VecDeque::new(),
            backlog: Tokens(0.0),
            starting: Vec::new(),
            decoding: BinaryHeap::new(),
            decoding_context: Tokens(0.0),
            stall: Stall::default(),
            reserve: engine.scheduling.reservation.map(|rule| Reserve::new(rule, engine.answer_limit)),
            kv_in_use: 0.0,
            on_gpu: Cache::default(),
            on_host: Cache::default(),
            blocked: None,
            emptied: zero,
            served_until: zero,
            ended: 0.0,
            generated: Tokens(0.0),
            totals: Prediction::default(),
        }
    }

    /// Starts with `batch` requests decoding, the rest of `in_flight` waiting, and the rest of `users` thinking.
    pub fn populate(&mut self, batch: f64, in_flight: f64, users: f64) {
        for index in 0..users.max(in_flight) as usize {
            let user = self.users.add(true);
            if index < batch as usize {
                self.users.begin_earlier(user);
                self.kv_in_use += self.engine.footprint.of(self.users.all[user].context);
                self.decode(user);
            } else if index < in_flight as usize {
                self.users.send_at(user, self.now);
            } else {
                self.users.think(user, self.now);
            }
        }
    }

    /// Runs until so many more `requests` have ended, and returns what happened meanwhile.
    pub fn measure(&mut self, requests: f64) -> Prediction {
        let (start, served_from) = (self.now, self.served_until);
        for _ in 0..(requests * MOST_PASSES_PER_REQUEST) as usize {
            if self.ended >= requests {
                break;
            }
            self.advance();
        }
        let (elapsed, mut means) = (self.now - start, Prediction::default());
        means.add(&take(&mut self.totals), elapsed.0.recip());
        Prediction {
            throughput: take(&mut self.generated) / elapsed,
            requests_per_second: take(&mut self.ended) / elapsed.0,
            is_overloaded: self.emptied < start + elapsed / 2.0
                && elapsed > (self.served_until - served_from) * FALLING_BEHIND,
            engines: 1.0,
            ..means
        }
    }

    /// Runs the next step, and as many like it as follow.
    fn advance(&mut self) {
        if self.decoding.is_empty() {
            if self.prefilling.is_empty() {
                // An idle engine starts on a request at once.
                if self.waiting.is_empty() && self.users.next_arrival() > self.now {
                    self.now = self.users.next_arrival();
                    self.reserve.iter_mut().for_each(Reserve::rest);
                }
                self.last_step = Seconds(0.0);
                self.admit();
            }
            self.now = self.now.max(self.prefilling.front().map_or(self.now, |first| first.loaded));
        }
        let has_prompt = self.prefilling.front().is_some_and(|first| first.loaded <= self.now);
        let decodes = !(self.engine.scheduling.prefills_first && has_prompt);
        let has_preempted = decodes && self.make_room();
        let (prompts, most_steps) = self.plan_prefill();
        let is_blocked = has_preempted || self.admit();

        let batch = if decodes { self.decoding.len() as f64 } else { 0.0 };
        let growth = Tokens(batch * self.engine.costs.requests.tokens_per_step);
        let next_to_end = self.decoding.peek().filter(|_| decodes);
        let steps_to_end = next_to_end.map_or(u64::MAX, |Reverse((last, _))| last - self.steps);
        let steps_to_fill = (1.0 - self.kv_in_use) / (self.engine.footprint.per_token * growth.0);
        let mut steps =
            most_steps.min(steps_to_end as f64).min(if batch > 1.0 { steps_to_fill } else { f64::MAX });
        if prompts.count == 0.0 && self.backlog > Tokens(0.0) && self.room() > Tokens(0.0) {
            steps = 1.0;
        }
        // An arrival changes nothing while others wait before it, or while one prompt fills the steps.
        let until_arrival = match is_blocked || prompts.count > 0.0 {
            true => Seconds(f64::INFINITY),
            false => self.users.next_arrival() - self.now,
        };
        let likely_steps = steps.min(until_arrival / self.last_step).max(1.0);
        let context = (self.decoding_context + growth * (likely_steps / 2.0)) / batch.max(1.0);
        let prompts = Attending {
            context: prompts.context + Tokens(prompts.count * (likely_steps - 1.0) / 2.0),
            ..prompts
        };
        let step =
            self.engine.clock.time(&self.engine.costs.step_of(Attending { count: batch, context }, prompts));
        let steps = steps.floor().min((until_arrival / step).ceil()).max(1.0);

        if steps > 1.0 && prompts.count > 0.0 && !is_blocked {
            self.blocked = Some(Bound::TokenBudget);
        }
        if decodes {
            self.decode_for(steps, step)
        } else {
            self.stall_for(steps, step)
        }
        if let Some(first) = self.prefilling.front_mut() {
            let repeated = Tokens(prompts.count * (steps - 1.0));
            (first.left, self.backlog) = (first.left - repeated, self.backlog - repeated);
        }
        while let Some(user) = self.starting.pop() {
            self.start(user);
        }
        while let Some(&Reverse((_, user))) = self.decoding.peek().filter(|last| last.0.0 <= self.steps) {
            self.decoding.pop();
            self.stop_decoding(user, self.steps);
            self.finish(user);
        }
    }

    /// The tokens of a step that are left for prompts.
    fn room(&self) -> Tokens {
        if self.engine.scheduling.prefills_first {
            return self.engine.token_budget;
        }
        let batch = (self.decoding.len() + self.starting.len()) as f64;
        self.engine.token_budget - Tokens(batch * (1.0 + self.engine.costs.requests.drafts))
    }

    /// Preempts the newest requests until the next step's tokens fit. Returns whether it had to.
    fn make_room(&mut self) -> bool {
        let per_request = self.engine.footprint.per_token * self.engine.costs.requests.tokens_per_step;
        let mut has_preempted = false;
        while self.kv_in_use + per_request * self.decoding.len() as f64 > 1.0
            && self.decoding.len() + self.prefilling.len() > 1
        {
            let newest =
                |Reverse((_, user)): &&Reverse<(u64, UserId)>| self.users.all[*user].since.0.to_bits();
            let (user, uncomputed) = if let Some(Prefill { user, left, .. }) = self.prefilling.pop_back() {
                self.backlog = self.backlog - left;
                (user, left)
            } else if let Some(&Reverse((last, user))) = self.decoding.iter().max_by_key(newest) {
                self.decoding.retain(|other| other.0.1 != user);
                self.stop_decoding(user, last);
                (user, Tokens(0.0))
            } else {
                break;
            };
            let computed = self.users.all[user].context - uncomputed - self.engine.footprint.shared;
            self.release(user, computed.max(Tokens(0.0)));
            self.users.all[user].since = self.now;
            self.requeue(user);
            self.reserve.iter_mut().for_each(Reserve::raise);
            (self.blocked, has_preempted) = (Some(Bound::KvCache), true);
        }
        has_preempted
    }

    fn requeue(&mut self, user: UserId) {
        if self.engine.scheduling.requeues_last {
            let arrived = from_fn(|| self.users.receive(self.now, self.now - self.last_step));
            self.waiting.extend(arrived.chain([user]));
        } else {
            self.waiting.push_front(user);
        }
    }

    /// Takes this step's prompt tokens. Also returns how many steps could take the same.
    fn plan_prefill(&mut self) -> (Attending, f64) {
        let (mut room, mut taken, mut attended) = (self.room(), Tokens(0.0), 0.0);
        while room > Tokens(0.0)
            && let Some(first) = self.prefilling.front_mut().filter(|first| first.loaded <= self.now)
        {
            let chunk = first.left.min(room);
            attended += chunk.0 * (self.users.all[first.user].context - first.left + chunk / 2.0).0;
            (first.left, room, taken) = (first.left - chunk, room - chunk, taken + chunk);
            if first.left <= Tokens(0.0) {
                self.starting.push(first.user);
                self.prefilling.pop_front();
            }
        }
        self.backlog = if self.prefilling.is_empty() { Tokens(0.0) } else { self.backlog - taken };
        let most_steps = match self.prefilling.front() {
            _ if taken == Tokens(0.0) => f64::MAX,
            // The last two chunks take passes of their own, in which the next request is admitted.
            Some(first) if self.starting.is_empty() => (first.left / taken - 1.0).max(1.0),
            _ => 1.0,
        };
        (Attending { count: taken.0, context: Tokens(attended / taken.0.max(1.0)) }, most_steps)
    }

    /// Admits what the next step has room for. Returns whether a request is left waiting.
    fn admit(&mut self) -> bool {
        while let Some(user) =
            self.waiting.pop_front().or_else(|| self.users.receive(self.now, self.now - self.last_step))
        {
            let running = self.decoding.len() + self.prefilling.len() + self.starting.len();
            let needed = self.engine.footprint.of(self.users.all[user].context);
            let bound = match () {
                () if running == 0 => None,
                () if running as f64 >= self.engine.seats => Some(Bound::Seats),
                () if self.kv_in_use + needed + self.reserved_with(user) > 1.0 => Some(Bound::KvCache),
                () => (self.backlog >= self.room()).then_some(Bound::TokenBudget),
            };
            if let Some(bound) = bound {
                self.waiting.push_front(user);
                self.blocked = Some(bound);
                return true;
            }
            self.kv_in_use += needed;
            self.begin_prefill(user);
        }
        self.emptied = self.now;
        false
    }

    /// The share of the KV pool that admission keeps for answers, if it admits `next`.
    fn reserved_with(&self, next: UserId) -> f64 {
        let Some(reserve) = &self.reserve else { return 0.0 };
        let newcomers = self.prefilling.iter().map(|prefill| prefill.user).chain([next]);
        let tokens: Tokens = newcomers.map(|user| reserve.for_newcomer(&self.users.all[user])).sum();
        let starting = self.starting.iter().map(|user| &self.users.all[*user]);
        self.engine.footprint.per_token * (tokens + reserve.for_batch(starting)).0
    }

    fn begin_prefill(&mut self, id: UserId) {
        let (engine, user) = (self.engine, &mut self.users.all[id]);
        self.on_gpu.shrink_to(1.0 - (self.kv_in_use - engine.footprint.of(user.context)));
        let on_gpu = if take(&mut user.is_cached) { 1.0 } else { self.on_gpu.take(user.on_gpu.take()) };
        let found = on_gpu.max(self.on_host.take(user.on_host.take()));
        self.on_gpu.shrink_to(1.0 - self.kv_in_use);
        let cached = if engine.caches_prefixes {
            engine.footprint.shared + user.reusable * found
        } else {
            Tokens(0.0)
        };
        let left = (user.context - cached).max(Tokens(1.0));
        let loaded = self.now + engine.load_per_token * (user.reusable.0 * (found - on_gpu));
        self.prefilling.push_back(Prefill { user: id, left, loaded });
        self.backlog += left;

        if user.first_token.is_none() && !user.began_earlier {
            self.totals.prompt_tokens += user.context;
            self.totals.cached_tokens += cached;
            self.served_until = self.served_until.max(user.arrived);
            let for_step = (self.now - user.arrived).min(self.last_step);
            match self.blocked.filter(|_| user.arrived < self.now - self.last_step) {
                Some(bound) => self.totals.waiting[bound as usize] += (self.now - user.arrived).0,
                None => self.totals.before_step += for_step.0,
            }
        } else if user.first_token.is_some() {
            // The wait of a preempted request is one long gap between two of its tokens.
            self.totals.waiting[Bound::KvCache as usize] += (self.now - user.since).0;
            user.gap_from = user.gap_from.or(Some(user.since));
        }
        user.since = self.now;
    }

    /// Lets so many `steps` pass that decode, each of which takes `step`.
    fn decode_for(&mut self, steps: f64, step: Seconds) {
        let (batch, per_step) = (self.decoding.len() as f64, self.engine.costs.requests.tokens_per_step);
        let (tokens, mut late) = (Tokens(batch * per_step * steps), 0.0);
        for (since, requests) in self.stall.end(self.decoding.len()) {
            self.totals.record(
                Latency::BetweenTokens,
                (self.now - since + step) / per_step,
                requests * per_step,
            );
            late += requests;
        }
        self.totals.record(Latency::BetweenTokens, step / per_step, tokens.0 - late * per_step);
        self.reserve.iter_mut().for_each(|reserve| reserve.pass(steps, tokens));
        self.steps = self.steps.saturating_add(steps as u64);
        self.pass(steps, step, tokens);
    }

    /// The same for steps that only compute prompts.
    fn stall_for(&mut self, steps: f64, step: Seconds) {
        self.stall.include(self.decoding.len(), self.now);
        self.pass(steps, step, Tokens(0.0));
    }

    /// Adds the time of the steps, which generate `tokens`.
    fn pass(&mut self, steps: f64, step: Seconds, tokens: Tokens) {
        let (batch, elapsed) = (self.decoding.len() as f64, step * steps);
        let (prefilling, grown) = (
            (self.prefilling.len() + self.starting.len()) as f64,
            self.engine.footprint.per_token * tokens.0,
        );
        let totals = &mut self.totals;
        totals.batch += batch * elapsed.0;
        totals.prefilling += prefilling * elapsed.0;
        totals.running += (batch + prefilling) * elapsed.0;
        totals.kv_usage += (self.kv_in_use + grown / 2.0) * elapsed.0;
        (self.now, self.last_step) = (self.now + elapsed, step);
        self.generated += tokens;
        self.decoding_context += tokens;
        self.kv_in_use += grown;
    }

    /// Gives `id` the token that ends its prefill.
    fn start(&mut self, id: UserId) {
        let user = &mut self.users.all[id];
        if let Some(from) = user.gap_from.take() {
            self.totals.record(Latency::BetweenTokens, self.now - from, 1.0);
        } else if !user.began_earlier {
            self.totals.record(Latency::FirstToken, self.now - user.arrived + self.engine.front_end, 1.0);
        }
        user.first_token.get_or_insert(self.now);
        user.left_to_generate = user.left_to_generate - Tokens(1.0);
        self.generated += Tokens(1.0);
        if user.left_to_generate > Tokens(0.0) { self.decode(id) } else { self.finish(id) }
    }

    fn decode(&mut self, id: UserId) {
        let (user, per_step) = (&mut self.users.all[id], self.engine.costs.requests.tokens_per_step);
        let steps = (user.left_to_generate.0 / per_step).ceil().max(1.0);
        user.left_to_generate = Tokens(steps * per_step);
        self.decoding.push(Reverse((self.steps.saturating_add(steps as u64), id)));
        self.decoding_context += user.context;
        self.reserve.iter_mut().for_each(|reserve| reserve.join(user));
    }

    /// Brings the lengths of `id` up to date, as it leaves the batch. It would have ended at step `last`.
    fn stop_decoding(&mut self, id: UserId, last: u64) {
        let user = &mut self.users.all[id];
        let left = Tokens((last - self.steps) as f64 * self.engine.costs.requests.tokens_per_step);
        (user.context, user.left_to_generate) = (user.context + user.left_to_generate - left, left);
        self.decoding_context = self.decoding_context - user.context;
        self.reserve.iter_mut().for_each(|reserve| reserve.leave(user));
    }

    fn finish(&mut self, id: UserId) {
        let user = self.users.all[id];
        if let Some(first_token) = user.first_token.filter(|_| !user.began_earlier) {
            self.totals.record(Latency::EndToEnd, self.now - user.arrived + self.engine.front_end, 1.0);
            let later_tokens = (user.output.0 - 1.0).max(1.0);
            self.totals.record(Latency::PerOutputToken, (self.now - first_token) / later_tokens, 1.0);
        }
        self.ended += 1.0;
        let history = self.users.next_turn(id);
        self.release(id, history);
        self.users.think(id, self.now + self.engine.front_end);
    }

    /// Frees the blocks of `id`. They stay in the caches, and its next admission can use `reusable` tokens of them.
    fn release(&mut self, id: UserId, reusable: Tokens) {
        let (engine, user) = (self.engine, &mut self.users.all[id]);
        let held = engine.footprint.of(user.context);
        self.on_gpu.shrink_to(1.0 - self.kv_in_use);
        self.kv_in_use -= held;
        user.reusable = reusable;
        let share = if reusable > Tokens(0.0) {
            engine.footprint.of(engine.footprint.shared + reusable)
        } else {
            0.0
        };
        user.on_gpu = Some(self.on_gpu.put(held, share));
        if engine.host_cache > Tokens(0.0) {
            user.on_host = Some(self.on_host.put((user.context - engine.footprint.shared).0, reusable.0));
            self.on_host.shrink_to(engine.host_cache.0);
        }
    }
}
