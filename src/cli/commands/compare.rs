//! `profile compare`: two recordings or benchmark results, or all the rounds of a loop.

use anyhow::anyhow;

use crate::cli::args::CompareArgs;
use crate::cli::exit::RunError;
use crate::cli::inputs::{self, UserInputs};
use crate::cli::measure::saved::{self, Period};
use crate::report::html::Page;
use crate::report::{fleet, json, rounds};
use crate::session::Session;

pub fn run(args: &CompareArgs) -> Result<(), RunError> {
    let paths: Vec<_> = [&args.before, &args.after].into_iter().chain(&args.more).collect();
    inputs::refuse_shared_input(paths.iter().map(|path| path.as_path()))?;
    if args.command.len() > 1 && args.command.len() != paths.len() {
        return Err(RunError::Usage(anyhow!(
            "give --command once, or once for each of the {} files",
            paths.len()
        )));
    }
    let (inputs, mut commands) = (UserInputs::read(&args.hints, None)?, args.command.iter().cycle());
    let mut session = Session::new(args.targets.all());
    for path in paths {
        let judged = session.judge(saved::from_file(
            path,
            Period::default(),
            &inputs.clone().with_command(commands.next()),
        )?);
        if !judged.is_compared() && !session.kept().is_empty() {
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
