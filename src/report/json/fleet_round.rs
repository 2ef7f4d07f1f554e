//! The outputs of the commands that measure: `diagnose`, `check`, `compare` and `watch`.

use serde::Serialize;
use serde_json::{Value, json};

use super::common::{SCHEMA, SchemaVersion};
use super::delta::{DeltaJson, delta};
use super::group::{GroupJson, group};
use crate::report::fleet;
use crate::report::watch::{WatchEntry, event_name, explanation};
use crate::session::fleet_round::FleetRound;
use crate::session::watch::WatchEvent;

/// The output of `diagnose`, `check` and `demo`. The top level is about the group of replicas that most
/// needs attention.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "diagnose"))]
pub struct DiagnoseJson {
    #[serde(flatten)]
    #[cfg_attr(test, schemars(schema_with = "schemars::SchemaGenerator::subschema_for::<GroupJson>"))]
    lead: GroupJson,
    /// The servers that gave no scrape.
    unread_replicas: Vec<UnreadJson>,
    /// A report for each other model, or other kind of replica.
    other_groups: Vec<GroupJson>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct UnreadJson {
    /// Its address, or `pod/NAME`.
    name: String,
    /// Why it gave none.
    error: String,
}

impl DiagnoseJson {
    fn of(fleet: &FleetRound) -> Self {
        let mut lead = group(fleet.lead());
        lead.notes.extend(fleet::notes(fleet));
        let unread =
            fleet.caveats.unread.clone().into_iter().map(|(name, error)| UnreadJson { name, error: error.0 });
        let other_groups = fleet.rounds()[1..].iter().map(group).collect();
        Self { lead, unread_replicas: unread.collect(), other_groups }
    }
}

pub fn diagnose(fleet: &FleetRound) -> Value {
    json!(DiagnoseJson::of(fleet))
}

/// The output of `compare`: the last two recordings, for the group that most needs attention.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "compare"))]
pub struct CompareJson {
    #[serde(flatten)]
    lead: GroupDeltaJson,
    /// The other groups that are in both recordings.
    other_groups: Vec<GroupDeltaJson>,
    /// Only with more than two recordings: the report of each, in the order given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rounds: Vec<DiagnoseJson>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct GroupDeltaJson {
    #[serde(flatten)]
    #[cfg_attr(test, schemars(schema_with = "schemars::SchemaGenerator::subschema_for::<DeltaJson>"))]
    delta: DeltaJson,
    /// The model of this group.
    model: Option<String>,
}

/// `null` if the last measurement has no group in common with the one before it.
pub fn compare(kept: &[FleetRound]) -> Value {
    let mut groups = kept.last().into_iter().flat_map(FleetRound::rounds).filter_map(|round| {
        Some(GroupDeltaJson { delta: delta(round)?, model: round.observation.setup.model.clone() })
    });
    let rounds = kept.iter().filter(|_| kept.len() > 2).map(DiagnoseJson::of).collect();
    json!(groups.next().map(|lead| CompareJson { lead, other_groups: groups.collect(), rounds }))
}

/// One line of the output of `watch`: a new verdict, or news of a server.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "watch"))]
pub struct WatchJson {
    // `news` has this key too. In a `Value` the two become one, which stays in first place.
    #[cfg_attr(test, schemars(skip))]
    schema: SchemaVersion,
    /// When it changed, in RFC 3339.
    #[cfg_attr(test, schemars(extend("format" = "date-time")))]
    time: String,
    #[serde(flatten)]
    news: NewsJson,
    /// The recording that is saved of this incident.
    capture: Option<String>,
    /// Why none could be saved.
    capture_error: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(untagged)]
enum NewsJson {
    Verdict(Box<GroupJson>),
    Server(ServerNewsJson),
}

/// What happened to a watched server.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "server_news"))]
struct ServerNewsJson {
    schema: SchemaVersion,
    /// `up` is an answer again with no restart. `inconclusive` is several servers behind one address.
    #[cfg_attr(test, schemars(extend("closed" = true, "enum" = ["down", "up", "restarted", "inconclusive"])))]
    status: &'static str,
    /// The same in words.
    reason: String,
    /// There is none.
    cause: (),
    /// The server's address.
    replica: String,
}

pub fn watch(entry: &WatchEntry) -> Value {
    let news = match &entry.event {
        WatchEvent::Verdict(verdict) => NewsJson::Verdict(Box::new(group(&verdict.round))),
        WatchEvent::Server { name, event } => NewsJson::Server(ServerNewsJson {
            schema: SCHEMA,
            status: event_name(event),
            reason: explanation(event).to_owned(),
            cause: (),
            replica: name.clone(),
        }),
    };
    json!(WatchJson {
        schema: SCHEMA,
        time: entry.timestamp(),
        news,
        capture: entry.capture.iter().flatten().next().map(|path| path.display().to_string()),
        capture_error: entry.capture.clone().and_then(Result::err),
    })
}
