//! The fuzzer's entry point for Prometheus's replies. It opens no connection.

use super::replicas::ReplicaIndex;
use super::{assign_series, down, scrape_interval, series};
use crate::fuzzing;
use crate::units::Seconds;

/// One reply stands for the answer to every query.
pub fn replies(input: &[u8]) {
    let reply = String::from_utf8_lossy(input);
    let Ok(all) = series::parse(&reply) else { return };
    scrape_interval(&all);
    down::why_no_series(&Default::default(), &all);
    let index = ReplicaIndex::new(&all, &all, &all);
    index.gpu_selectors();
    let mut samples = Vec::new();
    assign_series(&index, &all, &all, false).emit(Seconds(0.0), |sample| samples.push(sample));
    fuzzing::judge(&samples);
}
