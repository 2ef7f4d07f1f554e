//! Command lines, for any engine that is started with Python's `argparse`. An engine says how its own differ by
//! implementing [`Dialect`] for the enum of its flags.

pub mod arguments;
pub mod command;
pub mod config_file;
pub mod edited;
pub mod restart;
pub mod secrets;
pub mod shell;
pub mod sources;
pub mod syntax;

use std::fmt::Debug;

use self::syntax::Argument;
use crate::secrets::environment::EngineVariables;
use crate::serving::Release;

/// Defines `Flag`: the flags of one engine that are read or changed.
macro_rules! flags {
    ($($flag:ident => $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Flag {
            $($flag,)*
        }

        impl Flag {
            pub(super) const ALL: &[Self] = &[$(Self::$flag,)*];

            /// The long, positive spelling, with its dashes.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$flag => $name,)*
                }
            }

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|flag| flag.name() == name)
            }
        }

        impl $crate::engine::flags::NamedFlag for Flag {
            fn name(self) -> &'static str {
                self.name()
            }

            fn named(name: &str) -> Option<Self> {
                Self::named(name)
            }
        }
    };
}
pub(super) use flags;

/// One of an engine's flags. [`flags`] implements it.
pub trait NamedFlag: Copy + Debug + PartialEq + 'static {
    fn name(self) -> &'static str;

    fn named(name: &str) -> Option<Self>;
}

/// How one engine reads its command line.
pub trait Dialect: NamedFlag {
    /// The flag that a word without a flag belongs to.
    const MODEL: Self;
    /// The flag that names a YAML file of further flags.
    const CONFIG: Self;
    /// Why the file is not read where an `=` joins it to that flag.
    const CONFIG_NEEDS_SPACE: &'static str;
    const VARIABLES: EngineVariables;
    /// The shell variable that stands for the value of `--api-key`.
    const KEY_VARIABLE: &'static str;
    /// Flags with the value that they have by default in every release.
    const DEFAULTS: &'static [(&'static str, &'static str)];
    /// Its `serve` command takes the model only as its first word, in some release.
    const WANTS_MODEL_FIRST: bool;

    /// The index of the server's first argument, or `None` if these words do not start a server.
    fn arguments_start(words: &[String]) -> Option<usize>;

    /// Resolves a flag to its long name, plus the JSON key that it implies.
    fn long_name(flag: &str) -> (&str, Option<&'static str>);

    fn is_switch(name: &str) -> bool;

    fn is_list(name: &str) -> bool;

    /// A number with any suffix applied. `None` for one under 0.
    fn parse_number(text: &str) -> Option<f64>;

    /// Reads a word that starts with a dash.
    fn read_flag(word: &str, _next: Option<&String>) -> Argument<Self> {
        Argument::of_word(word)
    }

    /// The usual spelling of a value that has several.
    fn usual_spelling(_name: &str, _value: &str) -> Option<&'static str> {
        None
    }

    /// What tells the secret keys in the JSON value of the flag of this name.
    fn secret_keys_of(_name: &str) -> fn(&str) -> bool {
        crate::secrets::is_secret
    }

    /// Whether `false` in a config file turns a switch off, for a server whose last word before its arguments is
    /// `entry_point`. Otherwise the line is dropped.
    fn reads_false(_entry_point: &str, _release: Release) -> bool {
        false
    }

    /// Whether the command line can turn this switch off where a config file turns it on.
    fn can_be_negated(self, _release: Release) -> bool {
        false
    }
}
