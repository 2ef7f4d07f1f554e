//! The idle gaps as a sparkline, and what the application did in them.

use super::document::Row;
use crate::observe::Observation;
use crate::observe::application::{AppTask, Application};
use crate::observe::gaps::{GapReason, Gaps, WindowLoad};
use crate::span::SpanKind;
use crate::units::Seconds;
use crate::words::{LEAST_SHOWN, count, counted, percent, round_duration, rounded};

const MOST_CELLS: usize = 64;
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
pub const REASONS: [(GapReason, char, &str); 3] = [
    (GapReason::NoRequest, '_', "no request"),
    (GapReason::Kv, 'k', "held back by KV"),
    (GapReason::Host, 'h', "waiting on the host"),
];
/// As many tasks as fit on a line. The JSON output lists them all.
const MOST_TASKS: usize = 4;

/// The sparkline is left out where there is no gap.
pub fn rows(observation: &Observation) -> Vec<Row> {
    let gaps = observation.gaps();
    let mut rows = Vec::new();
    if !gaps.list.is_empty() {
        let busy = gaps.busy_share().map(|share| format!("busy {}", percent(share)));
        let reasons = (REASONS.iter().filter(|(reason, ..)| gaps.idle_share(*reason) > 0.0))
            .map(|(reason, glyph, name)| format!("{glyph} {name} {}", percent(gaps.idle_share(*reason))));
        let period = gaps.period().map(|period| format!("a gap every {}", round_duration(period)));
        rows.extend([
            Row::new("Timeline", sparkline(&gaps)).picture(),
            Row::of("", busy.into_iter().chain(reasons).chain(period)).picture(),
        ]);
    }
    rows.extend(
        observation
            .application
            .iter()
            .flat_map(|application| spans(application, &gaps, observation.setup.engine())),
    );
    rows
}

fn sparkline(gaps: &Gaps) -> String {
    let cell = |moments: &[WindowLoad]| {
        let busy = moments.iter().map(|moment| moment.busy).sum::<f64>() / moments.len() as f64;
        let level = LEVELS[((busy * LEVELS.len() as f64) as usize).min(LEVELS.len() - 1)];
        let fills_it = |reason| moments.iter().all(|moment| moment.reason == Some(reason));
        // A cell that is mostly busy shows its level, even if each of its windows has a gap between bursts.
        let shows = |reason| fills_it(reason) && (reason != GapReason::NoRequest || busy < 0.5);
        REASONS.iter().find(|(reason, ..)| shows(*reason)).map_or(level, |(_, glyph, _)| *glyph)
    };
    gaps.moments.chunks(gaps.moments.len().div_ceil(MOST_CELLS).max(1)).map(cell).collect()
}

fn spans(application: &Application, gaps: &Gaps, engine: &str) -> Vec<Row> {
    if application.time.is_empty() {
        return vec![Row::new("Spans", "none falls in this window. Check the file, and both hosts' clocks.")];
    }
    let whole: Seconds = application.time.iter().map(|(_, time)| *time).sum();
    let shares = (application.time.iter().take(MOST_TASKS))
        .filter(|(_, time)| *time / whole >= LEAST_SHOWN)
        .map(|(task, time)| format!("{} {}", name(task), percent(*time / whole)));
    let agents = application.agents_at_once.map(|agents| match application.ran_in_parallel() {
        Some(true) => format!("agents ran in parallel, {} at once", count(rounded(agents, 2))),
        _ => "agents ran in turn".to_owned(),
    });
    let owners = application.idle_by_task(gaps).into_iter().take(MOST_TASKS).map(|(task, number, idle)| {
        let place = match task {
            Some(task) if task.kind == SpanKind::Model => {
                format!("in calls that had not reached {engine}, or the clocks differ")
            }
            Some(task) => format!("in {}", name(task)),
            None => "in no span".into(),
        };
        format!("{} ({:.0} s) {place}", counted(number, "gap"), idle.0)
    });
    let rows = [Row::of("Gaps", owners), Row::of("Spans", shares.chain(agents))];
    rows.into_iter().filter(|row| !row.parts.is_empty()).collect()
}

fn name(task: &AppTask) -> String {
    match task.kind {
        SpanKind::Model => "the model".into(),
        SpanKind::Tool => format!("tool {}", task.name),
        SpanKind::Agent | SpanKind::Step => task.name.clone(),
    }
}
