//! `profile compare`: two recordings, or all those of a loop.

use anyhow::anyhow;

use crate::cli::args::CompareArgs;
use crate::cli::exit::Failure;
use crate::cli::inputs::UserInputs;
use crate::cli::measure::replay;
use crate::report::document::Document;
use crate::report::html::Page;
use crate::report::{fleet, json, rounds};
use crate::session::Session;

pub fn run(args: &CompareArgs) -> Result<(), Failure> {
    let inputs = UserInputs::read(&args.hints, None)?;
    let mut session = Session::new(args.targets.all());
    session.keep(session.judge(replay::file(&args.before, &inputs)?));
    for path in [&args.after].into_iter().chain(&args.more) {
        let survey = session.judge(replay::file(path, &inputs)?);
        if !survey.is_compared() {
            let path = path.display();
            return Err(anyhow!("{path} and the recording before it have no model in common").into());
        }
        session.keep(survey);
    }

    let (surveys, is_loop) = (session.surveys(), !args.more.is_empty());
    let document = || {
        let steps = surveys.iter().skip(1).map(fleet::comparison);
        steps
            .chain(is_loop.then(|| rounds::table(&session.rounds())))
            .fold(Document::default(), Document::then)
    };
    Ok(args.output.print_with_page(
        document,
        || json::compare(surveys),
        || Page::of_session(&session, false),
    )?)
}
