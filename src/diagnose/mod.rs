//! From an observation to one cause and one fix.

pub mod candidate;
pub mod cause;
pub mod choice;
pub mod confidence;
mod evidence;
mod kv_room;
pub mod limit;
mod proposals;
mod ranking;
pub mod rules;

use indexmap::IndexSet;

use self::cause::Cause;
use self::choice::{Choice, Fix};
use self::evidence::{Evidence, Expectations};
use self::limit::Limit;
pub use self::ranking::FoundCause;
use self::rules::{NotFired, Scope};
use crate::calibrate::{NotModelled, StepModel};
use crate::ceiling::Ceiling;
use crate::ceiling::pace::Pace;
use crate::ceiling::time_shares::TimeUse;
use crate::forecast::Forecaster;
use crate::forecast::headroom::Headroom;
use crate::observe::deployment::Unidentified;
use crate::observe::queue_period::QueuePeriod;
use crate::observe::{Basis, DataProblem, Observation};
use crate::serving::{Counter, Edit, Unjudged};
use crate::targets::Target;

/// All that the rules conclude from one observation.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub verdict: Verdict,
    pub ceiling: Result<Ceiling, NotModelled>,
    pub pace: Option<Pace>,
    /// The step model, calibrated on this round and the earlier ones.
    pub model: Option<StepModel>,
    /// The headroom for more traffic, with the fix applied if there is one.
    pub headroom: Option<Headroom>,
    /// The other causes that fired, in ranked order.
    pub held: Vec<FoundCause>,
    pub quiet: Vec<(Cause, NotFired)>,
    /// What caps the server. Set only where there is no bottleneck.
    pub limit: Option<Limit>,
    /// The cause that led the last round, if it fired again.
    pub repeated: Option<Cause>,
    /// If the verdict is a missed target or a regression: why the other rules could not name its cause.
    pub unclear: Option<Verdict>,
    /// The bottleneck may come from evicted conversations, which look like unique prompts.
    pub suspects_eviction: bool,
    /// The leading cause is slow steps, and nothing that was read says why.
    lacks_suspect: bool,
}

/// The leading cause, or why there is none.
#[derive(Clone, Debug)]
pub enum Verdict {
    Found(Box<FoundCause>),
    /// No rule fired. Whether the server is healthy also depends on what was not read.
    NoFault,
    /// A queue has just formed.
    LateQueue(QueuePeriod),
    /// Requests wait, and for none of the reasons that the rules know.
    UnexplainedQueue,
    /// Totals show no cause, and cannot rule one out.
    TotalsOnly,
    /// A log shows no queue, and whether its speed is normal cannot be told.
    SpeedUnjudged,
    NotJudged(Unjudged),
    BadData(DataProblem),
}

impl Verdict {
    /// Requests are held up, and no cause is named for it.
    pub fn is_unexplained_wait(&self) -> bool {
        matches!(self, Self::BadData(DataProblem::NoProgress) | Self::UnexplainedQueue | Self::LateQueue(_))
    }
}

/// What is known from the earlier rounds of a loop.
#[derive(Clone, Debug, Default)]
pub struct History<'a> {
    pub observations: Vec<&'a Observation>,
    /// The last round's cause, if the server was changed after it.
    pub last_fixed: Option<Cause>,
    /// Edits that were made as advised and did not help. Their flags are not advised again.
    pub unhelpful: Vec<&'a Edit>,
    /// This round is worse than the last.
    pub has_regressed: bool,
}

pub fn diagnose(observation: &Observation, history: &History, targets: &[Target]) -> Diagnosis {
    let mut diagnosis = diagnose_parts(observation, history, targets);
    if !diagnosis.has_bottleneck() && observation.data_problem().is_none() {
        diagnosis.name_shortfall(observation, Expectations { targets, has_regressed: history.has_regressed });
    }
    diagnosis
}

