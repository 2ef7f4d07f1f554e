//! `profile demo`: two built-in recordings, through the same code as a live server.

use crate::cli::args::OutputArgs;
use crate::cli::inputs::UserInputs;
use crate::cli::measure::past;
use crate::report::document::Document;
use crate::report::html::Page;
use crate::report::{self, rounds};
use crate::session::Session;

const BEFORE: &[u8] = include_bytes!("demo/before.jsonl.zst");
const AFTER: &[u8] = include_bytes!("demo/after.jsonl.zst");

const OPENING: &str = "A demo from two recordings of real vLLM with a modelled GPU: the scheduler and its metrics \
    are real, and the step times and GPU readings come from a model.";
const RESTART: &str = "The operator restarts vLLM with that command and presses Enter.";
const CLOSING: &str = "Now try `profile diagnose` on a host that runs vLLM.";

pub fn run(output: OutputArgs) -> anyhow::Result<()> {
    let mut session = Session::default();
    let before = session.judge(past::from_recording(BEFORE, &UserInputs::default())?);
    let first = Document::remark(OPENING).then(report::fleet::diagnosis(&before, false));
    session.keep(before);
    let after = session.judge(past::from_recording(AFTER, &UserInputs::default())?);
    session.keep(after.clone());
    let story = [
        Document::remark(RESTART),
        report::fleet::diagnosis(&after, false),
        rounds::table(&session.rounds()),
        Document::remark(CLOSING),
    ];
    output.print_with_page(
        || story.into_iter().fold(first, Document::then),
        || report::json::diagnose(&after),
        || Page::of_session(&session, false).prefaced(Document::remark(OPENING)),
    )
}
