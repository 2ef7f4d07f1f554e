//! The YAML file that `--config` names, as an engine turns it into flags.

mod node;
mod scalar;
mod yaml;

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::node::Node;
use super::Dialect;
use super::secrets::redact_command;
use super::syntax::{self, Argument};
use crate::secrets::{keep_apart, variables_in};
use crate::serving::{FileFlags, Release};

/// The file's keys in order, without their secrets. The body of a `server_config` sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Map<String, Value>", into = "Map<String, Value>", bound = "F: Dialect")]
pub struct ConfigFile<F>(Map<String, Value>, PhantomData<F>);

impl<F> From<ConfigFile<F>> for Map<String, Value> {
    fn from(file: ConfigFile<F>) -> Self {
        file.0
    }
}

/// Each value is a boolean, or the words that follow its flag.
impl<F: Dialect> From<Map<String, Value>> for ConfigFile<F> {
    fn from(entries: Map<String, Value>) -> Self {
        let redacted = |(key, value): (String, Value)| match &redact_command::<F>(as_words(&key, &value))[..]
        {
            [_flag, values @ ..] if !value.is_boolean() => (key, values.into()),
            _ => (key, value),
        };
        Self(entries.into_iter().map(redacted).collect(), PhantomData)
    }
}

/// A command line with the file that it names.
#[derive(Clone, Debug, PartialEq)]
pub struct Configured<F> {
    /// The command line without `--config FILE`.
    rest: Vec<String>,
    /// The words of each of the file's entries: a flag, then its values.
    pub lines: Vec<Vec<String>>,
    /// Where the server's own arguments start in `rest`.
    start: usize,
    dialect: PhantomData<F>,
}

/// The file that a command line names, or why the engine does not read it.
pub fn named_in<F: Dialect>(words: &[String]) -> Option<Result<&str, &'static str>> {
    let argument = config_argument::<F>(words)?;
    Some(match &words[argument.words] {
        [_, path] => Ok(path),
        _ => Err(F::CONFIG_NEEDS_SPACE),
    })
}

fn config_argument<F: Dialect>(words: &[String]) -> Option<Argument<F>> {
    syntax::split(words, F::arguments_start(words)?).into_iter().find(|argument| argument.is(F::CONFIG))
}

impl<F: Dialect> ConfigFile<F> {
    /// Reads the text of the file that `command` names.
    pub fn flags_beside(command: &[String], yaml: &str) -> Result<FileFlags, String> {
        let file = Self::parse(yaml)?;
        let body = serde_json::to_string(&file).map_err(|error| error.to_string())?;
        let configured = file.with_command(command, Release::Unread);
        Ok(FileFlags {
            body,
            command: configured.map_or_else(|| command.to_vec(), |both| both.spelled_out()),
        })
    }

    /// The body of a `server_config` sample, redacted anew.
    pub fn to_store(body: &str) -> Option<String> {
        serde_json::to_string(&serde_json::from_str::<Self>(body).ok()?).ok()
    }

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
    pub fn with_command(&self, command: &[String], release: Release) -> Option<Configured<F>> {
        let start = F::arguments_start(command)?;
        let mut rest = command.to_vec();
        rest.drain(config_argument::<F>(command)?.words);
        let reads_false = F::reads_false(&command[start - 1], release);
        let words = |(key, value): (&String, &Value)| match value {
            Value::Bool(false) if reads_false && !key.contains('_') && F::is_switch(&format!("--{key}")) => {
                vec![format!("--no-{key}")]
            }
            _ => as_words(key, value),
        };
        let lines = self.0.iter().map(words).filter(|words| !words.is_empty()).collect();
        Some(Configured { rest, lines, start, dialect: PhantomData })
    }
}

impl<F: Dialect> Configured<F> {
    /// A command line that starts the same server with no file.
    pub fn spelled_out(&self) -> Vec<String> {
        let given = syntax::split::<F>(&self.rest, self.start);
        // Dotted keys build one object together, which replaces one that was given whole.
        let overrides = |given: &Argument<F>, own: &Argument<F>| {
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
        let model = syntax::split::<F>(&words, self.start).into_iter().find(|argument| argument.is(F::MODEL));
        if let Some(model) = model.filter(|_| F::WANTS_MODEL_FIRST && words[self.start - 1] == "serve") {
            words.drain(model.words);
            words.splice(self.start..self.start, model.values);
        }
        words
    }

    /// Whether the file sets `flag`, even if the command line overrides it.
    pub fn file_sets(&self, flag: F) -> bool {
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
