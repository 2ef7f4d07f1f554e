//! Groups the words of a command line as an engine's parser does.

use std::marker::PhantomData;
use std::ops::Range;

use super::Dialect;
use crate::serving::OFF;

/// One flag with its values. The positional model counts as the model's flag.
pub struct Argument<F> {
    pub name: String,
    /// The dotted path into a JSON flag.
    pub key: Option<String>,
    negated: bool,
    pub values: Vec<String>,
    /// The argument's position among the command line's words.
    pub words: Range<usize>,
    dialect: PhantomData<F>,
}

impl<F: Dialect> Argument<F> {
    /// `written` is the flag's word up to any `=`.
    pub fn new(written: &str, values: Vec<String>) -> Self {
        let (flag, key) = written.split_once('.').map_or((written, None), |(flag, key)| (flag, Some(key)));
        let flag = flag.replace('_', "-");
        let positive = flag.strip_prefix("--no-").map(|positive| format!("--{positive}"));
        let (name, implied_key) = F::long_name(positive.as_ref().unwrap_or(&flag));
        let key = implied_key.or(key).map(str::to_owned);
        Self {
            name: name.to_owned(),
            key,
            negated: positive.is_some(),
            values,
            words: 0..0,
            dialect: PhantomData,
        }
    }

    /// Reads `--flag` or `--flag=value`.
    pub fn of_word(word: &str) -> Self {
        match word.split_once('=') {
            Some((written, value)) => Self::new(written, vec![value.to_owned()]),
            None => Self::new(word, Vec::new()),
        }
    }

    pub fn is(&self, flag: F) -> bool {
        self.name == flag.name()
    }

    pub fn value(&self) -> String {
        let text = self.values.join(" ");
        let stated = as_boolean(&text).filter(|_| F::is_switch(&self.name));
        match stated {
            _ if self.negated => OFF.to_owned(),
            Some(false) => OFF.to_owned(),
            Some(true) => String::new(),
            None => text,
        }
    }

    fn expects(&self, word: &str) -> bool {
        if F::is_switch(&self.name) || self.negated {
            // Early releases wrote `--enable-chunked-prefill false`.
            self.values.is_empty() && as_boolean(word).is_some()
        } else {
            self.values.is_empty() || F::is_list(&self.name)
        }
    }
}

/// The index of the program, or of the script or module that Python is told to run.
pub fn program_at(words: &[String]) -> Option<usize> {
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
    Some(index)
}

/// Groups `words[start..]` into flags with their values.
pub fn split<F: Dialect>(words: &[String], start: usize) -> Vec<Argument<F>> {
    let mut arguments = Vec::<Argument<F>>::new();
    let mut has_model = words
        .iter()
        .any(|word| ["--model", F::MODEL.name()].contains(&word.split('=').next().unwrap_or_default()));
    for (index, word) in words.iter().enumerate().skip(start) {
        let own = index..index + 1;
        if is_flag(word) {
            arguments.push(Argument { words: own, ..F::read_flag(word, words.get(index + 1)) });
        } else if let Some(last) = arguments.last_mut().filter(|last| has_model || last.expects(word)) {
            last.values.push(word.clone());
            last.words.end = own.end;
        } else {
            has_model = true;
            arguments.push(Argument { words: own, ..Argument::new(F::MODEL.name(), vec![word.clone()]) });
        }
    }
    arguments
}

/// A negative number is a value, as in `--max-model-len -1`.
fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.trim_start_matches('-').starts_with(|c: char| c.is_ascii_alphabetic())
}

fn as_boolean(text: &str) -> Option<bool> {
    text.to_ascii_lowercase().parse().ok()
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
