//! A rule's own text, for `explain` and for the manual.

use super::document::{Document, Row};
use crate::diagnose::cause::Cause;
use crate::engine;

pub fn explanation(cause: Cause) -> Document {
    let entry = cause.entry();
    let kind = if cause.is_bottleneck() { "a bottleneck" } else { "tuning advice" };
    let text = (entry.rule.explain)(engine::DEFAULT.spelling());
    let mut rows = vec![Row::new("Fires", text.fires), Row::new("Fix", text.remedy)];
    if !entry.silences.is_empty() {
        rows.push(Row::of("Silences", entry.silences.iter().map(|cause| format!("`{}`", cause.id()))));
    }
    Document::titled(format!("`{}`: {} ({kind})", cause.id(), cause.title())).text(text.meaning).rows(rows)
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
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, [introduction, MARK, &generated].concat()).unwrap();
        } else {
            assert_eq!(written, generated, "docs/rules.md is stale");
        }
    }
}
