//! The traffic behind a forecast in words: what was read, and what was assumed.

use crate::calibrate::{TrafficModel, Unknown};
use crate::serving::{Demand, Workload};
use crate::stats::NOISE_FLOOR;
use crate::units::{Seconds, Tokens};
use crate::words::{count, counted, duration, rounded};

/// What was read, and then what was assumed.
pub fn all(traffic: &TrafficModel) -> Vec<String> {
    [read(traffic)].into_iter().chain(assumed(traffic)).collect()
}

/// The demand and the mean request, in one line.
pub fn read(traffic: &TrafficModel) -> String {
    let workload = &traffic.likeliest;
    let tokens = |tokens: Tokens| count(rounded(tokens.0, 2));
    let prompt = workload.mean_prompt();
    let part = |part: Tokens, name| (part > prompt * NOISE_FLOOR).then(|| format!("{} {name}", tokens(part)));
    let parts = [part(workload.shared_prefix, "shared by all"), part(workload.history, "from earlier turns")];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    let parts = if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) };
    let (prompt, output) = (tokens(prompt), tokens(workload.mean_output()));
    format!("{}; mean prompt {prompt} tokens{parts}, mean answer {output}", demand(workload))
}

fn demand(workload: &Workload) -> String {
    match workload.demand {
        Demand::Arrivals { per_second, variation } => {
            // Half a minute of arrivals shows their variation only to about a third.
            let pattern = match variation {
                ..0.5 => "evenly paced",
                ..1.4 => "arriving independently",
                _ => "arriving in bursts",
            };
            format!("{} requests/s, {pattern}", rounded(per_second, 2) as f32)
        }
        Demand::Users(users) if !workload.has_thinking_users() => {
            format!("{} waiting for answers", counted(users.round().max(1.0), "client"))
        }
        Demand::Users(users) => {
            let think = duration(Seconds(rounded(workload.think.0, 2)));
            format!("{} thinking {think} between turns", counted(users.round().max(1.0), "user"))
        }
    }
}

/// One sentence for each fact that the metrics did not show.
pub fn assumed(traffic: &TrafficModel) -> impl Iterator<Item = String> {
    traffic.unknowns.iter().map(|unknown| {
        String::from(match unknown {
            Unknown::LengthShapes => "Only mean lengths were read, so the percentiles rest on a usual spread.",
            Unknown::Lengths => "These lines count no requests, so their rate and lengths are estimated from the KV cache.",
            Unknown::Users => "The number of users is estimated from the requests in flight. --sessions gives it.",
            Unknown::Pacing => "Evenly paced arrivals would look the same as these clients. The ranges cover both.",
            Unknown::Conversations => {
                "Prompts continue conversations, whose number no metric shows. --sessions narrows the ranges."
            }
            Unknown::History => "Prompts resend their conversation, so most of what is computed was evicted.",
            Unknown::FewSessions => "More requests were in flight than --sessions, so it was not used.",
            Unknown::Eviction => {
                "The computed prompts may be unique, or evicted conversations. The ranges cover both, and --sessions tells."
            }
        })
    })
}
