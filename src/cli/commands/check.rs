//! `profile check`: one round, with the verdict as the exit code.

use crate::cli::args::RoundArgs;
use crate::cli::exit::{Exit, RunError};
use crate::cli::measure;
use crate::report;
use crate::report::document::Document;
use crate::report::html::Page;
use crate::session::status::Check;

pub fn run(args: &RoundArgs) -> Result<Exit, RunError> {
    let (judged, ending) = measure::one_round(args)?;
    let (check, model) = judged.check(ending);
    let closing = || Document::remark(report::status::check(&check, model));
    args.output.print_with_page(
        || report::fleet::diagnosis(&judged, args.verbose).then(closing()),
        || report::json::diagnose(&judged),
        || Page::of_fleet_round(&judged, args.verbose).prefaced(closing()),
    )?;
    Ok(match check {
        Check::Passed(_) => Exit::Ran,
        Check::Failed(_) => Exit::CheckFailed,
        Check::Undecided(_) => Exit::CouldNotMeasure,
    })
}
