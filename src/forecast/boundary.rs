//! Finds the growth of the traffic at which something first goes wrong.

/// How a search moves. All are factors.
pub struct Strides {
    /// It widens by this at first, and then by the square of the last, up to `longest`.
    pub first: f64,
    pub longest: f64,
    /// It ends when its two sides are this near.
    pub precision: f64,
}

/// The two sides of a limit. One is `None` where the limit lies outside what was searched.
pub struct Boundary<Fault> {
    pub fine: Option<f64>,
    pub faulty: Option<(f64, Fault)>,
}

impl Strides {
    /// Widens from `start`, down to `least` or until it has reached `most`, and then narrows.
    pub fn search<Fault>(
        &self,
        start: f64,
        [least, most]: [f64; 2],
        fault: impl Fn(f64) -> Option<Fault>,
    ) -> Boundary<Fault> {
        let (mut fine, mut faulty) = (None, None);
        let (mut next, mut stride) = (start.max(least), self.first);
        loop {
            match fault(next) {
                None => fine = Some(next),
                Some(found) => faulty = Some((next, found)),
            }
            next = match (fine, &faulty) {
                (Some(low), Some((high, _))) if high / low > self.precision => (low * high).sqrt(),
                (Some(low), None) if low < most => low * stride,
                (None, Some((high, _))) if *high > least => (high / stride).max(least),
                _ => return Boundary { fine, faulty },
            };
            stride = stride.powi(2).min(self.longest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_found_from_either_side_or_is_outside() {
        let sides = |limit: f64| {
            let strides = Strides { first: 1.2, longest: 4.0, precision: 1.02 };
            let found = strides.search(1.0, [0.01, 100.0], |growth| (growth > limit).then_some(()));
            (found.fine, found.faulty.map(|(growth, ())| growth))
        };
        for limit in [0.02, 0.9, 1.0, 37.0] {
            let (Some(low), Some(high)) = sides(limit) else { panic!("{limit}") };
            assert!(low <= limit && limit < high && high / low <= 1.02);
        }
        assert_eq!(sides(0.001), (None, Some(0.01)));
        assert!(matches!(sides(1e6), (Some(100.0..), None)));
    }
}
