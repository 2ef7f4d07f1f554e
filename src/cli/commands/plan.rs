//! `profile plan`: how much a server holds within its targets, and the cheapest way to serve some traffic.

use anyhow::{Context, anyhow};

use crate::calibrate::{StepModel, TrafficModel};
use crate::cli::args::{Format, OutputArgs, PlanArgs};
use crate::cli::exit::{Exit, RunError};
use crate::cli::inputs::UserInputs;
use crate::cli::measure;
use crate::forecast::Forecaster;
use crate::observe::planned;
use crate::plan::{Plan, Wishes};
use crate::report::document::Document;
use crate::report::html::Page;
use crate::report::plan::PlanReport;
use crate::units::{Seconds, Tokens};
use crate::{catalog, engine, report};

pub fn run(args: &PlanArgs) -> Result<Exit, RunError> {
    let wishes = wishes(args).map_err(RunError::Usage)?;
    if let Some(lengths) = args.prompt_tokens.zip(args.output_tokens) {
        return without_server(args, wishes, [lengths.0, lengths.1].map(Tokens));
    }
    let (judged, _) = measure::one_round(&args.round)?;
    let (round, targets) = (judged.lead(), args.round.targets.all());
    let plan = Plan::of(&round.observation, round.diagnosis.model.as_ref(), &targets, &wishes);
    let report = PlanReport { plan: &plan, observation: &round.observation, round: Some(round) };
    print(args.round.output, report, report::fleet::forecast_scope(&judged))
}

fn wishes(args: &PlanArgs) -> anyhow::Result<Wishes> {
    let price = |(gpu, price): &(String, _)| anyhow::Ok((catalog::gpu_rented_as(gpu)?.name, *price));
    let mut gpus: Vec<_> = args.on.iter().map(|gpu| catalog::gpu_rented_as(gpu)).collect::<Result<_, _>>()?;
    gpus.sort_by(|one, other| one.name.cmp(&other.name));
    gpus.dedup_by(|one, other| one.name == other.name);
    let prices = args.price.iter().map(price).collect::<Result<_, _>>()?;
    Ok(Wishes {
        traffic: args.traffic.asked(),
        gpus,
        prices,
        changes: Vec::new(),
        wants_curve: args.round.output.format == Format::Html,
    })
}

fn without_server(args: &PlanArgs, wishes: Wishes, [prompt, output]: [Tokens; 2]) -> Result<Exit, RunError> {
    let demand = wishes.traffic.and_then(|traffic| traffic.absolute());
    let demand =
        demand.ok_or_else(|| RunError::Usage(anyhow!("with no server, give --rate or --clients")))?;
    if args.round.hints.gpu.is_some() {
        return Err(RunError::Usage(anyhow!(
            "--gpu (or PROFILE_GPU) is what a server has. With none, give --on"
        )));
    }
    if args.round.hints.cost_per_hour.is_some() {
        return Err(RunError::Usage(anyhow!("--cost-per-hour is a server's price. With none, give --price")));
    }
    let mut inputs =
        UserInputs::read(&args.round.hints, None)?.with_command(args.round.server.command.as_ref());
    if !inputs.has_command() {
        let model = args.round.hints.model.as_deref().context("with no server, give --model");
        inputs = inputs.serving(model.map_err(RunError::Usage)?, args.engine.unwrap_or(engine::DEFAULT));
    }
    let observation = planned::observe(inputs.samples(Seconds::default()));
    let steps = StepModel::typical(&observation)
        .context("no plan, as the model is not known. Give its config.json")?;
    let (traffic, targets) = (TrafficModel::given(prompt, output, demand), args.round.targets.all());
    let wishes = Wishes { traffic: None, ..wishes }
        .with_context_for(&traffic, &observation)
        .map_err(RunError::Usage)?;
    let plan = Plan::new(&Forecaster::unmeasured(&observation, &steps, traffic, &targets), &wishes);
    print(
        args.round.output,
        PlanReport { plan: &plan, observation: &observation, round: None },
        Document::default(),
    )
}

fn print(output: OutputArgs, report: PlanReport, more: Document) -> Result<Exit, RunError> {
    let document = || report.document().then(more.clone());
    output.print_with_page(document, || report::json::plan(report), || Page::of_plan(document(), report))?;
    Ok(if report.plan.is_ok() { Exit::Ran } else { Exit::CouldNotMeasure })
}
