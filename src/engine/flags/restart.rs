//! Builds restart and rollback commands, taking the server's config file into account.

use super::command::restart_command;
use super::config_file::Configured;
use super::edited::Edited;
use super::sources::FlagSources;
use super::{Dialect, NamedFlag};
use crate::serving::{ConfigFileEdits, Edit, FlagValue, ShellCommand};

impl<'a, L: FlagSources> Edited<'a, L> {
    /// The restart command. It keeps `--config`, unless an edit removes a setting of the file that no flag can undo.
    pub fn restart_command(self) -> Option<ShellCommand> {
        let (Self { setup, edits, .. }, given) = (self, self.launch.operator());
        let command = given.command.as_deref().filter(|_| !setup.is_shared && !setup.command_is_partial)?;
        let Some(configured) = &given.configured else {
            // No command is given if an edit removes a flag: the unread file may set that flag too.
            let may_stay = |edit: &Edit| edit.to.is_none() && given.unread_config_file().is_some();
            return self.command_of(command, edits).filter(|_| !edits.iter().any(may_stay));
        };
        match self.overriding(configured) {
            Some(overrides) => self.command_of(command, &overrides),
            None => self.command_of(&configured.spelled_out(), edits),
        }
    }

    /// The command that restores this start after a `later` one. If the config file changed, its old flags are listed.
    pub fn rollback_command(self, later: Option<&L>) -> Option<ShellCommand> {
        let file_now = later.and_then(|later| later.operator().configured.as_ref());
        match self.configured() {
            Some(then) if file_now.is_none_or(|now| now.lines != then.lines) => {
                self.command_of(&then.spelled_out(), &[])
            }
            _ => self.restart_command(),
        }
    }

    pub fn config_file_edits(self) -> Option<ConfigFileEdits> {
        let configured = self.configured()?;
        let in_file = self.edits.iter().filter_map(|edit| flag_in_file(edit, configured));
        let keys: Vec<_> = in_file.map(|flag| flag.name().trim_start_matches('-')).collect();
        let path = self.launch.text(L::Flag::CONFIG).filter(|_| !keys.is_empty())?.value;
        Some(ConfigFileEdits { path, keys, is_spelled_out: self.overriding(configured).is_none() })
    }

    fn command_of(self, words: &[String], edits: &[Edit]) -> Option<ShellCommand> {
        restart_command::<L::Flag>(words, self.setup.process.as_ref(), edits)
    }

    fn configured(self) -> Option<&'a Configured<L::Flag>> {
        self.launch.operator().configured.as_ref().filter(|_| !self.setup.is_shared)
    }

    /// The edits as flags that override the config file. `None` if no flag can undo one of the file's settings.
    fn overriding(self, configured: &Configured<L::Flag>) -> Option<Vec<Edit>> {
        let holding = |edit: &Edit| match flag_in_file(edit, configured).filter(|_| edit.to.is_none()) {
            None => Some(edit.clone()),
            Some(flag) if flag.can_be_negated(self.setup.release) => {
                Some(Edit { to: Some(FlagValue::Off), ..edit.clone() })
            }
            Some(_) => None,
        };
        self.edits.iter().map(holding).collect()
    }
}

fn flag_in_file<F: Dialect>(edit: &Edit, configured: &Configured<F>) -> Option<F> {
    F::named(&edit.flag).filter(|flag| configured.file_sets(*flag))
}
