//! Turns the stats lines of a log into scrapes, which are then folded as any others are.
//!
//! ```text
//! lines ─► stretch (which of them) ─► windows ─► token_time (which of those tell it) ─► scrapes
//! ```

mod prefills;
mod scrapes;
mod stretch;
mod token_time;
mod windows;

use self::stretch::Stretch;
use super::basis::{Basis, LogStretch};
use super::fleet::{Fleet, Observer};
use super::traffic::TrafficPattern;
use crate::sample::{Sample, Source};
use crate::source::log::excerpt::Excerpt;
use crate::units::Seconds;
use crate::words::exact_duration;

/// The name of a server that the log does not name.
const NAME: &str = "log";

/// A stretch is not cut to less than this, which holds six of vLLM's lines.
const SHORTEST: Seconds = Seconds(60.0);

/// `described` is what the user said of the server. If `may_shorten`, a stretch in which the load changed gives way to
/// its last half or quarter, where that is steady.
pub fn observe(
    excerpt: &Excerpt,
    length: Seconds,
    may_shorten: bool,
    described: &[Sample],
) -> Result<Fleet, String> {
    let is_steady = |fleet: &Fleet| {
        fleet
            .groups
            .iter()
            .all(|group| group.traffic.is_none_or(|traffic| traffic.kind != TrafficPattern::Shifted))
    };
    let whole = observe_last(excerpt, length, described)?;
    if is_steady(&whole) || !may_shorten {
        return Ok(whole);
    }
    let shorter = [length / 2.0, length / 4.0].into_iter().filter(|length| *length >= SHORTEST);
    Ok(shorter
        .filter_map(|length| observe_last(excerpt, length, described).ok())
        .find(is_steady)
        .unwrap_or(whole))
}

fn observe_last(excerpt: &Excerpt, length: Seconds, described: &[Sample]) -> Result<Fleet, String> {
    let stretches: Vec<_> = (excerpt.servers.iter())
        .filter_map(|(name, lines)| Some((name, Stretch::of(lines, excerpt.last_load, length)?)))
        .collect();
    let on_the_clock =
        |times: [Seconds; 2]| excerpt.origin.map(|origin| times.map(|time| origin.plus(time.0 as i64)));
    let judged = stretches.iter().map(|(_, stretch)| stretch.times());
    let Some(judged) = judged.reduce(|all, one| [all[0].min(one[0]), all[1].max(one[1])]) else {
        return Err(match excerpt.span.and_then(on_the_clock) {
            Some([first, last]) => format!(
                "it has no line on throughput in the {} up to --at. Its lines are from {first} to {last}",
                exact_duration(length)
            ),
            None => "its lines have no timestamps, so --at cannot choose among them".into(),
        });
    };
    // A few lines at either end are only the start or the end of the same load.
    let is_longer =
        |[first, last]: &[Seconds; 2]| (judged[0] - *first).max(*last - judged[1]) > stretch::PAUSE * 4.0;
    let mut observer = Observer::of(Basis::Log(LogStretch {
        times: on_the_clock(judged),
        whole: excerpt.span.filter(is_longer).and_then(on_the_clock),
        lines: stretches.iter().map(|(_, stretch)| stretch.reports()).sum(),
        ends_in_crash: stretches.iter().any(|(_, stretch)| stretch.ends_in_crash),
    }));
    for (name, stretch) in &stretches {
        let target = if name.is_empty() { NAME } else { name };
        for (time, scrape) in scrapes::of(stretch) {
            observer.push_scrape(target, time, Ok(scrape));
        }
        if let Some(start) = stretch.start {
            let (time, reply) = (judged[0], Ok(start.to_owned()));
            observer.push(Sample { time, source: Source::ServerLog, target: target.into(), reply });
        }
    }
    described.iter().for_each(|sample| observer.push(sample.clone()));
    observer.finish()
}
