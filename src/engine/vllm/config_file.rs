//! The YAML file that `--config` names, as vLLM turns it into flags.

mod node;
mod scalar;
#[cfg(test)]
mod tests;
mod yaml;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::node::Node;
use super::arguments::spelling;
use super::arguments::syntax::{self, Argument};
use super::flag::Flag;
use super::secrets::redact_command;
use crate::secrets::{keep_apart, variables_in};
use crate::serving::{Release, Version};

/// From this release the `api_server` module turns `false` into `--no-KEY`. `vllm serve` has the same code, but looks
/// for that flag among those of `vllm` itself, and so still drops the line.
const READS_FALSE_SINCE: Version = Version::new(28, 0);

/// The file's keys in order, without their secrets. The body of a `server_config` sample.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Map<String, Value>")]
pub struct ConfigFile(Map<String, Value>);

/// Each value is a boolean, or the words that follow its flag.
impl From<Map<String, Value>> for ConfigFile {
    fn from(entries: Map<String, Value>) -> Self {
        let redacted = |(key, value): (String, Value)| match &redact_command(as_words(&key, &value))[..] {
            [_flag, values @ ..] if !value.is_boolean() => (key, values.into()),
            _ => (key, value),
        };
        Self(entries.into_iter().map(redacted).collect())
    }
}

/// A command line with the file that it names.
#[derive(Clone, Debug, PartialEq)]
pub struct Configured {
    /// The command line without `--config FILE`.
    rest: Vec<String>,
    /// The words of each of the file's entries: a flag, then its values.
    pub lines: Vec<Vec<String>>,
    /// Where the server's own arguments start in `rest`.
    start: usize,
}

/// The file that a command line names, or why vLLM does not read it.
pub fn named_in(words: &[String]) -> Option<Result<&str, &'static str>> {
    let argument = config_argument(words)?;
    Some(match &words[argument.words] {
        [_, path] => Ok(path),
        _ => Err("vLLM reads it only if a space follows --config"),
    })
}

fn config_argument(words: &[String]) -> Option<Argument> {
    syntax::split(words, syntax::arguments_start(words)?)
        .into_iter()
        .find(|argument| argument.is(Flag::Config))
}

impl ConfigFile {
    /// Parses the file. An error gives the line's number but never its text, which may be a secret.
    pub fn parse(yaml: &str) -> Result<Self, String> {
        let entry = |(key, value): (Node, Node)| {
            let value = match value {
                Node::Bool(on) => on.into(),
                Node::List(items) => items.iter().map(Node::text).collect(),
                Node::Map(_) => vec![value.json()].into(),
                _ => vec![value.text()].into(),
            };
            (key.text(), value)
        };
        Ok(yaml::load(yaml)?.into_iter().map(entry).collect::<Map<_, _>>().into())
    }

    /// Combines this file with `command`. `None` if the command names no config file.
    pub fn with_command(&self, command: &[String], release: Release) -> Option<Configured> {
        let start = syntax::arguments_start(command)?;
        let mut rest = command.to_vec();
        rest.drain(config_argument(command)?.words);
        let reads_false = command[start - 1] != "serve" && release.is_from(READS_FALSE_SINCE);
        let words = |(key, value): (&String, &Value)| match value {
            Value::Bool(false)
                if reads_false && !key.contains('_') && spelling::is_switch(&format!("--{key}")) =>
            {
                vec![format!("--no-{key}")]
            }
            _ => as_words(key, value),
        };
        let lines = self.0.iter().map(words).filter(|words| !words.is_empty()).collect();
        Some(Configured { rest, lines, start })
    }
}

impl Configured {
    /// A command line that starts the same server with no file.
    pub fn spelled_out(&self) -> Vec<String> {
        let given = syntax::split(&self.rest, self.start);
        // Dotted keys build one object together, which replaces one that was given whole.
        let overrides = |given: &Argument, own: &Argument| {
            given.name == own.name && (own.key.is_none() || own.key == given.key)
        };
        let stands = |line: &&Vec<String>| {
            let own = Argument::new(&line[0], Vec::new());
            !given.iter().any(|given| overrides(given, &own))
        };
        let (mut words, mut taken) = (self.rest.clone(), variables_in(&self.rest));
        for line in self.lines.iter().filter(stands) {
            let line = keep_apart(line, &taken);
            taken.extend(variables_in(&line));
            words.extend(line);
        }
        // `vllm serve` wants the model first, and refuses `--model` in some releases.
        let model = syntax::split(&words, self.start).into_iter().find(|argument| argument.is(Flag::Model));
        if let Some(model) = model.filter(|_| words[self.start - 1] == "serve") {
            words.drain(model.words);
            words.splice(self.start..self.start, model.values);
        }
        words
    }

    /// Whether the file sets `flag`, even if the command line overrides it.
    pub fn file_sets(&self, flag: Flag) -> bool {
        self.lines.iter().any(|line| Argument::new(&line[0], Vec::new()).is(flag))
    }
}

fn as_words(key: &str, value: &Value) -> Vec<String> {
    let as_word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let values = match value {
        Value::Bool(false) => return Vec::new(),
        Value::Array(items) if items.is_empty() => return Vec::new(),
        Value::Bool(true) => Vec::new(),
        Value::Array(items) => items.iter().map(as_word).collect(),
        _ => vec![as_word(value)],
    };
    [vec![format!("--{key}")], values].concat()
}
