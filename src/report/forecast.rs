//! A forecast in words: before the restart, and beside the outcome afterwards.

use super::document::{Block, Document, Row, Tone};
use super::figures::{self, or_unread};
use super::{changes, notes};
use crate::forecast::headroom::{Headroom, HeadroomEnd};
use crate::forecast::range::Range;
use crate::forecast::{Effect, Forecast, WhatIf};
use crate::model::Bound;
use crate::observe::Observation;
use crate::observe::figure::{Figure, FigureValue};
use crate::serving::{Latency, Severity};
use crate::session::Round;
use crate::words::{count, percent, rounded, span};

const GROWING_QUEUE: &str = "the queue keeps growing";
const FIRST_TOKEN: Figure = Figure::Mean(Latency::FirstToken);
const BETWEEN_TOKENS: Figure = Figure::Mean(Latency::BetweenTokens);

pub fn band(figure: Figure, range: Range) -> String {
    let [low, high] = [range.low(), range.high()].map(|end| figures::amount(figure, rounded(end, 3)));
    span(&low, &high)
}

fn speeds(forecast: &Forecast) -> [(Figure, Option<Range>); 3] {
    [
        (Figure::Throughput, Some(forecast.throughput)),
        (FIRST_TOKEN, forecast.first_token),
        (BETWEEN_TOKENS, Some(forecast.between_tokens)),
    ]
}

/// The parts of an `Expect` row.
pub fn expectation(forecast: &Result<Forecast, String>) -> Vec<String> {
    let forecast = match forecast {
        Ok(forecast) => forecast,
        Err(reason) => return vec![format!("cannot be known from here: {reason}")],
    };
    let first = forecast.first_token.map(|range| format!("first token {}", band(FIRST_TOKEN, range)));
    let mut parts = vec![format!("{} (est)", band(Figure::Throughput, forecast.throughput))];
    parts.extend(first.or(forecast.overloaded.then(|| GROWING_QUEUE.to_owned())));
    parts.push(format!("between tokens {}", band(BETWEEN_TOKENS, forecast.between_tokens)));
    parts.extend(forecast.missed.iter().map(|target| format!("would miss {target}")));
    parts
}

pub fn headroom(headroom: &Headroom) -> String {
    let more = match headroom.factor {
        ..2.0 => format!("{} more of this traffic", percent(headroom.factor - 1.0)),
        factor => format!("{} times this traffic", count(rounded(factor, 2))),
    };
    let room = match &headroom.until {
        HeadroomEnd::Queue(Bound::Seats) => format!("{more} before it queues for seats (est)"),
        HeadroomEnd::Queue(Bound::KvCache) => format!("{more} before it queues for KV cache (est)"),
        HeadroomEnd::Queue(Bound::TokenBudget) => format!("{more} before it queues for prefill (est)"),
        HeadroomEnd::Missed(target) => format!("{more} before it misses {target} (est)"),
        HeadroomEnd::Unseen => format!("over {more} (est)"),
    };
    if headroom.knows_seats { room } else { room + ", unless its seat cap, which was not read, binds first" }
}

/// Each forecast figure beside what was then measured.
pub fn score(forecast: &Forecast, after: &Observation) -> Block {
    let row = |(figure, range): (Figure, Option<Range>)| {
        let FigureValue::Estimate(outcome) = figure.read(&after.measured)? else { return None };
        let (range, outcome) = (range?, outcome.value);
        let side = if outcome > range.mid { "higher" } else { "lower" };
        let judgement = match range.holds(outcome) {
            true => Tone::Good.cell("as forecast"),
            false => Tone::Advice.cell(format!("missed: {} {side}", percent(outcome / range.mid - 1.0))),
        };
        let [forecast, measured] = [band(figure, range), figures::amount(figure, outcome)];
        Some([figures::label(figure).into(), forecast.into(), measured.into(), judgement])
    };
    Block::table(["", "forecast", "measured", ""], speeds(forecast).into_iter().filter_map(row))
}

/// The report of `profile forecast`.
pub fn document(round: &Round, answer: &WhatIf) -> Document {
    let WhatIf { edits, forecast, obstacle } = answer;
    let observation = &round.observation;
    let document = Document::titled(figures::title(observation));
    let changes = if edits.is_empty() { "no setting changed".into() } else { changes::listed(edits) };
    let forecast = match forecast {
        Ok(forecast) => forecast,
        Err(reason) => {
            let next = match obstacle {
                None => " Restart with it, and `profile diagnose --baseline` measures it.",
                Some(obstacle) if obstacle.severity == Severity::Futile => "",
                Some(obstacle) => &format!(" And {obstacle}."),
            };
            let text = format!("No forecast: {reason}.{next}");
            return document.verdict(Tone::Plain, "Cannot be known from here", changes).text(text);
        }
    };
    let (tone, title) = match forecast.effect() {
        Effect::Helps => (Tone::Good, "Would help"),
        Effect::Hurts => (Tone::Bad, "Would hurt"),
        Effect::Negligible => (Tone::Advice, "Would change little"),
    };
    let row = |(figure, range): (Figure, Option<Range>)| {
        let expected = match figure {
            FIRST_TOKEN if forecast.overloaded => GROWING_QUEUE.into(),
            _ => or_unread(range, |range| band(figure, range)),
        };
        [figures::label(figure), figures::measured(figure, observation), expected]
    };
    let kv_now = observation.server.total.kv_usage.mean();
    let kv = ["KV cache".into(), or_unread(kv_now, percent), or_unread(forecast.kv_usage, percent)];
    let cost = row((Figure::Cost, forecast.dollars_per_million_tokens));
    let rows = speeds(forecast).map(row).into_iter().chain([kv, cost]);
    let missed = forecast.missed.iter().map(|target| Row::new("Target", format!("would miss {target}")));
    let more_gpus = |gpus| Row::new("Needs", format!("{gpus} GPUs, which is more than it uses now"));
    let remarks = missed
        .chain(forecast.gpus_needed.map(more_gpus))
        .chain(obstacle.as_ref().map(|obstacle| Row::new("But", obstacle.to_string())))
        .chain(notes::rows(observation, &round.diagnosis));
    let table = Block::table(["", "now", "forecast (est), 9 times in 10"], rows);
    document.verdict(tone, title, changes).with(table).rows(remarks)
}
