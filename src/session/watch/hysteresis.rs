//! Hysteresis: a verdict that follows its windows without flapping.

/// A worse verdict takes two windows of three. They do not overlap, so a false alarm in one window of a hundred
/// becomes some thirty times rarer. Asking for more would delay every real alarm by a window.
const ALARM: (usize, usize) = (2, 3);
/// The fewest windows without a fault before it is cleared. One seen half the time misses four one time in 16.
const LEAST_PATIENCE: u32 = 4;
/// The most such windows. A fault that shows in a fifth of windows misses this many one time in a thousand.
const MOST_PATIENCE: u32 = 32;

/// A verdict that can be better or worse than another.
pub trait Ranked: Clone + PartialEq {
    /// Greater is worse.
    type Severity: Ord;
    fn severity(&self) -> Self::Severity;

    /// Whether this verdict cannot appear by chance, so that one window is enough.
    fn is_certain(&self) -> bool {
        false
    }
}

/// The verdict that is reported, and what the latest windows showed.
#[derive(Debug)]
pub struct Hysteresis<T> {
    reported: T,
    /// The verdict that was reported before `reported`.
    former: Option<T>,
    /// Windows since `reported` was set.
    age: u32,
    /// Consecutive windows that disagreed with `reported`.
    absence: u32,
    /// The number of such windows after which `reported` is replaced.
    patience: u32,
    last_seen: T,
    /// For each of the latest windows, whether it was worse than `reported`.
    worse: [bool; ALARM.1],
}

impl<T: Ranked> Hysteresis<T> {
    pub fn new(first: T) -> Self {
        Self {
            reported: first.clone(),
            former: None,
            age: 0,
            absence: 0,
            patience: LEAST_PATIENCE,
            last_seen: first,
            worse: [false; ALARM.1],
        }
    }

    pub fn reported(&self) -> &T {
        &self.reported
    }

    /// Takes what one more window showed. If that becomes the verdict, returns the one it replaces.
    pub fn see(&mut self, seen: T) -> Option<&T> {
        let is_worse = seen.severity() > self.reported.severity();
        let is_repeated = std::mem::replace(&mut self.last_seen, seen.clone()) == seen;
        self.age = self.age.saturating_add(1);
        self.absence = if seen == self.reported { 0 } else { self.absence + 1 };
        self.worse.rotate_left(1);
        self.worse[ALARM.1 - 1] = is_worse;

        let is_alarm = is_worse && self.worse.iter().filter(|worse| **worse).count() >= ALARM.0
            || seen.is_certain() && !self.reported.is_certain();
        // If the latest windows also disagree with each other, the old verdict is kept twice as long.
        let is_over = self.absence >= self.patience * if is_repeated { 1 } else { 2 };
        if !is_alarm && !is_over {
            return None;
        }
        let patience = self.patience_with(&seen);
        let former = std::mem::replace(self, Self::new(seen)).reported;
        self.patience = patience;
        Some(self.former.insert(former))
    }

    /// The patience for the `next` verdict. It doubles on a relapse, which shows that the fault was cleared too soon.
    fn patience_with(&self, next: &T) -> u32 {
        let was_as_bad = self.former.as_ref().is_some_and(|former| former.severity() >= next.severity());
        if next.severity() < self.reported.severity() {
            self.patience
        } else if was_as_bad && self.age <= MOST_PATIENCE {
            (self.patience * 2).min(MOST_PATIENCE)
        } else {
            LEAST_PATIENCE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In these tests a capital letter is a fault.
    impl Ranked for char {
        type Severity = bool;
        fn severity(&self) -> bool {
            self.is_uppercase()
        }
    }

    /// The verdict after each window.
    fn reported(windows: &str) -> String {
        let mut hysteresis = Hysteresis::new(windows.chars().next().unwrap());
        let after = |seen| {
            hysteresis.see(seen);
            *hysteresis.reported()
        };
        windows.chars().take(1).chain(windows.chars().skip(1).map(after)).collect()
    }

    #[test]
    fn a_fault_takes_two_windows_of_three_to_come_and_four_in_a_row_to_go() {
        assert_eq!(reported("..A..A.."), "........");
        assert_eq!(reported("..A.A...A....."), "....AAAAAAAA..");
    }

    #[test]
    fn two_faults_that_take_turns_are_one_alarm() {
        assert_eq!(reported(".ABABABAB"), "..BBBBBBB");
    }

    #[test]
    fn a_fault_that_is_over_goes_though_nothing_settles_in_its_place() {
        assert_eq!(reported("Axyzxyzxyz"), "AAAAAAAAyy");
    }

    #[test]
    fn a_fault_that_keeps_coming_back_is_held_until_it_stays_away() {
        let calm = ".".repeat(40);
        let verdicts = reported(&format!("{}{calm}AA....", "......AA".repeat(100)));
        let spells: Vec<_> = verdicts.split('.').map(str::len).filter(|length| *length > 0).collect();
        assert_eq!(spells, [4, 98 * 8 + 8, 4]);
    }
}
