//! The file of `diagnose --html`. A loop writes it after each round, so that it survives a lost SSH session.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Context;

use super::clashes;
use crate::cli::args::RoundArgs;
use crate::cli::exit::RunError;
use crate::cli::output;
use crate::report::html::Page;

/// The page's path, and whether its last write succeeded.
pub struct PageFile {
    path: PathBuf,
    is_current: bool,
}

impl PageFile {
    /// Checks that the path is writable before anything is measured, and leaves it unchanged.
    pub fn new(path: PathBuf, args: &RoundArgs) -> Result<Self, RunError> {
        clashes::check_page(&path, args)?;
        let file = Self { path, is_current: false };
        let is_new = file.path.symlink_metadata().is_err();
        File::options().append(true).create(true).open(&file.path).with_context(|| file.unwritable())?;
        if is_new {
            fs::remove_file(&file.path).with_context(|| file.unwritable())?;
        }
        Ok(file)
    }

    pub fn write(&self, page: &Page) -> anyhow::Result<()> {
        fs::write(&self.path, page.to_html()).with_context(|| self.unwritable())
    }

    /// A failure to write is only noted, so that a full disk does not end the loop.
    pub fn update(&mut self, page: &Page) {
        let written = self.write(page).inspect_err(|error| output::note(format!("No page: {error:#}.")));
        self.is_current = written.is_ok();
    }

    pub fn announce(&self) {
        if self.is_current {
            output::note(format!("The page is in {}.", self.path.display()));
        }
    }

    fn unwritable(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}
