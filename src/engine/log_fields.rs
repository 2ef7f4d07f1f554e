//! The `Name: 1.5 unit` fields of a log line, however a terminal or a chat program has spaced them.

/// No engine logs a larger figure, and products of figures under it stay finite.
const LARGEST: f64 = 1e12;

/// A line without its white space. Names and units are looked up without theirs.
pub struct Fields(String);

impl Fields {
    pub fn new(line: &str) -> Self {
        Self(squeezed(line))
    }

    pub fn has(&self, phrase: &str) -> bool {
        self.0.contains(&squeezed(phrase))
    }

    /// The number between the first `name` and `unit`. It is `None` in a line that is cut off before the unit.
    pub fn number(&self, name: &str, unit: &str) -> Option<f64> {
        self.numbers(name, unit).next()?
    }

    /// The same for each `name` in the line.
    pub fn numbers(&self, name: &str, unit: &str) -> impl Iterator<Item = Option<f64>> {
        let (name, unit) = (squeezed(name), squeezed(unit));
        let values: Vec<_> = self.0.split(&name).skip(1).collect();
        values.into_iter().map(move |value| {
            let rest = value.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
            let number = value.strip_suffix(rest)?.trim_end_matches('.').parse().ok();
            number.filter(|number| *number < LARGEST && rest.starts_with(&unit))
        })
    }

    /// A percentage, as a share.
    pub fn share(&self, name: &str) -> Option<f64> {
        self.number(name, "%").map(|percent| (percent / 100.0).min(1.0))
    }
}

pub fn squeezed(text: &str) -> String {
    text.split_whitespace().collect()
}
