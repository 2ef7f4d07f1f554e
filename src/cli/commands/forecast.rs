//! `profile forecast`: what the server would deliver with other flags, traffic or GPUs.

use crate::cli::args::ForecastArgs;
use crate::cli::exit::{Exit, RunError};
use crate::cli::measure;
use crate::forecast::{Question, WhatIf};
use crate::{catalog, report};

pub fn run(args: &ForecastArgs) -> Result<Exit, RunError> {
    let gpu = args.on.as_deref().map(catalog::gpu_rented_as).transpose().map_err(RunError::Usage)?;
    let question = Question {
        edits: Vec::new(),
        traffic: args.traffic.asked(),
        gpu,
        replicas: args.replicas,
        price_per_gpu: None,
    };
    let (judged, _) = measure::one_round(&args.round)?;
    let round = judged.lead();
    if let Some(missing) = report::basis::missing(&round.observation) {
        return Err(RunError::Usage(anyhow::Error::msg(missing)));
    }
    let (model, targets) = (round.diagnosis.model.as_ref(), args.round.targets.all());
    let answer = WhatIf::new(question, words(&args.flags), &round.observation, model, &targets)
        .map_err(|obstacle| RunError::Usage(obstacle.into()))?;
    args.round.output.print(
        || report::forecast::document(round, &answer).then(report::fleet::forecast_scope(&judged)),
        || report::json::forecast(&answer.forecast, answer.obstacle.as_ref()),
    )?;
    Ok(if judged.is_under_load() { Exit::Ran } else { Exit::CouldNotMeasure })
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
