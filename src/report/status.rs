//! The judgement of a round in words: its name, its title, its reason, and the closing line of a check.

use super::basis;
use super::document::Tone;
use crate::diagnose::Verdict;
use crate::diagnose::cause::Cause;
use crate::observe::DataProblem;
use crate::serving::Unjudged;
use crate::session::Round;
use crate::session::status::{Check, EvidenceGap, FailReason, PassReason, Status, UndecidedReason};
use crate::words::{counted, round_duration, some_of};

/// An enum's variant, as the JSON spells it.
pub fn name(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

pub fn tone(status: Status) -> Tone {
    match status {
        Status::Bottleneck => Tone::Bad,
        Status::Tuning => Tone::Advice,
        Status::Healthy => Tone::Good,
        Status::Inconclusive | Status::Idle => Tone::Plain,
    }
}

pub fn cause_tone(cause: Cause) -> Tone {
    if cause.is_bottleneck() { Tone::Bad } else { Tone::Advice }
}

pub fn title(round: &Round) -> &'static str {
    match (round.status(), &round.diagnosis.verdict) {
        (_, Verdict::Found(found)) => found.cause.title(),
        (Status::Healthy, _) => "Healthy",
        (Status::Idle, _) => "Idle",
        (_, Verdict::NotJudged(_)) => "Not judged",
        _ => "Inconclusive",
    }
}

/// Why no cause is named, or why none explains a missed target or a regression.
pub fn reason(round: &Round) -> Option<String> {
    let text = match round.diagnosis.unclear.as_ref().unwrap_or(&round.diagnosis.verdict) {
        Verdict::Found(_) => return None,
        Verdict::NoFault => {
            &format!("No rule finds a fault in these figures, but {}.", gap(round.gap.as_ref()?))
        }
        Verdict::LateQueue(queue) => &format!(
            "A queue formed in the last {}, and still stands: {} waiting. That is too short to tell overload \
             from a burst. {}",
            round_duration(queue.duration),
            counted(queue.waiting, "request"),
            if round.observation.basis.is_log() {
                "Give the lines that came after."
            } else {
                "Measure again now."
            },
        ),
        Verdict::BadData(DataProblem::TooShort) if round.observation.basis.is_log() => {
            "Requests wait, and these lines do not show what for. Give the log from its start, or the server's flags \
             with --command, and --gpu."
        }
        Verdict::BadData(DataProblem::NoProgress) if round.observation.basis.is_log() => {
            "The last line has requests and no token. The engine computes a long prompt, or it hangs. Give the lines \
             that came after; if none did, it hangs."
        }
        Verdict::BadData(reason) => &data_problem(*reason, round.observation.setup.engine()),
        Verdict::UnexplainedQueue => {
            "Requests wait, but not for seats, KV cache or prefill. LoRA slots, KV transfers and grammars also \
             hold requests back; `diagnose -v` shows what each rule saw."
        }
        Verdict::TotalsOnly => basis::totals_only(round.observation.basis),
        Verdict::SpeedUnjudged => basis::speed_unjudged(&round.observation),
        Verdict::NotJudged(Unjudged::Pooling) => {
            "This server's requests generate no stream of tokens (embeddings, scores, or the prefill half of a \
             split). The figures hold; the ceiling and the rules are for generation only."
        }
        Verdict::NotJudged(Unjudged::PipelineParallel) => {
            "This server is pipeline parallel. The figures hold; the ceiling and the rules assume one batch in \
             flight at a time, so neither is given."
        }
        Verdict::NotJudged(Unjudged::SplitPrefill) => {
            "This server is one half of a prefill/decode split. The figures hold; its queue and latency depend \
             on the other half, so no cause is named."
        }
    };
    Some(text.into())
}

pub fn data_problem(problem: DataProblem, engine: &str) -> String {
    let text = match problem {
        DataProblem::Restarted => {
            "{engine} restarted during the measurement, so the figures mix two servers. Measure again. If \
             this address is a load balancer's, give each replica's own with --url."
        }
        DataProblem::TooShort => "Too few scrapes to judge. Measure for longer.",
        DataProblem::Idle => "No request came. Measure under load.",
        DataProblem::SeriesMissing => {
            "The metrics lack the running requests or the generated tokens. Scrape {engine} directly."
        }
        DataProblem::NoProgress => {
            "Requests are present, but no token came out. The engine may hang or sleep: read its log."
        }
    };
    text.replace("{engine}", engine)
}

fn gap(gap: &EvidenceGap) -> String {
    match gap {
        EvidenceGap::ServerGone => "the server stopped answering".into(),
        EvidenceGap::ReplicasDown(names) => format!("{} did not answer", some_of(names)),
        EvidenceGap::Silence(name, time) => format!("{name} did not answer for {}", round_duration(*time)),
        EvidenceGap::Restarts(name, times) => format!("{name} restarted {times} times"),
        EvidenceGap::GroupUndecided(model) => format!("other replicas, of {model}, could not be judged"),
        EvidenceGap::TargetUndecided => "a target can be neither confirmed nor refuted".into(),
        EvidenceGap::NotComparable => "it cannot be compared with the baseline".into(),
        EvidenceGap::NotInBaseline => "the baseline does not hold it".into(),
        EvidenceGap::OnlyInBaseline(model) => format!("{model} is only in the baseline"),
    }
}

/// The closing line of a check. In a fleet of several groups, `model` names the one that decided it.
pub fn check(check: &Check, model: Option<&str>) -> String {
    use {Check::*, FailReason::*, PassReason::*, UndecidedReason::*};
    let (outcome, reason) = match check {
        Passed(NoBottleneck) => ("passed", "there is no bottleneck"),
        Passed(TargetsMet) => ("passed", "every target was met"),
        Passed(NoRegression) => ("passed", "it did not fall behind the baseline"),
        Passed(NoRegressionDespiteBottleneck) => {
            ("passed", "it has a bottleneck, but did not fall behind the baseline")
        }
        Failed(Outage) => ("failed", "requests get no answer"),
        Failed(Bottleneck) => ("failed", "there is a bottleneck"),
        Failed(Missed) => ("failed", "a target was missed"),
        Failed(Regressed) => ("failed", "it fell behind the baseline"),
        Undecided(Gap(reason)) => ("undecided", &*gap(reason)),
        Undecided(Interrupted) => ("undecided", "it was stopped before its end"),
        Undecided(NotUnderLoad) => ("undecided", "the server was not measured under load"),
        Undecided(WaitAtEnd) => ("undecided", "requests are held up at the end"),
        Undecided(NoCause) => ("undecided", "no cause can be named; give --slo or --baseline to decide by"),
    };
    let whose = model.map(|model| format!("for {model}, ")).unwrap_or_default();
    format!("Check {outcome}: {whose}{reason}.")
}
