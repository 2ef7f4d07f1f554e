//! Groups the words of a command line as vLLM's parser does.

use std::ops::Range;

use super::spelling;
use crate::engine::vllm::flag::Flag;
use crate::serving::OFF;

/// One flag with its values. The positional model counts as `--model`.
pub struct Argument {
    pub name: String,
    /// The dotted path into a JSON flag.
    pub key: Option<String>,
    negated: bool,
    pub values: Vec<String>,
    /// The argument's position among the command line's words.
    pub words: Range<usize>,
}

impl Argument {
    /// `written` is the flag's word up to any `=`.
    pub fn new(written: &str, values: Vec<String>) -> Self {
        let (flag, key) = written.split_once('.').map_or((written, None), |(flag, key)| (flag, Some(key)));
        let flag = flag.replace('_', "-");
        let positive = flag.strip_prefix("--no-").map(|positive| format!("--{positive}"));
        let (name, implied_key) = spelling::long_name(positive.as_ref().unwrap_or(&flag));
        let key = implied_key.or(key).map(str::to_owned);
        Self { name: name.to_owned(), key, negated: positive.is_some(), values, words: 0..0 }
    }

    pub fn is(&self, flag: Flag) -> bool {
        self.name == flag.name()
    }

    pub fn value(&self) -> String {
        let text = self.values.join(" ");
        let stated = as_boolean(&text).filter(|_| spelling::is_switch(&self.name));
        match stated {
            _ if self.negated => OFF.to_owned(),
            Some(false) => OFF.to_owned(),
            Some(true) => String::new(),
            None => text,
        }
    }

    fn expects(&self, word: &str) -> bool {
        if spelling::is_switch(&self.name) || self.negated {
            // Early releases wrote `--enable-chunked-prefill false`.
            self.values.is_empty() && as_boolean(word).is_some()
        } else {
            self.values.is_empty() || spelling::is_list(&self.name)
        }
    }
}

/// The index of the server's first argument, or `None` if these words do not start a server.
pub fn arguments_start(words: &[String]) -> Option<usize> {
    let mut index = 0;
    if file_name(words.first()?).to_ascii_lowercase().starts_with("python") {
        index += 1;
        while let Some(option) = words.get(index)?.strip_prefix('-') {
            index += match option {
                "W" | "X" => 2,
                _ if option.starts_with('c') => return None,
                _ => 1,
            };
        }
    }
    let program = words.get(index)?;
    let module = program.replace('/', ".");
    let is_entry_point = index > 0 && format!(".{module}").contains(".vllm.entrypoints.");
    if is_entry_point && module.contains(".api_server") {
        return Some(index + 1);
    }
    let is_cli = is_entry_point || file_name(program) == "vllm";
    (is_cli && words.get(index + 1)? == "serve").then_some(index + 2)
}

/// Groups `words[start..]` into flags with their values.
pub fn split(words: &[String], start: usize) -> Vec<Argument> {
    let mut arguments = Vec::<Argument>::new();
    let mut has_model = words.iter().any(|word| word == "--model" || word.starts_with("--model="));
    for (index, word) in words.iter().enumerate().skip(start) {
        let own = index..index + 1;
        if is_flag(word) {
            arguments.push(Argument { words: own, ..read_flag(word, words.get(index + 1)) });
        } else if let Some(last) = arguments.last_mut().filter(|last| has_model || last.expects(word)) {
            last.values.push(word.clone());
            last.words.end = own.end;
        } else {
            has_model = true;
            arguments.push(Argument { words: own, ..Argument::new(Flag::Model.name(), vec![word.clone()]) });
        }
    }
    arguments
}

fn read_flag(word: &str, next: Option<&String>) -> Argument {
    let (written, value) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
    let values = |value: Option<&str>| value.into_iter().map(str::to_owned).collect();
    // `-O` takes a level, attached or not. Up to 0.11 it also took the whole compilation config.
    match written.strip_prefix("-O") {
        None => Argument::new(written, values(value)),
        Some(key) if key.starts_with('.') => Argument::new(&format!("-cc{key}"), values(value)),
        Some(attached) => {
            let value = if attached.is_empty() { value } else { word.strip_prefix("-O") };
            let is_json = value.or(next.map(String::as_str)).is_some_and(|value| value.starts_with('{'));
            let flag = if is_json { Flag::CompilationConfig } else { Flag::OptimizationLevel };
            Argument::new(flag.name(), values(value))
        }
    }
}

/// A negative number is a value, as in `--max-model-len -1`.
fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.trim_start_matches('-').starts_with(|c: char| c.is_ascii_alphabetic())
}

fn as_boolean(text: &str) -> Option<bool> {
    text.to_ascii_lowercase().parse().ok()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
