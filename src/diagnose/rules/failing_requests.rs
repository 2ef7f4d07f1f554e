use super::{Confidence, Evidence, Finding, NotFired, PERSISTENT, RECURRING, Rule, Scope, Windows, fires_at};
use crate::observe::series::{BRIEF, LASTING, Stretch, stretches};
use crate::observe::window::Activity;
use crate::observe::{Basis, Observation};
use crate::serving::Counter;
use crate::stats::NOTABLE_WAIT;
use crate::units::ratio;
use crate::words::{count, percent, round_duration};

pub const RULE: Rule = Rule {
    title: "Requests fail",
    meaning: "Clients get errors. Failures are fast, so every other figure can look healthy.",
    fires: "At least three requests and 5% fail, in the fleet or in one replica that stands out. Or most \
        fail for 30 s, or at the end. 4xx replies count from 25%, and rejections by a queue limit only while \
        there is no queue. In a log, an engine dies while it has requests.",
    remedy: "Read {engine}'s log. A 4xx is usually a prompt over `{max_context}`, or a wrong model name or \
        key.[[ A queue limit counts {also_queued}, so set it above `{seats}`.]]",
    scope: Scope::Replica,
    check,
};

/// From this share on, failures reach the 95th percentile that targets are set on.
const NOTABLE_FAILURES: f64 = 0.05;

struct Failure {
    count: fn(&Activity) -> f64,
    /// The share of the ended requests that must fail for the rule to fire.
    least_share: f64,
    what: &'static str,
    advice: &'static str,
}

const BROKEN: Failure = Failure {
    // Take the larger count: a mid-stream error has no 5xx status, and one before the engine has no finish reason.
    count: |activity| {
        (of(activity, Counter::ServerErrorReplies) - of(activity, Counter::Rejections))
            .max(of(activity, Counter::Errors))
    },
    least_share: NOTABLE_FAILURES,
    what: "failed inside {engine}",
    advice: "Read {engine}'s log for the error.",
};
const REFUSED: Failure = Failure {
    count: |activity| of(activity, Counter::ClientErrorReplies),
    // A few bad requests are normal. This many point to the server's setup.
    least_share: PERSISTENT,
    what: "were refused as faulty (4xx)",
    advice: "Read a refused request's reply: most are over the context length, or name a wrong model or key.",
};
const TURNED_AWAY: Failure = Failure {
    count: |activity| of(activity, Counter::Rejections),
    least_share: NOTABLE_FAILURES,
    what: "were turned away by a queue limit, although hardly any waited",
    advice: "Raise {queue_limits}[[: they count {also_queued}]].",
};

/// A benchmark's client counts failures of every kind together.
const UNANSWERED: Failure = Failure {
    count: |activity| of(activity, Counter::Errors),
    least_share: NOTABLE_FAILURES,
    what: "failed, and are in none of these figures",
    advice: "Read the errors that the benchmark printed, or {engine}'s log.",
};

fn of(activity: &Activity, counter: Counter) -> f64 {
    activity.counts[counter].unwrap_or(0.0)
}

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    match evidence.observation.basis {
        Basis::Benchmark => {
            return UNANSWERED.check(evidence).ok_or_else(|| "few or no failures are on record".into());
        }
        Basis::Log(stretch) => {
            return stretch.ends_in_crash.then(|| crash(evidence)).ok_or_else(|| "no engine died".into());
        }
        Basis::Metrics | Basis::Saved(_) => {}
    }
    let delay = evidence.whole_server().queue_delay().max(evidence.queue_delay());
    let turned_away = Some(TURNED_AWAY).filter(|_| delay < NOTABLE_WAIT);
    let mut failures = [Some(BROKEN), turned_away, Some(REFUSED)].into_iter().flatten();
    let found = failures.find_map(|failure| failure.check(evidence));
    found.or_else(|| outage(&evidence.whole_server())).ok_or_else(|| "hardly any request failed".into())
}

