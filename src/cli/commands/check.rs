//! `profile check`: one round, with the verdict as the exit code.

use crate::cli::args::RoundArgs;
use crate::cli::exit::{Exit, Failure};
use crate::cli::measure;
use crate::report;
use crate::report::document::Document;
use crate::report::html::Page;
use crate::session::status::Check;

pub fn run(args: &RoundArgs) -> Result<Exit, Failure> {
    let (survey, ending) = measure::one_round(args)?;
    let (check, model) = survey.check(ending);
    let closing = || Document::remark(report::status::check(&check, model));
    args.output.print_with_page(
        || report::fleet::diagnosis(&survey, args.verbose).then(closing()),
        || report::json::diagnose(&survey),
        || Page::of_survey(&survey, args.verbose).prefaced(closing()),
    )?;
    Ok(match check {
        Check::Passed(_) => Exit::Ran,
        Check::Failed(_) => Exit::CheckFailed,
        Check::Undecided(_) => Exit::CouldNotMeasure,
    })
}
