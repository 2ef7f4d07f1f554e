//! A server that does not exist yet, as an observation with settings and no activity.

use std::collections::BTreeMap;

use super::context::{Peers, ScrapedMetrics, ServerContext};
use super::observation::{Observation, ReadStatus};
use super::series::ActivitySeries;
use super::window::Activity;
use crate::sample::Sample;
use crate::serving::Scrape;
use crate::units::Seconds;

/// `described` is what the user said of the server.
pub fn observe(described: impl Iterator<Item = Sample>) -> Observation {
    let context = ServerContext::described_by(described);
    let idle = || ActivitySeries::new(String::new(), [Activity::default()].into_iter());
    let scraped = ScrapedMetrics {
        latest: &Scrape { kind: context.typed_kind().unwrap_or_default(), ..Scrape::default() },
        end: Seconds(0.0),
        server: idle(),
        engines: (0..context.engines(None)).map(|_| idle()).collect(),
        histograms: BTreeMap::new(),
        read_status: ReadStatus::default(),
    };
    context.observe(scraped, Peers::NONE)
}
