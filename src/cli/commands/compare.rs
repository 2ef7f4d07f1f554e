//! `profile compare`: two recordings, or all those of a loop.

use anyhow::anyhow;

use crate::cli::args::CompareArgs;
use crate::cli::exit::RunError;
use crate::cli::inputs::UserInputs;
use crate::cli::measure::past;
use crate::report::html::Page;
use crate::report::{fleet, json, rounds};
use crate::session::Session;

pub fn run(args: &CompareArgs) -> Result<(), RunError> {
    let inputs = UserInputs::read(&args.hints, None)?;
    let mut session = Session::new(args.targets.all());
    session.keep(session.judge(past::from_file(&args.before, &inputs)?));
    for path in [&args.after].into_iter().chain(&args.more) {
        let judged = session.judge(past::from_file(path, &inputs)?);
        if !judged.is_compared() {
            let path = path.display();
            return Err(anyhow!("{path} and the recording before it have no model in common").into());
        }
        session.keep(judged);
    }

    let (kept, is_loop) = (session.kept(), !args.more.is_empty());
    let document = || {
        let steps = kept.iter().skip(1).map(fleet::comparison);
        steps.chain(is_loop.then(|| rounds::table(&session.rounds()))).collect()
    };
    Ok(args.output.print_with_page(document, || json::compare(kept), || Page::of_session(&session, false))?)
}
