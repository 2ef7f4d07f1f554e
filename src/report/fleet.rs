//! The report of a fleet: its most pressing group in full, a line for each other, and who is missing.

use std::collections::BTreeMap;

use super::document::{Block, Document, Row, Tone};
use super::figures::or_unread;
use super::{delta, diagnosis, fix, replicas, rounds, status};
use crate::observe::Observation;
use crate::observe::replica::Presence;
use crate::session::Round;
use crate::session::fleet_round::FleetRound;
use crate::session::wait::GroupWait;
use crate::source::prometheus::INTERVALS_WANTED;
use crate::units::{Seconds, ratio};
use crate::words::{count, exact_duration, some_of};

/// Leaves the verdict half of the line.
const MODEL_WIDTH: usize = 26;
/// Scrapes this far apart are Prometheus's or those of a slow server, and a usual window holds few.
const COARSE_SECONDS: f64 = 5.0;

/// With `verbose`, every group in full. The most pressing comes last, next to the prompt.
pub fn diagnosis(fleet: &FleetRound, verbose: bool) -> Document {
    let in_full = if verbose { fleet.rounds() } else { &fleet.rounds()[..1] };
    let groups = in_full.iter().rev().map(|round| group(fleet, round, verbose));
    groups.fold(overview(fleet, "Verdict (-v shows each in full)"), Document::then)
}

/// The most pressing one also says what holds for the whole fleet.
pub(super) fn group(fleet: &FleetRound, round: &Round, verbose: bool) -> Document {
    let in_fleet = fleet.rounds().len() > 1 || !fleet.caveats.unread.is_empty();
    let has_rows = in_fleet || round.observation.replicas.iter().flat_map(|one| &one.engines).count() > 1;
    let mut details = if has_rows { replicas::table(round) } else { Document::default() };
    if std::ptr::eq(round, fleet.lead()) {
        let notes = notes(fleet).into_iter().map(|note| Row::new("Note", note));
        details.push(Block::Rows(absences(fleet).into_iter().chain(notes).collect()));
    }
    diagnosis::round(round, verbose).with_before_verdict(details).then(replicas::restarts(round))
}

pub(super) fn overview(fleet: &FleetRound, last_heading: &str) -> Document {
    let row = |round: &Round| {
        let observation = &round.observation;
        let verdict = match round.diagnosis.primary() {
            Some(found) => {
                let changes = round.diagnosis.fix().map(|fix| fix::edits(&fix.edits).join(", "));
                let tone = if found.cause.is_bottleneck() { Tone::Bad } else { Tone::Advice };
                tone.cell(found.cause.id() + &changes.map(|list| format!(": {list}")).unwrap_or_default())
            }
            None => status::name(round.status()).into(),
        };
        [
            replicas::shortened(observation.model(), MODEL_WIDTH).into(),
            observation.replicas.len().to_string().into(),
            or_unread(observation.measured.throughput, |throughput| count(throughput.value)).into(),
            verdict,
        ]
    };
    let mut document = Document::default();
    if fleet.rounds().len() > 1 {
        document
            .push(Block::table(["Model", "Replicas", "tok/s", last_heading], fleet.rounds().iter().map(row)));
    }
    document
}

/// The replicas that were not there throughout, by what happened to them.
fn absences(fleet: &FleetRound) -> Vec<Row> {
    const PARTIAL: &str = "counted in the figures for the time seen";
    let mut absent = BTreeMap::<_, Vec<_>>::new();
    for (name, error) in &fleet.caveats.unread {
        absent.entry((0, "Unread", error.cause())).or_default().push(name.as_str());
    }
    for replica in fleet.rounds().iter().flat_map(|round| &round.observation.replicas) {
        let story = match &replica.presence {
            Presence::Throughout => continue,
            Presence::Silent(error) => (1, "Went down", error.cause()),
            Presence::Restarted => (2, "Restarted", PARTIAL),
            Presence::Joined => (3, "Joined", PARTIAL),
            Presence::Left => (4, "Left", PARTIAL),
        };
        absent.entry(story).or_default().push(&replica.name);
    }
    (absent.into_iter())
        .map(|((_, label, detail), names)| Row::new(label, format!("{}: {detail}", some_of(&names))))
        .collect()
}

pub(super) fn notes(fleet: &FleetRound) -> Vec<String> {
    let differences = fleet.caveats.differences.iter().map(|(model, settings)| {
        let settings = Vec::from_iter(settings.iter().copied()).join(" and ");
        format!("The replicas of {model} differ in {settings}, so each kind is judged by itself.")
    });
    let unused = fleet.caveats.description_unused.then(|| {
        "--model and --server-log were not used, as there are several models. Measure one at a time."
            .to_owned()
    });
    let vanished =
        fleet.vanished.iter().map(|model| format!("{model} was in the earlier run, and is not in this one."));
    differences.chain(unused).chain(vanished).chain(few_scrapes(&fleet.lead().observation)).collect()
}

fn few_scrapes(observation: &Observation) -> Option<String> {
    let total = &observation.engines.first()?.total;
    let interval =
        ratio(total.duration.0, total.running.count()).filter(|seconds| *seconds >= COARSE_SECONDS)?.round();
    let windows = observation.server.windows.len();
    // The two intervals that the ends of the window cut are lost at any duration.
    (windows as f64 + 2.0 < INTERVALS_WANTED).then(|| {
        let enough = exact_duration(Seconds(interval * INTERVALS_WANTED)).replace(' ', "");
        format!("With a scrape every {interval} s, this window holds few. Use --duration {enough} or more.")
    })
}

pub fn comparison(after: &FleetRound) -> Document {
    let (compared, new): (Vec<_>, Vec<_>) = after.rounds().iter().partition(|round| round.delta.is_some());
    let mut document =
        compared.into_iter().rev().map(delta::comparison).fold(Document::default(), Document::then);
    let new = new.iter().map(|round| format!("{} was not in the earlier run.", round.observation.model()));
    let notes = notes(after).into_iter().chain(new).map(|note| Row::new("Note", note));
    document.push(Block::Rows(absences(after).into_iter().chain(notes).collect()));
    document
}

/// Which replicas a forecast is not for.
pub fn forecast_scope(fleet: &FleetRound) -> Document {
    let mut rows = absences(fleet);
    if fleet.rounds().len() > 1 {
        let names: Vec<_> = fleet.lead().observation.replicas.iter().map(|one| one.name.as_str()).collect();
        let scope =
            format!("This is for {}. The other replicas differ: measure them apart.", some_of(&names));
        rows.push(Row::new("Note", scope));
    }
    let mut document = Document::default();
    document.push(Block::Rows(rows));
    document
}

pub fn waiting(waits: &GroupWait) -> String {
    match (waits.laggard(), waits.ready()) {
        (Some((name, _)), (ready @ 1.., all)) => {
            format!("{ready} of {all} ready; waiting for {name}. Enter measures now, q quits.")
        }
        (laggard, _) => laggard.map_or("", |(_, wait)| rounds::waiting(wait)).to_owned(),
    }
}
