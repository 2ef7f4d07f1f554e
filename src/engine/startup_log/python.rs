//! Reads Python's `repr` output as JSON values.
//!
//! Engines mix literals, constructor calls and unquoted text, and a line may be cut off. So nothing fails:
//! what cannot be read whole is skipped.

use serde_json::{Map, Value};

const DEEPEST: usize = 32;

pub struct Listing {
    pub fields: Map<String, Value>,
    /// The listing's closing bracket was reached.
    pub is_closed: bool,
    /// The listing has only fields with valid names, so no field was lost in the middle.
    pub is_clean: bool,
}

/// The named values in `a=1, b='x')` or `{'a': 1, 'b': 'x'}`, up to the closing bracket.
pub fn listing(text: &str) -> Listing {
    let mut reader = Reader { rest: text.trim_start_matches('{'), depth: 0, is_cut: false };
    let (fields, unnamed) = reader.contents();
    let is_name = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    Listing { is_closed: !reader.is_cut, is_clean: unnamed.is_empty() && fields.keys().all(is_name), fields }
}

/// Rewrites a listing without the fields that line wrapping may have damaged: a space or a prefix inside `api_key`
/// would hide that its value is a secret. If a field is dropped, so is the closing bracket.
pub fn without_damage(text: &str) -> String {
    let Listing { fields, is_closed, is_clean } = listing(text);
    let is_dict = text.starts_with('{');
    let field = |(name, value): (&String, &Value)| {
        let (name, value) = (Some(name).filter(|name| is_unbroken(name))?, repr(value)?);
        Some(if is_dict { format!("'{name}': {value}, ") } else { format!("{name}={value}, ") })
    };
    let kept: Vec<_> = fields.iter().filter_map(field).collect();
    let is_whole = is_closed && is_clean && kept.len() == fields.len();
    let (opening, closing) = if is_dict { ("{", "}") } else { ("", ")") };
    format!("{opening}{}{}", kept.concat(), if is_whole { closing } else { "" })
}

fn is_unbroken(text: &str) -> bool {
    !text.contains(|c: char| c.is_whitespace() || matches!(c, '\'' | '\\'))
}

/// Writes a value as a Python literal. `None` if line wrapping may have damaged any string in it.
fn repr(value: &Value) -> Option<String> {
    let text = |text: &str| is_unbroken(text).then(|| format!("'{text}'"));
    Some(match value {
        Value::Null => "None".into(),
        Value::Bool(is_on) => if *is_on { "True" } else { "False" }.into(),
        Value::Number(number) => number.to_string(),
        Value::String(string) => text(string)?,
        Value::Array(items) => {
            format!("[{}]", items.iter().map(repr).collect::<Option<Vec<_>>>()?.join(", "))
        }
        Value::Object(fields) => {
            let field = |(name, value): (&String, _)| Some(format!("{}: {}", text(name)?, repr(value)?));
            format!("{{{}}}", fields.iter().map(field).collect::<Option<Vec<_>>>()?.join(", "))
        }
    })
}

struct Reader<'a> {
    rest: &'a str,
    depth: usize,
    /// The text ended inside a value.
    is_cut: bool,
}

impl<'a> Reader<'a> {
    /// The named and the unnamed values up to the closing bracket.
    fn contents(&mut self) -> (Map<String, Value>, Vec<Value>) {
        let (mut named, mut unnamed) = (Map::new(), Vec::new());
        self.depth += 1;
        if self.depth > DEEPEST {
            self.rest = "";
        }
        loop {
            self.rest = self.rest.trim_start_matches([' ', ',', '=']);
            self.is_cut |= self.rest.is_empty();
            if self.is_cut || self.skip(&[')', ']', '}']) {
                break;
            }
            match self.value() {
                Value::String(name) if self.skip(&[':', '=']) => {
                    let value = self.value();
                    named.extend((!self.is_cut).then_some((name, value)));
                }
                value => unnamed.push(value),
            }
        }
        self.depth -= 1;
        (named, unnamed)
    }

    fn value(&mut self) -> Value {
        self.rest = self.rest.trim_start_matches(' ');
        if let Some(quote) = ['\'', '"'].into_iter().find(|&quote| self.skip(&[quote])) {
            self.string(quote).into()
        } else if self.skip(&['{']) {
            self.contents().0.into()
        } else if self.skip(&['[', '(']) {
            self.contents().1.into()
        } else if self.skip(&['<']) {
            self.enum_member().into()
        } else {
            self.word_or_call()
        }
    }

    fn word_or_call(&mut self) -> Value {
        let word = self.take_until(&[' ', ',', '=', '(', ')', ']', '}']);
        if self.skip(&['(']) {
            // `Config(a=1)` is an object, and `PosixPath('a')` is its one argument.
            let (named, unnamed) = self.contents();
            return unnamed.into_iter().next().filter(|_| named.is_empty()).unwrap_or_else(|| named.into());
        }
        match word {
            "None" => Value::Null,
            "True" => true.into(),
            "False" => false.into(),
            _ => {
                self.is_cut |= self.rest.is_empty();
                word.parse().map_or_else(|_| word.into(), Value::Number)
            }
        }
    }

    /// `<Format.AUTO: 'auto'>` is `auto` and `<Mode.NONE: 0>` is `NONE`, as a flag would give them.
    fn enum_member(&mut self) -> &'a str {
        let inside = self.take_until(&['>']);
        self.is_cut |= !self.skip(&['>']);
        match inside.split_once(": ") {
            Some((_, value)) if value.starts_with('\'') => value.trim_matches('\''),
            Some((member, _)) => member.rsplit('.').next().unwrap_or(member),
            None => inside,
        }
    }

    fn string(&mut self, quote: char) -> String {
        let mut text = String::new();
        let mut characters = self.rest.chars();
        while let Some(c) = characters.next() {
            match c {
                _ if c == quote => {
                    self.rest = characters.as_str();
                    return text;
                }
                '\\' => text.extend(characters.next().map(|next| if next == 'n' { '\n' } else { next })),
                _ => text.push(c),
            }
        }
        (self.rest, self.is_cut) = ("", true);
        text
    }

    fn skip(&mut self, any_of: &[char]) -> bool {
        let after = self.rest.strip_prefix(any_of);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn take_until(&mut self, any_of: &[char]) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(any_of).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }
}
