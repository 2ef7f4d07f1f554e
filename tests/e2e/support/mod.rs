pub mod browser;
pub mod fleet;
pub mod prometheus;
pub mod recording;
pub mod sandbox;
pub mod scene;
pub mod server;
pub mod sglang;
pub mod story;
pub mod terminal;
pub mod vllm;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// A path in the folder of other people's data beside the checkout, if that is there.
pub fn shared(path: &str) -> Option<PathBuf> {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path);
    if !found.exists() {
        // Written directly, because the test harness hides what `eprintln!` prints.
        writeln!(std::io::stderr(), "skipped: ../shared/{path} is absent").unwrap();
    }
    found.exists().then_some(found)
}

pub fn gzip(contents: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(contents.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// With CRLF: alone, with a byte-order mark, and as UTF-16 of either order, of which PowerShell writes the first.
pub fn saved_on_windows(text: &str) -> [Vec<u8>; 4] {
    let text = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{text}");
    let [little, big] =
        [u16::to_le_bytes, u16::to_be_bytes].map(|bytes| marked.encode_utf16().flat_map(bytes).collect());
    [text.into_bytes(), marked.into_bytes(), little, big]
}

/// Whether `text` holds `phrase`, wherever its lines happen to be wrapped.
pub fn says(text: &str, phrase: &str) -> bool {
    text.split_whitespace().filter(|word| *word != "\\").collect::<Vec<_>>().join(" ").contains(phrase)
}

/// `text` is a string, or any part of a JSON report.
#[track_caller]
pub fn assert_says(text: impl ToString, phrase: &str) {
    let text = text.to_string();
    assert!(says(&text, phrase), "{phrase:?} is not in:\n{text}");
}

#[track_caller]
pub fn assert_near(found: &Value, expected: f64, tolerance: f64) {
    let is_near = found.as_f64().is_some_and(|found| (found - expected).abs() <= tolerance * expected);
    assert!(is_near, "{found} is not within {tolerance} of {expected}");
}
