//! A command for the operator to paste.

use std::fmt;

/// One line for a POSIX shell.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ShellCommand {
    /// Each is quoted already.
    pub words: Vec<String>,
    /// The variables that stand for secrets in it, which must be set first.
    pub secrets: Vec<String>,
}

impl ShellCommand {
    /// From a line that holds no secret, and no space within a word.
    pub fn plain(line: &str) -> Self {
        Self { words: line.split(' ').map(String::from).collect(), secrets: Vec::new() }
    }
}

impl fmt::Display for ShellCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words.join(" "))
    }
}
