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

impl fmt::Display for ShellCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words.join(" "))
    }
}
