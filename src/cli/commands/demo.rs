//! `profile demo`: two built-in recordings, through the same code as a live server.

use crate::catalog;
use crate::cli::args::OutputArgs;
use crate::cli::inputs::UserInputs;
use crate::cli::measure::past;
use crate::forecast::OtherTraffic;
use crate::plan::{Plan, Wishes};
use crate::report::document::Document;
use crate::report::html::Page;
use crate::report::plan::PlanReport;
use crate::report::{self, rounds};
use crate::session::{Round, Session};
use crate::targets::Target;

const BEFORE: &[u8] = include_bytes!("demo/before.jsonl.zst");
const AFTER: &[u8] = include_bytes!("demo/after.jsonl.zst");

const OPENING: &str = "A demo from two recordings of real vLLM with a modelled GPU: the scheduler and its metrics \
    are real, and the step times and GPU readings come from a model.";
const RESTART: &str = "The operator restarts vLLM with that command and presses Enter.";
const TARGET: &str = "itl.mean<35ms";
const GROWTH: f64 = 3.0;
const GPUS: [&str; 2] = ["h100", "h200"];
const CLOSING: &str = "Now try `profile diagnose` on a host that runs vLLM or SGLang.";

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
    ];
    output.print_with_page(
        || {
            story
                .into_iter()
                .chain(plan(after.lead()))
                .chain([Document::remark(CLOSING)])
                .fold(first, Document::then)
        },
        || report::json::diagnose(&after),
        || Page::of_session(&session, false).prefaced(Document::remark(OPENING)),
    )
}

/// The plan for more of the traffic of `round`. `None` only if the target or the GPU above were misspelt.
fn plan(round: &Round) -> Option<Document> {
    let (targets, gpus) = (Target::list(TARGET).ok()?, GPUS.map(|name| catalog::gpu_named(name).ok()));
    let wishes = Wishes {
        traffic: Some(OtherTraffic::Times(GROWTH)),
        gpus: gpus.into_iter().collect::<Option<_>>()?,
        ..Wishes::default()
    };
    let observation = &round.observation;
    let round =
        Round { targets: targets.iter().map(|target| target.judge(observation)).collect(), ..round.clone() };
    let plan = Plan::of(observation, round.diagnosis.model.as_ref(), &targets, &wishes);
    let command = format!("profile plan --slo '{TARGET}' --traffic {GROWTH} --on {}", GPUS.join(" --on "));
    let report = PlanReport { plan: &plan, observation, round: Some(&round) };
    Some(Document::remark(format!("Then the operator plans for growth: `{command}`")).then(report.document()))
}
