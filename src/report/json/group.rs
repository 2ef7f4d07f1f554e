//! The diagnosis of one group of replicas.

use serde::Serialize;
use serde_json::{Value, json};

use super::common::{ChangeJson, Keyed, SCHEMA, SchemaVersion, change};
use super::delta::{DeltaJson, delta};
use super::forecast::{ForecastJson, RangeJson};
use super::measured::{MeasuredJson, ReplicaJson, ServerJson, measured, replica, server};
use super::reading::{ReadingJson, reading};
use super::speed::{SpeedJson, speed};
use super::timeline::{TimelineJson, timeline};
use crate::ceiling::time_shares::TimeUse;
use crate::diagnose::FoundCause;
use crate::diagnose::candidate::Price;
use crate::diagnose::cause::Cause;
use crate::diagnose::choice::Fix;
use crate::diagnose::confidence::Confidence;
use crate::diagnose::limit::Limit;
use crate::forecast::headroom::HeadroomEnd;
use crate::observe::Observation;
use crate::report::{benchmark, diagnosis, fix, notes, replicas, status};
use crate::session::Round;
use crate::session::status::Status;
use crate::targets::TargetOutcome;
use crate::units::{Seconds, TokensPerSecond};

/// The diagnosis of the like replicas of one model. A single server is a group of one.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "group"))]
pub struct GroupJson {
    schema: SchemaVersion,
    /// The verdict. `tuning` is advice for a server that suffers no harm.
    #[cfg_attr(test, schemars(extend("closed" = true)))]
    status: Status,
    /// Why the status is `idle` or `inconclusive`, or why no cause was found for a missed target or a
    /// regression.
    reason: Option<String>,
    /// The one cause. Null unless the status is `bottleneck` or `tuning`.
    cause: Option<CauseJson>,
    /// Other causes that fired, and wait for the first to be fixed.
    held: Vec<CauseJson>,
    /// The change to make. Null where no flag helps.
    fix: Option<FixJson>,
    /// The next best change.
    runner_up: Option<FixJson>,
    /// How much more of this traffic fits, after the fix if there is one. An estimate.
    headroom: Option<HeadroomJson>,
    /// What helps where no flag does.
    advice: Option<String>,
    /// What limits a server that has no bottleneck.
    capped_by: Option<Limit>,
    measured: MeasuredJson,
    /// Whether one request's speed is normal. Null where it does not show.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    speed: Option<SpeedJson>,
    ceiling: ServerCeilingJson,
    timeline: TimelineJson,
    server: ServerJson,
    /// Each `--slo`.
    targets: Vec<TargetJson>,
    /// The change from `--baseline`, or from the round before.
    delta: Option<DeltaJson>,
    /// How to capture a trace, where the metrics cannot see further.
    trace_capture: Option<TraceCaptureJson>,
    /// What was not read and how to supply it, and anything that weakens the figures.
    pub notes: Vec<String>,
    /// Each engine of the group.
    replicas: Vec<ReplicaJson>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct HeadroomJson {
    /// Times the present clients or arrival rate: the best estimate.
    traffic_factor: f64,
    /// The same as a range.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    traffic_factor_range: RangeJson,
    /// What is reached first: `seats`, `kv-cache`, `token-budget` or an `--slo`. Null if nothing is, up to
    /// `traffic_factor`.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    until: Value,
    /// If false, the seat cap was not read and may bind sooner.
    seat_cap_known: bool,
}

/// What the GPU's datasheet allows. Each field is null where the GPU or the model is not known.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "server_ceiling"))]
struct ServerCeilingJson {
    /// The least time between tokens, at the present batch, context and prefill share.
    itl_floor_s: Option<Seconds>,
    /// Throughput at the largest batch of this traffic that fits.
    output_tokens_per_s: Option<TokensPerSecond>,
    /// That batch.
    batch: Option<f64>,
    /// Where the wall time went. An estimate.
    time_shares: Option<Keyed<TimeUse, f64>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct TargetJson {
    /// Such as `ttft.p95<500ms`.
    target: String,
    /// Whether it held.
    #[cfg_attr(test, schemars(extend("closed" = true)))]
    outcome: TargetOutcome,
    /// What was measured, in seconds, tokens per second or dollars. Null also while the queue grows.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    measured: ReadingJson,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct TraceCaptureJson {
    /// The arguments or the variable that the server needs.
    start_with: String,
    /// Traces the running server.
    command: Option<String>,
}

pub fn group(round: &Round) -> GroupJson {
    let Round { observation, diagnosis, .. } = round;
    let (found, ceiling) = (diagnosis.primary(), diagnosis.ceiling.as_ref().ok());
    GroupJson {
        schema: SCHEMA,
        status: round.status(),
        reason: status::reason(round),
        cause: found.map(cause),
        held: diagnosis.held.iter().map(cause).collect(),
        fix: diagnosis.fix().map(|first| fix(first, observation)),
        runner_up: found.and_then(|found| found.choice.fixes.get(1)).map(|second| fix(second, observation)),
        headroom: diagnosis.headroom.as_ref().map(|headroom| HeadroomJson {
            traffic_factor: headroom.factor.mid,
            traffic_factor_range: headroom.factor.into(),
            until: match &headroom.until {
                HeadroomEnd::Queue(bound) => json!(bound),
                HeadroomEnd::Missed(target) => json!(target.to_string()),
                HeadroomEnd::Unseen => Value::Null,
            },
            seat_cap_known: headroom.knows_seats,
        }),
        advice: found.filter(|_| diagnosis.fix().is_none()).map(|found| found.finding.advice.clone()),
        capped_by: diagnosis.limit,
        measured: measured(observation),
        speed: speed(observation, diagnosis),
        ceiling: ServerCeilingJson {
            itl_floor_s: ceiling.map(|ceiling| ceiling.itl_floor),
            output_tokens_per_s: ceiling.map(|ceiling| ceiling.throughput),
            batch: ceiling.map(|ceiling| ceiling.batch.round()),
            time_shares: ceiling.map(|ceiling| Keyed(ceiling.time_shares.parts().collect())),
        },
        timeline: timeline(observation),
        server: server(observation),
        targets: (round.targets.iter())
            .map(|judged| TargetJson {
                target: judged.target.to_string(),
                outcome: judged.outcome,
                measured: reading(judged.reading.value()),
            })
            .collect(),
        delta: delta(round),
        trace_capture: round.trace_capture().map(|capture| TraceCaptureJson {
            start_with: capture.start_with,
            command: capture.command.as_ref().map(ToString::to_string),
        }),
        notes: notes::all(observation, diagnosis).into_iter().chain(benchmark::for_targets(round)).collect(),
        replicas: replicas::engines(round).iter().map(|engine| replica(engine, round)).collect(),
    }
}

/// A rule that fired.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "cause"))]
struct CauseJson {
    id: CauseIdJson,
    /// What was seen, in words.
    evidence: String,
    /// The figure that made the rule fire, and its limit.
    threshold: String,
    /// The windows in which it held.
    share_of_windows: f64,
    /// How sure the rule is.
    #[cfg_attr(test, schemars(extend("closed" = true)))]
    confidence: Confidence,
    /// The cause of which this one is only a symptom.
    silenced_by: Option<CauseIdJson>,
}

/// As `profile explain` takes it.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "cause_id"))]
struct CauseIdJson(Cause);

fn cause(found: &FoundCause) -> CauseJson {
    CauseJson {
        id: CauseIdJson(found.cause),
        evidence: diagnosis::evidence(found),
        threshold: found.finding.threshold.clone(),
        share_of_windows: found.finding.windows.share(),
        confidence: found.finding.confidence,
        silenced_by: found.silenced_by.map(CauseIdJson),
    }
}

/// The changes to the server's arguments that mend one cause.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "fix"))]
struct FixJson {
    /// To be applied together.
    flags: Vec<ChangeJson>,
    /// What it costs.
    price: Price,
    forecast: ForecastJson,
    /// What to do or check before the restart, such as a secret to export.
    #[cfg_attr(test, schemars(extend("optional" = true)))]
    preparations: Vec<String>,
    /// The whole new command, quoted for a POSIX shell. Null if the command line was not read, and for
    /// several replicas.
    command: Option<String>,
    /// Docker, Kubernetes or systemd runs the server, so the change belongs in its definition.
    supervised: bool,
    /// The server's process, if it is on this host. Null for several replicas.
    pid: Option<u32>,
}

fn fix(fix: &Fix, observation: &Observation) -> FixJson {
    let Fix { candidate, edits, forecast } = fix;
    let command = observation.setup.restart_command(edits);
    FixJson {
        flags: edits.iter().map(|edit| change(&edit.flag, edit.from.as_ref(), edit.to.as_ref())).collect(),
        price: candidate.price,
        forecast: ForecastJson::of(forecast.as_ref()),
        preparations: fix::preparations(candidate, command.as_ref(), observation.facts()),
        command: command.map(|command| command.to_string()),
        supervised: observation.setup.is_supervised(),
        pid: observation.setup.process.as_ref().map(|process| process.pid),
    }
}