/// Diagnoses the whole measurement. If that is clear, a lasting queue in a part of it is diagnosed by itself.
fn diagnose_parts(observation: &Observation, history: &History, targets: &[Target]) -> Diagnosis {
    let whole = diagnose_whole(observation, history, targets);
    if !whole.is_all_clear() {
        return whole;
    }
    if let Some(period) = observation.lasting_queue() {
        let mut part = diagnose_whole(&observation.during(&period), history, targets);
        if let Verdict::Found(found) = &mut part.verdict {
            part.held.iter_mut().chain([&mut **found]).for_each(|found| found.during = Some(period));
        }
        if part.has_bottleneck() || matches!(part.verdict, Verdict::UnexplainedQueue) {
            return Diagnosis { ceiling: whole.ceiling, pace: whole.pace, model: whole.model, ..part };
        }
    }
    let doubt = (observation.ends_stalled().then_some(Verdict::BadData(DataProblem::NoProgress)))
        .or_else(|| observation.late_queue().map(Verdict::LateQueue));
    match doubt {
        Some(verdict) => Diagnosis { verdict, held: Vec::new(), headroom: None, limit: None, ..whole },
        None => whole,
    }
}

fn diagnose_whole(observation: &Observation, history: &History, targets: &[Target]) -> Diagnosis {
    let model = StepModel::of(observation, &history.observations);
    let mut diagnosis = Diagnosis {
        verdict: Verdict::NoFault,
        ceiling: Ceiling::of(observation, model.as_ref()),
        pace: Pace::of(observation),
        model: None,
        headroom: None,
        held: Vec::new(),
        quiet: Vec::new(),
        limit: None,
        repeated: None,
        unclear: None,
        suspects_eviction: false,
        lacks_suspect: false,
    };
    match cannot_judge(observation) {
        None if diagnosis.ceiling.as_ref().err() == Some(&NotModelled::Contradicted) => {
            // The measurement contradicts the model's size, so diagnose again with the model treated as unread.
            let mut unsized_model = observation.clone();
            unsized_model.deployment.model = Err(Unidentified::ModelUnread);
            let ceiling = diagnosis.ceiling;
            return Diagnosis { ceiling, ..diagnose_whole(&unsized_model, history, targets) };
        }
        None => diagnosis.judge(observation, model.as_ref(), history, targets),
        Some(silence @ Verdict::BadData(DataProblem::Idle | DataProblem::NoProgress)) => {
            diagnosis.judge(observation, model.as_ref(), history, targets);
            if !diagnosis.has_bottleneck() {
                (diagnosis.verdict, diagnosis.limit) = (silence, None);
            }
        }
        Some(verdict) => diagnosis.verdict = verdict,
    }
    if diagnosis.primary().is_some_and(|found| found.cause == Cause::SlowSteps) && diagnosis.ceiling.is_ok() {
        // The fit spreads any excess over the kinds of work that it knows. Here it is none of theirs.
        diagnosis.ceiling = Ceiling::of(observation, StepModel::typical(observation).as_ref());
    }
    Diagnosis { model, ..diagnosis }
}

fn cannot_judge(observation: &Observation) -> Option<Verdict> {
    if let Some(doubt) = observation.data_problem() {
        return Some(Verdict::BadData(doubt));
    }
    let counts = &observation.server.total.counts;
    // Requests that end without a second token are embeddings, scores or the prefill half of a split server.
    let never_decodes =
        counts[Counter::TokenGaps] == Some(0.0) && counts[Counter::Finished] > counts[Counter::Errors];
    observation.setup.unjudged.or(never_decodes.then_some(Unjudged::Pooling)).map(Verdict::NotJudged)
}

