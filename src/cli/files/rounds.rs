//! The files of a loop's rounds: `run.jsonl.zst`, `run.2.jsonl.zst`, and so on.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::cli::output;
use crate::source::recording::{self, file};

/// The most missing numbers between rounds, as somebody may have deleted one or two. After a longer gap, a numbered
/// file such as `seats.64.jsonl` is taken to be unrelated.
const LONGEST_GAP: usize = 2;
const UNJUDGED: &str = ".unjudged";

/// The names of the first round and of those that follow it on disk, up to a few that are still free.
pub fn names(first: &Path) -> Vec<PathBuf> {
    let (mut names, mut gap) = (vec![first.to_owned()], 0);
    while gap <= LONGEST_GAP {
        let next = numbered(first, names.len() + 1);
        gap = if next.exists() { 0 } else { gap + 1 };
        names.push(next);
    }
    names
}

/// The file name for the next round. A pipe or a device is reused for every round.
pub fn next(first: &Path) -> PathBuf {
    let names = names(first);
    let is_stream = first.exists() && !first.is_file();
    let last = names.iter().rposition(|name| name.exists()).filter(|_| !is_stream);
    names[last.map_or(0, |last| last + 1)].clone()
}

/// Renames an earlier run's rounds, so that none is mistaken for a round of this run.
pub fn set_aside(first: &Path) -> anyhow::Result<()> {
    let mut kept = Vec::new();
    // With no first round, leave alone a numbered file that is not a recording: it is the user's own.
    let had_first = first.exists();
    for name in names(first).into_iter().filter(|name| had_first || recording::is_recording(name)) {
        kept.extend(file::keep(&name).with_context(|| format!("cannot replace {}", name.display()))?);
    }
    if !kept.is_empty() {
        let names: Vec<_> = kept.iter().map(|name| name.display().to_string()).collect();
        output::note(format!("What was recorded before is now in {}.", names.join(", ")));
    }
    Ok(())
}

/// Moves aside the file of a round that is restarted. It does not use `.old`, which may hold an earlier run's round.
pub fn abandon(round: &Path) -> anyhow::Result<()> {
    let round = file::behind_link(round);
    if round.is_file() {
        let kept = file::with_ending(&round, UNJUDGED);
        fs::rename(&round, &kept).with_context(|| format!("cannot write {}", kept.display()))?;
        output::note(format!("The attempt before is now in {}.", kept.display()));
    }
    Ok(())
}

fn numbered(first: &Path, number: usize) -> PathBuf {
    let name = first.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extensions) = name.split_at(name.find(".json").or(name.rfind('.')).unwrap_or(name.len()));
    first.with_file_name(format!("{stem}.{number}{extensions}"))
}
