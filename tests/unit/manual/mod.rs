//! Generates the manual's reference pages from the code: `UPDATE_DOCS=1 cargo test manual`.

mod commands;
mod schema;

use std::fs;
use std::path::{Path, PathBuf};

use crate::diagnose::cause::Cause;
use crate::engine::{DEFAULT, KINDS};
use crate::report::document::Document;
use crate::report::lookups::explanation;
use crate::serving::{EngineKind, Unseen};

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
    let generated = [introduction.into(), MARK.into(), rules(DEFAULT)].into_iter().chain(KINDS.map(unseen));
    update_or_compare("rules.md", &generated.collect::<String>());
}

#[test]
fn each_engine_has_words_for_every_rule() {
    for kind in KINDS {
        let text = rules(kind);
        assert!(!text.contains(['{', '[']), "a rule names a field that `Spelling` lacks");
        assert!(
            !["``", "` ", " `"].map(|empty| format!(" {empty} ")).iter().any(|empty| text.contains(empty))
        );
        let mut others =
            KINDS.iter().map(|kind| kind.spelling().engine).filter(|name| *name != kind.spelling().engine);
        assert!(!others.any(|name| text.contains(name)), "{text}");
    }
}

fn rules(kind: &dyn EngineKind) -> String {
    Cause::all().map(|cause| explanation(cause, kind)).collect::<Document>().to_markdown()
}

fn unseen(kind: &dyn EngineKind) -> String {
    let row = |Unseen { cause, what, why }: &Unseen| {
        assert!(Cause::all().any(|known| known.id() == *cause), "{cause}");
        format!("| `{cause}` | {what} | {why} |\n")
    };
    match (kind.spelling().engine, kind.unseen().iter().map(row).collect::<String>()) {
        (_, rows) if rows.is_empty() => rows,
        (name, rows) => {
            format!("\n## What {name} cannot show\n\n| Cause | Not shown | Why |\n|---|---|---|\n{rows}")
        }
    }
}
