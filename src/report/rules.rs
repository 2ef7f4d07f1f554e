//! A rule's own text, for `explain` and for the manual.

use super::document::{Document, Row};
use crate::diagnose::cause::Cause;
use crate::diagnose::rules::Rule;
use crate::engine;

pub fn explanation(cause: Cause) -> Document {
    let entry = cause.entry();
    let kind = if cause.is_bottleneck() { "a bottleneck" } else { "tuning advice" };
    let Rule { meaning, fires, remedy, .. } = *entry.rule;
    let [meaning, fires, remedy] = [meaning, fires, remedy].map(|text| engine::DEFAULT.spelling().fill(text));
    let mut rows = vec![Row::new("Fires", fires), Row::new("Fix", remedy)];
    if !entry.silences.is_empty() {
        rows.push(Row::of("Silences", entry.silences.iter().map(|cause| format!("`{}`", cause.id()))));
    }
    Document::titled(format!("`{}`: {} ({kind})", cause.id(), cause.title())).text(meaning).rows(rows)
}

pub fn list() -> Document {
    Document::default().rows(Cause::all().map(|cause| Row::new(&cause.id(), cause.title())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_holds_the_rules_own_text() {
        const MARK: &str =
            "<!-- Below here is generated from the rules: UPDATE_DOCS=1 cargo test manual -->\n\n";
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/rules.md");
        let page = std::fs::read_to_string(path).unwrap();
        let (introduction, written) = page.split_once(MARK).unwrap();
        let generated = Cause::all().map(explanation).collect::<Document>().to_markdown();
        assert!(!generated.contains('{'), "a rule names a field that `Spelling` lacks");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, [introduction, MARK, &generated].concat()).unwrap();
        } else {
            assert_eq!(written, generated, "docs/rules.md is stale");
        }
    }
}
