//! The flags that one server was started with, from whichever of its command line, file, log and endpoints could be
//! read.

use super::Dialect;
use super::arguments::Arguments;
use super::config_file::{ConfigFile, Configured};
use crate::serving::{Release, Setup};
use crate::units::{Known, Origin};

/// What the operator gave to a server.
#[derive(Debug)]
pub struct Given<F> {
    pub command: Option<Vec<String>>,
    pub command_line: Arguments<F>,
    pub configured: Option<Configured<F>>,
    /// All of the operator's flags, unless they include a config file that was not read.
    pub arguments: Option<Known<Arguments<F>>>,
}

impl<F: Dialect> Given<F> {
    /// `logged` is the log's complete list of the operator's flags.
    pub fn new(
        command: Option<&[String]>,
        file: Option<&ConfigFile<F>>,
        logged: Option<&Arguments<F>>,
        release: Release,
    ) -> Self {
        let configured = file.and_then(|file| file.with_command(command?, release));
        let command_line = command.and_then(Arguments::from_command);
        // If a config file was not read, the command line is incomplete, so the log's full list is preferred.
        let arguments = (Origin::ConfigFile
            .of(configured.as_ref().and_then(|both| Arguments::from_command(&both.spelled_out()))))
        .or_else(|| {
            Origin::CommandLine.of(command_line.clone().filter(|given| given.text(F::CONFIG).is_none()))
        })
        .or_else(|| Origin::Log.of(logged.cloned()))
        .or_else(|| Origin::CommandLine.of(command_line.clone()));
        Self {
            command: command.map(Vec::from),
            command_line: command_line.unwrap_or_default(),
            configured,
            arguments,
        }
    }

    /// Whether a flag that was not seen has its default. Not so with an unread config file, which may set anything.
    pub fn unset_means_default(&self) -> bool {
        self.arguments.is_some() && self.unread_config_file().is_none()
    }

    /// The config file's path, unless the file was read or the log lists what it set.
    pub fn unread_config_file(&self) -> Option<&str> {
        self.arguments.as_ref()?.value.text(F::CONFIG)
    }

    /// The command line, and then all of the operator's flags.
    pub fn sources(&self) -> impl Iterator<Item = Known<&Arguments<F>>> {
        let all = self.arguments.as_ref().and_then(|given| given.origin.of(Some(&given.value)));
        Origin::CommandLine.of(Some(&self.command_line)).into_iter().chain(all)
    }
}

/// All that says what one server's flags are.
pub trait FlagSources {
    type Flag: Dialect;

    fn operator(&self) -> &Given<Self::Flag>;

    /// The sources of flag values by priority: what the operator gave, then what the engine resolved.
    fn sources(&self) -> impl Iterator<Item = Known<&Arguments<Self::Flag>>>;

    /// The value that the server runs with, where `setup` has a better source for it than the flags.
    fn resolved(&self, setup: &Setup, flag: Self::Flag) -> Option<String>;

    fn given<T>(&self, read: impl Fn(&Arguments<Self::Flag>) -> Option<T>) -> Option<Known<T>> {
        self.sources().find_map(|source| source.origin.of(read(source.value)))
    }

    fn positive<T>(&self, flag: Self::Flag, unit: impl Fn(f64) -> T) -> Option<Known<T>> {
        self.given(|arguments| arguments.number(flag).filter(|number| *number > 0.0).map(&unit))
    }

    fn text(&self, flag: Self::Flag) -> Option<Known<String>> {
        self.given(|arguments| arguments.text(flag).map(String::from))
    }
}