/// Runs a rule, and returns its finding in the engine that it harms most. `engines` has the busiest first.
fn check(cause: Cause, engines: &[Evidence]) -> Result<FoundCause, NotFired> {
    if engines.iter().any(|engine| !cause.shows_in(engine.observation.basis)) {
        return Err("this source does not show it".into());
    }
    let rule = cause.entry().rule;
    let engines = if rule.scope == Scope::Server { engines.get(..1).unwrap_or_default() } else { engines };
    let (mut fired, mut first_reason) = (Vec::new(), None);
    for evidence in engines {
        match (rule.check)(evidence) {
            Ok(finding) => fired.push((evidence, finding)),
            Err(reason) => drop(first_reason.get_or_insert(reason)),
        }
    }
    fired.sort_by(|one, other| other.1.harm.total_cmp(&one.1.harm));
    let places: IndexSet<_> = match rule.scope {
        _ if engines.iter().any(|engine| engine.observation.basis == Basis::Benchmark) => IndexSet::new(),
        Scope::Engine if engines.len() > 1 => fired.iter().take(1).map(|(engine, _)| engine.name).collect(),
        Scope::Replica if fired.len() < engines.len() => {
            fired.iter().filter_map(|(engine, _)| Some(engine.replica()?.name.as_str())).collect()
        }
        _ => IndexSet::new(),
    };
    let places = places.into_iter().map(String::from).collect();
    let (_, finding) = fired.into_iter().next().ok_or_else(|| first_reason.unwrap_or_default())?;
    Ok(FoundCause { cause, finding, choice: Choice::default(), places, during: None, silenced_by: None })
}

/// Moves the first bottleneck that still has a fix to the front. Used when a cause persists after its fix.
fn bring_forward(ranked: &mut [FoundCause]) {
    let actionable = |found: &FoundCause| found.cause.is_bottleneck() && !found.choice.fixes.is_empty();
    if let Some(at) = ranked.iter().position(actionable) {
        ranked[..=at].rotate_right(1);
    }
}

impl Diagnosis {
    fn judge(
        &mut self,
        observation: &Observation,
        model: Option<&StepModel>,
        history: &History,
        targets: &[Target],
    ) {
        let (server, forecaster) = (observation.facts(), Forecaster::new(observation, model, targets));
        let pace = self.pace;
        let evidence = |engine, forecaster| {
            let mut evidence = Evidence::new(observation, server, engine, model, forecaster);
            (evidence.pace, evidence.expectations.targets) = (pace, targets);
            evidence
        };
        let mut engines: Vec<_> =
            observation.engines.iter().map(|engine| evidence(engine, forecaster.as_ref().ok())).collect();
        let output = |engine: &Evidence| engine.total.counts[Counter::OutputTokens].unwrap_or(0.0);
        engines.sort_by(|one, other| output(other).total_cmp(&output(one)));
        let new_engines = observation.new_engines.iter().map(|engine| evidence(engine, None));
        let all: Vec<_> = engines.iter().copied().chain(new_engines).collect();
        let mut fired = Vec::new();
        let can_show = |cause: &Cause| observation.data_problem().is_none() || cause.shows_without_tokens();
        for cause in Cause::all().filter(|cause| !cause.is_shortfall()).filter(can_show) {
            match check(cause, if cause.is_outage() { &all } else { &engines }) {
                Ok(found) => fired.push(found),
                Err(reason) => self.quiet.push((cause, reason)),
            }
        }
        for found in &mut fired {
            found.choice =
                choice::weigh(&found.finding.candidates, &history.unhelpful, server, forecaster.as_ref());
        }

        let mut ranked = ranking::rank(fired);
        self.repeated =
            ranked.first().map(|first| first.cause).filter(|cause| Some(*cause) == history.last_fixed);
        if self.repeated.is_some() {
            bring_forward(&mut ranked);
        }
        if ranked.first().is_some_and(|first| first.cause.is_bottleneck()) {
            // Drop tuning advice: "room to spare" beside a bottleneck would only confuse.
            ranked.retain(|found| found.cause.is_bottleneck());
            self.suspects_eviction = ranked.iter().all(|found| found.cause != Cause::LowPrefixReuse)
                && engines.first().is_some_and(rules::low_prefix_reuse::eviction::is_suspected);
            self.lacks_suspect = ranked[0].cause == Cause::SlowSteps
                && engines.first().and_then(rules::slow_steps::has_suspect) == Some(false);
        } else if observation.basis.is_totals() {
            self.verdict = Verdict::TotalsOnly;
            return;
        } else if engines.iter().any(Evidence::has_lasting_queue) {
            let is_glimpse =
                |engine: &Evidence| engine.total.queue.running.count() < observation.basis.fewest_readings();
            let may_be_seats = observation.setup.seats.is_none()
                && (observation.basis.is_log() || engines.iter().all(is_glimpse));
            self.verdict = if may_be_seats {
                Verdict::BadData(DataProblem::TooShort)
            } else {
                Verdict::UnexplainedQueue
            };
            return;
        } else if observation.basis.is_log()
            && !model.is_some_and(|model| model.knows_gpu && model.knows_model)
        {
            self.verdict = Verdict::SpeedUnjudged;
            return;
        } else {
            let shares = self.ceiling.as_ref().ok().map(|ceiling| &ceiling.time_shares);
            self.limit = engines.first().map(|engine| Limit::of(engine, shares));
        }

        let mut ranked = ranked.into_iter();
        self.verdict = ranked.next().map_or(Verdict::NoFault, |primary| Verdict::Found(Box::new(primary)));
        self.held = ranked.collect();
        if self.fix().map_or(!self.has_bottleneck(), |fix| fix.forecast.is_ok()) {
            let edits = self.fix().map_or(&[][..], |fix| &fix.edits);
            self.headroom = forecaster.ok().and_then(|forecaster| forecaster.headroom(edits));
        }
    }

