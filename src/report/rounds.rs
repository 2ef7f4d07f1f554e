//! The messages between rounds: the progress line, what is waited for, and the table of rounds.

use super::document::{Block, Document, SEPARATOR};
use super::figures::{self, or_unread};
use super::{changes, delta, status};
use crate::observe::figure::Figure;
use crate::serving::Latency;
use crate::session::servers::CurrentLoad;
use crate::session::wait::{GroupWait, Wait};
use crate::session::{NextStep, Round};
use crate::units::Seconds;
use crate::words::{count, rate};

pub fn measuring(elapsed: Seconds, duration: Seconds, load: Option<CurrentLoad>) -> String {
    let clock = format!("Measuring {:.0}/{:.0} s", elapsed.min(duration).0, duration.0);
    let Some(load) = load else { return format!("{clock}{SEPARATOR}no answer") };
    let (running, waiting) = (count(load.running) + " running", count(load.waiting) + " waiting");
    [clock, or_unread(load.throughput, rate), running, waiting].join(SEPARATOR)
}

pub fn waiting(group: &GroupWait, engine: &str) -> String {
    let Some((name, wait)) = group.awaited() else { return String::new() };
    if let (ready @ 1.., all) = group.ready() {
        return format!("{ready} of {all} ready; waiting for {name}. Enter measures now, q quits.");
    }
    match wait {
        Wait::ForRestart | Wait::Over => String::new(),
        Wait::ForServer { .. } => format!("Waiting for {engine} to come back. q quits."),
        Wait::ForLoad { .. } => {
            format!("{engine} is up and idle. Start the same load (again, if it died). q quits.")
        }
        Wait::WarmUp { .. } => "Leaving out the warm-up. Enter measures now, q quits.".into(),
    }
}

pub fn prompt(round: &Round) -> String {
    round.observation.setup.spell(match round.next() {
        NextStep::Restart => "Restart {engine} with this change, then press Enter. q quits.",
        NextStep::GoBack => "Go back and restart {engine}, then press Enter. q quits.",
        NextStep::SendLoad => "The measurement starts again when load comes.",
        NextStep::NothingToFix => "Nothing is left to fix.",
        NextStep::NoFlagLeft => "No flag is left to try.",
        NextStep::NoCause => "No cause was named, so there is no flag to try.",
    })
}

pub fn table(rounds: &[&Round]) -> Document {
    let head = ["Round", "tok/s", "First token", "Per token", "Change, result and cause"];
    let row = |(round, number): (&&Round, usize)| {
        let cause = round.diagnosis.primary().map(|found| found.cause.id());
        let found = cause.unwrap_or_else(|| status::name(round.status()));
        let summary = round.delta.as_ref().map_or(found.clone(), |delta| {
            let changed = changes::made(&delta.settings);
            let result = delta::verdict(delta.verdict).1.to_lowercase();
            format!("{}: {result}; {found}", changed.as_deref().unwrap_or("no change seen"))
        });
        [
            number.to_string(),
            or_unread(round.observation.measured.throughput, |throughput| count(throughput.value)),
            figures::measured(Figure::Mean(Latency::FirstToken), &round.observation),
            figures::measured(Figure::Mean(Latency::BetweenTokens), &round.observation),
            summary,
        ]
    };
    Document::of((!rounds.is_empty()).then(|| Block::table(head, rounds.iter().zip(1..).map(row))))
}
