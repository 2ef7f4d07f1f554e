//! The idle gaps, and what the application did in them.

use serde::Serialize;

use crate::observe::Observation;
use crate::observe::application::AppTask;
use crate::observe::gaps::GapReason;
use crate::span::SpanKind;
use crate::units::Seconds;

/// When the GPU was idle, and why.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "timeline"))]
pub struct TimelineJson {
    /// By the GPUs' readings, or else the time in which a request ran.
    busy_share: Option<f64>,
    /// The time from one gap to the next, if they recur.
    period_s: Option<Seconds>,
    /// In order of time.
    gaps: Vec<GapJson>,
    /// The application's own time. Null without `--spans`.
    spans: Option<SpansJson>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct GapJson {
    /// From the start of the window.
    start_s: Seconds,
    /// How long it lasted.
    length_s: Seconds,
    /// The part of it in which the GPU did no work.
    idle_s: Seconds,
    /// What the GPU waited for.
    reason: GapReason,
    /// What the application did meanwhile, by `--spans`.
    span: Option<TaskJson>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct SpansJson {
    /// The longest first.
    tasks: Vec<TaskTimeJson>,
    /// The mean number of agents at work, while any was.
    agents_at_once: Option<f64>,
    /// Whether agents ran in parallel.
    parallel: Option<bool>,
}

/// Something that an application spends time on.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "task"))]
struct TaskJson {
    /// What it is.
    kind: SpanKind,
    /// The tool's, the agent's or the span's.
    name: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct TaskTimeJson {
    #[serde(flatten)]
    #[cfg_attr(test, schemars(schema_with = "schemars::SchemaGenerator::subschema_for::<TaskJson>"))]
    task: TaskJson,
    /// Added up over all agents.
    time_s: Seconds,
}

pub fn timeline(observation: &Observation) -> TimelineJson {
    let (gaps, application) = (observation.gaps(), observation.application.as_ref());
    let task = |task: &AppTask| TaskJson { kind: task.kind, name: task.name.clone() };
    let list = gaps.list.iter().enumerate().map(|(index, gap)| GapJson {
        start_s: gap.start,
        length_s: gap.length,
        idle_s: gap.idle,
        reason: gap.reason,
        span: application.and_then(|application| application.gap_owners.get(index)?.as_ref()).map(task),
    });
    let task_time = |(each, time): &(AppTask, Seconds)| TaskTimeJson { task: task(each), time_s: *time };
    let spans = application.map(|application| SpansJson {
        tasks: application.time.iter().map(task_time).collect(),
        agents_at_once: application.agents_at_once,
        parallel: application.ran_in_parallel(),
    });
    TimelineJson { busy_share: gaps.busy_share(), period_s: gaps.period(), gaps: list.collect(), spans }
}
