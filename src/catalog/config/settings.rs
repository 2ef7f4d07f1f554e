//! Checked access to the values of a config file.

use anyhow::{Context, Result, bail};
use regex_lite::{Captures, Regex};
use serde_json::{Map, Value};

/// The limit on a size: far above any real one, and small enough that doubling it cannot overflow.
const LARGEST_SIZE: u32 = 1 << 24;

pub type Object = Map<String, Value>;

/// Parses what Python's `json` module writes, which allows bare `NaN` and `Infinity`.
pub fn parse(text: &str) -> Result<Object> {
    let text = text.trim_start_matches('\u{feff}');
    serde_json::from_str(text).or_else(|_| {
        let string_or_literal = Regex::new(r#"(?s)("(?:\\.|[^"\\])*"?)|NaN|-?Infinity"#)?;
        let keep_strings =
            |found: &Captures| found.get(1).map_or("null", |string| string.as_str()).to_owned();
        Ok(serde_json::from_str(&string_or_literal.replace_all(text, keep_strings))?)
    })
}

/// The settings of the text decoder. A null counts as absent.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    root: &'a Object,
    text: &'a Object,
    pub synonyms: &'static [(&'static str, &'static str)],
    pub defaults: &'static [(&'static str, u32)],
}

impl<'a> Settings<'a> {
    /// A multimodal config nests the decoder's settings.
    pub fn of_text_model(root: &'a Object) -> Self {
        let nested = ["text_config", "llm_config"].iter().find_map(|key| root.get(*key)?.as_object());
        Self { root, text: nested.unwrap_or(root), synonyms: &[], defaults: &[] }
    }

    pub fn is_nested(&self) -> bool {
        !std::ptr::eq(self.root, self.text)
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.text.iter().filter(|(_, value)| !value.is_null()).map(|(key, _)| key.as_str())
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        let theirs = self.synonyms.iter().filter(|(usual, _)| *usual == key).map(|(_, theirs)| *theirs);
        theirs.chain([key]).find_map(|key| self.text.get(key).filter(|value| !value.is_null()))
    }

    /// As `get`, but also looks at the top level of a config that nests the decoder's settings.
    pub fn get_at_any_level(&self, key: &str) -> Option<&'a Value> {
        self.get(key).or_else(|| self.root.get(key).filter(|value| !value.is_null()))
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get_at_any_level(key)?.as_bool()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.flag(key) == Some(true)
    }

    pub fn size(&self, key: &str) -> Result<u32> {
        self.optional_size(key)?.with_context(|| format!("the config has no {key}"))
    }

    pub fn optional_size(&self, key: &str) -> Result<Option<u32>> {
        match self.get(key) {
            Some(value) => whole_number(key, value, 1, LARGEST_SIZE).map(Some),
            None => Ok(self.defaults.iter().find(|(name, _)| *name == key).map(|(_, size)| *size)),
        }
    }

    /// The size under the first of `keys` that is present, since families spell it differently.
    pub fn first_size(&self, keys: &[&str]) -> Result<u32> {
        match keys.iter().find(|key| self.get(key).is_some()) {
            Some(key) => self.size(key),
            None => bail!("the config has no {}", keys.join(" or ")),
        }
    }

    /// A count that may be zero. An absent key gives 0.
    pub fn count(&self, key: &str) -> Result<u32> {
        self.get(key).map_or(Ok(0), |value| whole_number(key, value, 0, LARGEST_SIZE))
    }

    pub fn max_context(&self) -> Result<Option<u32>> {
        let key = "max_position_embeddings";
        match self.get(key) {
            Some(value) => whole_number(key, value, 1, u32::MAX).map(Some),
            None => self.optional_size(key),
        }
    }

    /// The entry for `layer` in a list that has one per layer, unless the list is absent or empty.
    pub fn of_layer(&self, key: &str, layer: u32) -> Result<Option<&'a Value>> {
        let list = self.get(key).filter(|list| !list.as_array().is_some_and(Vec::is_empty));
        let missing = || format!("{key} has no entry for layer {layer}");
        list.map(|list| list.get(layer as usize).with_context(missing)).transpose()
    }

    /// Like [`Self::of_layer`], for a list of names.
    pub fn kind_of_layer(&self, key: &str, layer: u32) -> Result<Option<&'a str>> {
        let entry = self.of_layer(key, layer)?;
        entry.map(|entry| entry.as_str().with_context(|| format!("{key} is not a list of names"))).transpose()
    }
}

pub fn whole_number(key: &str, value: &Value, least: u32, most: u32) -> Result<u32> {
    let number = value.as_u64().and_then(|number| u32::try_from(number).ok());
    number
        .filter(|number| (least..=most).contains(number))
        .with_context(|| format!("{key} must be a whole number from {least} to {most}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn python_literals_become_null_outside_strings_only() {
        let text = "\u{feff}{\r\n\"limit\": [-Infinity, Infinity, NaN], \"a\\\\\": \"é \\\" NaN\"}";
        let expected = json!({ "limit": [null, null, null], "a\\": "é \" NaN" });
        assert_eq!(Value::Object(parse(text).unwrap()), expected);
    }
}
