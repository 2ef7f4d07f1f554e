//! The line that says whether one request's speed is normal.

use super::document::Row;
use crate::calibrate::NotModelled;
use crate::ceiling::pace::{self, Pace, Standing};
use crate::diagnose::Diagnosis;
use crate::observe::Observation;
use crate::observe::deployment::Unidentified;
use crate::units::{Seconds, TokensPerSecond};
use crate::words::{count, rate, rounded};

/// `None` where no request ran.
pub fn row(observation: &Observation, diagnosis: &Diagnosis) -> Option<Row> {
    let is_hidden = observation.basis.is_log() && observation.server.total.has_traffic();
    let hidden = || {
        is_hidden.then(|| ["-".into(), "the requests are too short or few for these lines to time".into()])
    };
    Some(Row::of("Speed", parts(observation, diagnosis).or_else(hidden)?))
}

pub fn parts(observation: &Observation, diagnosis: &Diagnosis) -> Option<[String; 2]> {
    let speed = rate(pace::speed(pace::time_per_token(observation)?));
    let place = if observation.engines.len() > 1 { " in the busiest engine" } else { "" };
    let judged = diagnosis.pace.and_then(|pace| judgement(pace, observation));
    Some([format!("{speed} a request{place}"), judged.unwrap_or_else(|| unknown(observation, diagnosis))])
}

fn judgement(pace: Pace, observation: &Observation) -> Option<String> {
    let shown = |time: Seconds| TokensPerSecond(rounded(pace::speed(time).0, 2));
    let [high, low] = pace.token.usual().map(shown);
    let word = match pace.standing()? {
        Standing::Fast => "fast",
        Standing::Usual => "normal",
        Standing::Slow | Standing::FarTooSlow => "slow",
    };
    let range = match pace.assumed.is_nothing() {
        true => format!("{}–{}", count(low.0), count(high.0)),
        false => format!("over {}{}", count(low.0), pace.assumed.scope()),
    };
    let unless = if observation.setup.offloaded_weights.is_some() { " with no offloading" } else { "" };
    Some(format!("{word}: a well-run server gives {range}{unless} (est)"))
}

fn unknown(observation: &Observation, diagnosis: &Diagnosis) -> String {
    let (deployment, setup) = (&observation.deployment, &observation.setup);
    let wanted = [
        (matches!(deployment.gpu, Err(Unidentified::GpuUnread)), "--gpu"),
        (matches!(deployment.model, Err(Unidentified::ModelUnread)), "--model"),
        (setup.tensor_parallel.is_none(), "--command"),
    ];
    let wanted: Vec<_> =
        wanted.into_iter().filter_map(|(is_unread, flag)| is_unread.then_some(flag)).collect();
    let why = match (&diagnosis.ceiling, wanted.split_last()) {
        _ if setup.unjudged.is_some() => "for this kind of server",
        _ if setup.is_gguf && wanted.is_empty() => "for a GGUF file",
        (Err(NotModelled::Unidentified(Unidentified::GpuUnlisted(_) | Unidentified::GpuSliced)), _) => {
            "for this GPU"
        }
        (_, Some((only, []))) => return format!("{only} would tell if that is normal"),
        (_, Some((last, others))) => {
            return format!("{} and {last} would tell if that is normal", others.join(", "));
        }
        (Err(NotModelled::NoWorkload), None) if observation.basis.is_totals() => {
            "without the size of the batch"
        }
        (Err(NotModelled::NoWorkload), None) => "without the requests' lengths",
        (_, None) => "for this model",
    };
    format!("what is normal is not known {why}")
}
