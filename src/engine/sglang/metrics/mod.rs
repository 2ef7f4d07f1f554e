//! From the text of `/metrics` to a [`Scrape`] of each server in it, or to the reason that there is none.

mod front_end;
mod names;
mod scheduler;
pub mod settings;

use std::collections::BTreeMap;

use self::names::KnownSeries;
pub use self::names::NAMES;
use self::scheduler::Scheduler;
use crate::engine::series::{self, valid};
use crate::engine::servers::{self, MOST_ENGINES, within};
use crate::exposition::{Labels, Line};
use crate::serving::Scrape;

/// A line that we have a use for.
#[derive(Clone, Copy)]
struct Reading<'a> {
    series: KnownSeries,
    labels: Labels<'a>,
    engine: &'a str,
    rank: Rank,
    value: f64,
}

/// The place of a scheduler's process among those of its server.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    pipeline: u32,
    tensor: u32,
}

pub fn parse(text: &str) -> Result<BTreeMap<String, Scrape>, String> {
    let readings = series::read(text, |line| Reading::of(line).map(|it| ((it.series.name, it.labels), it)))?;
    let split = servers::split(readings, &NAMES, |reading| (reading.series.key(), reading.labels))?;
    series::scrapes(
        text,
        split.servers,
        scrape_of,
        || "it has none of the scheduler's metrics. If SGLang is still starting, try again when it is up",
    )
}

impl<'a> Reading<'a> {
    fn of(line: Line<'a>) -> Option<Self> {
        let series = KnownSeries::named(line.name)?;
        let (mut engine, mut rank, mut is_part) = ("", Rank::default(), false);
        let (labels, value) = line.parse_with(|name, value| match name {
            "tp_rank" => rank.tensor = value.parse().unwrap_or_default(),
            "pp_rank" => rank.pipeline = value.parse().unwrap_or_default(),
            "priority" => is_part = !value.is_empty(),
            _ if name == NAMES.engine_label => engine = value,
            _ => {}
        })?;
        // A scheduler's row with no priority is the total of those with one.
        (!is_part || !series.is_of_scheduler()).then_some(Self {
            series,
            labels,
            engine,
            rank,
            value: valid(value),
        })
    }

    fn has(&self, label: &str, wanted: &str) -> bool {
        self.labels.get(label).is_some_and(|value| value == wanted)
    }
}

fn scrape_of(readings: &[Reading]) -> Result<Scrape, String> {
    let (of_schedulers, of_front_end): (Vec<&Reading>, Vec<_>) =
        readings.iter().partition(|reading| reading.series.is_of_scheduler());
    let mut by_engine = BTreeMap::<_, Vec<_>>::new();
    for reading in &of_schedulers {
        by_engine.entry(reading.engine).or_default().push(*reading);
        within(by_engine.len(), MOST_ENGINES, "engines")?;
    }
    let schedulers: Vec<_> = by_engine.values().map(|readings| Scheduler::of(readings)).collect();
    let names = by_engine.keys().map(|name| (*name).to_owned());
    let mut scrape = Scrape {
        engines: names.zip(schedulers.iter().map(Scheduler::scrape)).collect(),
        model_name: readings
            .iter()
            .find_map(|reading| reading.labels.get(NAMES.model_label))
            .map(String::from),
        ..Scrape::default()
    };
    (scrape.settings, scrape.late_settings) = settings::labels(&schedulers, &of_schedulers);
    front_end::add(&mut scrape, &of_front_end, &schedulers)?;
    Ok(scrape)
}

#[cfg(test)]
mod tests;
