//! A recording on disk, readable only by its owner. None is overwritten, since it cannot be made again.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

const OWNER_ONLY: u32 = 0o600;
const KEPT: &str = ".old";
/// Endings of compression formats that are not written.
const OTHER_PACKINGS: &[&str] =
    &["xz", "lzma", "lz", "lz4", "bz2", "br", "zip", "7z", "tar", "tgz", "tzst", "tar.gz", "tar.zst"];

/// The compression that a file's name asks for.
pub enum Packing {
    Plain,
    Gzip,
    Zstd,
}

impl Packing {
    pub fn of(path: &Path) -> Result<Self, String> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        let ends_in = |ending: &&str| name.ends_with(&format!(".{ending}"));
        match OTHER_PACKINGS.iter().copied().find(ends_in) {
            Some(other) => {
                Err(format!("a recording is not written as .{other}. End it in .zst, .gz or .jsonl"))
            }
            None if ["gz", "gzip"].iter().any(ends_in) => Ok(Self::Gzip),
            None if ["zst", "zstd"].iter().any(ends_in) => Ok(Self::Zstd),
            None => Ok(Self::Plain),
        }
    }
}

pub fn for_owner_alone() -> OpenOptions {
    File::options().write(true).mode(OWNER_ONLY).clone()
}

/// Creates the file, after moving an existing one aside. A pipe, a device or an empty file is written to in place.
pub fn create(path: &Path) -> io::Result<File> {
    keep(path)?;
    let file = for_owner_alone().create(true).open(path)?;
    restrict(path);
    Ok(file)
}

/// Moves what `path` holds to [`kept_name`], as `perf record` does. Returns that name.
pub fn keep(path: &Path) -> io::Result<Option<PathBuf>> {
    let Some(kept) = kept_name(path) else { return Ok(None) };
    fs::rename(behind_link(path), &kept)
        .map_err(|error| io::Error::other(format!("it cannot be kept as {}: {error}", kept.display())))?;
    restrict(&kept);
    Ok(Some(kept))
}

/// `None` if there is nothing at `path` to keep.
pub fn kept_name(path: &Path) -> Option<PathBuf> {
    path.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() > 0)?;
    Some(with_ending(&behind_link(path), KEPT))
}

pub fn with_ending(path: &Path, ending: &str) -> PathBuf {
    [path.as_os_str(), ending.as_ref()].into_iter().collect::<std::ffi::OsString>().into()
}

/// Resolves a symlink, so that its target is moved and the link then leads to the new recording.
pub fn behind_link(path: &Path) -> PathBuf {
    path.canonicalize().ok().filter(|_| path.is_symlink()).unwrap_or_else(|| path.to_owned())
}

fn restrict(path: &Path) {
    if path.is_file() {
        // Ignore a failure: FAT and some network mounts have no modes, and a recording there is better than none.
        let _ = fs::set_permissions(path, Permissions::from_mode(OWNER_ONLY));
    }
}
