//! Loads YAML as PyYAML's `safe_load` does.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use indexmap::IndexMap;

use super::node::Node;
use super::scalar;

/// Limits on the file with its aliases expanded. An engine has some hundred flags, whose objects nest three deep.
const MOST_VALUES: usize = 20_000;
const MOST_TEXT: usize = 2 << 20;
const DEEPEST: usize = 32;

/// Why a file is refused. The line number is appended to it.
type Refusal = &'static str;
const MALFORMED: Refusal = "it is not a YAML map of flags";
const TOO_LARGE: Refusal = "it nests or repeats more than any file of flags";

/// The entries of the one map that `yaml` holds. The error gives a line's number and never its text.
pub fn load(yaml: &str) -> Result<Vec<(Node, Node)>, String> {
    let events = Parser::new_from_str(yaml.trim_start_matches('\u{feff}'));
    let mut loader = Loader { events, line: 1, anchors: HashMap::new(), size: Size::default() };
    let entries = loader.node(0).and_then(|first| match (first, loader.node(0)?) {
        (Some(Node::Map(entries)), None) => Ok(entries),
        _ => Err(MALFORMED),
    });
    entries.map_err(|refusal| format!("{refusal} at line {}", loader.line))
}

struct Loader<'a> {
    events: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, Node>,
    size: Size,
}

impl Loader<'_> {
    /// `None` at the end of a collection or of the file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Refusal> {
        while let Some(event) = self.events.next() {
            let (event, span) = event.map_err(|error| {
                self.line = error.marker().line();
                MALFORMED
            })?;
            self.line = span.start.line();
            let (node, anchor) = match event {
                Event::Alias { anchor_id, .. } => {
                    let node = self.anchors.get(&anchor_id).ok_or(MALFORMED)?;
                    self.size.add_whole(node, depth)?;
                    return Ok(Some(node.clone()));
                }
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    self.size.add(value.len(), depth)?;
                    let node = match tag {
                        Some(tag) => tag.core_suffix().and_then(|kind| scalar::tagged(kind, &value)),
                        None if matches!(style, ScalarStyle::Plain { .. }) => scalar::plain(&value),
                        None => Some(Node::Text(value.into_owned())),
                    };
                    (node, anchor_id)
                }
                Event::SequenceStart { anchor_id, .. } => (Some(Node::List(self.items(depth)?)), anchor_id),
                Event::MappingStart { anchor_id, .. } => (map(self.items(depth)?), anchor_id),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            let node = node.ok_or(MALFORMED)?;
            // The parser numbers anchors from 1.
            if anchor > 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node>, Refusal> {
        self.size.add(0, depth)?;
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }
}

/// Builds a map from alternating keys and values. Merged entries come first, and a repeated key keeps its place and
/// takes its last value.
fn map(items: Vec<Node>) -> Option<Node> {
    let (mut merged, mut own, mut items) = (Vec::new(), Vec::new(), items.into_iter());
    while let Some(entry) = items.next().zip(items.next()) {
        match entry {
            (Node::Merge, Node::List(maps)) => merged.extend(maps.into_iter().rev()),
            (Node::Merge, map) => merged.push(map),
            entry => own.push(entry),
        }
    }
    let mut entries = IndexMap::new();
    for map in merged.into_iter().chain([Node::Map(own)]) {
        let Node::Map(more) = map else { return None };
        entries.extend(more.into_iter().map(|(key, value)| (key.repr(), (key, value))));
    }
    Some(Node::Map(entries.into_values().collect()))
}

#[derive(Default)]
struct Size {
    values: usize,
    text: usize,
}

impl Size {
    fn add(&mut self, text: usize, depth: usize) -> Result<(), Refusal> {
        (self.values, self.text) = (self.values + 1, self.text + text);
        let fits = self.values <= MOST_VALUES && self.text <= MOST_TEXT && depth <= DEEPEST;
        fits.then_some(()).ok_or(TOO_LARGE)
    }

    fn add_whole(&mut self, node: &Node, depth: usize) -> Result<(), Refusal> {
        let (text, children) = match node {
            Node::Number(text) | Node::Text(text) => (text.len(), Vec::new()),
            Node::List(items) => (0, items.iter().collect()),
            Node::Map(entries) => (0, entries.iter().flat_map(|(key, value)| [key, value]).collect()),
            Node::Null | Node::Bool(_) | Node::Merge => (0, Vec::new()),
        };
        self.add(text, depth)?;
        children.into_iter().try_for_each(|child| self.add_whole(child, depth + 1))
    }
}
