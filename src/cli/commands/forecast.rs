//! `profile forecast`: what the server would deliver with other flags.

use crate::cli::args::ForecastArgs;
use crate::cli::exit::{Exit, Failure};
use crate::cli::measure;
use crate::engine::vllm::arguments;
use crate::engine::vllm::flag::{Flag, Setting};
use crate::engine::vllm::secrets::redact_command;
use crate::engine::vllm::startup::Kind;
use crate::forecast::NoForecast;
use crate::report;

pub fn run(args: &ForecastArgs) -> Result<Exit, Failure> {
    let (survey, _) = measure::one_round(&args.round)?;
    let round = survey.lead();
    let setup = &round.observation.setup;
    let settings: Vec<_> = (arguments::overrides(&redact_command(words(&args.flags))).into_iter())
        .map(|(name, to)| Setting {
            from: Flag::named(&name).and_then(|flag| setup.in_force(flag)),
            name,
            to,
        })
        .filter(|setting| setting.from != setting.to || setup.arguments.is_none())
        .collect();
    let obstacle = round.observation.startup().check(&settings).err();
    let forecast = match &obstacle {
        Some(obstacle) if obstacle.forbids() => return Err(Failure::Usage(obstacle.clone().into())),
        Some(obstacle) if obstacle.kind == Kind::Futile => Err(obstacle.reason.clone()),
        _ => round.forecast_with(&settings, &args.round.targets.all()).map_err(NoForecast::reason),
    };
    args.round.output.print(
        || {
            report::forecast::document(round, &settings, &forecast, obstacle.as_ref())
                .then(report::fleet::forecast_scope(&survey))
        },
        || report::json::forecast(&forecast, obstacle.as_ref()),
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
