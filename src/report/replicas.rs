//! The table of a group's engines, cut to those that matter, and each replica's restart command.

use super::document::{Block, Document, Row};
use super::figures::or_unread;
use super::fix;
use crate::observe::replica::Replica;
use crate::observe::window::Activity;
use crate::serving::Counter;
use crate::session::{NextStep, Round};
use crate::words::{count, duration, percent, span};

/// Enough for a node of eight GPUs, and few enough that the verdict stays on the screen.
const MOST_ROWS: usize = 8;
/// The width of the name column: what the figures leave of 80 columns.
const NAME_WIDTH: usize = 24;
/// More replicas than this are deployed from one definition, so a command for each does not help.
const MOST_COMMANDS: usize = 4;

type Measure<'a> = &'a dyn Fn(&EngineRow) -> Option<f64>;

pub struct EngineRow<'a> {
    pub name: &'a str,
    pub replica: &'a Replica,
    pub activity: &'a Activity,
}

pub fn engines(round: &Round) -> Vec<EngineRow<'_>> {
    let mut engines = Vec::new();
    for replica in &round.observation.replicas {
        engines.extend(replica.engines.iter().map(|(name, activity)| EngineRow { name, replica, activity }));
    }
    engines
}

impl EngineRow<'_> {
    pub fn throughput(&self) -> Option<f64> {
        self.activity.per_second(Counter::OutputTokens)
    }

    pub fn waiting(&self) -> Option<f64> {
        self.activity.waiting.mean()
    }

    fn cells(&self) -> [String; 7] {
        [
            shortened(self.name, NAME_WIDTH),
            or_unread(self.throughput(), count),
            or_unread(self.activity.running.mean(), count),
            or_unread(self.waiting(), count),
            or_unread(self.activity.kv_usage.mean(), percent),
            or_unread(self.activity.time_to_first_token(), duration),
            or_unread(self.activity.time_per_token(), duration),
        ]
    }
}

/// Shortens a name to `width`. It keeps the end, where names differ.
pub fn shortened(name: &str, width: usize) -> String {
    match name.chars().count().checked_sub(width) {
        Some(excess @ 1..) => ['…'].into_iter().chain(name.chars().skip(excess + 1)).collect(),
        _ => name.to_owned(),
    }
}

pub fn table(round: &Round) -> Document {
    let found_in = round.diagnosis.primary().and_then(|found| found.places.first().map(String::as_str));
    let (shown, rest) = choose(engines(round), found_in);
    let head = ["Replica", "tok/s", "Running", "Waiting", "KV", "1st token", "Per token"];
    let range = |figure: Measure, unit: &str| {
        let values = || rest.iter().filter_map(figure);
        let [low, high] = [values().reduce(f64::min), values().reduce(f64::max)]
            .map(|value| format!("{} {unit}", or_unread(value, count)));
        if low == high { low } else { span(&low, &high) }
    };
    let parts = [
        range(&|engine| engine.throughput(), "tok/s"),
        range(&|engine| engine.waiting(), "waiting"),
        "--format json lists all".into(),
    ];
    let more = (!rest.is_empty()).then(|| Row::of(&format!("{} more", rest.len()), parts));
    Document::of(Block::table(head, shown.iter().map(EngineRow::cells))).rows(more)
}

/// Splits the engines into those to show and the rest. Shown are the engine of the finding, the slowest, the least
/// loaded, and then those with the longest queues.
fn choose<'a>(
    mut rest: Vec<EngineRow<'a>>,
    found_in: Option<&str>,
) -> (Vec<EngineRow<'a>>, Vec<EngineRow<'a>>) {
    if rest.len() <= MOST_ROWS {
        return (rest, Vec::new());
    }
    let is_named = |engine: &EngineRow| (Some(engine.name) == found_in).then_some(0.0);
    let slowness = |engine: &EngineRow| Some(engine.activity.time_per_token()?.0);
    let idleness = |engine: &EngineRow| Some(-engine.activity.in_flight.mean()?);
    let measures: [Measure; 4] = [&is_named, &slowness, &|engine| Some(-engine.throughput()?), &idleness];
    let queue: Measure = &|engine| engine.waiting().filter(|waiting| *waiting >= 1.0);
    let mut shown = Vec::new();
    for measure in measures.into_iter().chain(std::iter::repeat(queue)).take(MOST_ROWS) {
        let values = rest.iter().enumerate().filter_map(|(index, engine)| Some((index, measure(engine)?)));
        let highest = values.reduce(|highest, next| if next.1 > highest.1 { next } else { highest });
        shown.extend(highest.map(|(index, _)| rest.remove(index)));
    }
    let load = |engine: &EngineRow| engine.activity.in_flight.mean().unwrap_or(0.0);
    shown.sort_by(|one, other| load(other).total_cmp(&load(one)));
    (shown, rest)
}

/// Each replica's restart command, where it was read and no supervisor runs it. A group has no command of its own.
pub fn restarts(round: &Round) -> Document {
    if !(2..=MOST_COMMANDS).contains(&round.observation.replicas.len()) || round.next() == NextStep::GoBack {
        return Document::default();
    }
    let restart = |Replica { name, setup, .. }: &Replica| {
        let (process, command) =
            (setup.process.as_ref()?, setup.command_to_paste(&round.diagnosis.fix()?.edits)?);
        let how =
            Row::new("Replica", format!("{name}: `kill {}`, and when it has gone run this", process.pid));
        let first = fix::first_rows(fix::shell_needs(&command, Some(process)));
        Some(Document::default().rows([how].into_iter().chain(first)).command(Some(command)))
    };
    round.observation.present_replicas().filter_map(restart).collect()
}
