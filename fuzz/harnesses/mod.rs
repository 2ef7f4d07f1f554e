//! Feeds any bytes to each parser, and what it makes of them to all that follows. None may panic, hang or
//! run out of memory. `fuzz/run` searches for bytes that do, and the tests replay `fuzz/seeds`.

mod files;
#[cfg(test)]
mod findings;
mod flags;
mod servers;
mod sglang;

use std::io::Write;
use std::path::Path;

use serde_json::Value;

use crate::report::document::Document;
use crate::report::html::Page;

pub type Harness = fn(&[u8]);

pub const HARNESSES: &[(&str, Harness)] = &[
    ("arguments", flags::arguments),
    ("benchmark", servers::benchmark),
    ("command-line", flags::command_line),
    ("host", crate::source::fuzzing::host),
    ("log", files::log),
    ("model", files::model),
    ("prometheus", crate::source::prometheus::fuzzing::replies),
    ("recording", servers::recording),
    ("saved", servers::saved),
    ("scrape", servers::scrape),
    ("secrets", flags::secrets),
    ("server", servers::server),
    ("server-info", flags::server_info),
    ("sglang", sglang::setup),
    ("spans", servers::spans),
    ("trace", files::trace),
    ("typed-command", flags::typed_command),
    ("yaml", flags::yaml),
];

pub(crate) use self::servers::judge;

/// Several texts in one input, each under a line `@NAME`.
pub(crate) fn sections(input: &[u8]) -> Vec<(String, String)> {
    let text = format!("\n{}", String::from_utf8_lossy(input));
    let sections = text.split("\n@").filter_map(|section| section.split_once('\n'));
    sections.filter(|(name, _)| !name.is_empty()).map(|(name, body)| (name.into(), body.into())).collect()
}

pub(crate) fn words(text: &str) -> Vec<String> {
    text.lines().map(String::from).collect()
}

fn as_file<T>(input: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
    file.write_all(input).expect("room for it");
    read(file.path())
}

fn print(document: Document, json: &Value) {
    let markdown = document.to_markdown();
    assert!(!markdown.contains(|c: char| c.is_control() && c != '\n'), "{markdown:?}");
    std::hint::black_box((document.to_text(), json.to_string(), Page::of(document).to_html()));
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn every_harness_has_seeds_and_takes_them() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds");
        assert_eq!(fs::read_dir(&seeds).unwrap().count(), HARNESSES.len());
        for (name, harness) in HARNESSES {
            for seed in fs::read_dir(seeds.join(name)).unwrap() {
                harness(&fs::read(seed.unwrap().path()).unwrap());
            }
        }
    }
}
