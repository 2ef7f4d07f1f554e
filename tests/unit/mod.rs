//! Helpers for the unit tests, and the generator of the manual.

mod manual;

mod catalog;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::observe::Observation;
use crate::observe::fleet::Observer;
use crate::sample::{ReadError, Sample, Source};
use crate::serving::{Edit, FlagValue, Scrape};
use crate::units::Seconds;

/// A path in the folder of other people's data beside the checkout, if that is there.
pub fn shared(path: &str) -> Option<PathBuf> {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path);
    if !found.exists() {
        // Written directly, because the test harness hides what `eprintln!` prints.
        writeln!(std::io::stderr(), "skipped: ../shared/{path} is absent").unwrap();
    }
    found.exists().then_some(found)
}

/// Of one server, from the bodies that were read at each second.
pub fn observe(bodies: impl IntoIterator<Item = (u32, Source, String)>) -> Observation {
    let mut observer = Observer::default();
    for (second, source, body) in bodies {
        observer.push(Sample {
            time: Seconds(second.into()),
            source,
            target: "vllm".into(),
            reply: Ok(body),
        });
    }
    observer.finish().unwrap().groups.remove(0)
}

impl Scrape {
    /// The scrape of a reply that holds one server.
    pub fn parse(text: &str) -> Result<Self, ReadError> {
        crate::engine::of_scrape(text)
            .parse_scrape(text)?
            .remove("")
            .ok_or_else(|| "it holds several servers".into())
    }
}

/// A folder that stands for `/proc` or `/sys`.
pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::write(self.place(file), text).unwrap();
    }

    #[cfg(unix)]
    pub fn link(&self, file: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.place(file)).unwrap();
    }

    fn place(&self, file: &str) -> PathBuf {
        let path = self.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

/// Sets `flag` to a value, or takes it away.
pub fn edit(flag: &str, to: Option<&str>) -> Edit {
    Edit { flag: flag.into(), from: None, to: to.map(FlagValue::new) }
}
