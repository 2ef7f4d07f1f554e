//! The folder of captures, and its size limit.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use jiff::{Timestamp, civil};

use crate::source::recording::file::for_owner_alone;

const PREFIX: &str = "profile-watch-";
/// The timestamp in a file's name. It is in UTC, so that the names sort by age.
const STAMP: &str = "%Y%m%dT%H%M%SZ";
const SUFFIX: &str = ".jsonl.zst";

pub struct CaptureFolder {
    path: PathBuf,
    limit: ByteSize,
}

/// A capture that is being written.
pub struct CaptureFile {
    pub path: PathBuf,
    file: File,
    /// The bytes that the file may grow by before the folder's size must be checked again.
    room: u64,
}

impl CaptureFolder {
    /// Fails now, not at the first incident, if the folder is not writable. A full disk passes: it may have room later.
    pub fn open(path: &Path, limit: ByteSize) -> io::Result<Self> {
        match fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path)) {
            Err(error) if !matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Err(error)
            }
            _ => Ok(Self { path: path.to_owned(), limit }),
        }
    }

    /// Creates a capture file under a new name. It never overwrites a file.
    pub fn create(&self, time: Timestamp, label: &str) -> io::Result<CaptureFile> {
        // The folder may have been deleted in the weeks since it was opened.
        fs::create_dir_all(&self.path)?;
        let stem = format!("{PREFIX}{}-{label}", time.strftime(STAMP));
        let (mut path, mut number) = (self.path.join(format!("{stem}{SUFFIX}")), 1);
        loop {
            match for_owner_alone().create_new(true).open(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                file => return Ok(CaptureFile { path, file: file?, room: 0 }),
            }
            path = self.path.join(format!("{stem}.{number}{SUFFIX}"));
        }
    }

    pub fn append(&self, capture: &mut CaptureFile, bytes: &[u8]) -> io::Result<()> {
        let needed = bytes.len() as u64;
        if capture.room < needed {
            capture.room = self.make_room(needed, capture)?;
        }
        capture.room -= needed;
        capture.file.write_all(bytes)
    }

    /// Removes the oldest other captures until `needed` bytes are free. Returns the free bytes.
    fn make_room(&self, needed: u64, capture: &CaptureFile) -> io::Result<u64> {
        let room = self.limit.as_u64().saturating_sub(capture.file.metadata()?.len());
        if room < needed {
            return Err(io::Error::other("it fills --capture-limit by itself"));
        }
        let mut others = captures(&self.path)?;
        others.retain(|(path, _)| *path != capture.path);
        let mut taken: u64 = others.iter().map(|(_, size)| size).sum();
        for (path, size) in others {
            if taken <= room - needed {
                break;
            }
            match fs::remove_file(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => taken -= size,
            }
        }
        Ok(room - taken)
    }
}

/// The captures in `folder` with their sizes, oldest first.
pub fn captures(folder: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let named = fs::read_dir(folder)?.flatten();
    let named = named.filter(|entry| entry.file_name().to_str().is_some_and(is_capture));
    let mut captures: Vec<_> = named
        .filter_map(|entry| Some((entry.path(), entry.metadata().ok().filter(fs::Metadata::is_file)?.len())))
        .collect();
    captures.sort();
    Ok(captures)
}

fn is_capture(name: &str) -> bool {
    let stem = name.strip_prefix(PREFIX).and_then(|name| name.strip_suffix(SUFFIX));
    (stem.and_then(|stem| stem.split_once('-')))
        .is_some_and(|(stamp, _)| civil::DateTime::strptime(STAMP, stamp).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_stops_at_the_limit_and_a_second_of_the_same_moment_gets_its_own_name() {
        let path = tempfile::tempdir().unwrap();
        let folder = CaptureFolder::open(path.path(), ByteSize::b(100)).unwrap();
        let [mut first, mut second] = [(); 2].map(|()| folder.create(Timestamp::UNIX_EPOCH, "slo").unwrap());
        folder.append(&mut first, &[0; 30]).unwrap();
        folder.append(&mut second, &[0; 70]).unwrap();
        assert!(folder.append(&mut second, &[0; 31]).is_err());
        assert!(first.path.exists(), "removing it would not have helped");

        folder.append(&mut second, &[0; 30]).unwrap();
        assert_eq!(captures(path.path()).unwrap(), [(second.path, 100)]);
    }
}
