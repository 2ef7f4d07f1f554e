//! Keeps each name once, so that an event needs only a number for it.

use std::hash::Hash;
use std::ops::Index;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

/// A server runs a few hundred kernels. Names beyond this limit are counted together under [`UNLISTED`].
const MOST_NAMES: usize = 8192;
/// Names are cut to this many characters, which is enough to tell generated kernels apart by their tile sizes.
const LONGEST_NAME: usize = 160;
const UNLISTED: &str = "(further names)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NameId(u16);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Named<T> {
    pub name: String,
    pub kind: T,
}

pub struct Names<T>(IndexSet<Named<T>>);

impl<T> Default for Names<T> {
    fn default() -> Self {
        Self(IndexSet::new())
    }
}

impl<T: Eq + Hash> Names<T> {
    pub fn id(&mut self, name: &str, kind: T) -> NameId {
        let mut named = Named { name: shortened(name).to_owned(), kind };
        if self.0.len() >= MOST_NAMES && !self.0.contains(&named) {
            UNLISTED.clone_into(&mut named.name);
        }
        NameId(self.0.insert_full(named).0 as u16)
    }
}

impl<T> Index<NameId> for Names<T> {
    type Output = Named<T>;
    fn index(&self, id: NameId) -> &Named<T> {
        &self.0[usize::from(id.0)]
    }
}

pub fn shortened(name: &str) -> &str {
    name.char_indices().nth(LONGEST_NAME).map_or(name, |(end, _)| &name[..end])
}

/// A range's name with `N` for each number, so that all steps, layers or requests add up as one.
pub fn without_numbers(range: &str) -> String {
    // PyTorch follows an operator's name with its serial numbers and shapes.
    let details = [", op_id = ", ", seq = ", ", sizes = "].iter().filter_map(|mark| range.find(mark)).min();
    let mut name = String::new();
    let mut in_number = false;
    for character in shortened(&range[..details.unwrap_or(range.len())]).chars() {
        match (character.is_ascii_digit(), in_number) {
            (false, _) => name.push(character),
            (true, false) => name.push('N'),
            (true, true) => {}
        }
        in_number = character.is_ascii_digit();
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_beyond_the_limit_share_one_entry_of_their_kind() {
        let mut names = Names::default();
        let ids: Vec<_> = (0..2 * MOST_NAMES).map(|n| names.id(&n.to_string(), n % 2)).collect();
        assert_eq!(names.0.len(), MOST_NAMES + 2);
        assert_eq!(names[ids[MOST_NAMES + 1]], Named { name: UNLISTED.into(), kind: 1 });
        assert_eq!(names.id("7", 1), ids[7]);
    }

    #[test]
    fn ranges_that_differ_in_numbers_alone_have_one_name() {
        assert_eq!(without_numbers("step 1024 of layer_3"), "step N of layer_N");
        assert_eq!(without_numbers("aten::mm, seq = 4, op_id = 314286"), "aten::mm");
    }
}
