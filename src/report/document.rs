//! A report's content, before it has a format.

use crate::words::is_unprintable;

#[derive(Clone, Debug, Default)]
pub struct Document(pub(super) Vec<Block>);

#[derive(Clone, Debug)]
pub enum Block {
    Title(String),
    /// The line that the eye should find first.
    Verdict {
        tone: Tone,
        title: String,
        aside: String,
    },
    /// Belongs to the verdict or title above it.
    Text(String),
    /// Stands by itself.
    Remark(String),
    Rows(Vec<Row>),
    Table(Vec<Vec<Cell>>),
    /// One line for a shell.
    Command(String),
}

#[derive(Clone, Debug)]
pub struct Row {
    pub label: String,
    /// A line may break between these.
    pub parts: Vec<String>,
    /// A picture made of characters, or its legend. A web page draws its own.
    pub is_sketch: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub text: String,
    pub tone: Tone,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Advice,
    Bad,
}

pub(super) const SEPARATOR: &str = " · ";

impl Document {
    pub fn push(&mut self, block: Block) {
        if !matches!(&block, Block::Rows(rows) if rows.is_empty()) {
            self.0.push(block);
        }
    }

    pub fn verdict(&mut self, tone: Tone, title: impl Into<String>, aside: impl Into<String>) {
        self.push(Block::Verdict { tone, title: title.into(), aside: aside.into() });
    }

    pub fn text(&mut self, text: impl Into<String>) {
        self.push(Block::Text(text.into()));
    }

    /// Nothing, where there is none that can be printed.
    pub fn command(&mut self, command: Option<impl ToString>) {
        self.0.extend(command.map(|command| Block::Command(command.to_string())));
    }

    pub fn remark(text: impl Into<String>) -> Self {
        Self(vec![Block::Remark(text.into())])
    }

    pub fn with_before_verdict(mut self, details: Self) -> Self {
        let at =
            self.0.iter().position(|block| matches!(block, Block::Verdict { .. })).unwrap_or(self.0.len());
        self.0.splice(at..at, details.0);
        self
    }

    pub fn then(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }
}

impl Block {
    pub fn table<const COLUMNS: usize>(
        head: [&str; COLUMNS],
        rows: impl IntoIterator<Item = [impl Into<Cell>; COLUMNS]>,
    ) -> Self {
        let rows = rows.into_iter().map(|row| row.map(Into::into));
        Self::Table([head.map(Cell::from)].into_iter().chain(rows).map(Vec::from).collect())
    }
}

impl Row {
    pub fn new(label: &str, text: impl Into<String>) -> Self {
        Self::of(label, [text.into()])
    }

    pub fn of(label: &str, parts: impl IntoIterator<Item = String>) -> Self {
        Self { label: label.to_owned(), parts: parts.into_iter().collect(), is_sketch: false }
    }

    pub fn sketch(self) -> Self {
        Self { is_sketch: true, ..self }
    }
}

impl Tone {
    pub(super) fn mark(self) -> char {
        match self {
            Self::Plain => '?',
            Self::Good => '✓',
            Self::Advice => '○',
            Self::Bad => '✗',
        }
    }

    pub fn cell(self, text: impl Into<String>) -> Cell {
        Cell { text: text.into(), tone: self }
    }
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Tone::Plain.cell(text)
    }
}

/// Names and flags come from the server, and must not be able to drive a terminal or reorder a line.
pub fn harmless(text: &str) -> String {
    text.replace(is_unprintable, "\u{fffd}")
}

/// The same values. JSON's own rules escape only the first 32 controls, and people print it too.
pub fn harmless_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if is_unprintable(character) && character != '\n' {
            escaped.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The pieces of a text, each with whether it stood in backticks. With an odd number of those, none did.
pub(super) fn code_spans(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    text.split(move |character| is_paired && character == '`').zip([false, true].into_iter().cycle())
}
