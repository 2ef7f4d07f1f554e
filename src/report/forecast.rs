//! A forecast in words: before the restart, and beside the outcome afterwards.

use super::document::{Block, Document, Row, Tone};
use super::figures::{self, or_unread};
use super::{changes, notes};
use crate::forecast::headroom::{Headroom, HeadroomEnd};
use crate::forecast::range::Range;
use crate::forecast::{Effect, Forecast, WhatIf};
use crate::model::Bound;
use crate::observe::Observation;
use crate::serving::{Latency, Severity};
use crate::session::Round;
use crate::stats::Estimate;
use crate::units::{Seconds, TokensPerSecond};
use crate::words::{count, duration, figure, percent, rate, rounded, span};

const GROWING_QUEUE: &str = "the queue keeps growing";

fn speed(tokens_per_second: f64) -> String {
    rate(TokensPerSecond(tokens_per_second))
}

fn time(seconds: f64) -> String {
    duration(Seconds(seconds))
}

fn band(range: Range, show: fn(f64) -> String) -> String {
    span(&show(rounded(range.low(), 3)), &show(rounded(range.high(), 3)))
}

pub fn throughput(range: Range) -> String {
    band(range, speed)
}

/// The parts of an `Expect` row.
pub fn expectation(forecast: &Result<Forecast, String>) -> Vec<String> {
    let forecast = match forecast {
        Ok(forecast) => forecast,
        Err(reason) => return vec![format!("cannot be known from here: {reason}")],
    };
    let first = forecast.first_token.map(|range| format!("first token {}", band(range, time)));
    let mut parts = vec![format!("{} (est)", throughput(forecast.throughput))];
    parts.extend(first.or(forecast.overloaded.then(|| GROWING_QUEUE.to_owned())));
    parts.push(format!("between tokens {}", band(forecast.between_tokens, time)));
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
    let row = |label: &str, range: Option<Range>, outcome: Option<Estimate>, show: fn(f64) -> String| {
        let (range, outcome) = (range?, outcome?.value);
        let side = if outcome > range.mid { "higher" } else { "lower" };
        let judgement = match range.holds(outcome) {
            true => Tone::Good.cell("as forecast"),
            false => Tone::Advice.cell(format!("missed: {} {side}", percent(outcome / range.mid - 1.0))),
        };
        Some([label.into(), band(range, show).into(), show(outcome).into(), judgement])
    };
    let measured = &after.measured;
    let rows = [
        row("Throughput", Some(forecast.throughput), measured.throughput, speed),
        row("First token", forecast.first_token, measured.mean(Latency::FirstToken), time),
        row("Between tokens", Some(forecast.between_tokens), measured.mean(Latency::BetweenTokens), time),
    ];
    Block::table(["", "forecast", "measured", ""], rows.into_iter().flatten())
}

/// The report of `profile forecast`.
pub fn document(round: &Round, answer: &WhatIf) -> Document {
    let WhatIf { edits, forecast, obstacle } = answer;
    let (observation, measured) = (&round.observation, &round.observation.measured);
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
    let row = |label: &str, now: Option<Estimate>, range: Option<Range>, show: fn(f64) -> String| {
        [label.into(), or_unread(now, |now| show(now.value)), or_unread(range, |range| band(range, show))]
    };
    let mut first_token = row("First token", measured.mean(Latency::FirstToken), forecast.first_token, time);
    if forecast.overloaded {
        first_token[2] = GROWING_QUEUE.into();
    }
    let kv_now = observation.server.total.kv_usage.mean();
    let rows = [
        row("Throughput", measured.throughput, Some(forecast.throughput), speed),
        first_token,
        row("Between tokens", measured.mean(Latency::BetweenTokens), Some(forecast.between_tokens), time),
        ["KV cache".into(), or_unread(kv_now, percent), or_unread(forecast.kv_usage, percent)],
        row("$/1M tokens", measured.dollars_per_million_tokens, forecast.dollars_per_million_tokens, figure),
    ];
    let missed = forecast.missed.iter().map(|target| Row::new("Target", format!("would miss {target}")));
    let more_gpus = |gpus| Row::new("Needs", format!("{gpus} GPUs, which is more than it uses now"));
    let remarks = missed
        .chain(forecast.gpus_needed.map(more_gpus))
        .chain(obstacle.as_ref().map(|obstacle| Row::new("But", obstacle.to_string())))
        .chain(notes::rows(observation, &round.diagnosis));
    let table = Block::table(["", "now", "forecast (est), 9 times in 10"], rows);
    document.verdict(tone, title, changes).with(table).rows(remarks)
}
