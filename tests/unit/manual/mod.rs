//! Generates the manual's reference pages from the code: `UPDATE_DOCS=1 cargo test manual`.

mod commands;
mod schema;

use std::fs;
use std::path::{Path, PathBuf};

use crate::diagnose::cause::Cause;
use crate::report::document::Document;
use crate::report::lookups::explanation;

fn path(page: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page)
}

fn committed(page: &str) -> String {
    fs::read_to_string(path(page)).unwrap()
}

fn update_or_compare(page: &str, generated: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path(page), generated).unwrap();
    } else {
        assert!(committed(page) == generated, "docs/{page} is stale: run `UPDATE_DOCS=1 cargo test manual`");
    }
}

#[test]
fn the_manual_holds_the_rules_own_text() {
    const MARK: &str = "<!-- Below here is generated from the rules: UPDATE_DOCS=1 cargo test manual -->\n\n";
    let page = committed("rules.md");
    let (introduction, _) = page.split_once(MARK).unwrap();
    let generated = Cause::all().map(explanation).collect::<Document>().to_markdown();
    assert!(!generated.contains('{'), "a rule names a field that `Spelling` lacks");
    update_or_compare("rules.md", &[introduction, MARK, &generated].concat());
}
