//! `profile forecast`: what the server would deliver with other flags.

use crate::cli::args::ForecastArgs;
use crate::cli::exit::{Exit, Failure};
use crate::cli::measure;
use crate::forecast::WhatIf;
use crate::report;

pub fn run(args: &ForecastArgs) -> Result<Exit, Failure> {
    let (survey, _) = measure::one_round(&args.round)?;
    let round = survey.lead();
    let (model, targets) = (round.diagnosis.model.as_ref(), args.round.targets.all());
    let answer = WhatIf::new(words(&args.flags), &round.observation, model, &targets)
        .map_err(|obstacle| Failure::Usage(obstacle.into()))?;
    args.round.output.print(
        || report::forecast::document(round, &answer).then(report::fleet::forecast_scope(&survey)),
        || report::json::forecast(&answer.forecast, answer.obstacle.as_ref()),
    )?;
    Ok(if round.observation.doubt().is_some() { Exit::CouldNotMeasure } else { Exit::Ran })
}

/// Several flags may come as one word, as from `-- "$FLAGS"`.
fn words(flags: &[String]) -> Vec<String> {
    let split = |word: &String| {
        let name = word.trim_start().split('=').next().unwrap_or_default();
        let is_several =
            name.starts_with('-') && (name.contains(char::is_whitespace) || word.contains(" --"));
        shlex::split(word).filter(|_| is_several).unwrap_or_else(|| vec![word.clone()])
    };
    flags.iter().flat_map(split).collect()
}
