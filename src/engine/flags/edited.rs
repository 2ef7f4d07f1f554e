//! A server's flags with some of them changed.

use serde_json::Value;

use super::arguments::{overrides, parse_object};
use super::secrets::redact_command;
use super::sources::FlagSources;
use super::{Dialect, NamedFlag};
use crate::serving::{Edit, FlagValue, OFF, Setup};

pub struct Edited<'a, L> {
    pub setup: &'a Setup,
    pub launch: &'a L,
    pub edits: &'a [Edit],
}

impl<L> Clone for Edited<'_, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L> Copy for Edited<'_, L> {}

impl<'a, L: FlagSources> Edited<'a, L> {
    pub fn of(setup: &'a Setup, launch: &'a L) -> Self {
        Self { setup, launch, edits: &[] }
    }

    /// The same server with `edits` in place of the present edits.
    pub fn with(self, edits: &'a [Edit]) -> Self {
        Self { edits, ..self }
    }

    /// An edit that changes `flag` from its present value to `to`.
    pub fn set(self, flag: L::Flag, to: impl ToString) -> Edit {
        Edit { to: Some(FlagValue::new(to)), ..self.remove(flag) }
    }

    pub fn remove(self, flag: L::Flag) -> Edit {
        Edit { flag: flag.name().into(), from: self.in_force(flag).map(FlagValue::new), to: None }
    }

    /// The value that the server runs with, which may be a default or be inferred.
    pub fn in_force(self, flag: L::Flag) -> Option<String> {
        self.launch.resolved(self.setup, flag).or_else(|| self.launch.text(flag).map(|given| given.value))
    }

    /// `Some(new value)` if an edit sets the flag, `Some(None)` if one removes it, and `None` if it is not edited.
    pub fn changed(self, flag: L::Flag) -> Option<Option<&'a str>> {
        let edit = self.edits.iter().rfind(|edit| edit.flag == flag.name())?;
        Some(edit.to.as_ref().map(FlagValue::as_str))
    }

    pub fn moves(self, flag: L::Flag) -> bool {
        self.changed(flag).is_some()
    }

    pub fn text(self, flag: L::Flag) -> Option<String> {
        match self.changed(flag) {
            Some(value) => value.map(String::from),
            None => self.launch.text(flag).map(|given| given.value),
        }
    }

    /// The flag's numeric value. `None` also for 0, which turns a limit off.
    pub fn number(self, flag: L::Flag) -> Option<f64> {
        L::Flag::parse_number(&self.text(flag)?).filter(|number| *number > 0.0)
    }

    /// The flag's new number if it is edited, and else `present`, which has a better source than the flags.
    pub fn number_or(self, flag: L::Flag, present: Option<f64>) -> Option<f64> {
        if self.moves(flag) { self.number(flag) } else { present }
    }

    pub fn switch(self, flag: L::Flag) -> Option<bool> {
        self.text(flag).map(|value| value != OFF)
    }

    pub fn is_on(self, flag: L::Flag) -> bool {
        self.switch(flag) == Some(true)
    }

    /// The flag's JSON value, or `Null` where it is not given.
    pub fn object(self, flag: L::Flag) -> Value {
        self.text(flag).and_then(|text| parse_object(&text)).unwrap_or_default()
    }

    /// Whether the operator gave `flag` to the running server.
    pub fn was_given(self, flag: L::Flag) -> bool {
        self.launch.operator().arguments.as_ref().is_some_and(|given| given.value.text(flag).is_some())
    }

    pub fn variable(self, name: &str) -> Option<&'a str> {
        self.setup.process.as_ref()?.variable(name)
    }

    /// Whether the variable is `1` or `true`. `None` where the environment was not read.
    pub fn is_enabled_by_variable(self, name: &str) -> Option<bool> {
        let process = self.setup.process.as_ref().filter(|process| !process.environment_hidden)?;
        let value = process.variable(name).unwrap_or_default().trim().to_lowercase();
        Some(value == "1" || value == "true")
    }

    /// Each flag that an edit sets, with its new value.
    pub fn assigned(self) -> impl Iterator<Item = (L::Flag, &'a str)> {
        self.edits.iter().filter_map(|edit| Some((L::Flag::named(&edit.flag)?, edit.to.as_ref()?.as_str())))
    }

    /// Parses flags that the user typed into edits.
    pub fn parse_edits(self, words: Vec<String>) -> Vec<Edit> {
        let edit = |(flag, to): (String, Option<String>)| {
            let from = L::Flag::named(&flag).and_then(|flag| self.in_force(flag));
            Edit { flag, from: from.map(FlagValue::new), to: to.map(FlagValue::new) }
        };
        overrides::<L::Flag>(&redact_command::<L::Flag>(words)).into_iter().map(edit).collect()
    }
}
