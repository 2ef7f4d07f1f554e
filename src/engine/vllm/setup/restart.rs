//! The commands that start a server again, with regard to its `--config` file.

use super::Setup;
use crate::engine::vllm::config_file::{self, Configured};
use crate::engine::vllm::flag::{Change, Flag};
use crate::engine::vllm::launch;

impl Setup {
    /// The command that starts this server again with `changes`, where its own was read.
    ///
    /// It keeps naming its `--config` file, unless a line of that has to go which no flag takes back.
    pub fn restart_command(&self, changes: &[Change]) -> Option<String> {
        let command = self.command.as_deref()?;
        let Some(configured) = &self.configured else {
            // An unread file may set the flag that is to go, also where the command line does.
            let may_stay = |change: &Change| change.to.is_none() && self.unread_config_file().is_some();
            return self.pasteable(command, changes).filter(|_| !changes.iter().any(may_stay));
        };
        match self.overriding(configured, changes) {
            Some(overrides) => self.pasteable(command, &overrides),
            None => self.pasteable(&configured.spelled_out(), changes),
        }
    }

    /// Whether the restart command for `changes` has the file's flags in place of its name.
    pub fn spells_out_config_file(&self, changes: &[Change]) -> bool {
        self.configured.as_ref().is_some_and(|configured| self.overriding(configured, changes).is_none())
    }

    pub fn config_file_sets(&self, flag: Flag) -> bool {
        self.configured.as_ref().is_some_and(|configured| configured.file_sets(flag))
    }

    /// The command that starts this server again after it was replaced by `later`, whose file may differ.
    pub fn way_back_from(&self, later: &Self) -> Option<String> {
        match (&self.configured, &later.configured) {
            (Some(then), now) if now.as_ref().is_none_or(|now| !now.has_file_of(then)) => {
                self.pasteable(&then.spelled_out(), &[])
            }
            _ => self.restart_command(&[]),
        }
    }

    fn overriding(&self, configured: &Configured, changes: &[Change]) -> Option<Vec<Change>> {
        let holding = |change: &Change| {
            if configured.file_sets(change.flag) {
                config_file::overriding(change, self.version)
            } else {
                Some(change.clone())
            }
        };
        changes.iter().map(holding).collect()
    }

    fn pasteable(&self, words: &[String], changes: &[Change]) -> Option<String> {
        launch::restart_command(words, self.process.as_ref(), changes)
    }
}
