//! `profile check`: one round, with the verdict as the exit code.

use super::args::RoundArgs;
use super::measure::Ending;
use super::{Exit, Failure, rounds};
use crate::observe::fleet::Presence;
use crate::report::document::Document;
use crate::report::html::Page;
use crate::session::Round;
use crate::session::survey::Survey;
use crate::targets::Outcome;
use crate::words::some_of;
use crate::{delta, diagnose, report};

pub fn run(args: &RoundArgs) -> Result<Exit, Failure> {
    let (survey, ending) = rounds::one_round(args)?;
    let (exit, reason) = match ending {
        Ending::Quit => (Exit::CouldNotMeasure, "it was stopped before its end".into()),
        Ending::Complete | Ending::Lost => judge_fleet(&survey, args.baseline.is_some()),
    };
    let outcome = match exit {
        Exit::Ran => "passed",
        Exit::CheckFailed => "failed",
        Exit::CouldNotMeasure => "undecided",
    };
    let closing = || Document::remark(format!("Check {outcome}: {reason}."));
    args.output.print_with_page(
        || report::fleet::diagnosis(&survey, args.verbose).then(closing()),
        || report::fleet::json(&survey),
        || Page::of_survey(&survey, args.verbose).prefaced(closing()),
    )?;
    Ok(exit)
}

/// It passes only if every group does and every replica answers.
fn judge_fleet(survey: &Survey, has_baseline: bool) -> (Exit, String) {
    let groups = survey.rounds().iter().map(|round| {
        let (exit, reason) = match round.delta {
            None if has_baseline => (Exit::CouldNotMeasure, "the baseline does not hold it"),
            _ => judge(round),
        };
        let needs_name = survey.rounds().len() > 1 && exit != Exit::Ran;
        (
            exit,
            if needs_name { format!("for {}, {reason}", round.observation.model()) } else { reason.into() },
        )
    });
    let silent = (survey.rounds().iter().flat_map(|round| &round.observation.replicas))
        .filter(|replica| matches!(replica.presence, Presence::Silent(_)))
        .map(|replica| &replica.name);
    let down: Vec<_> = survey.caveats.unread.keys().chain(silent).map(String::as_str).collect();
    let down = (!down.is_empty()).then(|| format!("{} did not answer", some_of(&down)));
    let vanished = survey.vanished.first().map(|model| format!("{model} is only in the baseline"));
    let gaps = down.into_iter().chain(vanished).map(|reason| (Exit::CouldNotMeasure, reason));
    let gravity = |exit: &Exit| {
        [Exit::Ran, Exit::CouldNotMeasure, Exit::CheckFailed].iter().position(|one| one == exit)
    };
    (groups.chain(gaps).reduce(|worst, next| if gravity(&next.0) > gravity(&worst.0) { next } else { worst }))
        .unwrap_or((Exit::CouldNotMeasure, "nothing was measured".into()))
}

/// With targets or a baseline, those alone decide. A certain failure outranks a doubt.
fn judge(round: &Round) -> (Exit, &'static str) {
    let any_target = |outcome| round.targets.iter().any(|judged| judged.outcome == outcome);
    let change = round.delta.as_ref().map(|delta| delta.verdict);
    let is_judged_by_cause = round.targets.is_empty() && change.is_none();
    if round.observation.reception.server_is_gone() {
        (Exit::CouldNotMeasure, "the server stopped answering")
    } else if round.observation.doubt().is_some() && !(is_judged_by_cause && round.diagnosis.has_bottleneck())
    {
        (Exit::CouldNotMeasure, "the server was not measured under load")
    } else if any_target(Outcome::Missed) {
        (Exit::CheckFailed, "a target was missed")
    } else if change.is_some_and(delta::Verdict::is_regression) {
        (Exit::CheckFailed, "it fell behind the baseline")
    } else if matches!(change, Some(delta::Verdict::TrafficChanged | delta::Verdict::Inconclusive)) {
        (Exit::CouldNotMeasure, "it cannot be compared with the baseline")
    } else if any_target(Outcome::Inconclusive) {
        (Exit::CouldNotMeasure, "a target can be neither confirmed nor refuted")
    } else if change.is_some() && round.diagnosis.has_bottleneck() {
        (Exit::Ran, "it has a bottleneck, but did not fall behind the baseline")
    } else if change.is_some() {
        (Exit::Ran, "it did not fall behind the baseline")
    } else if !round.targets.is_empty() {
        (Exit::Ran, "every target was met")
    } else if round.diagnosis.has_bottleneck() {
        (Exit::CheckFailed, "there is a bottleneck")
    } else if matches!(round.diagnosis.verdict, diagnose::Verdict::Healthy | diagnose::Verdict::Found(_)) {
        (Exit::Ran, "there is no bottleneck")
    } else {
        (Exit::CouldNotMeasure, "no cause can be named; give --slo or --baseline to decide by")
    }
}
