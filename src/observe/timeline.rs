//! A sequence over time that stays bounded: when it is full, neighbours merge in pairs.

/// An entry that covers some time, and can be extended over the time that follows.
pub trait Mergeable {
    /// The most entries that a [`Timeline`] keeps. It must be even.
    const MOST_KEPT: usize;

    fn merge(&mut self, next: &Self);
}

#[derive(Clone, Debug, Default)]
pub struct Timeline<T> {
    pub entries: Vec<T>,
    /// How often the entries were merged in pairs.
    halvings: u32,
    pushes_in_last: u64,
}

impl<T: Mergeable> Timeline<T> {
    pub fn push(&mut self, next: T) {
        if let Some(last) = self.entries.last_mut().filter(|_| self.pushes_in_last < 1 << self.halvings) {
            last.merge(&next);
            self.pushes_in_last += 1;
            return;
        }
        if self.entries.len() == T::MOST_KEPT {
            let mut entries = std::mem::take(&mut self.entries).into_iter();
            while let (Some(mut first), Some(second)) = (entries.next(), entries.next()) {
                first.merge(&second);
                self.entries.push(first);
            }
            self.halvings += 1;
        }
        self.entries.push(next);
        self.pushes_in_last = 1;
    }
}
