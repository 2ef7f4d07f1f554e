//! Latency histograms over a measurement.

use crate::serving::Buckets;
use crate::units::Seconds;

/// The latencies of one kind that were recorded during a measurement.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// Cumulative counts, sorted by upper edge.
    buckets: Buckets,
}

/// A quantile is known only to its bucket: above `low`, and at most `high`, which may be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuantileBounds {
    pub low: Seconds,
    pub high: Seconds,
}

impl Histogram {
    pub fn add_change(&mut self, earlier: &Buckets, now: &Buckets) {
        // Skip scrapes whose buckets differ: with a line lost from either, the counts would not be cumulative.
        if !earlier.iter().map(|bucket| bucket.0).eq(now.iter().map(|bucket| bucket.0)) {
            return;
        }
        for (&(edge, count), &(_, before)) in now.iter().zip(earlier) {
            let added = (count - before).max(0.0);
            match self.buckets.binary_search_by(|bucket| bucket.0.total_cmp(&edge)) {
                Ok(at) => self.buckets[at].1 += added,
                Err(at) => self.buckets.insert(at, (edge, added)),
            }
        }
    }

    /// Adds `other`'s counts. A histogram with different bucket edges cannot be added, and is left out.
    pub fn add(&mut self, other: &Self) {
        let edges_of = if self.buckets.is_empty() { other } else { &*self };
        let none: Buckets = edges_of.buckets.iter().map(|(edge, _)| (*edge, 0.0)).collect();
        self.add_change(&none, &other.buckets);
    }

    pub fn quantile(&self, share: f64) -> Option<QuantileBounds> {
        let total = self.buckets.last().map(|bucket| bucket.1).filter(|total| *total > 0.0)?;
        let at =
            self.buckets.iter().position(|bucket| bucket.1 > 0.0 && bucket.1 >= share.min(1.0) * total)?;
        let low = at.checked_sub(1).map_or(0.0, |below| self.buckets[below].0);
        Some(QuantileBounds { low: Seconds(low), high: Seconds(self.buckets[at].0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_its_bucket_among_the_new_samples() {
        let mut histogram = Histogram::default();
        let at = |counts: [f64; 3]| [0.1, 0.5, f64::INFINITY].into_iter().zip(counts).collect::<Buckets>();
        histogram.add_change(&at([900.0, 900.0, 900.0]), &at([900.0, 990.0, 1000.0]));
        assert_eq!(histogram.quantile(0.5), Some(QuantileBounds { low: Seconds(0.1), high: Seconds(0.5) }));
        assert_eq!(
            histogram.quantile(0.95),
            Some(QuantileBounds { low: Seconds(0.5), high: Seconds(f64::INFINITY) })
        );
        assert_eq!(Histogram::default().quantile(0.5), None);
    }
}
