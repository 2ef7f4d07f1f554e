//! A command for the operator to paste.

use std::fmt;

/// One line for a POSIX shell.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ShellCommand {
    /// The command's words, already quoted for the shell.
    pub words: Vec<String>,
    /// The shell variables that stand for the command's secrets. The user must set them first.
    pub secrets: Vec<String>,
}

impl ShellCommand {
    /// Splits `line` at spaces. It must hold no secret, and no space within a word.
    pub fn plain(line: &str) -> Self {
        Self { words: line.split(' ').map(String::from).collect(), secrets: Vec::new() }
    }
}

impl fmt::Display for ShellCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words.join(" "))
    }
}