    fn is_all_clear(&self) -> bool {
        matches!(self.verdict, Verdict::NoFault | Verdict::Found(_)) && !self.has_bottleneck()
    }

    /// Demotes tuning advice from the verdict to `held`. It implies a healthy server, which is now in doubt.
    pub fn hold_tuning(&mut self) {
        if self.is_all_clear()
            && let Verdict::Found(advice) = std::mem::replace(&mut self.verdict, Verdict::NoFault)
        {
            self.headroom = self.headroom.take().filter(|_| advice.choice.fixes.is_empty());
            self.held.insert(0, *advice);
        }
    }

    /// Makes a missed target or a regression the verdict. Such a server has no headroom, even with no queue.
    fn name_shortfall(&mut self, observation: &Observation, expectations: Expectations) {
        let Some(busiest) = observation.busiest_engine() else { return };
        let mut evidence =
            Evidence::new(observation, observation.facts(), busiest, self.model.as_ref(), None);
        evidence.expectations = expectations;
        let mut shortfalls = Cause::all().filter(|cause| cause.is_shortfall());
        let Some(found) = shortfalls.find_map(|cause| check(cause, &[evidence]).ok()) else { return };
        let former = std::mem::replace(&mut self.verdict, Verdict::Found(Box::new(found)));
        self.unclear = Some(former).filter(|former| !matches!(former, Verdict::NoFault | Verdict::Found(_)));
        self.limit = self.limit.filter(|limit| *limit != Limit::Traffic);
        (self.held, self.headroom, self.repeated) = (Vec::new(), None, None);
    }

    /// Whether to suggest a profiler trace: the cause lies inside the steps, and there is no fix to try first.
    pub fn needs_trace(&self) -> bool {
        /// Launches, scheduling and sampling take up to a quarter of a well-run server's time.
        const LARGE_REMAINDER: f64 = 1.0 / 3.0;
        let remainder =
            self.ceiling.as_ref().map_or(0.0, |ceiling| ceiling.time_shares.share(TimeUse::Remainder));
        let is_unexplained = |limit| limit == Limit::Overhead || remainder > LARGE_REMAINDER;
        self.fix().is_none()
            && (self.lacks_suspect
                || matches!(self.verdict, Verdict::UnexplainedQueue)
                || self.limit.is_some_and(is_unexplained))
    }

    pub fn fix(&self) -> Option<&Fix> {
        self.primary()?.choice.fixes.first()
    }

    /// Whether a held cause is worth acting on now: the primary cause persisted after a fix, or it has no fix and
    /// `held` is not just its symptom.
    pub fn is_next_in_line(&self, held: &FoundCause) -> bool {
        let is_stuck = self.has_bottleneck() && self.fix().is_none();
        self.repeated.is_some() || is_stuck && held.silenced_by.is_none()
    }

    pub fn primary(&self) -> Option<&FoundCause> {
        match &self.verdict {
            Verdict::Found(found) => Some(found),
            _ => None,
        }
    }

    pub fn has_bottleneck(&self) -> bool {
        self.primary().is_some_and(|found| found.cause.is_bottleneck())
    }
}