fn crash(evidence: &Evidence) -> Finding {
    Finding {
        evidence: "An engine died of an error right after these lines, and its requests failed.".into(),
        threshold: "any fatal error under load".into(),
        windows: Windows { held: 1, of: evidence.windows.len() },
        confidence: Confidence::High,
        harm: 1.0,
        candidates: Vec::new(),
        advice: evidence.spell(
            "Read the error after those lines. If the GPU ran out of memory, lower {memory_share} or {token_budget}.",
        ),
        symptoms: &[],
    }
}

/// Finds the latest stretch in which most requests failed, if it was long or is still going on. Over a long measurement
/// such failures would be too small a share to fire.
fn outage(server: &Evidence) -> Option<Finding> {
    let is_broken = |window: &Activity| {
        let (failed, ended) = BROKEN.failed_and_ended(window);
        failed >= ended / 2.0
    };
    stretches(server.windows, is_broken).into_iter().find_map(|Stretch { windows, total, ago }| {
        let is_ongoing = ago.0 == 0.0;
        let finding = BROKEN.finding(server, windows, &total)?;
        let (when, length) = (if is_ongoing { "the last " } else { "" }, round_duration(total.duration));
        let counts = total.duration >= if is_ongoing { BRIEF } else { LASTING };
        (counts && BROKEN.stands_out(&total, server.total)).then(|| Finding {
            evidence: format!("For {when}{length}: {}", finding.evidence),
            windows: Windows { of: server.windows.len(), ..finding.windows },
            ..finding
        })
    })
}

impl Failure {
    /// Checks this engine, or else the whole server. A replica's replies are counted with its first engine.
    fn check(&self, evidence: &Evidence) -> Option<Finding> {
        let Observation { server, engines, new_engines, replicas, .. } = evidence.observation;
        let stands_out = |engine: &Activity| replicas.len() > 1 && self.stands_out(engine, &server.total);
        if stands_out(evidence.total) {
            return self.finding(evidence, evidence.windows, evidence.total);
        }
        self.finding(evidence, &server.windows, &server.total)
            .filter(|_| !engines.iter().chain(new_engines).any(|engine| stands_out(&engine.total)))
    }

    fn failed_and_ended(&self, activity: &Activity) -> (f64, f64) {
        let failed = (self.count)(activity).max(0.0);
        (failed, of(activity, Counter::Replies).max(of(activity, Counter::Finished)).max(failed))
    }

    fn is_common(&self, (failed, ended): (f64, f64)) -> bool {
        failed >= RECURRING as f64 && failed >= self.least_share * ended
    }

    /// Whether a part fails more often than the rest's rate explains. The square root of a Poisson count has a standard
    /// deviation of one half. Three are required, since one of many replicas may stand out by chance.
    fn stands_out(&self, engine: &Activity, fleet: &Activity) -> bool {
        let (own @ (failed, ended), (all_failed, all_ended)) =
            (self.failed_and_ended(engine), self.failed_and_ended(fleet));
        let expected =
            ended * ratio((all_failed - failed).max(0.0), all_ended - ended).unwrap_or(0.0).max(0.0);
        self.is_common(own) && failed.sqrt() - expected.sqrt() > 3.0 / 2.0
    }

    fn finding(&self, evidence: &Evidence, windows: &[Activity], total: &Activity) -> Option<Finding> {
        let counts @ (failed, ended) = self.failed_and_ended(total);
        let held = windows.iter().filter(|window| (self.count)(window) > 0.0).count();
        self.is_common(counts).then(|| Finding {
            evidence: format!(
                "{} of {} requests {}.",
                count(failed),
                count(ended),
                evidence.spell(self.what)
            ),
            threshold: fires_at(format!("{} of requests", percent(failed / ended)), self.least_share),
            windows: Windows { held, of: windows.len() },
            confidence: Confidence::High,
            harm: failed / ended,
            candidates: Vec::new(),
            advice: evidence.spell(self.advice),
            symptoms: &[],
        })
    }
}
